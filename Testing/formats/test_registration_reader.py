"""DICOM registration objects as `start`. Expected points come from the standard's equations."""

from functools import partial

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid

from SynthRegLib import InputError, register
from SynthRegLib.export.dicom.objects import export_dicom
from SynthRegLib.formats.scans import read_scan
from SynthRegLib.formats.transforms import load_warp
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.geometry import transform_points
from SynthRegLib.grid.warp import Warp
from Testing.dicom_files import format_decimals, make_dataset, save_dataset, write_series
from Testing.formats.samples import make_noise_volume
from Testing.oblique import make_oblique_grid

CT_FRAME, MR_FRAME, OTHER_FRAME = "2.25.1", "2.25.2", "2.25.3"
GRID, FIELD_GRID = make_oblique_grid(), make_oblique_grid((24, 22, 20), (3, 3.5, 4), (0.1, 0.3, -0.2))
POINTS = GRID.centre + np.random.default_rng(0).uniform(-12, 12, (30, 3))
FIELD = Field.from_lps(2 * np.sin(FIELD_GRID.get_voxel_centres()[..., ::-1] / 15), FIELD_GRID)
assert_close = partial(np.testing.assert_allclose, atol=1e-3)


def create_matrix(angles, translation):
    matrix = np.eye(4)
    matrix[:3] = np.column_stack(
        [np.reshape(sitk.Euler3DTransform((0, 0, 0), *angles).GetMatrix(), (3, 3)), translation]
    )
    return matrix


FIRST_MATRIX, SECOND_MATRIX = create_matrix((0.1, 0, 0.2), (7, -4, 3)), create_matrix((0, -0.15, 0.1), (-2, 5, 1))


def encode_matrices(*matrices):
    return [make_dataset(FrameOfReferenceTransformationMatrix=format_decimals(matrix)) for matrix in matrices]


def write_spatial_registration(path, registered_frame, matrices_by_frame):
    items = [
        make_dataset(
            FrameOfReferenceUID=frame,
            MatrixRegistrationSequence=[make_dataset(MatrixSequence=encode_matrices(*matrices))],
        )
        for frame, matrices in matrices_by_frame.items()
    ]
    tags = {"SOPClassUID": uid.SpatialRegistrationStorage, "SOPInstanceUID": "2.25.9"}
    return save_dataset(make_dataset(**tags, FrameOfReferenceUID=registered_frame, RegistrationSequence=items), path)


def write_deformable_registration(path, registered_frame, source_frame):
    vectors = FIELD.to_lps().astype("<f4")
    vectors[0] = np.nan
    grid = make_dataset(
        ImagePositionPatient=format_decimals(FIELD_GRID.get_physical_points((0, 0, 0))),
        ImageOrientationPatient=format_decimals([FIELD_GRID.axes[:, 2], FIELD_GRID.axes[:, 1]]),
        GridDimensions=list(FIELD_GRID.shape[::-1]),
        GridResolution=FIELD_GRID.spacing_mm[::-1].tolist(),
        VectorGridData=vectors.tobytes(),
    )
    source = make_dataset(
        SourceFrameOfReferenceUID=source_frame,
        PreDeformationMatrixRegistrationSequence=encode_matrices(FIRST_MATRIX),
        PostDeformationMatrixRegistrationSequence=encode_matrices(SECOND_MATRIX),
        DeformableRegistrationGridSequence=[grid],
    )
    items = [make_dataset(SourceFrameOfReferenceUID=registered_frame), source]
    tags = {"SOPClassUID": uid.DeformableSpatialRegistrationStorage, "SOPInstanceUID": "2.25.9"}
    return save_dataset(
        make_dataset(**tags, FrameOfReferenceUID=registered_frame, DeformableRegistrationSequence=items), path
    )


@pytest.fixture
def scans(tmp_path):
    return [
        read_scan(write_series(make_noise_volume(GRID), tmp_path / modality, modality, FrameOfReferenceUID=frame))
        for modality, frame in (("CT", CT_FRAME), ("MR", MR_FRAME))
    ]


