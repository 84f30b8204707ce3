"""Reads segments from any supported source, and validates that they belong to their scan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from SynthRegLib import limits
from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError
from SynthRegLib.formats.atomic import write_file_atomically
from SynthRegLib.formats.image_file import ImageFile
from SynthRegLib.formats.images import convert_single_slice_to_2d, convert_to_volume, is_dicom, read_image
from SynthRegLib.formats.labels import binarize_mask, read_label_masks
from SynthRegLib.formats.paths import collect_paths
from SynthRegLib.formats.read_errors import AnyPath, require_existing_path, translate_read_errors
from SynthRegLib.formats.scans import Scan
from SynthRegLib.formats.seg_nrrd import is_seg_nrrd, parse_segments, write_seg_nrrd
from SynthRegLib.formats.shear import is_sheared
from SynthRegLib.grid.geometry import PATIENT_AXES, Grid
from SynthRegLib.grid.volume import Volume

type Mask = sitk.Image | Volume | np.ndarray | AnyPath

_MASK_SUFFIXES = (".seg.nrrd", ".nrrd", ".nii.gz", ".nii", ".mha", ".mhd", ".nhdr", ".hdr", ".hdr.gz")


def read_segments(
    source: AnyPath | sitk.Image | Mapping[str, Mask], scan: Scan | None = None, other_scan: Scan | None = None
) -> list[Segment]:
    """Read segments from a label map, .seg.nrrd, RTSTRUCT, DICOM SEG, directory, or mapping from name to mask.

    A directory contains one DICOM segmentation of `scan`, or one mask file per structure. An array is indexed (z, y, x)
    on the grid of `scan`. Without `scan`, the segments keep the geometry in their file and are not validated.
    `other_scan` is the scan that `scan` is registered with: segments on its grid are rejected.
    """
    label = "The segmentation"
    if isinstance(source, Mapping):
        segments = _read_mapping_segments(source, scan)
    elif isinstance(source, sitk.Image):
        with translate_read_errors(label):
            segments = _extract_image_segments(_wrap_image(source, label), label, scan)
    else:
        path, label = require_existing_path(source, "segmentation")
        with translate_read_errors(label):
            segments = _read_path_segments(path, label, scan, other_scan)
    return validate_segments(segments, label, scan, other_scan) if scan else segments


def validate_segments(segments: list[Segment], label: str, scan: Scan, other_scan: Scan | None) -> list[Segment]:
    """Return `segments`, converted to 2D if `scan` is 2D. Raise `InputError` if they do not belong to `scan`."""
    if scan.volume.grid.dimension == 2:
        segments = [_convert_segment_to_2d(segment, label) for segment in segments]
    _check_segments_inside_scan(segments, scan, label)
    if other_scan:
        _check_masks_not_swapped(segments, scan, other_scan, label)
    return segments


def write_segments(
    segments: Sequence[Segment], grid: Grid, path: AnyPath, fields: Mapping[str, str] | None = None
) -> None:
    """Write `segments` atomically as a .seg.nrrd on `grid`, with `fields` added to its header."""
    with write_file_atomically(path) as temporary_path:
        write_seg_nrrd(segments, grid, temporary_path, fields or {})


def _read_path_segments(path: Path, label: str, scan: Scan | None, other_scan: Scan | None) -> list[Segment]:
    if not path.is_dir() and not is_dicom(path):
        segments = _extract_image_segments(read_image(path, label), label, scan)
        return [replace(segment, source_file=path.absolute()) for segment in segments]
    from SynthRegLib.formats.dicom_structures import find_structures, read_structures

    if file := find_structures(path, label, scan) if path.is_dir() else path:
        return read_structures(file, f"The segmentation {file}", scan)
    mask_files = [
        (file.name[: -len(suffix)], file)
        for file in sorted(path.iterdir())
        if not file.name.startswith(".")
        and (suffix := next((extension for extension in _MASK_SUFFIXES if file.name.lower().endswith(extension)), ""))
    ]
    limits.check_count(label, len(mask_files), "segments", limits.MAX_SEGMENTS)
    segments = []
    for name, file in mask_files:
        image = read_image(file, f"The mask {file}")
        if any(_is_same_scan(file, image.volume, candidate) for candidate in (scan, other_scan) if candidate):
            continue
        file_segments = _extract_image_segments(image, f"The mask {file}", scan)
        if len(file_segments) > 1:
            raise InputError(
                f"{label} is a directory, and {file.name} in it is not a single mask. Pass the path of the "
                "segmentation file."
            )
        segment = file_segments[0] if file_segments else Segment(name=name, mask=_read_mask(name, file, scan))
        segments.append(replace(segment, name=name, source_file=file.absolute()))
    if not segments:
        raise InputError(
            f"{label} is a directory with no RTSTRUCT, DICOM SEG or mask file. Pass the path of the segmentation file."
        )
    return segments


def _is_same_scan(path: Path, volume: Volume, scan: Scan) -> bool:
    """Return whether `path` is the scan's file or a converted copy, which converters write next to the masks."""
    if len(scan.files) == 1 and scan.files[0].exists() and path.samefile(scan.files[0]):
        return True
    if volume.array.ndim != 3 or not volume.grid.reorient_to_lps().matches(scan.volume.grid.reorient_to_lps()):
        return False
    values, scan_values = (image.reorient_to_lps().array[::2, ::4, ::4] for image in (volume, scan.volume))
    return np.allclose(values, scan_values, 1e-3, 0.5, equal_nan=True) and len(np.unique(values.round())) > 2


