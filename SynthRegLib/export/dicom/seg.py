"""Builds a binary DICOM SEG on the slices of the source series, with a frame per nonempty cross-section."""

from collections.abc import Sequence

import numpy as np
from pydicom import uid
from pydicom.tag import Tag

from SynthRegLib.contours.segment import Segment
from SynthRegLib.export.dicom import common
from SynthRegLib.export.dicom.common import make_code_sequence
from SynthRegLib.export.dicom.contour_extraction import sample_cross_sections
from SynthRegLib.export.dicom.encoding import Item
from SynthRegLib.export.dicom.structure_labels import StructureLabel, make_structure_labels
from SynthRegLib.export.status import ExportStatus
from SynthRegLib.formats.dicom.color import encode_cielab
from SynthRegLib.formats.dicom.series import DicomSeries
from SynthRegLib.formats.dicom.terminology import parse_terminology_codes
from SynthRegLib.formats.palette import get_segment_color
from SynthRegLib.grid.geometry import Grid

_TISSUE_CODE = ("SCT", "85756007", "Tissue")
_SEGMENT_NUMBER, _SEGMENT_GROUP = Tag("ReferencedSegmentNumber"), Tag("SegmentIdentificationSequence")
_POSITION, _POSITION_GROUP = Tag("ImagePositionPatient"), Tag("PlanePositionSequence")


def make_segmentation(segments: Sequence[Segment], series: DicomSeries, grid: Grid, status: ExportStatus) -> Item:
    attributes = common.create_object(series, uid.SegmentationStorage, "SEG", 9002, "SynthReg segments, unapproved")
    z_indices, labels = (
        series.get_slice_z_indices(grid),
        make_structure_labels(segments, status, attributes["SpecificCharacterSet"]),
    )
    frame_keys, packed_frames, remainder_bits = [], [], np.zeros(0, bool)
    for number, segment in enumerate(segments, 1):
        empty_frame = [(0, np.array([-2, -2]), np.zeros((1, 1)))]  # readers expect a frame for every segment
        for index, (y, x), patch in list(sample_cross_sections(segment, grid, z_indices)) or empty_frame:
            plane = np.zeros(np.array(grid.shape[1:]) + 4, bool)
            plane[y + 2 : y + 2 + patch.shape[0], x + 2 : x + 2 + patch.shape[1]] = patch > 0.5
            bits = np.append(remainder_bits, plane[2:-2, 2:-2])  # frames are contiguous, with no padding
            bits, remainder_bits = np.split(bits, [len(bits) // 8 * 8])
            packed_frames.append(np.packbits(bits, bitorder="little").tobytes())
            frame_keys.append((number, index))
    ranks = {index: rank for rank, index in enumerate(sorted({index for _, index in frame_keys}), 1)}
    organization = {"DimensionOrganizationUID": common.create_uid()}
    measures = {
        "PixelSpacing": grid.spacing_mm[1:],
        "SliceThickness": grid.spacing_mm[0],
        "SpacingBetweenSlices": grid.spacing_mm[0] if len(z_indices) == grid.shape[0] else None,
    }
    return attributes | {
        **common.make_content_timestamps(attributes),
        **common.make_common_instance_references(series),
        **common.make_pixel_module(grid, bits=1, is_signed=False),
        "ImageType": "DERIVED\\PRIMARY",
        "ContentLabel": "SYNTHREG",
        "ContentDescription": status.summary,
        "ContentCreatorName": "",
        "LossyImageCompression": "00",
        **series.lossy_compression,
        "SegmentationType": "BINARY",
        "SegmentSequence": [
            _make_segment_item(number, *pair) for number, pair in enumerate(zip(segments, labels, strict=True), 1)
        ],
        "NumberOfFrames": len(frame_keys),
        "DimensionOrganizationSequence": [organization],
        "DimensionIndexSequence": [
            {**organization, "DimensionIndexPointer": _SEGMENT_NUMBER, "FunctionalGroupPointer": _SEGMENT_GROUP},
            {**organization, "DimensionIndexPointer": _POSITION, "FunctionalGroupPointer": _POSITION_GROUP},
        ],
        "SharedFunctionalGroupsSequence": [
            {
                "PlaneOrientationSequence": [{"ImageOrientationPatient": common.get_image_orientation(grid)}],
                "PixelMeasuresSequence": [measures],
            }
        ],
        "PerFrameFunctionalGroupsSequence": [
            {
                "DerivationImageSequence": [_make_derivation_item(common.make_image_reference(series.slices[index]))],
                "FrameContentSequence": [{"DimensionIndexValues": (number, ranks[index])}],
                "PlanePositionSequence": [{"ImagePositionPatient": grid.get_physical_points((z_indices[index], 0, 0))}],
                "SegmentIdentificationSequence": [{"ReferencedSegmentNumber": number}],
            }
            for number, index in frame_keys
        ],
        "PixelData": b"".join([*packed_frames, np.packbits(remainder_bits, bitorder="little").tobytes()]),
    }


def _make_derivation_item(source: Item) -> Item:
    purpose = make_code_sequence(("DCM", "121322", "Source image for image processing operation"))
    return {
        "DerivationCodeSequence": make_code_sequence(("DCM", "113076", "Segmentation")),
        "SourceImageSequence": [{**source, "PurposeOfReferenceCodeSequence": purpose}],
    }


def _make_segment_item(number: int, segment: Segment, label: StructureLabel) -> Item:
    category, property_type, modifier, region, region_modifier = parse_terminology_codes(segment.terminology)
    return {
        "SegmentNumber": number,
        "SegmentLabel": label.name,
        "SegmentDescription": label.description or None,
        "SegmentAlgorithmType": label.algorithm,
        "SegmentAlgorithmName": "SynthReg",
        "RecommendedDisplayCIELabValue": encode_cielab(get_segment_color(segment, number - 1)),
        "SegmentedPropertyCategoryCodeSequence": make_code_sequence(category or _TISSUE_CODE),
        "SegmentedPropertyTypeCodeSequence": make_code_sequence(
            property_type or _TISSUE_CODE, SegmentedPropertyTypeModifierCodeSequence=make_code_sequence(modifier)
        ),
        "AnatomicRegionSequence": make_code_sequence(
            region, AnatomicRegionModifierSequence=make_code_sequence(region_modifier)
        ),
    }
