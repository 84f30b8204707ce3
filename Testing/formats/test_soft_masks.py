"""Tests for thresholding soft masks, and for distinguishing them from label maps and scans."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from SynthRegLib import InputError
from SynthRegLib.formats.scans import read_scan
from SynthRegLib.formats.segmentations import read_segments
from Testing.formats.samples import compute_volume_mm3, have_same_voxels, make_noise_volume
from Testing.oblique import make_ball, make_oblique_grid

GRID = make_oblique_grid()
SCAN, BALL = read_scan(make_noise_volume(GRID)), make_ball(GRID, GRID.centre, 10)
SIGNED_DISTANCE_MM = 10 - np.linalg.norm(GRID.get_voxel_centres() - GRID.centre, axis=-1)
PROFILES = {
    "sigmoid": 0.5 + 0.5 * np.tanh(SIGNED_DISTANCE_MM / 3),
    "antialiased": np.rint(4 * (0.5 + SIGNED_DISTANCE_MM / 1.5).clip(0, 1)) / 4,
    "noisy background": np.maximum(
        0.5 + 0.5 * np.tanh(SIGNED_DISTANCE_MM), 0.08 * np.random.default_rng(0).random(GRID.shape)
    ),
}


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(("scale", "dtype"), [(255, "uint8"), (100, "int16"), (1, "float32"), (255, "float32")])
def test_read_segments_thresholds_soft_mask_at_half_scale_for_each_source_type(tmp_path, profile, scale, dtype):
    soft_mask = BALL.with_array((scale * PROFILES[profile]).astype(dtype))
    sitk.WriteImage(soft_mask.to_sitk(), tmp_path / "a.nii.gz")
    for source in ({"a": soft_mask.array}, tmp_path, tmp_path / "a.nii.gz"):
        (segment,) = read_segments(source, SCAN)
        assert have_same_voxels(segment.mask, soft_mask.with_array(soft_mask.array >= scale / 2).crop_to_nonzero())
        assert compute_volume_mm3(segment.mask) == pytest.approx(compute_volume_mm3(BALL), rel=0.1)


@pytest.mark.parametrize("labels", [(1, 2, 3), (85, 170, 255), (25, 50, 100)])
def test_read_segments_does_not_treat_nested_labels_as_soft_mask(labels):
    array = np.select([SIGNED_DISTANCE_MM > 3, SIGNED_DISTANCE_MM > -2, SIGNED_DISTANCE_MM > -7], labels[::-1]).astype(
        np.uint8
    )
    assert len(read_segments(BALL.with_array(array).to_sitk(), SCAN)) == 3
    assert np.array_equal(
        read_segments({"a": array}, SCAN)[0].mask.array, BALL.with_array(array > 0).crop_to_nonzero().array
    )


def test_read_segments_rejects_unknown_soft_mask_scale_and_8_bit_scan():
    texture = ndimage.gaussian_filter(SCAN.volume.array.astype(float), 0.7)
    for array in (60 * PROFILES["sigmoid"], 255 * (texture - texture.min()) / np.ptp(texture)):
        image = BALL.with_array(array.astype(np.uint8)).to_sitk()
        for source in (image, {"a": image}):
            with pytest.raises(InputError, match="vary gradually"):
                read_segments(source, SCAN)


@pytest.mark.parametrize("is_copy", [False, True])
def test_read_segments_from_directory_skips_scan_file(tmp_path, is_copy):
    sitk.WriteImage(SCAN.volume.reorient_to_lps().to_sitk(), tmp_path / "image.nii.gz")
    sitk.WriteImage(BALL.to_sitk(), tmp_path / "ball.nhdr")
    scan = SCAN if is_copy else read_scan(tmp_path / "image.nii.gz")
    assert [segment.name for segment in read_segments(tmp_path, scan)] == ["ball"]
    with pytest.raises(InputError, match=r"image\.nii\.gz"):
        read_segments(tmp_path, read_scan(make_noise_volume(GRID, 1)))