@pytest.mark.parametrize(
    ("registered_frame", "matrices_by_frame", "expected"),
    [
        (
            CT_FRAME,
            {CT_FRAME: [np.eye(4)], MR_FRAME: [FIRST_MATRIX, SECOND_MATRIX]},
            np.linalg.inv(SECOND_MATRIX @ FIRST_MATRIX),
        ),
        (MR_FRAME, {CT_FRAME: [FIRST_MATRIX, SECOND_MATRIX]}, SECOND_MATRIX @ FIRST_MATRIX),
        (
            OTHER_FRAME,
            {MR_FRAME: [SECOND_MATRIX], CT_FRAME: [FIRST_MATRIX]},
            np.linalg.inv(SECOND_MATRIX) @ FIRST_MATRIX,
        ),
    ],
)
def test_read_registration_derives_matrix_direction_from_frame_uids(
    tmp_path, scans, registered_frame, matrices_by_frame, expected
):
    transform = register(
        *scans, start=write_spatial_registration(tmp_path / "reg", registered_frame, matrices_by_frame)
    ).transform
    assert_close([transform.TransformPoint(point) for point in POINTS], transform_points(expected, POINTS))


def test_read_registration_applies_field_between_pre_and_post_matrices_in_both_directions(tmp_path, scans):
    source_points = transform_points(
        SECOND_MATRIX, transform_points(FIRST_MATRIX, POINTS) + FIELD.interpolate_at(POINTS)
    )
    forward = load_warp(write_deformable_registration(tmp_path / "forward", CT_FRAME, MR_FRAME), "start", *scans)
    assert_close(forward.to_moving(POINTS), source_points)
    backward = load_warp(write_deformable_registration(tmp_path / "backward", MR_FRAME, CT_FRAME), "start", *scans)
    assert_close(backward.to_moving(source_points), POINTS, atol=0.05)


def test_read_registration_assigns_remaining_frame_to_non_dicom_scan(tmp_path, scans):
    path, non_dicom_scan = (
        write_spatial_registration(tmp_path / "reg", MR_FRAME, {CT_FRAME: [FIRST_MATRIX]}),
        read_scan(make_noise_volume(GRID)),
    )
    assert_close(load_warp(path, "start", scans[0], non_dicom_scan).linear, FIRST_MATRIX)
    assert_close(load_warp(path, "start", non_dicom_scan, scans[1]).linear, FIRST_MATRIX)
    assert_close(load_warp(path, "start", non_dicom_scan, non_dicom_scan).linear, np.linalg.inv(FIRST_MATRIX))


def test_read_registration_rejects_unrelated_or_invalid_object(tmp_path, scans):
    for path, fixed, expected_message in (
        (
            write_spatial_registration(tmp_path / "a", CT_FRAME, {OTHER_FRAME: [FIRST_MATRIX]}),
            scans[0],
            "created for other scans",
        ),
        (write_deformable_registration(tmp_path / "b", OTHER_FRAME, MR_FRAME), scans[0], "created for other scans"),
        (
            write_spatial_registration(tmp_path / "c", CT_FRAME, {MR_FRAME: [FIRST_MATRIX]}),
            scans[1],
            "same frame of reference",
        ),
        (write_spatial_registration(tmp_path / "d", CT_FRAME, {MR_FRAME: [FIRST_MATRIX.T]}), scans[0], "last row"),
        (scans[0].files[0], scans[0], "CT Image Storage"),
    ):
        with pytest.raises(InputError, match=expected_message):
            load_warp(path, "start", fixed, scans[1])


def test_read_registration_round_trips_exported_objects(tmp_path, scans):
    rigid, warp = Warp(FIRST_MATRIX), Warp(create_matrix((0.1, 0, 0.2), (800, 0, 0)), FIELD)
    export_dicom(tmp_path / "out", *scans, [], rigid, warp, scans[1].volume)
    for name, expected in (("rigid.dcm", rigid), ("registration.dcm", warp)):
        actual = load_warp(tmp_path / "out" / name, "start", *scans).to_moving(POINTS)
        # The export resamples the oblique field onto a grid along the patient's axes.
        assert_close(actual, expected.to_moving(POINTS), atol=1e-3 if expected is rigid else 0.01)
