"""Reads an RTSTRUCT or a DICOM SEG, after validating that it belongs to the given scan."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from SynthRegLib import limits
from SynthRegLib.contours.segment import Marker, Segment
from SynthRegLib.errors import InputError
from SynthRegLib.formats.dicom import files
from SynthRegLib.formats.dicom.files import (
    LABEL_MAP_STORAGE,
    get_decoded_string,
    get_numbers,
    get_sop_class,
    get_string,
)
from SynthRegLib.formats.dicom.terminology import read_terminology
from SynthRegLib.formats.dicom_seg import read_seg
from SynthRegLib.formats.planar_contours import (
    ContourPlanes,
    are_on_planes,
    find_contour_planes,
    has_slice_spacing,
    is_parallel,
    rasterize_segment,
)
from SynthRegLib.formats.read_errors import make_truncation_error
from SynthRegLib.formats.scans import Scan

_STRUCTURE_SOP_CLASSES = (uid.RTStructureSetStorage, uid.SegmentationStorage, LABEL_MAP_STORAGE)
# Some planning systems use a separate geometric type for interpolated contours, or omit the type.
_CLOSED_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "CLOSEDPLANAR", "INTERPOLATED_PLANAR", "")
_MARKER_TYPES = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")


def find_structures(directory: Path, label: str, scan: Scan | None) -> Path | None:
    """Return the only RTSTRUCT or SEG in `directory`, preferring the frame of reference of `scan`, or None."""
    with files.suppress_pydicom_warnings():
        headers = {path: files.read_header(path) for path in files.list_dicom_files(directory, label)}
        paths = [path for path, header in headers.items() if get_sop_class(header) in _STRUCTURE_SOP_CLASSES]
        paths = list({get_string(headers[path], "ConcatenationUID") or path: path for path in paths}.values())
        if scan and scan.dicom:
            paths = [path for path in paths if scan.dicom.frame_uid in _get_frame_uids(headers[path])] or paths
    if len(paths) > 1:
        listing = "\n".join(f"  {path}" for path in paths)
        raise InputError(
            f"{label} contains {len(paths)} RTSTRUCT or SEG objects. Pass the path of one of them:\n{listing}"
        )
    return paths[0] if paths else None


def read_structures(path: Path, label: str, scan: Scan | None) -> list[Segment]:
    with files.suppress_pydicom_warnings():
        header = files.read_header(path)
        files.check_file_not_truncated(header, path)
        if get_sop_class(header) not in _STRUCTURE_SOP_CLASSES:
            raise InputError(
                f"{label} is a DICOM object of the SOP class {get_sop_class(header).name!r}. Pass an RTSTRUCT or a "
                "DICOM SEG."
            )
        if get_sop_class(header) == uid.RTStructureSetStorage:
            segments = _read_rtstruct(header, label, scan)
        else:
            _check_frame_of_reference(_get_frame_uids(header), label, scan)
            segments = read_seg(header, path, label, scan)
        patient = files.read_patient_identity(header)
        return [replace(segment, patient=patient, source_file=path.absolute()) for segment in segments]


def _get_frame_uids(header: Dataset) -> set[str]:
    roi_uids = _get_roi_frame_uids(header.get("StructureSetROISequence") or [])
    referenced_uids = {
        get_string(item, "FrameOfReferenceUID") for item in header.get("ReferencedFrameOfReferenceSequence") or []
    }
    return roi_uids or referenced_uids - {""} or {get_string(header, "FrameOfReferenceUID")} - {""}


def _get_roi_frame_uids(rois: Sequence[Dataset]) -> set[str]:
    return {get_string(roi, "ReferencedFrameOfReferenceUID") for roi in rois} - {""}


def _select_rois(rois: Sequence[Dataset], scan: Scan | None) -> Sequence[Dataset]:
    """Return the `rois` in the frame of reference of `scan` if they span several frames, else all `rois`."""
    frame_uid = scan.dicom.frame_uid if scan and scan.dicom else None
    if len(frame_uids := _get_roi_frame_uids(rois)) < 2 or frame_uid not in frame_uids:
        return rois
    return [roi for roi in rois if get_string(roi, "ReferencedFrameOfReferenceUID") == frame_uid]


def _check_frame_of_reference(frame_uids: set[str], label: str, scan: Scan | None) -> None:
    scan_uids = {scan.dicom.frame_uid} - {""} if scan and scan.dicom else set()
    if scan and len(frame_uids | scan_uids) > 1:
        raise InputError(
            f"{label} was not drawn on {scan.inline_label}: it has structures in another DICOM frame of "
            "reference, which would be mispositioned. Pass each scan with the contours that were drawn on it."
        )


def _read_rtstruct(header: Dataset, label: str, scan: Scan | None) -> list[Segment]:
    rois = header.get("StructureSetROISequence") or []
    limits.check_count(label, len(rois), "structures", limits.MAX_SEGMENTS)
    if "ROIContourSequence" not in header and (rois or "StructureSetROISequence" not in header):
        raise make_truncation_error(label, "it ends before its ROIContourSequence")
    selected_rois = _select_rois(rois, scan)
    _check_frame_of_reference(_get_roi_frame_uids(selected_rois) or _get_frame_uids(header), label, scan)
    skipped_count = len(rois) - len(selected_rois)
    note = f"Skipped {skipped_count} of the structure set's ROIs, which are in another frame of reference."
    contour_items: dict[int, list[Dataset]] = defaultdict(list)
    colors = {}
    for item in header.get("ROIContourSequence") or []:
        contour_items[int(item.ReferencedROINumber)] += item.get("ContourSequence") or []
        if (color := get_numbers(item, "ROIDisplayColor")).size == 3:
            colors[int(item.ReferencedROINumber)] = tuple((np.nan_to_num(color).clip(0, 255) / 255).tolist())
    declared_numbers = {int(roi.ROINumber) for roi in rois}
    if undeclared_numbers := {number for number, items in contour_items.items() if items} - declared_numbers:
        raise make_truncation_error(label, f"it has contours for the undeclared ROI number {min(undeclared_numbers)}")
    point_count = sum(
        get_string(contour, "ContourData").count("\\") // 3 + 1 for items in contour_items.values() for contour in items
    )
    limits.check_count(label, point_count, "contour points", limits.MAX_CONTOUR_POINTS)
    geometries = {
        int(roi.ROINumber): _parse_contours(contour_items[int(roi.ROINumber)], label) for roi in selected_rois
    }
    planes = _find_planes({number: contours for number, (contours, _) in geometries.items()}, header, label, scan)
    observations = {
        get_string(item, "ReferencedROINumber"): item for item in header.get("RTROIObservationsSequence") or []
    }
    segments = []
    for roi in selected_rois:
        observation = observations.get(get_string(roi, "ROINumber"), Dataset())
        number = int(roi.ROINumber)
        contours, markers = geometries[number]
        is_xor = any(
            get_string(contour, "ContourGeometricType") == "CLOSEDPLANAR_XOR" for contour in contour_items[number]
        )
        segment = rasterize_segment(
            get_decoded_string(roi.get("ROIName")) or f"ROI {number}", contours, planes[number], label, markers, is_xor
        )
        segments.append(
            replace(
                segment,
                color=colors.get(number),
                notes=segment.notes + (note,) * (skipped_count > 0),
                rt_type=get_string(observation, "RTROIInterpretedType"),
                terminology=read_terminology(observation, "RTROIIdentificationCodeSequence"),
            )
        )
    return segments


def _parse_contours(contour_items: list[Dataset], label: str) -> tuple[list[np.ndarray], list[Marker]]:
    """Return the closed contours and the markers in `contour_items`."""
    contours: list[np.ndarray] = []
    markers: list[Marker] = []
    for contour in contour_items:
        values = get_numbers(contour, "ContourData")
        if values.size % 3 or values.size < 3 * int(get_string(contour, "NumberOfContourPoints") or 0):
            raise make_truncation_error(
                label, f"a contour has {values.size} coordinates, which does not match its point count"
            )
        limits.check_positions(label, values)
        geometric_type = get_string(contour, "ContourGeometricType").upper().replace(" ", "_")
        points = values.reshape(-1, 3)
        if geometric_type not in (*_CLOSED_TYPES, *_MARKER_TYPES):
            raise InputError(
                f"{label} has a contour of the unknown type {geometric_type!r:.40}. Export it as CLOSED_PLANAR."
            )
        if geometric_type == "POINT":
            markers += [Marker(geometric_type, point[None]) for point in points]
        elif len(points) and geometric_type in _MARKER_TYPES:
            markers.append(Marker(geometric_type, points))
        elif len(points):
            contours.append(points)
    return contours, markers


def _find_planes(
    structures: dict[int, list[np.ndarray]], header: Dataset, label: str, scan: Scan | None
) -> dict[int, ContourPlanes]:
    """Return the contour planes by ROI number, which may differ within a structure set.

    A structure that is too small to determine its slice spacing uses the planes of a larger structure.
    """
    planes_by_number = {
        number: _find_structure_planes(roi_contours, header, label, scan)
        for number, roi_contours in structures.items()
        if has_slice_spacing(roi_contours)
    }

    def find_shared_planes(contours: list[np.ndarray]) -> ContourPlanes:
        for number, planes in sorted(planes_by_number.items(), key=lambda item: -item[1].grid.spacing_mm[0]):
            if contours and are_on_planes(
                contours,
                planes.grid,
                planes.grid.get_continuous_indices([contour[0] for contour in structures[number]])[:, 0],
            ):
                return planes
        return _find_structure_planes(contours, header, label, scan)

    return {
        number: planes_by_number.get(number) or find_shared_planes(roi_contours)
        for number, roi_contours in structures.items()
    }


def _find_structure_planes(contours: list[np.ndarray], header: Dataset, label: str, scan: Scan | None) -> ContourPlanes:
    if scan is None:
        return find_contour_planes(contours, None, label)
    grid = scan.volume.grid
    if scan.dicom and _get_referenced_series_uids(header, scan.dicom.frame_uid) <= {scan.dicom.series_uid}:
        z_indices = scan.dicom.get_slice_z_indices(grid)
        if are_on_planes(contours, grid, z_indices):
            is_regular = len(z_indices) == grid.shape[0] and np.abs(z_indices - np.rint(z_indices)).max() < 0.1
            return ContourPlanes(grid, None if is_regular else z_indices)
    planes = find_contour_planes(contours, grid, label)
    has_same_frame = scan.dicom and scan.dicom.frame_uid in _get_frame_uids(header)
    if not has_same_frame and not is_parallel(planes.grid.axes[:, 0], grid):
        raise InputError(
            f"{label} was not drawn on {scan.inline_label}: its contours are tilted relative to that scan's "
            "slices, and the two have no DICOM frame of reference in common. Pass the DICOM series that it was "
            "drawn on."
        )
    return planes


def _get_referenced_series_uids(header: Dataset, frame_uid: str) -> set[str]:
    return {
        get_string(series, "SeriesInstanceUID")
        for frame in header.get("ReferencedFrameOfReferenceSequence") or []
        if get_string(frame, "FrameOfReferenceUID") in ("", frame_uid)
        for study in frame.get("RTReferencedStudySequence") or []
        for series in study.get("RTReferencedSeriesSequence") or []
    }
