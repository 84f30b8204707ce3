"""Builds an RT Structure Set on the slices of the source series."""

from collections.abc import Sequence

import numpy as np
from pydicom import uid

from SynthRegLib.contours.segment import Marker, Segment
from SynthRegLib.export.dicom.common import (
    create_object,
    list_instance_references,
    make_code_sequence,
    make_image_reference,
)
from SynthRegLib.export.dicom.contour_extraction import extract_contours, sample_cross_sections
from SynthRegLib.export.dicom.encoding import Item, format_coordinates, sanitize_text
from SynthRegLib.export.dicom.structure_labels import StructureLabel, make_structure_labels
from SynthRegLib.export.status import ExportStatus
from SynthRegLib.formats.dicom.series import DicomSeries
from SynthRegLib.formats.dicom.terminology import parse_terminology_codes
from SynthRegLib.formats.palette import get_segment_color
from SynthRegLib.grid.geometry import Grid

_STUDY_CLASS_UID = "1.2.840.10008.3.1.2.3.1"
_PLANARITY_TOLERANCE_MM = 0.01


def make_structure_set(segments: Sequence[Segment], series: DicomSeries, grid: Grid, status: ExportStatus) -> Item:
    """Return a structure set with one ROI for each of `segments`, including empty segments."""
    attributes = create_object(series, uid.RTStructureSetStorage, "RTSTRUCT", 9001, "SynthReg contours, unapproved")
    study = {
        "ReferencedSOPClassUID": _STUDY_CLASS_UID,
        "ReferencedSOPInstanceUID": attributes["StudyInstanceUID"],
        "RTReferencedSeriesSequence": [
            {"SeriesInstanceUID": series.series_uid, "ContourImageSequence": list_instance_references(series)}
        ],
    }
    labels = make_structure_labels(segments, status, attributes["SpecificCharacterSet"])
    rois = [(number, *pair) for number, pair in enumerate(zip(segments, labels, strict=True), 1)]
    return attributes | {
        "OperatorsName": "",
        "StructureSetLabel": "SynthReg",
        "StructureSetName": "SynthReg contours, unapproved",
        "StructureSetDescription": sanitize_text(f"{status.summary}. {status.reason}", 1024),
        "StructureSetDate": attributes["SeriesDate"],
        "StructureSetTime": attributes["SeriesTime"],
        "ApprovalStatus": "UNAPPROVED",
        "ReferencedFrameOfReferenceSequence": [
            {"FrameOfReferenceUID": series.frame_uid, "RTReferencedStudySequence": [study]}
        ],
        "StructureSetROISequence": [
            {
                "ROINumber": number,
                "ReferencedFrameOfReferenceUID": series.frame_uid,
                "ROIName": label.name,
                "ROIDescription": label.description or None,
                "ROIGenerationAlgorithm": label.algorithm,
            }
            for number, _, label in rois
        ],
        "ROIContourSequence": [
            {
                "ReferencedROINumber": number,
                "ROIDisplayColor": [round(255 * channel) for channel in get_segment_color(segment, number - 1)],
                "ContourSequence": _make_contour_items(segment, series, grid) or None,
            }
            for number, segment, _ in rois
        ],
        "RTROIObservationsSequence": [_make_observation(*roi) for roi in rois],
    }


def _make_contour_items(segment: Segment, series: DicomSeries, grid: Grid) -> list[Item]:
    z_indices, items = series.get_slice_z_indices(grid), []
    for index, corner, patch in () if segment.is_marker_only else sample_cross_sections(segment, grid, z_indices):
        origin = grid.get_physical_points((z_indices[index], *corner))
        items += [
            {
                "ContourImageSequence": [make_image_reference(series.slices[index])],
                "ContourGeometricType": "CLOSED_PLANAR",
                "NumberOfContourPoints": str(len(contour)),
                "ContourData": format_coordinates(origin + np.dot(contour, grid.index_to_lps[:3, 1:3].T)),
            }
            for contour in extract_contours(patch, grid.spacing_mm[1:])
        ]
    return items + [_make_marker_contour(marker, series, grid, z_indices) for marker in segment.markers]


def _make_marker_contour(marker: Marker, series: DicomSeries, grid: Grid, z_indices: np.ndarray) -> Item:
    """Return a contour item with the exact coordinates of `marker`, which references the nearest slice."""
    centred = marker.points - marker.points.mean(axis=0)
    is_planar = np.abs(centred @ np.linalg.eigh(centred.T @ centred)[1][:, 0]).max() < _PLANARITY_TOLERANCE_MM
    geometric_type = (
        "OPEN_NONPLANAR" if marker.geometric_type == "OPEN_PLANAR" and not is_planar else marker.geometric_type
    )
    nearest = series.slices[np.abs(z_indices - grid.get_continuous_indices(marker.points)[:, 0].mean()).argmin()]
    return {
        "ContourImageSequence": None if geometric_type == "OPEN_NONPLANAR" else [make_image_reference(nearest)],
        "ContourGeometricType": geometric_type,
        "NumberOfContourPoints": str(len(marker.points)),
        "ContourData": format_coordinates(marker.points),
    }


def _make_observation(number: int, segment: Segment, label: StructureLabel) -> Item:
    category, property_type, modifier, region, region_modifier = parse_terminology_codes(segment.terminology)
    return {
        "ObservationNumber": number,
        "ReferencedROINumber": number,
        "RTROIInterpretedType": label.interpreted_type,
        "ROIInterpreter": "",
        "SegmentedPropertyCategoryCodeSequence": make_code_sequence(category),
        "RTROIIdentificationCodeSequence": make_code_sequence(
            property_type, SegmentedPropertyTypeModifierCodeSequence=make_code_sequence(modifier)
        ),
        "AnatomicRegionSequence": make_code_sequence(
            region, AnatomicRegionModifierSequence=make_code_sequence(region_modifier)
        ),
    }
