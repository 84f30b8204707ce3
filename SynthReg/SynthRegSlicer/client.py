"""The client of the worker process. It uses no thread, since Python threads stall while Slicer's event loop is idle."""

from collections.abc import Callable
from typing import Any

from SynthRegLib.errors import InputError, SynthRegError
from SynthRegLib.grid.warp import Warp
from SynthRegLib.progress import Progress, ignore_progress
from SynthRegLib.worker import messages, protocol
from SynthRegSlicer import packages
from SynthRegSlicer.child_process import ChildProcess


class Worker:
    """A client that starts the worker process on first use, and restarts it after it was stopped or has exited."""

    def __init__(self) -> None:
        self.child: ChildProcess | None = None
        self._reply_index = 0

    @property
    def is_running(self) -> bool:
        """Whether the worker process is running and the system has not deleted its temporary directory."""
        return self.child is not None and self.child.is_running and self.child.directory.is_dir()

    def start(self) -> ChildProcess:
        if self.child is None or not self.is_running:
            self.stop()
            if missing := packages.list_missing_packages():
                raise packages.SetupRequiredError(f"missing: {', '.join(missing)}")
            directory = packages.get_package_directory()
            self.child = ChildProcess("serve", package_directory=directory if directory.is_dir() else None)
        return self.child

    def stop(self) -> None:
        if self.child:
            self.child.stop()
        self.child, self._reply_index = None, 0

    def send_request[T](
        self,
        request: messages.Request[T],
        progress: Progress = ignore_progress,
        on_rigid: Callable[[Warp], None] | None = None,
    ) -> protocol.Coroutine[T]:
        """Return the reply to `request`. Closing the coroutine before the reply arrives stops the process."""
        child = self.start()
        try:
            yield from protocol.write_message(child.directory / "request", request)
            child.write_line("request")
            while isinstance(
                reply := (yield from self._read_reply(child)),
                messages.ProgressEvent | messages.RigidEvent,
            ):
                if isinstance(reply, messages.ProgressEvent):
                    progress(reply.stage, reply.fraction)
                elif on_rigid:
                    on_rigid(reply.warp)
                yield None
        except BaseException as error:
            self.stop()
            if isinstance(error, OSError):
                raise SynthRegError(f"Cannot use the temporary directory {child.directory.parent}: {error}") from error
            raise
        if isinstance(reply, messages.ErrorReply):
            raise (InputError if reply.is_input_error else SynthRegError)(reply.text)
        return reply

    def _read_reply(self, child: ChildProcess) -> protocol.Coroutine[Any]:
        path = child.directory / f"reply-{self._reply_index}"
        while child.is_running and not path.exists():
            yield True
        if not path.exists():
            if not (child.directory / "ready").exists() and child.process.returncode == 1:
                raise packages.SetupRequiredError(child.read_error_output(1))
            raise SynthRegError(
                f"The worker exited with status {child.process.returncode}, possibly because it ran out of memory. "
                f"The scene is unchanged: try again.\n{child.read_error_output(3)}".strip()
            )
        self._reply_index += 1
        return (yield from protocol.consume_message(path))
