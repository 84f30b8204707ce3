"""Writes a set of files into a directory that may contain other files, replacing only unmodified earlier outputs."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from os.path import lexists
from pathlib import Path

from SynthRegLib.errors import InputError
from SynthRegLib.formats.atomic import rename_paths_with_rollback, translate_write_errors
from SynthRegLib.formats.staging import (
    create_staging_directory,
    lock_for_commit,
    remove_abandoned_staging,
    remove_empty_directory,
)
from SynthRegLib.formats.unrecorded_outputs import is_unrecorded_output

MANIFEST_FILE = "synthreg-outputs.json"
_MANIFEST_VERSION = 1


@dataclass(frozen=True)
class OutputSet:
    """The paths that a command writes, relative to its output directory."""

    required: tuple[str, ...]
    """The files that the command always writes.

    The last file is removed first and written last, so it marks a complete set.
    """
    optional: tuple[str, ...] = ()
    """The files and directories that the command may write."""


RESULT_OUTPUTS = OutputSet(
    ("transform.h5", "warped.nrrd", "report.html", "metrics.json"),
    ("synthetic_ct.nrrd", "synthetic_mr.nrrd", "contours.seg.nrrd", "series", "dicom", "batch.json"),
)


@contextmanager
def write_directory_atomically(
    output_directory: str | PathLike[str], outputs: OutputSet, overwrite: bool = False, input_files: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield an empty staging directory, and move its files into `output_directory` if the block succeeds.

    With `overwrite`, the earlier outputs are removed, whether or not they are written again. No other file is ever
    replaced or removed: a collision with one, or with one of `input_files`, raises `InputError`.
    """
    target, input_files = Path(output_directory), list(input_files)
    check_directory_writable(target, outputs, overwrite, input_files)
    remove_abandoned_staging(target.absolute().parent)
    with translate_write_errors(target), create_staging_directory(target) as staging:
        new_directory = staging / "new"
        new_directory.mkdir()
        yield new_directory
        checksums = compute_output_checksums(new_directory)
        written = sorted(checksums, key=lambda name: name == outputs.required[-1])
        with lock_for_commit(staging):
            replaced = _find_replaceable_files(target, outputs, written, overwrite, input_files)
            recorded = _read_manifest(target) or {}
            retained = {name: value for name, value in recorded.items() if name not in replaced}
            manifest = {"format_version": _MANIFEST_VERSION, "sha256": retained | checksums}
            (new_directory / MANIFEST_FILE).write_text(json.dumps(manifest, indent=1) + "\n")
            # With this order, the manifest in `target` lists every output there, even if the process is killed.
            replaced.sort(key=lambda name: name != outputs.required[-1])
            replaced += [MANIFEST_FILE] * lexists(target / MANIFEST_FILE)
            rename_paths_with_rollback(
                [(target / name, staging / "old" / name) for name in replaced]
                + [(new_directory / name, target / name) for name in (MANIFEST_FILE, *written)]
            )
            for directory in sorted({parent for name in replaced for parent in Path(name).parents[:-1]}, reverse=True):
                remove_empty_directory(target / directory)


def check_directory_writable(
    output_directory: str | PathLike[str], outputs: OutputSet, overwrite: bool = False, input_files: Iterable[Path] = ()
) -> None:
    """Raise `InputError` before any computation if `write_directory_atomically` would reject `outputs.required`."""
    target = Path(output_directory).absolute()
    existing_ancestor = next(path for path in (target, *target.parents) if lexists(path))
    if not existing_ancestor.is_dir():
        raise InputError(
            f"The output directory {output_directory} cannot be created: {existing_ancestor} is a file. Choose "
            "another directory."
        )
    if target.exists():
        with translate_write_errors(target), create_staging_directory(target) as staging, lock_for_commit(staging):
            _find_replaceable_files(Path(output_directory), outputs, outputs.required, overwrite, input_files)


def compute_output_checksums(directory: Path) -> dict[str, str]:
    """Return the SHA-256 of each file in `directory` by relative path, reusing the values in its manifest, if any."""
    recorded = _read_manifest(directory) or {}
    names = [name for name in _list_files(directory, ".") if name != MANIFEST_FILE]
    return {name: recorded.get(name) or compute_file_checksum(directory / name) for name in names}


def compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _find_replaceable_files(
    target: Path, outputs: OutputSet, written: Collection[str], overwrite: bool, input_files: Iterable[Path]
) -> list[str]:
    """Return the unchanged earlier outputs in `target`. Raise `InputError` if any other file is among `written`."""
    recorded, inputs = _read_manifest(target), {path.resolve() for path in input_files}

    def is_unchanged_output(name: str) -> bool:
        if recorded is None:
            return is_unrecorded_output(target, name)
        return name in recorded and recorded[name] == compute_file_checksum(target / name)

    paths = (*outputs.required, *outputs.optional, *written)
    existing = dict.fromkeys(name for path in paths for name in _list_files(target, path))
    replaceable = [name for name in existing if is_unchanged_output(name) and (target / name).resolve() not in inputs]
    collisions = [name for name in written if lexists(target / name) and name not in replaceable]
    if recorded is None and lexists(target / MANIFEST_FILE):
        collisions.append(MANIFEST_FILE)
    if collisions:
        is_input = (target / collisions[0]).resolve() in inputs
        cause = "is an input of this run" if is_input else "SynthReg did not write or which was edited since"
        raise InputError(
            f"The output directory {target} already contains {collisions[0]}, which {cause}. Such a file is not "
            "replaced even with --overwrite, so nothing was written. Move it, or choose another directory."
        )
    if replaceable and not overwrite:
        raise InputError(
            f"The output directory {target} already contains results, such as {replaceable[0]}. Choose another "
            "directory, or replace them with --overwrite (overwrite=True in Python)."
        )
    return replaceable


def _list_files(directory: Path, relative_path: str) -> list[str]:
    """Return the regular files at or under `relative_path`, relative to `directory`."""
    paths = (directory / relative_path, *sorted((directory / relative_path).rglob("*")))
    return [path.relative_to(directory).as_posix() for path in paths if path.is_file() and not path.is_symlink()]


def _read_manifest(directory: Path) -> dict[str, str] | None:
    try:
        manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
        return dict(manifest["sha256"]) if manifest["format_version"] == _MANIFEST_VERSION else None
    except (OSError, ValueError, TypeError, KeyError):
        return None
