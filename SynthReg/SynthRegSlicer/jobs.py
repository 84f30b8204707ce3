"""Runs long operations as coroutines. A console call blocks until its job ends, and the panel polls from a timer."""

import time
from collections import deque
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate

from SynthRegLib.errors import Cancelled
from SynthRegLib.worker.protocol import Coroutine

_TIME_SLICE_S = 0.03
_POLL_INTERVAL_S = 0.002


class Job:
    """An operation with its `stage` and completed fraction `done`. Once `finished`, it has an `answer` or `error`."""

    def __init__(self, coroutine: Coroutine[object]) -> None:
        self.stage, self.done, self.finished = "Starting", 0.0, False
        self.answer: Any = None
        self.error: Exception | None = None
        self._coroutine, self._start_time = coroutine, time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start_time

    def step(self) -> bool:
        """Run one step, and return whether the next step can run without waiting."""
        try:
            return not next(self._coroutine)
        except StopIteration as stop:
            self.answer, self.finished = stop.value, True
        except Exception as error:
            self.error, self.finished = error, True
        return False

    def cancel(self, reason: str = "Cancelled.") -> None:
        if not self.finished and not self._coroutine.gi_running:  # type: ignore[attr-defined]
            self._coroutine.close()
            self.error, self.finished = Cancelled(reason), True


class JobQueue:
    """A queue that runs jobs sequentially, since they share one worker process."""

    def __init__(self) -> None:
        self._jobs: deque[Job] = deque()
        self.is_stepping = False

    @property
    def job(self) -> Job | None:
        """The running job, or None."""
        while self._jobs and self._jobs[0].finished:
            self._jobs.popleft()
        return self._jobs[0] if self._jobs else None

    def start(self, call: Callable[..., object], *arguments: object, **keywords: object) -> Job:
        """Queue a blocking method such as `logic.register` with its arguments, and return its job. `poll` runs it."""
        self._jobs.append(Job(call.__wrapped__(self, *arguments, **keywords)))  # type: ignore[attr-defined]
        return self._jobs[-1]

    def poll(self) -> bool:
        """Run the current job for about 30 ms, and return whether more steps can run without waiting."""
        job, deadline = self.job, time.monotonic() + _TIME_SLICE_S
        if job is None or self.is_stepping:  # a scene event during a step can re-enter this method
            return False
        self.is_stepping = True
        try:
            while job.step():
                if time.monotonic() > deadline:
                    return True
        finally:
            self.is_stepping = False
        return job.finished

    def cancel(self, reason: str = "Cancelled.") -> None:
        """Cancel the running and the queued jobs with the message `reason`. The scene keeps its previous state."""
        for job in list(self._jobs):
            job.cancel(reason)

    def _report_progress(self, stage: str, fraction: float) -> None:
        if job := self.job:
            job.stage, job.done = stage, fraction

    def _wait_for_job(self, job: Job) -> Any:
        try:
            if self.is_stepping:
                raise RuntimeError("A blocking SynthReg method was called from a job's callback. Use logic.start.")
            while not job.finished:
                if not self.poll():
                    time.sleep(_POLL_INTERVAL_S)
        finally:
            job.cancel()
        if job.error:
            raise job.error
        return job.answer


def make_blocking_method[Owner: JobQueue, **P, T](
    method: Callable[Concatenate[Owner, P], Coroutine[T]],
) -> Callable[Concatenate[Owner, P], T]:
    """Wrap the coroutine `method` so that a call blocks, and returns its result or raises its exception."""

    @wraps(method)
    def run_job_synchronously(self: Owner, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return self._wait_for_job(self.start(run_job_synchronously, *arguments, **keywords))

    return run_job_synchronously
