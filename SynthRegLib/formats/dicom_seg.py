"""Reads a DICOM SEG: binary, fractional or label map."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from SynthRegLib import limits
from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError
from SynthRegLib.formats.dicom.color import decode_cielab
from SynthRegLib.formats.dicom.concatenation import read_concatenation
from SynthRegLib.formats.dicom.files import LABEL_MAP_STORAGE, get_decoded_string, get_sop_class, get_string
from SynthRegLib.formats.dicom.frames import Frame, check_geometry, get_slice_thickness_mm, list_frames
from SynthRegLib.formats.dicom.pixels import check_pixels, create_frame_reader
from SynthRegLib.formats.dicom.stacks import COPLANAR_TOLERANCE_MM, compute_slice_offsets_mm
from SynthRegLib.formats.dicom.terminology import read_terminology
from SynthRegLib.formats.read_errors import make_truncation_error
from SynthRegLib.formats.scans import Scan
from SynthRegLib.formats.slice_resampling import compute_regular_offsets, interpolate_shapes, remove_slice_shear
from SynthRegLib.grid.geometry import Grid, find_bounding_box
from SynthRegLib.grid.volume import Volume


def read_seg(header: Dataset, path: Path, label: str, scan: Scan | None) -> list[Segment]:
    if "PixelData" not in header:
        raise make_truncation_error(label, "it ends before its PixelData")
    limits.check_count(label, len(header.SegmentSequence), "segments", limits.MAX_SEGMENTS)
    parts = read_concatenation(header, path, label)
    frames = [frame for part_path, part in parts.items() for frame in list_frames(part, part_path)]
    frame_count = sum(int(part.get("NumberOfFrames") or 1) for part in parts.values())
    if len(frames) != frame_count or not all(frame.has_same_geometry(frames[0]) for frame in frames):
        raise InputError(f"{label} has frames with no position, or that are not parallel. Export it on a 3D scan.")
    check_geometry(frames, label)
    read_values, offsets_mm = _create_value_reader(frames), compute_slice_offsets_mm(frames)
    plane_offsets_mm = _infer_plane_offsets(frames[0], offsets_mm, scan)
    is_label_map = get_string(header, "SegmentationType") == "LABELMAP" or get_sop_class(header) == LABEL_MAP_STORAGE
    declared_maximum = int(header.get("MaximumFractionalValue") or 1)
    is_fractional = not is_label_map and header.BitsAllocated > 1
    object_peak = max(int(read_values(np.array([index])).max()) for index in range(len(frames))) if is_fractional else 1
    segment_numbers = np.array(
        [
            int(frame.get_functional_group("SegmentIdentificationSequence").get("ReferencedSegmentNumber", 0))
            for frame in frames
        ]
    )
    segments = []
    for item in header.SegmentSequence:
        number = int(item.SegmentNumber)
        if is_label_map and number == 0:
            continue
        frame_indices = np.arange(len(frames)) if is_label_map else np.flatnonzero(segment_numbers == number)
        name, values = get_decoded_string(item.get("SegmentLabel")) or f"Segment {number}", read_values(frame_indices)
        inside = (
            values == number if is_label_map else _threshold_values(values, declared_maximum, object_peak, name, label)
        )
        segments.append(
            Segment(
                name=name,
                mask=_assemble_mask(
                    inside, [frames[index] for index in frame_indices] or frames[:1], plane_offsets_mm, label
                ),
                color=_read_color(item),
                terminology=read_terminology(item, "SegmentedPropertyTypeCodeSequence"),
            )
        )
    return segments


def _create_value_reader(frames: list[Frame]) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from indices of `frames`, which may span several files, to their stored values."""
    readers = {}
    for path, frame in {frame.path: frame for frame in frames}.items():
        check_pixels(frame)
        readers[path] = create_frame_reader(frame)
    if len(readers) == 1:
        return readers[frames[0].path]
    return lambda indices: np.array(
        [readers[frames[index].path](np.array([frames[index].index])) for index in indices]
    ).reshape(-1, *frames[0].shape)


def _threshold_values(values: np.ndarray, declared_maximum: int, object_peak: int, name: str, label: str) -> np.ndarray:
    """Return the mask of `values` at or above half of `declared_maximum`. `object_peak` is the peak of all segments."""
    if object_peak <= 1:
        return values != 0
    threshold, peak = (declared_maximum + 1) // 2, int(values.max(initial=0))
    exceeds_maximum = peak > declared_maximum and np.any((values != 0) & (values != peak))
    if exceeds_maximum or (0 < peak < threshold and (peak == 1 or object_peak < threshold)):
        raise InputError(
            f"{label} declares a MaximumFractionalValue of {declared_maximum}, but the values of {name!r} reach "
            f"{peak}, so its surface is undefined. Export it as a binary segmentation, or correct that attribute."
        )
    return values >= threshold


