"""The entry point of a child process: `launch.py DIRECTORY PACKAGES serve` or `launch.py DIRECTORY - pip ...`.

The child exits, and deletes its temporary directory, when its standard input closes. Slicer starts Python through a
launcher that does not forward signals, and Slicer itself may crash: both cases close the standard input.
"""

import os
import runpy
import shutil
import sys
import threading
from pathlib import Path
from queue import SimpleQueue


def _start_stdin_reader(directory: Path) -> SimpleQueue[str]:
    # On Windows, a blocking read of descriptor 0 also blocks every DLL that inspects it while loading.
    stdin = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    lines: SimpleQueue[str] = SimpleQueue()

    def read_lines() -> None:
        for line in stdin:
            lines.put(line.strip())
        shutil.rmtree(directory, ignore_errors=True)
        os._exit(0)

    threading.Thread(target=read_lines, daemon=True).start()
    return lines


def main(directory: str, package_directory: str, command: str, *arguments: str) -> None:
    lines = _start_stdin_reader(Path(directory))
    Path(directory, f"pid-{os.getpid()}").touch()
    # The launcher puts Slicer's packages on the path, and `package_directory` must take precedence.
    sys.path[:] = [
        *([] if package_directory == "-" else [package_directory]),
        str(Path(__file__).parents[2]),
        *(entry for entry in sys.path if Path(entry) != Path(__file__).parent),
    ]
    if command == "pip":
        sys.argv[:] = [command, *arguments]
        runpy.run_module(command, run_name="__main__")
    else:
        from SynthRegLib.worker.serve import serve_requests

        serve_requests(Path(directory), lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
