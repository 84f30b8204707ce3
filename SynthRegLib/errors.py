"""User-facing exceptions. Each message names the input, the cause and what to do next."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Real


class SynthRegError(Exception):
    """The base class of SynthReg's exceptions. The message is self-contained, so interfaces show no traceback."""


class InputError(SynthRegError, ValueError):
    """Raised when a scan, a file or an option is invalid. It is also a `ValueError`."""


class Cancelled(SynthRegError):
    """Raised by a progress callback to cancel the running operation."""


def check_choice(label: str, value: object, choices: Iterable[str]) -> None:
    """Raise `InputError` if `value` is not in `choices`. The message names `label` and suggests the closest choice."""
    names = list(choices)
    if not isinstance(value, str) or value not in names:
        close_matches = get_close_matches(str(value).lower(), names, n=1, cutoff=0.4)
        hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
        raise InputError(f"Unknown {label} {value!r}.{hint} The choices are: {', '.join(names)}.")


def check_number(name: str, value: object, minimum: float, maximum: float, is_integer: bool = False) -> None:
    """Raise `InputError` unless `value` is a number from `minimum` to `maximum`, and integer if `is_integer`."""
    is_in_range = isinstance(value, Real) and minimum <= value <= maximum  # type: ignore[operator]
    if not is_in_range or (is_integer and not hasattr(value, "__index__")):
        expected_type = "an integer" if is_integer else "a number"
        raise InputError(
            f"{name} is {value!r}, which is outside its limits. Give {expected_type} from {minimum:g} to {maximum:g}."
        )
