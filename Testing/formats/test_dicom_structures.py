import os
import tarfile

import numpy as np
import pydicom
import pytest
from pydicom.sr.coding import Code

from SynthRegLib import InputError
from SynthRegLib.formats.planar_contours import create_segment_from_contours
from SynthRegLib.formats.scans import read_scan
from SynthRegLib.formats.segmentations import read_segments
from Testing.dicom_files import (
    make_circle_contour,
    make_slices,
    make_sphere_contours,
    make_structure_set,
    save_dataset,
    save_datasets,
    write_rtstruct,
    write_series,
)
from Testing.formats.samples import (
    SHARED_DICOM,
    compute_centroid,
    compute_volume_mm3,
    have_same_voxels,
    make_noise_volume,
)
from Testing.oblique import make_ball, make_oblique_grid

GRID = make_oblique_grid((64, 56, 21), (0.8, 0.9, 3), (np.radians(20), 0.05, 0.1))
SPHERE_VOLUME_MM3 = 4 / 3 * np.pi * 18**3


@pytest.fixture(scope="module")
def mr(tmp_path_factory):
    return read_scan(write_series(make_noise_volume(GRID), tmp_path_factory.mktemp("mr"), "MR"), "MR")


def read_single_structure(directory, contours, scan, geometric_type="CLOSED_PLANAR"):
    frame_uid = scan.dicom.frame_uid if scan and scan.dicom else "1.2.3"
    return read_segments(write_rtstruct(directory / "rs.dcm", {"a": contours}, frame_uid, geometric_type), scan)[0]


def assert_matches_sphere(segment):
    assert segment.mask.array.any(axis=(1, 2)).all()
    assert compute_volume_mm3(segment.mask) == pytest.approx(SPHERE_VOLUME_MM3, rel=0.03)
    assert np.linalg.norm(compute_centroid(segment.mask) - GRID.centre) < 0.3


@pytest.mark.parametrize("scan_type", ["dicom", "converted", "upsampled", "rotated", "none"])
def test_read_rtstruct_on_tilted_planes_preserves_volume_without_empty_slices(tmp_path, mr, scan_type):
    grids = {"converted": GRID, "upsampled": GRID.with_spacing(1), "rotated": make_oblique_grid()}
    scans = {"dicom": mr, "none": None} | {name: read_scan(make_noise_volume(grid)) for name, grid in grids.items()}
    if scan_type == "rotated":
        assert_matches_sphere(create_segment_from_contours("a", make_sphere_contours(GRID, 18), grids[scan_type]))
    else:
        assert_matches_sphere(read_single_structure(tmp_path, make_sphere_contours(GRID, 18), scans[scan_type]))


@pytest.mark.parametrize(
    "slice_indices", [np.delete(np.arange(21), 9), np.r_[0:10, 10:21:2]], ids=["missing", "non-uniform"]
)
@pytest.mark.parametrize("has_scan", [True, False])
def test_read_rtstruct_on_nonuniform_slices_distinguishes_spacing_from_gaps(tmp_path, slice_indices, has_scan):
    slices = make_slices(make_noise_volume(GRID))
    scan = read_scan(save_datasets([slices[z] for z in slice_indices], tmp_path / "ct"))
    if has_scan or len(slice_indices) < 20:  # without the scan, one plane with no contour is a gap in the structure
        segment = read_single_structure(
            tmp_path, make_sphere_contours(GRID, 18, slice_indices), scan if has_scan else None
        )
        assert segment.mask.array.any(axis=(1, 2)).all()
        assert compute_volume_mm3(segment.mask) == pytest.approx(SPHERE_VOLUME_MM3, rel=0.04)
    else:
        assert (
            not read_single_structure(tmp_path, make_sphere_contours(GRID, 18, slice_indices), None)
            .mask.array.any(axis=(1, 2))
            .all()
        )


