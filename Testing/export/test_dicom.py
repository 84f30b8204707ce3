import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from SynthRegLib import InputError
from SynthRegLib.contours.propagate import propagate_segment
from SynthRegLib.contours.segment import Segment
from SynthRegLib.export.dicom.objects import export_dicom
from SynthRegLib.export.status import ExportStatus
from SynthRegLib.formats.scans import read_scan
from SynthRegLib.formats.segmentations import read_segments
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from Testing.dicom_files import (
    make_circle_contour,
    make_enhanced_ct,
    make_slices,
    save_dataset,
    save_datasets,
    write_rtstruct,
    write_series,
)
from Testing.formats.samples import have_same_voxels, make_forty_segments, make_noise_volume, require_program
from Testing.oblique import make_ball, make_oblique_grid

GRID = make_oblique_grid((45, 39, 19), centre=(-6.3554956912994385, -8, 11))
TRANSLATION_MM = np.array([7.0, -4.0, 3.0])
TRANSLATION_WARP = Warp(np.block([[np.eye(3), TRANSLATION_MM[:, None]], [np.zeros(3), 1]]))
OBJECT_PATHS = ["rtstruct.dcm", "seg.dcm", "rigid.dcm", "registration.dcm", "warped/0001.dcm", "synthetic_ct/0001.dcm"]


@pytest.fixture(scope="module")
def ct(tmp_path_factory):
    return read_scan(write_series(make_noise_volume(GRID), tmp_path_factory.mktemp("ct"), PatientName="Zoë^李"))


@pytest.fixture(scope="module")
def mr(tmp_path_factory):
    return read_scan(
        write_series(make_noise_volume(make_oblique_grid((8, 8, 5))), tmp_path_factory.mktemp("mr"), "MR"), "MR"
    )


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory, ct, mr):
    output_directory = tmp_path_factory.mktemp("out") / "Zoë 李"
    export_dicom(
        output_directory,
        ct,
        mr,
        make_forty_segments(GRID),
        TRANSLATION_WARP,
        TRANSLATION_WARP,
        make_noise_volume(GRID, 1),
        make_noise_volume(GRID, 2),
        True,
        ExportStatus(verdict="review"),
    )
    return output_directory


def run_export(output_directory, ct, segments=(), mr=None, warp=TRANSLATION_WARP, warped=None):
    moving = mr or read_scan(make_noise_volume(GRID))
    export_dicom(output_directory, ct, moving, segments, Warp(warp.linear), warp, warped or ct.volume, seg=True)
    return output_directory


def read_contours(path):
    return [contour for roi in pydicom.dcmread(path).ROIContourSequence for contour in roi.get("ContourSequence", [])]


def get_contour_points(contour):
    return np.reshape(contour.ContourData, (-1, 3)).astype(float)


def list_dciodvfy_errors(path):
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr
    assert report.strip()
    return [line for line in report.splitlines() if "Error" in line]


def assert_contours_on_referenced_slices(path, source_images):
    contours = read_contours(path)
    assert contours
    for contour in contours:
        image = source_images[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
        normal = np.cross(*np.reshape(image.ImageOrientationPatient, (2, 3)))
        assert np.abs((get_contour_points(contour) - image.ImagePositionPatient) @ normal).max() < 1e-3
        assert contour.NumberOfContourPoints == len(get_contour_points(contour)) >= 3


@require_program("dciodvfy")
@pytest.mark.parametrize("name", OBJECT_PATHS)
def test_export_dicom_passes_dciodvfy(export_directory, name):
    assert list_dciodvfy_errors(export_directory / name) == []


@require_program("dciodvfy")
@pytest.mark.parametrize("modality", ["CT", "PT"])
def test_export_dicom_with_enhanced_scan_and_other_modalities_passes_dciodvfy(tmp_path, modality):
    fixed = read_scan(save_dataset(make_enhanced_ct(make_slices(make_noise_volume(GRID))), tmp_path / "ct.dcm"))
    study = fixed.dicom.header.StudyInstanceUID
    moving = read_scan(
        write_series(make_noise_volume(GRID), tmp_path / "moving", Modality=modality, StudyInstanceUID=study)
    )
    segment = Segment(
        name="\\long\n" + "李" * 40, mask=make_ball(GRID, GRID.get_physical_points((9, 20, 20)), 2).crop_to_nonzero()
    )
    run_export(tmp_path / "out", fixed, [segment], moving, warped=fixed.volume.with_array(fixed.volume.array / 1e4))
    assert [list_dciodvfy_errors(tmp_path / "out" / name) for name in OBJECT_PATHS[:5]] == [[]] * 5
    assert read_contours(tmp_path / "out/rtstruct.dcm")[0].ContourImageSequence[0].ReferencedFrameNumber == 10


@pytest.mark.parametrize("name", OBJECT_PATHS)
def test_export_dicom_writes_ct_identity_verdict_and_valid_decimals_to_every_object(export_directory, ct, name):
    dataset = pydicom.dcmread(export_directory / name)
    for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert dataset[keyword].value == ct.dicom.header[keyword].value
    assert b"Verdict: review" in (export_directory / name).read_bytes()
    decimals = [element.value for element in dataset.iterall() if element.VR == "DS" and not element.is_empty]
    assert max(len(str(part)) for value in decimals for part in (value if hasattr(value, "append") else [value])) <= 16


def test_rtstruct_references_source_slices_and_is_unapproved(export_directory, ct):
    dataset = pydicom.dcmread(export_directory / "rtstruct.dcm")
    source_images = {header.SOPInstanceUID: header for header in map(pydicom.dcmread, ct.files)}
    series = dataset.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0].RTReferencedSeriesSequence[0]
    assert series.SeriesInstanceUID == ct.dicom.header.SeriesInstanceUID
    assert {image.ReferencedSOPInstanceUID for image in series.ContourImageSequence} == set(source_images)
    assert dataset.ApprovalStatus == "UNAPPROVED"
    assert {roi.ROIGenerationAlgorithm for roi in dataset.StructureSetROISequence} == {"AUTOMATIC"}
    assert_contours_on_referenced_slices(export_directory / "rtstruct.dcm", source_images)


