"""Atomic writes: files are written in a staging directory, and then renamed."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

from SynthRegLib.errors import SynthRegError
from SynthRegLib.formats.staging import create_staging_directory

_RENAME_RETRY_DELAYS_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)


class WriteError(SynthRegError):
    """An output could not be written. `__cause__` is the underlying `OSError`."""


@contextmanager
def write_file_atomically(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block exits without an exception.

    Data files that a format writes next to its header file are renamed first.
    """
    target = Path(path)
    with translate_write_errors(target), create_staging_directory(target.parent) as staging:
        (staging / "new").mkdir()
        yield staging / "new" / target.name
        for file in sorted((staging / "new").iterdir(), key=lambda file: file.name == target.name):
            rename_path_with_retry(file, target.with_name(file.name))


@contextmanager
def translate_write_errors(target: Path) -> Iterator[None]:
    """Convert any `OSError` or nested `WriteError` in the block to a `WriteError` that names `target`."""
    try:
        yield
    except (OSError, WriteError) as error:
        cause = error.__cause__ if isinstance(error, WriteError) else error  # report only the outermost path
        raise WriteError(
            f"Cannot write {target}: {getattr(cause, 'strerror', None) or cause}. Nothing there was changed. Check "
            "the free disk space and the permissions, or choose another output path."
        ) from cause


def rename_path_with_retry(source: Path, destination: Path) -> None:
    """Rename `source`, retrying with backoff while another process, such as a virus scanner, has it open."""
    for delay_s in _RENAME_RETRY_DELAYS_S:
        with suppress(PermissionError):
            source.replace(destination)
            return
        time.sleep(delay_s)
    source.replace(destination)


def rename_paths_with_rollback(moves: Sequence[tuple[Path, Path]]) -> None:
    """Rename each (source, destination) pair in `moves` in order. On failure, roll back the completed renames."""
    attempted = []
    try:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            attempted.append((source, destination))
            rename_path_with_retry(source, destination)
    except BaseException:
        for source, destination in reversed(attempted):
            if not source.exists():
                with suppress(OSError):
                    rename_path_with_retry(destination, source)
        raise
