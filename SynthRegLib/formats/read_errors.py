"""Converts read failures to an `InputError` that names the input."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from SynthRegLib.errors import InputError, SynthRegError

type AnyPath = str | PathLike[str]


def require_existing_path(source: object, description: str) -> tuple[Path, str]:
    """Return `source` as an existing path, and its label for messages. An empty file is rejected."""
    if not isinstance(source, str | PathLike) or not str(source):
        raise InputError(f"The {description} cannot be read from {source!r:.60}. Pass the path of a file.")
    path, label = Path(source), f"The {description} {source}"
    with translate_read_errors(label):
        if not path.exists():
            raise InputError(f"{label} does not exist. Check the path.")
        if not path.is_dir() and not path.stat().st_size:
            raise InputError(f"{label} is an empty file. Copy or export it again.")
    return path, label


def make_truncation_error(label: str, detail: str) -> InputError:
    return InputError(f"{label} is truncated or damaged: {detail}. Copy or export it again.")


def extract_error_cause(error: BaseException) -> str:
    """Return the last line of a third-party error message, which states the cause."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1].strip().rstrip(".")[:300]


@contextmanager
def translate_read_errors(label: str) -> Iterator[None]:
    """Convert parser exceptions to `InputError`. For a damaged file, ITK and pydicom raise exceptions of any type."""
    try:
        yield
    except SynthRegError:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or "allocate" in str(error):
            raise InputError(f"{label} does not fit in memory. Crop it, or close other programs.") from error
        if isinstance(error, OSError) and error.strerror:
            raise InputError(
                f"{label} cannot be read: {error.strerror}. Check the path and its permissions."
            ) from error
        raise make_truncation_error(label, extract_error_cause(error)) from error
