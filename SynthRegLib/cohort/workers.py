"""Maps a task over many items, in this process or on a Dask cluster."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

import SynthRegLib
from SynthRegLib.errors import Cancelled, SynthRegError
from SynthRegLib.formats.read_errors import extract_error_cause
from SynthRegLib.progress import Progress

if TYPE_CHECKING:
    from distributed import Client, Future

_CONNECT_TIMEOUT_S = 10
_POLL_INTERVAL_S = 1.0


@dataclass(frozen=True)
class TaskFailure:
    """The outcome of a task that raised an exception. It is returned, so that the other items are still processed."""

    message: str


@dataclass(frozen=True)
class WorkerPool:
    client: Client | None = None
    """A Dask client. With None, tasks run sequentially in this process, and each uses all cores."""

    def map_items_ordered[Item: Hashable, Output](
        self, task: Callable[[Item], Output], items: Sequence[Item], stage: str, progress: Progress
    ) -> list[Output | TaskFailure]:
        """Return the outcome of `task` for each of `items`, in input order."""
        outcomes = dict(self.map_items_unordered(task, items, stage, progress))
        return [outcomes[item] for item in items]

    def map_items_unordered[Item: Hashable, Output](
        self, task: Callable[[Item], Output], items: Sequence[Item], stage: str, progress: Progress
    ) -> Iterator[tuple[Item, Output | TaskFailure]]:
        """Yield each of `items` with its outcome, in completion order. `task` must be idempotent."""

        def report_progress(completed_count: int, suffix: str = "") -> None:
            progress(f"{stage} ({completed_count} of {len(items)} done{suffix})", completed_count / max(len(items), 1))

        if self.client is None:
            for completed_count, item in enumerate(items):
                report_progress(completed_count)
                yield item, _run_task(task, item)
        else:
            yield from _map_items_on_cluster(self.client, task, items, report_progress)
        report_progress(len(items))


@contextmanager
def open_worker_pool(scheduler: str | None) -> Iterator[WorkerPool]:
    """Yield a pool on the Dask cluster at the address `scheduler`, or an in-process pool if it is None."""
    if scheduler is None:
        yield WorkerPool()
        return
    try:
        from distributed import Client
    except ImportError:
        raise SynthRegError(
            "The scheduler option needs Dask, which is not installed. Install synthreg[cluster]."
        ) from None
    try:
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SynthRegError(
            f"Cannot reach a Dask scheduler at {scheduler}: {extract_error_cause(error)}. "
            "Check the address, and that the scheduler is running."
        ) from error
    with client:
        yield WorkerPool(client)


def _map_items_on_cluster[Item: Hashable, Output](
    client: Client, task: Callable[[Item], Output], items: Sequence[Item], report_progress: Callable[[int, str], None]
) -> Iterator[tuple[Item, Output | TaskFailure]]:
    """Yield each of `items` with its outcome, with at most one more task in flight than the cluster has threads.

    The limit bounds the memory of uncollected results, and the number of tasks that Dask blames for a worker crash.
    """
    from distributed import KilledWorker

    pending_items = iter(items)
    in_flight: dict[Future[Output | TaskFailure], Item] = {}
    completed: SimpleQueue[Future[Output | TaskFailure]] = SimpleQueue()
    for completed_count in range(len(items)):
        future = None
        while future is None:
            with _translate_cluster_errors(client):
                thread_count = sum(client.nthreads().values())
                for item in islice(pending_items, max(thread_count + 1 - len(in_flight), 0)):
                    submitted = client.submit(_run_remote_task, SynthRegLib.__version__, task, item, pure=False)
                    submitted.add_done_callback(completed.put)
                    in_flight[submitted] = item
            report_progress(completed_count, "" if thread_count else ", waiting for a worker to join")
            with suppress(Empty):
                future = completed.get(timeout=_POLL_INTERVAL_S)
        with _translate_cluster_errors(client):
            try:
                outcome = future.result()
            except KilledWorker:
                outcome = TaskFailure("Every worker that ran this task crashed. Give the workers more memory.")
        yield in_flight.pop(future), outcome


@contextmanager
def _translate_cluster_errors(client: Client) -> Iterator[None]:
    """Convert Dask's many exception types to `SynthRegError`. Task errors are caught earlier, by `_run_task`."""
    try:
        yield
    except SynthRegError:
        raise
    except Exception as error:
        cause = extract_error_cause(error) if client.status == "running" else "the connection to its scheduler was lost"
        raise SynthRegError(
            f"The Dask cluster failed: {cause}. Check that it is running and that its workers have SynthReg installed."
        ) from error


def _run_task[Item, Output](task: Callable[[Item], Output], item: Item) -> Output | TaskFailure:
    try:
        return task(item)
    except Cancelled:
        raise
    except SynthRegError as error:
        return TaskFailure(str(error))
    except Exception as error:  # a bug triggered by one unusual scan must not abort the remaining items
        return TaskFailure(f"SynthReg failed unexpectedly, with {type(error).__name__}: {extract_error_cause(error)}.")


def _run_remote_task[Item, Output](
    client_version: str, task: Callable[[Item], Output], item: Item
) -> Output | TaskFailure:
    if client_version != SynthRegLib.__version__:
        raise SynthRegError(
            f"A worker has SynthReg {SynthRegLib.__version__}, and the client has {client_version}. "
            "Install the same version on every machine."
        )
    return _run_task(task, item)
