"""Builds registration objects. The fixed scan's frame is the Registered frame, and the moving scan's the Source.

The two SOP classes map in opposite directions. A Spatial Registration's matrix maps a Source point to the Registered
frame (PS3.3 C.20.2.1.1). A Deformable Spatial Registration maps a Registered point to the Source (C.20.3.1.1).
"""

import numpy as np
from pydicom import uid

from SynthRegLib.export.dicom import common
from SynthRegLib.export.dicom.encoding import Item
from SynthRegLib.export.status import ExportStatus
from SynthRegLib.formats.dicom.files import get_string
from SynthRegLib.formats.dicom.series import DicomSeries
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.field_operations import resample_field
from SynthRegLib.grid.geometry import PATIENT_AXES, Grid
from SynthRegLib.grid.warp import Warp

_IDENTITY_CODE = ("DCM", "125021", "Frame of Reference Identity")
_CONTENT_BASED_CODE = ("DCM", "125024", "Image Content-based Alignment")
_LINEAR_GRID_SPACING_MM = 10.0
_MAX_RESAMPLED_NODES = 1_000_000


def make_spatial_registration(rigid: Warp, fixed: DicomSeries, moving: DicomSeries, status: ExportStatus) -> Item:
    attributes = _make_registration_attributes(uid.SpatialRegistrationStorage, 9003, "rigid", fixed, moving, status)
    return attributes | {
        "RegistrationSequence": [
            {
                "FrameOfReferenceUID": series.frame_uid,
                "ReferencedImageSequence": common.list_instance_references(series),
                "MatrixRegistrationSequence": [
                    {
                        "MatrixSequence": [_make_matrix_item(matrix)],
                        "RegistrationTypeCodeSequence": common.make_code_sequence(method),
                    }
                ],
            }
            for series, matrix, method in (
                (fixed, np.eye(4), _IDENTITY_CODE),
                (moving, np.linalg.inv(rigid.linear), _CONTENT_BASED_CODE),
            )
        ]
    }


def make_deformable_registration(
    warp: Warp, fixed_grid: Grid, fixed: DicomSeries, moving: DicomSeries, status: ExportStatus
) -> Item:
    """Return an object whose vectors contain the total displacement, since systems apply its matrices differently."""
    attributes = _make_registration_attributes(
        uid.DeformableSpatialRegistrationStorage, 9004, "deformable", fixed, moving, status
    )
    field = warp.field or Field.zeros(fixed_grid.with_spacing(_LINEAR_GRID_SPACING_MM))
    grid, vectors = _compute_displacements(field, warp.linear)
    return attributes | {
        "DeformableRegistrationSequence": [
            {
                "SourceFrameOfReferenceUID": fixed.frame_uid,
                "ReferencedImageSequence": common.list_instance_references(fixed),
                "RegistrationTypeCodeSequence": common.make_code_sequence(_IDENTITY_CODE),
            },
            {
                "SourceFrameOfReferenceUID": moving.frame_uid,
                "ReferencedImageSequence": common.list_instance_references(moving),
                "RegistrationTypeCodeSequence": common.make_code_sequence(_CONTENT_BASED_CODE),
                "PreDeformationMatrixRegistrationSequence": [_make_matrix_item(np.eye(4))],
                "PostDeformationMatrixRegistrationSequence": [_make_matrix_item(np.eye(4))],
                "DeformableRegistrationGridSequence": [
                    {
                        "ImagePositionPatient": grid.get_physical_points((0, 0, 0)),
                        "ImageOrientationPatient": common.get_image_orientation(grid),
                        "GridDimensions": grid.shape[::-1],
                        "GridResolution": grid.spacing_mm[::-1],
                        "VectorGridData": vectors.tobytes(),
                    }
                ],
            },
        ]
    }


def _make_registration_attributes(
    class_uid: str,
    series_number: int,
    registration_type: str,
    fixed: DicomSeries,
    moving: DicomSeries,
    status: ExportStatus,
) -> Item:
    attributes = common.create_object(
        fixed, class_uid, "REG", series_number, f"SynthReg {registration_type} registration, unapproved"
    )
    return attributes | {
        **common.make_content_timestamps(attributes),
        **common.make_common_instance_references(fixed, [moving]),
        "Laterality": get_string(fixed.header, "Laterality"),
        "ContentLabel": registration_type.upper(),
        "ContentDescription": status.summary,
        "ContentCreatorName": "",
    }


def _make_matrix_item(matrix: np.ndarray) -> Item:
    is_rigid = np.allclose(matrix[:3, :3] @ matrix[:3, :3].T, np.eye(3), atol=1e-5) and np.linalg.det(matrix) > 0
    return {
        "FrameOfReferenceTransformationMatrixType": "RIGID" if is_rigid else "AFFINE",
        "FrameOfReferenceTransformationMatrix": np.vstack([matrix[:3].round(12), [0, 0, 0, 1]]),
    }


def _compute_displacements(field: Field, linear: np.ndarray) -> tuple[Grid, np.ndarray]:
    """Return a grid along +L, +P and +S, which some readers assume, and its fixed-to-moving displacements."""
    grid = field.grid.reorient_to_lps()
    if not np.allclose(grid.axes, PATIENT_AXES[:3, :3], atol=1e-6):  # upsample, since the nodes do not coincide
        spacing_mm = max(grid.spacing_mm.min() / 2, grid.compute_isotropic_spacing(_MAX_RESAMPLED_NODES))
        grid = grid.align_with_patient_axes(spacing_mm)
    vectors = resample_field(field, grid).vectors
    index_to_displacement = ((linear - np.eye(4)) @ grid.index_to_lps)[:3]
    first_slice = (
        np.moveaxis(np.indices(grid.shape[1:]), 0, -1) @ index_to_displacement[:, 1:3].T + index_to_displacement[:, 3]
    )
    to_lps = (linear[:3, :3] @ grid.axes).T.astype(np.float32)
    displacements = np.empty(vectors.shape, "<f4")
    for z, plane in enumerate(displacements):
        plane[...] = vectors[z] @ to_lps + (first_slice + z * index_to_displacement[:, 0])
    return grid, displacements