def _wrap_image(image: sitk.Image, label: str) -> ImageFile:
    return ImageFile(convert_to_volume(image, label), {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()})


def _extract_image_segments(image: ImageFile, label: str, scan: Scan | None) -> list[Segment]:
    volume = _resolve_geometry(image, label, scan)
    fields = {key: _replace_surrogates(value) for key, value in image.metadata.items() if key.startswith("Segment")}
    if is_seg_nrrd(fields):
        return parse_segments(volume, fields, label)
    if volume.array.ndim == 4:
        raise InputError(f"{label} has {volume.array.shape[3]} values per voxel. Use a label map, which has one.")
    return [Segment(name=f"Label {value}", mask=mask) for value, mask in read_label_masks(volume, label).items()]


def _replace_surrogates(value: str) -> str:
    """Replace the surrogates that SimpleITK returns for invalid UTF-8, since no output format can encode them."""
    return value.encode(errors="replace").decode()


def _read_mapping_segments(masks: Mapping[str, Mask], scan: Scan | None) -> list[Segment]:
    limits.check_count("The segmentation", len(masks), "segments", limits.MAX_SEGMENTS)
    return [
        Segment(
            name=str(name), mask=_read_mask(name, source, scan), source_file=next(iter(collect_paths(source)), None)
        )
        for name, source in masks.items()
    ]


def _read_mask(name: str, source: Mask, scan: Scan | None) -> Volume:
    label = f"The mask {name!r}"
    if isinstance(source, np.ndarray):
        shape = scan.volume.grid.shape[-scan.volume.grid.dimension :] if scan else None
        if scan is None or source.shape != shape:
            raise InputError(
                f"{label} is an array of shape {source.shape}, but its scan has shape {shape}. Pass an array of the "
                "scan's shape, indexed (z, y, x), or a SimpleITK image."
            )
        source = scan.volume.with_array(source.reshape(scan.volume.grid.shape))
    elif isinstance(source, sitk.Image):
        source = _resolve_geometry(_wrap_image(source, label), label, scan)
    elif not isinstance(source, Volume):
        path, label = require_existing_path(source, f"mask {name!r} in")
        source = _resolve_geometry(read_image(path, label), label, scan)
    return binarize_mask(source, label)


def _convert_segment_to_2d(segment: Segment, label: str) -> Segment:
    mask = convert_single_slice_to_2d(segment.mask)
    if mask.grid.dimension != 2:
        raise InputError(f"{label} is 3D, but its scan is 2D. Use contours that were drawn on that scan.")
    return replace(segment, mask=mask, coverage=segment.coverage and convert_single_slice_to_2d(segment.coverage))


