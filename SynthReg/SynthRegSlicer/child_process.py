"""A Python child process of Slicer, with a private temporary directory that is deleted when it exits."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

import SynthRegLib

_LAUNCH_SCRIPT = Path(SynthRegLib.__file__).parent / "worker" / "launch.py"


class ChildProcess:
    def __init__(self, command: str, *arguments: str, package_directory: Path | None = None) -> None:
        # The directory is readable only by the current user.
        self.directory = Path(tempfile.mkdtemp(prefix="synthreg-"))
        with (self.directory / "log").open("wb") as log:
            # Inside the desktop application, sys.executable is the PythonSlicer launcher.
            self.process = subprocess.Popen(
                [sys.executable, "-u", _LAUNCH_SCRIPT, self.directory, package_directory or "-", command, *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                env=os.environ | {"TMPDIR": str(self.directory), "PYTHONUTF8": "1"},
                start_new_session=True,  # only Slicer receives the terminal's SIGINT
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        self.stop = weakref.finalize(self, _stop_process, self.process, self.directory)

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def write_line(self, line: str) -> None:
        with suppress(OSError):  # the caller detects the exit while it waits for the reply
            self.process.stdin.write(f"{line}\n".encode())  # type: ignore[union-attr]

    def read_error_output(self, line_count: int) -> str:
        """Return the last `line_count` lines of the log, or an empty string if it is unreadable."""
        with suppress(OSError):
            return "\n".join((self.directory / "log").read_text("utf-8", "replace").strip().splitlines()[-line_count:])
        return ""


def _stop_process(process: subprocess.Popen[bytes], directory: Path) -> None:
    if process.poll() is None:
        for pid_file in directory.glob("pid-*"):  # killing a launcher would leave its interpreter running
            with suppress(OSError, subprocess.TimeoutExpired):
                os.kill(int(pid_file.name.removeprefix("pid-")), signal.SIGTERM)
                process.wait(0.5)  # Windows cannot delete a file that the interpreter has open
        process.kill()
    process.stdin.close()  # type: ignore[union-attr]
    process.wait()
    shutil.rmtree(directory, ignore_errors=True)