@pytest.mark.parametrize("name", ["rtstruct.dcm", "seg.dcm"])
def test_export_dicom_round_trips_forty_edge_case_segments(export_directory, ct, name):
    for index, (actual, expected) in enumerate(
        zip(read_segments(export_directory / name, ct), make_forty_segments(GRID), strict=True)
    ):
        assert (actual.name, actual.terminology, actual.color) == (
            "twice (2)" if index == 2 else expected.name,
            expected.terminology,
            pytest.approx(expected.color, abs=0.005),
        )
        assert have_same_voxels(actual.mask, expected.mask)


@pytest.mark.slicer_python
def test_seg_read_by_highdicom_matches_masks_and_colors(export_directory, ct):
    import highdicom

    seg = highdicom.seg.segread(export_directory / "seg.dcm")
    instance_uids = [image.instance_uid for image in ct.dicom.slices]
    pixels = seg.get_pixels_by_source_instance(
        instance_uids, ignore_spatial_locations=True, assert_missing_frames_are_empty=True
    )
    expected = np.stack([segment.mask.pad_or_crop(GRID).array for segment in make_forty_segments(GRID)], axis=-1)
    assert np.array_equal(pixels, expected)
    for item, segment in zip(seg.SegmentSequence, make_forty_segments(GRID), strict=True):
        color = highdicom.color.CIELabColor.from_dicom_value(item.RecommendedDisplayCIELabValue)
        assert color.to_rgb(clip=True) == pytest.approx(255 * np.array(segment.color), abs=0.5)


def test_rtstruct_contours_match_coverage_with_subvoxel_precision(tmp_path, ct):
    distance = np.linalg.norm(GRID.get_voxel_centres() - GRID.centre, axis=-1)
    coverage = Volume(np.clip(0.5 + (15 - distance) / 4, 0, 1).astype(np.float32), GRID)
    run_export(
        tmp_path, ct, [Segment(name="a", mask=make_ball(GRID, GRID.centre, 15).crop_to_nonzero(), coverage=coverage)]
    )
    points = np.concatenate([get_contour_points(contour) for contour in read_contours(tmp_path / "rtstruct.dcm")])
    assert np.abs(np.linalg.norm(points - GRID.centre, axis=1) - 15).max() < 0.06