def _infer_plane_offsets(frame: Frame, offsets_mm: np.ndarray, scan: Scan | None) -> np.ndarray:
    """Return the offset along the normal of every plane that could contain a frame. Empty frames may be omitted."""
    step_mm = get_slice_thickness_mm(frame)
    has_declared_spacing = "SpacingBetweenSlices" in frame.get_functional_group("PixelMeasuresSequence")
    gaps_mm = np.diff(np.sort(offsets_mm))
    gaps_mm = gaps_mm[gaps_mm > 5 * COPLANAR_TOLERANCE_MM]
    if scan and scan.dicom and abs(scan.volume.grid.axes[:, 0] @ frame.axes[:, 0]) > 1 - 1e-5:
        scan_offsets_mm = np.sort(scan.dicom.positions @ frame.axes[:, 0])
        has_scan_resolution = min(gaps_mm.min(initial=np.inf), step_mm or np.inf) < 1.5 * np.diff(scan_offsets_mm).max()
        if (
            has_scan_resolution
            and np.abs(offsets_mm[:, None] - scan_offsets_mm).min(axis=1).max() < 0.1 * np.diff(scan_offsets_mm).min()
        ):
            return scan_offsets_mm
    if gaps_mm.size:
        min_gap_mm = gaps_mm[gaps_mm <= 1.15 * gaps_mm.min()].mean()
        step_mm = step_mm if has_declared_spacing and step_mm and min_gap_mm > 1.5 * step_mm else min_gap_mm
    step_mm = step_mm or 1.0
    steps = (offsets_mm - offsets_mm.min()) / step_mm
    if np.abs(steps - np.rint(steps)).max() > 0.2:
        return np.unique(offsets_mm.round(2))
    plane_count = round(steps.max()) + 1
    return (
        np.linspace(offsets_mm.min(), offsets_mm.max(), plane_count)
        if plane_count > 1
        else offsets_mm.min() + np.array([0, step_mm])
    )


def _assemble_mask(inside: np.ndarray, frames: list[Frame], plane_offsets_mm: np.ndarray, label: str) -> Volume:
    """Return the cropped mask volume, on a regular grid, of `inside`, which has one plane for each of `frames`."""
    first = frames[0]
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([first.axes * [np.diff(plane_offsets_mm).min(), *first.spacing_mm], first.position])
    grid = Grid((1, *first.shape), matrix)
    if (box := find_bounding_box(inside)) is None:
        return Volume.create_empty_mask(grid)
    inside, frames = inside[box], frames[box[0]]
    in_plane_pixels = grid.get_continuous_indices([frame.position for frame in frames])[:, 1:].round(1)
    corner = in_plane_pixels.min(axis=0) + np.array([box[1].start, box[2].start])
    plane_indices = np.abs(compute_slice_offsets_mm(frames)[:, None] - plane_offsets_mm).argmin(axis=1)
    start = max(plane_indices.min() - 1, 0)
    plane_offsets_mm = plane_offsets_mm[start : plane_indices.max() + 2]
    regular_offsets_mm = compute_regular_offsets(plane_offsets_mm)
    limits.check_size(
        label,
        (*(np.ptp(in_plane_pixels, axis=0) + inside.shape[1:]).astype(int), len(regular_offsets_mm) + len(frames)),
    )
    coverage = inside.view(np.uint8) * np.uint8(255)
    if np.ptp(in_plane_pixels, axis=0).any():
        coverage = remove_slice_shear(
            np.pad(coverage, [(0, 0), (1, 1), (1, 1)]), in_plane_pixels - in_plane_pixels.min(axis=0)
        )
        corner -= 1
    stack = np.zeros((len(plane_offsets_mm), *coverage.shape[1:]), np.uint8)
    for plane_index, plane in zip(plane_indices - start, coverage, strict=True):
        stack[plane_index] |= plane
    if len(regular_offsets_mm) != len(plane_offsets_mm) or not np.allclose(
        regular_offsets_mm, plane_offsets_mm, 0, 0.05
    ):
        stack = interpolate_shapes(stack / np.float32(255), plane_offsets_mm, regular_offsets_mm)
    first_z_index = (regular_offsets_mm[0] - first.position @ first.axes[:, 0]) / grid.spacing_mm[0]
    grid = grid.make_subgrid(
        (first_z_index, *corner),
        stack.shape,
        ((regular_offsets_mm[1] - regular_offsets_mm[0]) / grid.spacing_mm[0], 1, 1),
    )
    limits.check_grid(label, grid)
    return Volume(stack >= stack.max() / 2, grid).crop_to_nonzero()


def _read_color(item: Dataset) -> tuple[float, float, float] | None:
    return decode_cielab(encoded_lab) if (encoded_lab := item.get("RecommendedDisplayCIELabValue")) else None
