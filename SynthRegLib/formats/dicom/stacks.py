"""Groups the DICOM files of a directory into slice stacks, and selects the requested stack."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from SynthRegLib.errors import InputError
from SynthRegLib.formats.dicom.concatenation import get_frame_offset, read_concatenation, select_concatenation_parts
from SynthRegLib.formats.dicom.files import (
    LABEL_MAP_STORAGE,
    check_file_not_truncated,
    get_decoded_string,
    get_sop_class,
    get_string,
    list_dicom_files,
    read_header,
)
from SynthRegLib.formats.dicom.frames import Frame, list_frames
from SynthRegLib.formats.dicom.interleaving import assign_pass_numbers, has_inconsistent_interleaving
from SynthRegLib.formats.read_errors import make_truncation_error, translate_read_errors

COPLANAR_TOLERANCE_MM = 0.01

_SCAN_SOP_CLASSES = (uid.CTImageStorage, uid.MRImageStorage)
_NON_SCAN_SOP_CLASSES = (uid.SegmentationStorage, LABEL_MAP_STORAGE, uid.RTDoseStorage)
_ACQUISITION_ATTRIBUTES = (
    ("MRImageFrameTypeSequence", "FrameType"),
    ("", "ImageType"),
    ("MREchoSequence", "EffectiveEchoTime"),
    ("", "EchoTime"),
    ("MRDiffusionSequence", "DiffusionBValue"),
    ("FrameContentSequence", "TemporalPositionIndex"),
    ("", "TemporalPositionIdentifier"),
    ("FrameContentSequence", "StackID"),
    ("", "SequenceName"),
    ("", "AcquisitionNumber"),
    ("FrameContentSequence", "FrameAcquisitionNumber"),
)


@dataclass(frozen=True, eq=False)
class Stack:
    frames: list[Frame]
    """The frames of the stack, sorted along the slice normal."""
    suffix: str
    """A suffix such as ".2" if the series contains several volumes, else empty."""

    @property
    def identifiers(self) -> tuple[str, ...]:
        header = self.frames[0].header
        number, series_uid = get_string(header, "SeriesNumber"), get_string(header, "SeriesInstanceUID")
        return (
            number + self.suffix,
            series_uid + self.suffix,
            get_decoded_string(header.get("SeriesDescription")),
            number,
            series_uid,
        )

    def __str__(self) -> str:
        number, series_uid, description, *_ = self.identifiers
        first = self.frames[0]
        return (
            f"  series {number or '(no number)'}: {get_string(first.header, 'Modality')} {description!r}, "
            f"{len(self.frames)} slices, UID {series_uid}, first file {first.path}"
        )


def select_stack(source: Path | list[Path], label: str, series_selector: str | None) -> Stack:
    """Return the stack in `source` that matches `series_selector`: a series number, description or UID.

    A directory is searched recursively. A single file selects the stack that contains it.
    """
    source_file = source if isinstance(source, Path) and not source.is_dir() else None
    if source_file and get_string(header := read_header(source_file), "ConcatenationUID"):
        headers = read_concatenation(header, source_file, label)
    elif source_file:
        is_multi_frame = int(get_string(header, "NumberOfFrames") or 1) > 1
        is_complete_volume = is_multi_frame and _has_multiple_positions(header, source_file)
        paths = [source_file] if is_complete_volume else list_dicom_files(source_file.parent, label, recursive=False)
        headers = {source_file: header} | _read_headers([path for path in paths if path.name != source_file.name])
        accepted_uids = ("", get_string(header, "SeriesInstanceUID"))
        headers = {
            path: other for path, other in headers.items() if get_string(other, "SeriesInstanceUID") in accepted_uids
        }
    else:
        headers = _read_headers(source if isinstance(source, list) else list_dicom_files(source, label))
    stacks = _group_into_stacks(headers)
    if source_file:
        stacks = [stack for stack in stacks if any(frame.path == source_file for frame in stack.frames)]
    elif series_selector is None:  # prefer volumes to localizers and key images
        stacks = [stack for stack in stacks if _is_volume(stack)] or stacks
    matching = [
        stack
        for stack in stacks
        if series_selector is None
        or _normalize_selector(series_selector) in map(_normalize_selector, stack.identifiers)
    ]
    _check_pixel_data_present(headers, {get_string(stack.frames[0].header, "SeriesInstanceUID") for stack in matching})
    if not stacks:
        class_names = sorted({get_sop_class(header).name for header in headers.values()})
        contents = (
            f"no DICOM image with a position in the patient, only: {', '.join(class_names)}"
            if class_names
            else "no DICOM files"
        )
        raise InputError(f"{label} contains {contents}. Pass the directory of a CT or MR series, or an image file.")
    if matching and all(map(_is_mosaic, matching)):
        raise InputError(
            f"{label} is a Siemens mosaic, which tiles all slices of a volume in one image. Convert it to NIfTI, for "
            "example with dcm2niix, or export it as separate slices."
        )
    if len(matching) != 1:
        problem = f"contains {len(matching)} series" if matching else f"contains no series {series_selector!r}"
        raise InputError(
            f"{label} {problem}. Select one: pass the path of one of its files, or its number, description or UID "
            "with --fixed-series or --moving-series (fixed_series= or moving_series= in Python).\n"
            + "\n".join(map(str, matching or stacks))
        )
    for concatenation_uid in {get_string(frame.header, "ConcatenationUID") for frame in matching[0].frames} - {""}:
        select_concatenation_parts(headers, concatenation_uid, label)
    return matching[0]


def compute_slice_offsets_mm(frames: list[Frame]) -> np.ndarray:
    """Return the position of each of `frames` along the normal of the first frame."""
    return np.array([frame.position for frame in frames]) @ frames[0].axes[:, 0]


def _normalize_selector(selector: object) -> str:
    return str(selector).strip().casefold()


def _read_headers(paths: list[Path]) -> dict[Path, Dataset]:
    return {path: read_header(path) for path in paths}


def _has_multiple_positions(header: Dataset, path: Path) -> bool:
    return len({tuple(frame.position) for frame in list_frames(header, path)}) > 1


def _is_volume(stack: Stack) -> bool:
    return (
        len(stack.frames) > 1
        and "LOCALIZER" not in get_string(stack.frames[0].header, "ImageType")
        and not _is_mosaic(stack)
    )


def _is_mosaic(stack: Stack) -> bool:
    header = stack.frames[0].header
    is_siemens_mr = (
        get_string(header, "Manufacturer").upper().startswith("SIEMENS") and get_string(header, "Modality") == "MR"
    )
    has_tile_count = is_siemens_mr and 0x0019100A in header
    return "MOSAIC" in get_string(header, "ImageType").upper() or (has_tile_count and len(stack.frames) == 1)


def _group_into_stacks(headers: dict[Path, Dataset]) -> list[Stack]:
    groups_by_series: dict[str, list[list[Frame]]] = defaultdict(list)
    visited = set()
    for path, header in headers.items():
        if "PixelData" not in header or get_sop_class(header) in _NON_SCAN_SOP_CLASSES:
            continue
        with translate_read_errors(f"The DICOM file {path}"):
            frames = list_frames(header, path)
        for frame in frames:
            frame_key = (
                get_string(header, "SOPInstanceUID"),
                get_string(header, "SeriesInstanceUID"),
                frame.index,
                *frame.position,
            )
            if frame_key not in visited:  # skip duplicate copies of a file
                visited.add(frame_key)
                groups = groups_by_series[get_string(header, "SeriesInstanceUID")]
                group = next((group for group in reversed(groups) if frame.has_same_geometry(group[0])), None)
                if group is None:
                    groups.append([frame])
                else:
                    group.append(frame)
    stacks = []
    for groups in groups_by_series.values():
        volumes = [volume for group in groups for volume in _split_into_volumes(group)]
        stacks += [Stack(frames, f".{number}" * (len(volumes) > 1)) for number, frames in enumerate(volumes, 1)]
    return stacks


def _split_into_volumes(frames: list[Frame]) -> list[list[Frame]]:
    """Sort `frames` along the slice normal, and split them by echo, phase or similar if several are coplanar."""
    offsets_mm = compute_slice_offsets_mm(frames)
    order = np.argsort(offsets_mm, kind="stable")
    frames = [frames[index] for index in order]
    starts = [0, *np.flatnonzero(~(np.diff(offsets_mm[order]) < COPLANAR_TOLERANCE_MM)) + 1, len(frames)]
    planes = [frames[start:stop] for start, stop in pairwise(starts)]
    # If only a few frames are coplanar, they are duplicates at the boundary of two acquisitions.
    if 2 * sum(len(plane) > 1 for plane in planes) < len(planes):
        return _split_interleaved(
            [min(plane, key=_get_acquisition_order) if plane[1:] else plane[0] for plane in planes]
        )
    for values in _list_acquisition_attributes(frames):
        if 1 < len(set(values)) <= max(map(len, planes)):
            return _split_by_value(frames, values)
    planes = [sorted(plane, key=_get_acquisition_order) for plane in planes]
    return [[plane[index] for plane in planes if index < len(plane)] for index in range(max(map(len, planes)))]


def _list_acquisition_attributes(frames: list[Frame]) -> Iterator[list[str]]:
    for sequence, keyword in _ACQUISITION_ATTRIBUTES:
        yield [
            frame.get_group_string(sequence, keyword) if sequence else get_string(frame.header, keyword)
            for frame in frames
        ]


def _split_by_value(frames: list[Frame], values: Sequence[Hashable]) -> list[list[Frame]]:
    groups = [
        [frame for frame, frame_value in zip(frames, values, strict=True) if frame_value == value]
        for value in set(values)
    ]
    groups.sort(key=lambda group: min(map(_get_acquisition_order, group)))
    return [volume for group in groups for volume in _split_into_volumes(group)]


def _split_interleaved(frames: list[Frame]) -> list[list[Frame]]:
    """Split `frames`, which have distinct slice offsets, if they alternate between inconsistent acquisitions."""
    passes = assign_pass_numbers([_get_acquisition_order(frame) for frame in frames])
    candidates: list[Sequence[Hashable]] = [*_list_acquisition_attributes(frames), passes]
    for values in candidates:
        if 1 < len(set(values)) <= len(frames) / 3 and has_inconsistent_interleaving(frames, values):
            return _split_by_value(frames, values)
    return [frames]


def _get_acquisition_order(frame: Frame) -> tuple[int, int]:
    return int(float(get_string(frame.header, "InstanceNumber") or 0)), get_frame_offset(frame.header) + frame.index


def _check_pixel_data_present(headers: dict[Path, Dataset], series_uids: set[str]) -> None:
    """Raise if a slice of `series_uids` ends before its PixelData, so that it is not treated as a missing slice."""
    for path, header in headers.items():
        series_uid = get_string(header, "SeriesInstanceUID")
        if "PixelData" not in header and (
            not series_uids or any(candidate.startswith(series_uid) for candidate in series_uids)
        ):
            sop_class = get_sop_class(header)
            # The file may end inside its SOP Class UID.
            has_scan_class_prefix = header.preamble is not None and any(
                candidate.startswith(sop_class) for candidate in _SCAN_SOP_CLASSES
            )
            if "Image Storage" in sop_class.name or has_scan_class_prefix:
                check_file_not_truncated(header, path)
                raise make_truncation_error(f"The DICOM file {path}", "it has no PixelData")