def test_rtstruct_preserves_hole_and_island_after_propagation(tmp_path, ct):
    contours = [make_circle_contour(GRID, z_index, radius) for z_index in range(5, 14) for radius in (14, 9, 4)]
    segment = read_segments(write_rtstruct(tmp_path / "rs", {"ring": contours}, ct.dicom.frame_uid), ct)[0]
    run_export(tmp_path / "out", ct, [propagate_segment(segment, TRANSLATION_WARP, GRID)])
    actual = read_segments(tmp_path / "out/rtstruct.dcm", ct)[0].mask.pad_or_crop(GRID).array
    probes = GRID.centre - TRANSLATION_MM + np.outer([0, 6.5, 11.5, 17], GRID.axes[:, 1])
    assert actual[tuple(np.rint(GRID.get_continuous_indices(probes)).astype(int).T)].tolist() == [
        True,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("tilt", [0, 0.3])
def test_export_dicom_with_nonuniform_or_tilted_ct_uses_source_slices(tmp_path, tilt):
    positions = [GRID.get_physical_points((z, tilt * z, 0)) for z in range(19)]
    slices = [
        image
        for z, image in enumerate(make_slices(make_noise_volume(GRID), positions=positions))
        if z < 9 or z % 2 == 0
    ]
    scan = read_scan(save_datasets(slices, tmp_path / "ct"))
    grid = scan.volume.grid
    between_slices = make_ball(grid, grid.get_physical_points((11, 20, 20)), 0.1).crop_to_nonzero()
    run_export(
        tmp_path / "out",
        scan,
        [Segment(name="a", mask=mask) for mask in (make_ball(grid, GRID.centre, 15), between_slices)],
    )
    assert_contours_on_referenced_slices(
        tmp_path / "out/rtstruct.dcm", {image.SOPInstanceUID: image for image in slices}
    )
    for name in OBJECT_PATHS[:2]:
        organ, single_voxel = (segment.mask for segment in read_segments(tmp_path / "out" / name, scan))
        assert (
            np.abs(
                np.linalg.norm(organ.grid.get_physical_points(np.argwhere(organ.array)) - GRID.centre, axis=1).max()
                - 15
            )
            < 2
        )
        assert organ.array.any(axis=(1, 2)).all()
        assert single_voxel.array.any()


@require_program("dciodvfy")
def test_rtstruct_round_trips_contour_with_5000_points(tmp_path):
    grid = make_oblique_grid((170, 150, 4))
    comb = np.zeros(grid.shape, bool)
    y, x = np.indices(grid.shape[1:])
    comb[1] = (y == 0) | (x % 5 == 0) | ((x % 5 == 1) & (y % 2 == 0))
    scan = read_scan(write_series(make_noise_volume(grid), tmp_path / "ct"))
    path = (
        run_export(tmp_path / "out", scan, [Segment(name="comb", mask=Volume(comb, grid).crop_to_nonzero())])
        / "rtstruct.dcm"
    )
    assert max(contour.NumberOfContourPoints for contour in read_contours(path)) >= 5000
    assert list_dciodvfy_errors(path) == []
    assert have_same_voxels(read_segments(path, scan)[0].mask, Volume(comb, grid).crop_to_nonzero())


@require_program("plastimatch")
def test_rtstruct_rasterized_by_plastimatch_matches_masks(tmp_path):
    grid = make_oblique_grid((70, 64, 24), angles=(0, 0, 0))
    solid = make_ball(grid, grid.centre + 0.3, 21)
    hollow = solid.with_array(
        solid.array & ~make_ball(grid, grid.centre, 13).array | make_ball(grid, grid.centre, 6).array
    )
    scan = read_scan(write_series(make_noise_volume(grid), tmp_path / "ct"))
    segments = [
        propagate_segment(Segment(name=name, mask=mask), TRANSLATION_WARP, grid)
        for name, mask in (("solid", solid), ("hollow", hollow))
    ]
    run_export(tmp_path / "out", scan, segments)
    options = {"input": "out/rtstruct.dcm", "referenced-ct": "ct", "output-prefix": "masks", "prefix-format": "nrrd"}
    arguments = [part for key, value in options.items() for part in (f"--{key}", value)]
    subprocess.run(["plastimatch", "convert", *arguments], cwd=tmp_path, check=True, capture_output=True)
    for segment in segments:
        actual, expected = (
            Volume.from_sitk(sitk.ReadImage(tmp_path / f"masks/{segment.name}.nrrd")),
            segment.mask.pad_or_crop(grid),
        )
        assert actual.grid.matches(grid)
        assert (
            2 * (actual.array.astype(bool) & expected.array).sum() / (actual.array.sum() + expected.array.sum()) > 0.99
        )


def test_spatial_registration_maps_moving_to_fixed(export_directory, ct, mr):
    """The CT point p corresponds to the MR point p + TRANSLATION_MM. PS3.3 C.20.2 maps Source to Registered."""
    expected = np.array([[1, 0, 0, -7], [0, 1, 0, 4], [0, 0, 1, -3], [0, 0, 0, 1]])
    dataset = pydicom.dcmread(export_directory / "rigid.dcm")
    matrices = {
        item.FrameOfReferenceUID: item.MatrixRegistrationSequence[0].MatrixSequence[0]
        for item in dataset.RegistrationSequence
    }
    assert matrices[ct.dicom.frame_uid].FrameOfReferenceTransformationMatrix == np.eye(4).ravel().tolist()
    assert matrices[mr.dicom.frame_uid].FrameOfReferenceTransformationMatrix == expected.ravel().tolist()
    assert matrices[mr.dicom.frame_uid].FrameOfReferenceTransformationMatrixType == "RIGID"


def read_nodes_and_source_points(path):
    """Evaluate PS3.3 C.20.3.1.1 directly from the attributes: source = post(pre(node) + vector)."""
    registration = pydicom.dcmread(path).DeformableRegistrationSequence[1]
    grid_item = registration.DeformableRegistrationGridSequence[0]
    row, column = np.reshape(grid_item.ImageOrientationPatient, (2, 3))
    ijk = np.indices(grid_item.GridDimensions[::-1]).reshape(3, -1)[::-1].T
    nodes = grid_item.ImagePositionPatient + (ijk * grid_item.GridResolution) @ [row, column, np.cross(row, column)]
    pre, post = (
        np.reshape(
            registration[f"{stage}DeformationMatrixRegistrationSequence"][0].FrameOfReferenceTransformationMatrix,
            (4, 4),
        )
        for stage in ("Pre", "Post")
    )
    displaced = nodes @ pre[:3, :3].T + pre[:3, 3] + np.frombuffer(grid_item.VectorGridData, "<f4").reshape(-1, 3)
    return nodes, displaced @ post[:3, :3].T + post[:3, 3]


def test_deformable_registration_maps_fixed_to_moving(export_directory, mr):
    nodes, sources = read_nodes_and_source_points(export_directory / "registration.dcm")
    np.testing.assert_allclose(sources - nodes, np.broadcast_to(TRANSLATION_MM, nodes.shape), atol=1e-4)
    assert (
        pydicom.dcmread(export_directory / "registration.dcm")
        .DeformableRegistrationSequence[1]
        .SourceFrameOfReferenceUID
        == mr.dicom.frame_uid
    )


@pytest.mark.parametrize("step", [(1, 1, 1), (1, -1, 1)], ids=["right-handed", "mirrored"])
def test_deformable_registration_with_rotation_and_oblique_field_reproduces_warp(tmp_path, ct, mr, step):
    grid = make_oblique_grid((9, 8, 7), (5, 6, 7), (0.4, 0.1, -0.2)).make_subgrid(0, (7, 8, 9), step)
    linear = np.eye(4)
    linear[:3] = np.column_stack([Rotation.from_rotvec((0.2, -0.3, 0.1)).as_matrix(), (800, -4, 3)])
    warp = Warp(linear, Field.from_lps(3 * np.sin(grid.get_voxel_centres()[..., ::-1] / 15), grid))
    nodes, sources = read_nodes_and_source_points(run_export(tmp_path, ct, mr=mr, warp=warp) / "registration.dcm")
    assert np.all(
        (grid.get_corner_points() >= nodes.min(axis=0) - 1e-3) & (grid.get_corner_points() <= nodes.max(axis=0) + 1e-3)
    )
    np.testing.assert_allclose(sources, warp.to_moving(nodes), atol=1e-3)


@pytest.mark.parametrize("scale", [1, 0.001, 1000])
def test_warped_series_read_by_simpleitk_matches_values_and_geometry(tmp_path, ct, mr, scale):
    cropped = make_noise_volume(GRID, 1).crop((slice(2, 9), slice(3, 30), slice(5, 40)))
    run_export(tmp_path, ct, mr=mr, warped=cropped.with_array(np.float32(scale) * (cropped.array + 1000)))
    actual = Volume.from_sitk(
        sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "warped")), sitk.sitkFloat32)
    )
    assert actual.grid.matches(cropped.grid)
    np.testing.assert_allclose(actual.array / scale, cropped.array + 1000, atol=0.05)


def test_synthetic_ct_series_is_optional_and_labelled_not_for_dose(tmp_path, export_directory, ct, mr):
    dataset = pydicom.dcmread(export_directory / "synthetic_ct/0001.dcm")
    assert "NOT FOR DOSE" in dataset.SeriesDescription
    assert (dataset.ImageType[0], dataset.RescaleType) == ("DERIVED", "US")
    assert not (run_export(tmp_path, ct, mr=mr) / "synthetic_ct").exists()


def test_export_dicom_rejects_non_dicom_fixed_scan(tmp_path, ct):
    with pytest.raises(InputError, match="not a DICOM series"):
        run_export(tmp_path, replace(ct, dicom=None))
