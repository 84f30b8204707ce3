import numpy as np
import pytest
import SimpleITK as sitk

from SynthRegLib import InputError
from SynthRegLib.contours.segment import Segment
from SynthRegLib.formats.scans import read_scan
from SynthRegLib.formats.segmentations import read_segments, write_segments
from SynthRegLib.grid.volume import Volume
from Testing.formats.samples import (
    compute_centroid,
    compute_volume_mm3,
    have_same_voxels,
    make_forty_segments,
    make_noise_volume,
)
from Testing.oblique import make_ball, make_oblique_grid

GRID = make_oblique_grid()
SCAN = read_scan(make_noise_volume(GRID), "MR")
BALL, SECOND_BALL = make_ball(GRID, GRID.centre - 4, 6), make_ball(GRID, GRID.centre + 6, 5)


@pytest.mark.parametrize(("dtype", "max_label"), [("uint8", 255), ("int16", 300), ("float32", 7), ("int64", 2**40)])
def test_read_segments_from_label_map_returns_named_segments_without_role(dtype, max_label):
    labels = BALL.with_array((BALL.array * 2 + SECOND_BALL.array * max_label).astype(dtype))
    first, second = read_segments(labels.to_sitk(), SCAN)
    assert (first.name, second.name, first.role) == ("Label 2", f"Label {max_label}", None)
    assert have_same_voxels(first.mask, BALL.crop_to_nonzero())
    assert have_same_voxels(second.mask, SECOND_BALL.crop_to_nonzero())


def test_read_segments_from_mapping_accepts_images_arrays_paths_and_probabilities(tmp_path):
    sitk.WriteImage(BALL.to_sitk() * 255, tmp_path / "a.nii.gz")
    masks = {"a": BALL.to_sitk(), "b": BALL.array, "c": tmp_path / "a.nii.gz", "d": 0.1 + 0.8 * BALL.array}
    segments = read_segments(masks, SCAN)
    assert [segment.name for segment in segments] == list(masks)
    assert all(have_same_voxels(segment.mask, BALL.crop_to_nonzero()) for segment in segments)