def _check_segments_inside_scan(segments: list[Segment], scan: Scan, label: str) -> None:
    """Reject `segments` if all are outside `scan`.

    A subset may be outside, since a scan is often cropped after contouring.
    """
    grid = scan.volume.grid
    # Test the smallest mask first: one mask inside the scan is sufficient, and the cost grows with the mask size.
    masks = sorted((segment.mask for segment in segments if segment.mask.array.any()), key=lambda mask: mask.grid.size)
    if any(mask.grid.dimension != grid.dimension for mask in masks):
        raise InputError(f"{label} is 2D, but its scan is 3D. Use contours that were drawn on that scan.")
    if masks and not any(
        _compute_fraction_inside(mask, grid) > (0 if mask.grid.shares_lattice(grid) else 0.5) for mask in masks
    ):
        raise InputError(
            f"{label} is entirely or mostly outside {scan.inline_label}, so it was not drawn on that scan. Pass each "
            "scan with the contours that were drawn on it."
        )


def _check_masks_not_swapped(segments: list[Segment], scan: Scan, other_scan: Scan, label: str) -> None:
    """Reject masks on the lattice of `other_scan` only. Scans often overlap, so position alone cannot detect a swap."""
    scan_grid, other_grid = scan.volume.grid.reorient_to_lps(), other_scan.volume.grid.reorient_to_lps()
    grids = (segment.mask.grid.pad(1).reorient_to_lps() for segment in segments if segment.mask.array.any())
    if any(grid.shares_lattice(other_grid) and not grid.shares_lattice(scan_grid) for grid in grids):
        raise InputError(
            f"{label} was passed for {scan.inline_label}, but has the voxel grid of {other_scan.inline_label}, so it "
            "was probably drawn on that scan. Give each scan its own contours. If these are the correct contours, "
            "resample them onto their scan."
        )


def _compute_fraction_inside(mask: Volume, grid: Grid) -> float:
    if grid.contains(mask.grid.get_corner_points()).all():
        return 1.0
    indices_by_slice = (np.insert(np.argwhere(plane), 0, z, axis=1) for z, plane in enumerate(mask.array))
    return float(
        sum(grid.contains(mask.grid.get_physical_points(indices)).sum() for indices in indices_by_slice)
        / mask.array.sum()
    )


def _resolve_header_grids(image: ImageFile, label: str, scan: Scan) -> Volume:
    """Return the volume of `image`, aligned with `scan` if the header of either has two interpretations."""
    array, grid = image.volume.array, image.volume.grid
    scan_grid, scan_alternative = scan.header_grids or (scan.volume.grid, None)
    score = _score_alignment(grid, scan_grid)
    # The mask was drawn on the scan's alternative grid.
    if scan_alternative and _score_alignment(grid, scan_alternative) > score:
        return Volume(array, grid.apply_affine(scan_grid.index_to_lps @ scan_alternative.lps_to_index))
    if image.alternative_grid is None or is_sheared(grid):
        return image.volume
    alternative_score = _score_alignment(image.alternative_grid, scan_grid)
    if score >= max(1, alternative_score):
        return image.volume
    if image.is_analyze and alternative_score:
        return Volume(array, image.alternative_grid)
    cause = (
        "is an Analyze file with no reliable position" if image.is_analyze else "has an sform and a qform that differ"
    )
    raise InputError(
        f"{label} {cause}, and as read it is not on the grid of {scan.inline_label}. "
        "Save it as NIfTI with the correct transform in both the sform and the qform."
    )


def _score_alignment(grid: Grid, other_grid: Grid) -> int:
    """Return 2 if the grids match in any axis order, 1 if they only share a lattice, and otherwise 0."""
    grid, other_grid = grid.reorient_to_lps(), other_grid.reorient_to_lps()
    return int(grid.matches(other_grid)) + int(grid.shares_lattice(other_grid))


def _resolve_geometry(image: ImageFile, label: str, scan: Scan | None) -> Volume:
    """Return the volume of `image`.

    Reject an image that has the size of `scan` and default geometry, which indicates that it was created from an array.
    """
    volume = _resolve_header_grids(image, label, scan) if scan else image.volume
    has_default_geometry = np.array_equal(np.abs(volume.grid.index_to_lps), PATIENT_AXES)
    has_scan_size = scan and sorted(volume.grid.shape) == sorted(scan.volume.grid.shape)
    if (
        scan
        and has_default_geometry
        and has_scan_size
        and not convert_single_slice_to_2d(volume).grid.shares_lattice(scan.volume.grid)
    ):
        raise InputError(
            f"{label} has the size of {scan.inline_label}, but has lost its origin and spacing. Copy them from the "
            "scan (CopyInformation in SimpleITK)."
        )
    return volume
