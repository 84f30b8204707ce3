"""Detects whether a patient's output directory has complete results for the current inputs and settings."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from SynthRegLib.cohort.patient import Patient
from SynthRegLib.formats.images import is_dicom
from SynthRegLib.formats.output_directory import compute_file_checksum
from SynthRegLib.formats.read_errors import translate_read_errors
from SynthRegLib.registration.options import Options
from SynthRegLib.stored_keys import from_stored, store_as, to_stored

_RECORD_FILE_NAME = "batch.json"
_FORMAT_VERSION = 1
_VERSION_1_KEYS = (
    *("method", "pathways", "fixed_modality", "moving_modality", "placement", "match_margin_mm", "rigid_prostate"),
    *("fusion_iterations", "layers", "similarity", "search_mm", "subvoxel"),
)
_MAX_NAME_LENGTH = 48
# Windows device names, and the files that a batch writes next to the patient directories.
_RESERVED_NAMES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d|summary|synthreg-outputs) *(\..*)?", re.IGNORECASE)
_DETACHED_HEADER_SUFFIXES = {".mhd", ".nhdr", ".hdr", ".img"}


@dataclass(frozen=True, kw_only=True)
class BatchRecord:
    """The contents of `batch.json`, which is committed to a patient's directory together with the results."""

    fingerprint: str = store_as("fingerprint")
    output_checksums: dict[str, str] = store_as("outputs")
    """The checksum of each output file, keyed by its path relative to the patient's directory."""
    summary: dict[str, Any] = store_as("summary")

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        """Return the record in `directory`, or None if it is missing, invalid or has another format version."""
        try:
            stored = json.loads((directory / _RECORD_FILE_NAME).read_bytes())
            return from_stored(cls, stored) if stored.pop("format_version") == _FORMAT_VERSION else None
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return None

    def write(self, directory: Path) -> None:
        (directory / _RECORD_FILE_NAME).write_text(
            json.dumps({"format_version": _FORMAT_VERSION, **to_stored(self)}, indent=1)
        )

    def is_up_to_date(self, directory: Path, fingerprint: str) -> bool:
        return self.fingerprint == fingerprint and all((directory / name).is_file() for name in self.output_checksums)


def make_directory_name(patient_name: str) -> str:
    """Return `patient_name` if it is valid on every platform, else a sanitized form with a hash for uniqueness."""
    name = unicodedata.normalize("NFC", patient_name)
    sanitized = re.sub(r"[^\w .-]", "_", name)[:_MAX_NAME_LENGTH].strip(" .-")
    if sanitized == name and not _RESERVED_NAMES.fullmatch(name):
        return name
    return f"{re.sub('[ ._]+', '_', sanitized)}~{hashlib.sha256(name.encode()).hexdigest()[:10]}"


def compute_input_checksum(path: Path) -> str:
    """Return the checksum of the file `path`, or raise `InputError` if it cannot be read."""
    with translate_read_errors(f"The file {path}"):
        return compute_file_checksum(path)


def select_fingerprint_options(options: Options) -> dict[str, Any]:
    """Return the options of format version 1, and each later option that differs from its default value."""
    defaults = to_stored(type(options)())
    return {key: value for key, value in to_stored(options).items() if key in _VERSION_1_KEYS or value != defaults[key]}


def compute_fingerprint(patient: Patient, settings: Mapping[str, Any]) -> str:
    """Return a hash of `settings` and the input file contents.

    It is independent of timestamps and locations, so copying an archive does not invalidate its results.
    """
    inputs = [_list_checksums(path, is_series=True) for path in (patient.ct, patient.mr)]
    inputs += [
        _list_checksums(path, is_series=False) if path else [] for path in (patient.ct_contours, patient.mr_contours)
    ]
    return hashlib.sha256(json.dumps([inputs, settings], sort_keys=True).encode()).hexdigest()


def _list_checksums(path: Path, is_series: bool) -> list[str]:
    """Return the checksums of all files that are read for `path`.

    A DICOM file implies its sibling DICOM files if `is_series`, and a detached header implies its data file.
    """
    if path.is_dir():
        # The pattern excludes hidden files such as .DS_Store.
        files = filter(Path.is_file, sorted(path.rglob("[!.]*")))
        return [f"{file.name} {compute_input_checksum(file)}" for file in files]
    siblings: list[Path] = []
    with translate_read_errors(f"The file {path}"):
        if is_series and is_dicom(path):
            siblings = [file for file in path.parent.iterdir() if file.is_file() and is_dicom(file)]
        elif _DETACHED_HEADER_SUFFIXES.intersection(suffix.lower() for suffix in path.suffixes):
            siblings = [file for file in path.parent.iterdir() if file.name.startswith(f"{path.name.split('.')[0]}.")]
    return [compute_input_checksum(file) for file in (path, *sorted(filter(Path.is_file, siblings)))]
