"""The worker's main loop: read a request, handle it, and write the reply."""

import time
import traceback
from itertools import count
from pathlib import Path
from queue import SimpleQueue

from SynthRegLib.errors import InputError, SynthRegError
from SynthRegLib.worker import handler, messages, protocol

_PROGRESS_INTERVAL_S = 0.05


class Server:
    """Writes events and replies to numbered files in `directory`, which the module reads in order."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._reply_indices, self._last_progress = directory, count(), ("", 0.0)
        self._handler = handler.RequestHandler(
            self._send_progress, lambda warp: self._send_reply(messages.RigidEvent(warp))
        )

    def process_request(self, path: Path) -> None:
        """Handle the request in `path`. Any exception becomes an `ErrorReply`."""
        try:
            self._send_reply(self._handler.handle_request(protocol.run_to_completion(protocol.consume_message(path))))
        except SynthRegError as error:
            self._send_reply(messages.ErrorReply(str(error), isinstance(error, InputError)))
        except MemoryError:
            self._send_reply(
                messages.ErrorReply("The worker ran out of memory. Close other programs, or crop the scans.")
            )
        except Exception:
            self._send_reply(messages.ErrorReply(f"The worker failed unexpectedly.\n{traceback.format_exc()}"))

    def _send_reply(self, message: object) -> None:
        # A failed write must not consume an index, since the module waits for the next one.
        protocol.run_to_completion(protocol.write_message(path := self._directory / "reply", message))
        path.replace(self._directory / f"reply-{next(self._reply_indices)}")

    def _send_progress(self, stage: str, fraction: float) -> None:
        if stage != self._last_progress[0] or time.monotonic() - self._last_progress[1] > _PROGRESS_INTERVAL_S:
            self._last_progress = stage, time.monotonic()
            self._send_reply(messages.ProgressEvent(stage, fraction))


def serve_requests(directory: Path, lines: SimpleQueue[str]) -> None:
    """Serve until the process exits. Each of `lines` is a request's file name, or "warm", which has no reply."""
    server = Server(directory)
    (directory / "ready").touch()  # an exit before this point means that a package failed to import
    for line in iter(lines.get, None):
        if line == "warm":
            handler.load_kernels()
        else:
            server.process_request(directory / line)