@pytest.mark.parametrize("axis", [1, 2])
def test_read_rtstruct_accepts_coronal_and_sagittal_contours(tmp_path, mr, axis):
    order = [axis, 0, 3 - axis]
    transposed_grid = type(GRID)(tuple(np.array(GRID.shape)[order]), GRID.index_to_lps[:, [*order, 3]])
    assert_matches_sphere(read_single_structure(tmp_path, make_sphere_contours(transposed_grid, 18), mr))


def make_ring_contours(encoding, z_index):
    outer, hole, island = (make_circle_contour(GRID, z_index, radius) for radius in (18, 12, 5))
    if encoding == "keyhole":
        return [np.concatenate([outer, outer[:1], hole[:1], hole[::-1]]), island]
    return [island, hole[::-1], outer] if encoding == "reversed hole" else [outer, hole, island, outer]


@pytest.mark.parametrize("encoding", ["nested", "reversed hole", "keyhole", "xor"])
def test_read_rtstruct_preserves_hole_and_island(tmp_path, mr, encoding):
    geometric_type = "CLOSEDPLANAR_XOR" if encoding == "xor" else "CLOSED_PLANAR"
    segment = read_single_structure(
        tmp_path,
        [contour for z_index in (9, 10, 11) for contour in make_ring_contours(encoding, z_index)],
        mr,
        geometric_type,
    )
    radius = np.linalg.norm(GRID.get_voxel_centres()[10] - GRID.centre, axis=-1)
    is_off_boundary = np.abs(radius[..., None] - (18, 12, 5)).min(axis=-1) > 0.05
    expected = (radius < 5) | ((radius > 12) & (radius < 18))
    assert np.array_equal(segment.mask.pad_or_crop(GRID).array[10][is_off_boundary], expected[is_off_boundary])
    assert compute_volume_mm3(segment.coverage) == pytest.approx(9 * np.pi * (18**2 - 12**2 + 5**2), rel=0.01)


def test_read_rtstruct_merges_intersecting_contours(tmp_path, mr):
    segment = read_single_structure(
        tmp_path, [make_circle_contour(GRID, 10, 8, offset_mm=offset_mm) for offset_mm in (-4, 4)], mr
    )
    assert segment.mask.pad_or_crop(GRID).array[10, 27, 31]