def test_read_segments_from_directory_uses_file_names(tmp_path):
    for name, mask in {"Bladder.nii.gz": BALL.array, "Rectum.nrrd": BALL.array & False}.items():
        sitk.WriteImage(BALL.with_array(mask).to_sitk(), tmp_path / name)
    voxel_counts = {segment.name: segment.mask.array.sum() for segment in read_segments(tmp_path, SCAN)}
    assert voxel_counts == {"Bladder": BALL.array.sum(), "Rectum": 0}


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        (SCAN.volume.to_sitk(), "not a label map"),
        (SCAN.volume.with_array(SCAN.volume.array + 1000).to_sitk(), "limit of 1,000"),
        ({"a": SCAN.volume.array}, "not a mask"),
        ({"a": BALL.array.T}, "array of shape"),
        (Volume(BALL.array, GRID.make_subgrid(500, GRID.shape)).to_sitk(), "outside the MR"),
        (Volume(BALL.array, GRID.make_subgrid((0.3, 0, 25.4), GRID.shape)).to_sitk(), "outside the MR"),
        ({"a": sitk.GetImageFromArray(BALL.array.view(np.uint8))}, "lost its origin"),
        (BALL.to_sitk()[:, :, 8], "is 2D"),
        (7, "Pass the path"),
    ],
)
def test_read_segments_rejects_invalid_or_misaligned_source(source, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_segments(source, SCAN)


def test_read_segments_accepts_mask_extending_beyond_cropped_scan():
    cropped = read_scan(SCAN.volume.crop((slice(0, 19), slice(0, 31), slice(0, 12))))
    assert have_same_voxels(read_segments(BALL.to_sitk(), cropped)[0].mask, BALL.crop_to_nonzero())


def test_read_segments_accepts_set_with_only_one_segment_inside_scan():
    outside = Volume(np.ones((2, 2, 2), bool), GRID.make_subgrid(500, (2, 2, 2)))
    assert [segment.name for segment in read_segments({"in": BALL, "out": outside}, SCAN)] == ["in", "out"]


def test_seg_nrrd_round_trip_preserves_edge_case_segments(tmp_path):
    segments = [
        *make_forty_segments(GRID),
        Segment(name="back\\slash\nnewline", mask=BALL.crop_to_nonzero(), color=(0, 0, 0), rt_type="GTV"),
    ]
    write_segments(segments, GRID, tmp_path / "Zoë 李" / "a.seg.nrrd")
    for actual, expected in zip(read_segments(tmp_path / "Zoë 李" / "a.seg.nrrd", SCAN), segments, strict=True):
        assert (actual.name, actual.color, actual.terminology, actual.rt_type) == (
            expected.name,
            expected.color,
            expected.terminology,
            expected.rt_type,
        )
        assert have_same_voxels(actual.mask, expected.mask)


def test_write_segments_stores_disjoint_segments_in_one_uncropped_layer(tmp_path):
    voxel_segments = [
        Segment(
            name=str(index),
            mask=Volume(np.ones((1, 1, 1), bool), GRID.make_subgrid((2, *divmod(index, 30)), (1, 1, 1))),
        )
        for index in range(300)
    ]
    write_segments(voxel_segments, GRID, tmp_path / "a.seg.nrrd")
    labels = Volume.from_sitk(sitk.ReadImage(tmp_path / "a.seg.nrrd"))
    assert labels.grid.matches(GRID)
    assert labels.array[2, :10, :30].ravel().tolist() == list(range(1, 301))


def test_write_segments_resamples_other_lattice_and_preserves_subvoxel_segment(tmp_path):
    fine_grid = make_oblique_grid((60, 60, 60), (0.5, 0.5, 0.5), (0.5, 0.2, 0))
    masks = [
        make_ball(fine_grid, fine_grid.centre, 9).crop_to_nonzero(),
        make_ball(fine_grid, fine_grid.get_physical_points((9, 9, 9)), 0.1).crop_to_nonzero(),
    ]
    write_segments([Segment(name="a", mask=mask) for mask in masks], GRID, tmp_path / "a.seg.nrrd")
    organ, single_voxel = read_segments(tmp_path / "a.seg.nrrd", SCAN)
    assert compute_volume_mm3(organ.mask) == pytest.approx(compute_volume_mm3(masks[0]), rel=0.03)
    assert np.linalg.norm(compute_centroid(single_voxel.mask) - compute_centroid(masks[1])) < 1.5


def test_seg_nrrd_round_trip_preserves_2d_segments(tmp_path):
    scan = read_scan(SCAN.volume.to_sitk()[:, :, 8])
    segments = read_segments({"a": BALL.array[8], "b": BALL.array[7]}, scan)
    write_segments(segments, scan.volume.grid, tmp_path / "a.seg.nrrd")
    loaded = read_segments(tmp_path / "a.seg.nrrd", scan)
    assert all(have_same_voxels(actual.mask, expected.mask) for actual, expected in zip(loaded, segments, strict=True))


@pytest.fixture
def legacy_seg_nrrd(tmp_path):
    header = (
        "NRRD0004\ntype: unsigned char\ndimension: 4\nspace dimension: 4\nsizes: 3 1 1 2\nencoding: raw\n"
        "space directions: (-1,0,0,0) (0,-2,0,0) (0,0,3,0) (0,0,0,1)\nspace origin: (100,200,-50,0)\n"
        "kinds: domain domain domain domain\nSegmentation_Extent:=10 12 20 20 30 30\n"
    )
    for index in range(2):
        header += f"Segment{index}_ID:=s{index}\nSegment{index}_Name:=s{index}\nSegment{index}_DefaultColor:=0.5 0 1\n"
        header += f"Segment{index}_Extent:=10 12 20 20 30 30\n"
    (tmp_path / "old.seg.nrrd").write_bytes(header.encode() + b"\n\1\0\0\0\1\1")
    return tmp_path / "old.seg.nrrd"


def test_read_legacy_seg_nrrd_converts_ras_and_applies_extent_offset(legacy_seg_nrrd):
    first, second = read_segments(legacy_seg_nrrd)
    np.testing.assert_allclose(
        [compute_centroid(first.mask), compute_centroid(second.mask)], [(-90, -160, 40), (-88.5, -160, 40)]
    )
    assert first.color == (0.5, 0, 1)


def read_with_slicer(path, output_path=None):
    """Return each segment's name, colour, voxel count and LPS centroid, as read by Slicer's storage node."""
    import slicer
    import vtk
    from vtk.util.numpy_support import vtk_to_numpy

    scene = slicer.vtkMRMLScene()
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    storage = scene.AddNewNodeByClass("vtkMRMLSegmentationStorageNode")
    storage.SetFileName(str(path))
    assert storage.ReadData(node)
    summaries = []
    for index in range(node.GetSegmentation().GetNumberOfSegments()):
        segment = node.GetSegmentation().GetNthSegment(index)
        image, matrix = segment.GetRepresentation("Binary labelmap"), vtk.vtkMatrix4x4()
        image.GetImageToWorldMatrix(matrix)
        values = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
        indices = np.argwhere(values == segment.GetLabelValue())[:, ::-1] + image.GetExtent()[::2]
        centroid = (
            np.multiply(matrix.MultiplyPoint([*indices.mean(axis=0), 1])[:3], (-1, -1, 1)) if len(indices) else None
        )
        summaries.append((segment.GetName(), segment.GetColor(), len(indices), centroid))
    if output_path:
        storage.SetFileName(str(output_path))
        assert storage.WriteData(node)
    return summaries


@pytest.mark.parametrize("margin_mm", [0, 700], ids=["uncropped", "cropped"])
@pytest.mark.slicer_python
def test_seg_nrrd_round_trip_through_slicer_preserves_segments(tmp_path, margin_mm):
    segments = make_forty_segments(GRID)
    write_segments(segments, GRID.pad(margin_mm), tmp_path / "ours.seg.nrrd")
    is_cropped = sitk.ReadImage(tmp_path / "ours.seg.nrrd").GetSize() != GRID.pad(margin_mm).shape[::-1]
    assert is_cropped == (margin_mm > 0)
    slicer_segments = read_with_slicer(tmp_path / "ours.seg.nrrd", output_path=tmp_path / "by-slicer.seg.nrrd")
    for (name, color, voxel_count, centroid), expected in zip(slicer_segments, segments, strict=True):
        assert (name, color, voxel_count) == (expected.name, pytest.approx(expected.color), expected.mask.array.sum())
        assert not voxel_count or np.allclose(centroid, compute_centroid(expected.mask), atol=1e-3)
    for actual, expected in zip(read_segments(tmp_path / "by-slicer.seg.nrrd", SCAN), segments, strict=True):
        assert (actual.name, actual.terminology) == (expected.name, expected.terminology)
        assert have_same_voxels(actual.mask, expected.mask)


@pytest.mark.slicer_python
def test_read_legacy_seg_nrrd_matches_slicer_centroids(legacy_seg_nrrd):
    slicer_centroids = [centroid for *_, centroid in read_with_slicer(legacy_seg_nrrd)]
    np.testing.assert_allclose(
        [compute_centroid(segment.mask) for segment in read_segments(legacy_seg_nrrd)], slicer_centroids
    )
