"""Multi-frame objects that are split over several files (PS3.3 C.7.6.16.2.2.4)."""

from pathlib import Path

from pydicom.dataset import Dataset

from SynthRegLib.errors import InputError
from SynthRegLib.formats.dicom.files import get_string, list_dicom_files, read_header


def read_concatenation(header: Dataset, path: Path, label: str) -> dict[Path, Dataset]:
    """Return the headers of the object that `path` is a part of, from its directory. Raise if a part is missing."""
    if not get_string(header, "ConcatenationUID"):
        return {path: header}
    siblings = {sibling: read_header(sibling) for sibling in list_dicom_files(path.parent, label, recursive=False)}
    return select_concatenation_parts(siblings | {path: header}, get_string(header, "ConcatenationUID"), label)


def select_concatenation_parts(headers: dict[Path, Dataset], concatenation_uid: str, label: str) -> dict[Path, Dataset]:
    """Return the `headers` with `concatenation_uid`, sorted by frame offset. Raise if a part is missing."""
    parts = {
        path: header for path, header in headers.items() if get_string(header, "ConcatenationUID") == concatenation_uid
    }
    part_numbers = {int(header.get("InConcatenationNumber") or 0) for header in parts.values()}
    declared_totals = {int(header.get("InConcatenationTotalNumber") or 0) for header in parts.values()}
    expected_count = max(*part_numbers, *declared_totals, 1 if any(declared_totals) else 2)
    if (found_count := len(part_numbers - {0})) < expected_count:
        raise InputError(
            f"{label} has {found_count} of {'' if any(declared_totals) else 'at least '}{expected_count} files of "
            "a multi-frame concatenation. Put all of its files in one directory."
        )
    return dict(sorted(parts.items(), key=lambda part: get_frame_offset(part[1])))


def get_frame_offset(header: Dataset) -> int:
    """Return the number of frames in the earlier parts of the concatenation, or 0 for any other object."""
    return int(header.get("ConcatenationFrameOffsetNumber") or 0)