@pytest.mark.parametrize(("radius_mm", "offset_mm"), [(2, 0), (6, 7)], ids=["seeds", "not overlapping"])
def test_read_rtstruct_does_not_interpolate_between_disjoint_islands(tmp_path, mr, radius_mm, offset_mm):
    contours = [
        make_circle_contour(GRID, z_index, radius_mm, offset_mm=offset_mm * (-1) ** (z_index // 2))
        for z_index in (4, 6, 8)
    ]
    segment = read_single_structure(tmp_path, contours, mr)
    assert (segment.mask.array.any(axis=(1, 2)).tolist(), segment.notes) == ([True, False, True, False, True], ())


@pytest.mark.parametrize("z_indices", [range(1, 21, 2), range(0, 21, 3), (5, 7, 8, 11, 13, 15)])
def test_read_rtstruct_interpolates_sparse_contours_and_adds_note(tmp_path, mr, z_indices):
    segment = read_single_structure(tmp_path, make_sphere_contours(GRID, 18, z_indices), mr)
    assert segment.mask.array.any(axis=(1, 2)).all()
    assert compute_volume_mm3(segment.mask) == pytest.approx(SPHERE_VOLUME_MM3, rel=0.08)
    assert "It was interpolated" in segment.notes[0]


def test_read_rtstruct_with_one_uncontoured_slice_keeps_gap_and_adds_note(tmp_path, mr):
    segment = read_single_structure(tmp_path, make_sphere_contours(GRID, 18, np.delete(np.arange(21), 9)), mr)
    assert np.count_nonzero(~segment.mask.array.any(axis=(1, 2))) == 1
    assert "no contour on 1 of its inner slices" in segment.notes[0]


@pytest.mark.parametrize("is_dicom_scan", [True, False])
def test_read_rtstruct_determines_planes_per_structure(tmp_path, mr, is_dicom_scan):
    coronal = type(GRID)(tuple(np.array(GRID.shape)[[1, 0, 2]]), GRID.index_to_lps[:, [1, 0, 2, 3]])
    structures = {
        "fine": make_sphere_contours(GRID, 18, np.arange(0, 21, 1 / 3)),
        "coronal": make_sphere_contours(coronal, 18),
    }
    structures |= {
        "coarse": make_sphere_contours(GRID, 18, np.arange(0, 21, 5 / 3)),
        "native": make_sphere_contours(GRID, 18),
    }
    path = write_rtstruct(tmp_path / "rs", structures | {"disc": [make_circle_contour(GRID, 9, 8)]}, mr.dicom.frame_uid)
    *spheres, disc = read_segments(path, mr if is_dicom_scan else read_scan(mr.volume))
    for segment in spheres:
        assert_matches_sphere(segment)
    assert compute_volume_mm3(disc.coverage) == pytest.approx(3 * np.pi * 8**2, rel=0.02)


@pytest.mark.filterwarnings("ignore:The value length")
@pytest.mark.parametrize("geometric_type", ["INTERPOLATED_PLANAR", "CLOSED PLANAR", ""])
def test_read_rtstruct_rasterizes_nonstandard_closed_types(tmp_path, mr, geometric_type):
    assert_matches_sphere(read_single_structure(tmp_path, make_sphere_contours(GRID, 18), mr, geometric_type))


def test_read_rtstruct_rejects_unknown_geometric_type(tmp_path, mr):
    with pytest.raises(InputError, match="unknown type 'SPLINE'"):
        read_single_structure(tmp_path, make_sphere_contours(GRID, 18), mr, "SPLINE")


def test_read_rtstruct_with_two_frames_of_reference_selects_rois_in_scan_frame(tmp_path, mr):
    dataset = make_structure_set(
        {"on CT": make_sphere_contours(GRID, 9), "on MR": make_sphere_contours(GRID, 18)}, mr.dicom.frame_uid
    )
    dataset.StructureSetROISequence[0].ReferencedFrameOfReferenceUID = "1.2.3"
    (segment,) = read_segments(save_dataset(dataset, tmp_path / "rs"), mr)
    assert (segment.name, "another frame of reference" in segment.notes[0]) == ("on MR", True)
    with pytest.raises(InputError, match="frame of reference"):
        read_segments(tmp_path / "rs", read_scan(mr.volume))


def test_read_rtstruct_preserves_point_subvoxel_and_empty_structures(tmp_path, mr):
    structures = {
        "point": [GRID.get_physical_points([(3, 4, 5)])],
        "Zoë 李": [make_circle_contour(GRID, 5, 0.1)],
        "empty": [],
    }
    segments = read_segments(write_rtstruct(tmp_path / "rs", structures, mr.dicom.frame_uid), mr)
    assert [(segment.name, segment.mask.array.any()) for segment in segments] == [
        ("point", True),
        ("Zoë 李", True),
        ("empty", False),
    ]
    assert (segments[0].color, segments[0].rt_type) == ((1, 0.2, 0), "ORGAN")
    np.testing.assert_allclose(compute_centroid(segments[0].mask), GRID.get_physical_points((3, 4, 5)), atol=1e-3)


def test_read_rtstruct_rejects_contours_of_different_scan(tmp_path, mr):
    path = write_rtstruct(tmp_path / "rs", {"a": make_sphere_contours(GRID, 18)}, "1.2.3")
    distant_grid, axial_grid = GRID.make_subgrid((300, 0, 0), GRID.shape), make_oblique_grid(angles=(0, 0, 0))
    for scan, expected_message in (
        (mr, "frame of reference"),
        (read_scan(make_noise_volume(distant_grid)), "outside"),
        (read_scan(make_noise_volume(axial_grid)), "tilted"),
    ):
        with pytest.raises(InputError, match=expected_message):
            read_segments(path, scan)


def test_read_segments_from_directory_selects_rtstruct_in_scan_frame(tmp_path, mr):
    write_rtstruct(tmp_path / "ct" / "rs", {"on CT": make_sphere_contours(GRID, 9)}, "1.2.3")
    write_rtstruct(tmp_path / "mr" / "rs", {"on MR": make_sphere_contours(GRID, 9)}, mr.dicom.frame_uid)
    assert read_segments(tmp_path, mr)[0].name == "on MR"
    with pytest.raises(InputError, match="2 RTSTRUCT or SEG objects"):
        read_segments(tmp_path)


@pytest.mark.parametrize("has_undefined_lengths", [False, True])
def test_read_rtstruct_rejects_truncated_file(tmp_path, mr, has_undefined_lengths):
    path = write_rtstruct(
        tmp_path / "rs", {"a": make_sphere_contours(GRID, 6), "b": make_sphere_contours(GRID, 5)}, mr.dicom.frame_uid
    )
    dataset = pydicom.dcmread(path)
    for element in dataset.iterall():
        element.is_undefined_length = has_undefined_lengths and element.VR == "SQ"
    dataset.save_as(path)
    for size in range(path.stat().st_size - 120, 0, -211):
        os.truncate(path, size)
        with pytest.raises(InputError):
            read_segments(path, mr)


@pytest.mark.parametrize("segmentation_type", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.slicer_python
def test_read_seg_from_highdicom_preserves_omitted_frames(tmp_path, segmentation_type):
    import highdicom

    grid = make_oblique_grid((23, 21, 15))
    tags = {"PatientBirthDate": "", "PatientSex": "", "AccessionNumber": "", "ReferringPhysicianName": ""}
    slices = make_slices(make_noise_volume(grid), **tags)
    scan = read_scan(save_datasets(slices, tmp_path / "ct"))
    disjoint_balls = (
        make_ball(grid, grid.get_physical_points((2, 6, 6)), 3).array
        | make_ball(grid, grid.get_physical_points((12, 6, 6)), 3).array
    )
    masks = [disjoint_balls, make_ball(grid, grid.get_physical_points((3, 15, 15)), 4).array]
    code = Code("41216001", "SCT", "Prostate")
    descriptions = [
        highdicom.seg.SegmentDescription(number, f"organ {number}", code, code, "MANUAL") for number in (1, 2)
    ]
    identity = (highdicom.UID(), 1, highdicom.UID(), 1, "manufacturer", "model", "1", "1")
    pixels = np.stack(masks, axis=-1).astype(np.float32 if segmentation_type == "FRACTIONAL" else np.uint8)
    highdicom.seg.Segmentation(slices, pixels, segmentation_type, descriptions, *identity).save_as(tmp_path / "seg.dcm")
    for reference_scan in (scan, None):
        segments = read_segments(tmp_path / "seg.dcm", reference_scan)
        assert [segment.name for segment in segments] == ["organ 1", "organ 2"]
        assert "~SCT^41216001^Prostate~" in segments[0].terminology
        assert all(
            have_same_voxels(segment.mask, scan.volume.with_array(mask).crop_to_nonzero())
            for segment, mask in zip(segments, masks, strict=True)
        )
    with pytest.raises(InputError, match="frame of reference"):
        read_segments(tmp_path / "seg.dcm", read_scan(write_series(make_noise_volume(grid), tmp_path / "other")))


@pytest.mark.skipif(not SHARED_DICOM.exists(), reason="no shared data: contours from Eclipse, Slicer and dcmqi")
def test_read_segments_from_third_party_files_returns_all_structures(tmp_path):
    with tarfile.open(SHARED_DICOM / "contours.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name.split("/")[-1]).write_bytes(archive.extractfile(member).read())
    is_nonempty_by_file = {
        path.name: [segment.mask.array.any() for segment in read_segments(path)] for path in tmp_path.iterdir()
    }
    eclipse = pydicom.dcmread(tmp_path / "eclipse-rtstruct.dcm")
    assert is_nonempty_by_file == {
        "eclipse-rtstruct.dcm": [bool(roi.get("ContourSequence")) for roi in eclipse.ROIContourSequence],
        "old-style.seg.nrrd": [True],
        "dcmqi-seg.dcm": [True],
    }
