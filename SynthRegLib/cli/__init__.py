"""The `synthreg` command. Its modules defer slow imports until a subcommand runs."""

import signal
import sys
from collections.abc import Sequence

from SynthRegLib.errors import Cancelled, SynthRegError

_INTERRUPTED_EXIT_STATUS = 130
_TERMINATION_SIGNALS = [
    number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
]
_OUT_OF_MEMORY_MESSAGE = "The scans do not fit in this computer's memory. Crop the scans, or free some memory."


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a subcommand and exit. `SynthRegError` and `MemoryError` print a message instead of a traceback."""
    previous_handlers = {number: signal.getsignal(number) for number in _TERMINATION_SIGNALS}
    for number, handler in previous_handlers.items():
        if handler != signal.SIG_IGN:  # an ignored signal, such as SIGHUP under nohup, stays ignored
            signal.signal(number, _raise_interrupt)
    try:
        from SynthRegLib.cli.app import app

        app(arguments, prog_name="synthreg")
    except (KeyboardInterrupt, Cancelled):
        sys.exit(_INTERRUPTED_EXIT_STATUS)
    except (SynthRegError, MemoryError) as error:
        from SynthRegLib.cli.console import print_to_stderr

        print_to_stderr(f"Error: {error if isinstance(error, SynthRegError) else _OUT_OF_MEMORY_MESSAGE}")
        sys.exit(1)
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _raise_interrupt(*_: object) -> None:
    """Raise `KeyboardInterrupt`, so that staged files are removed during stack unwinding.

    Further signals are ignored, since a closing terminal sends a second one.
    """
    for number in _TERMINATION_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
