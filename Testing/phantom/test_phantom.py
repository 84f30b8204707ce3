import numpy as np
import pytest
import SimpleITK as sitk

from SynthRegLib.grid.field_operations import compute_jacobian
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from SynthRegLib.phantom import pelvis


def get_voxels(image):
    return Volume.from_sitk(image).array


def test_pelvis_is_determined_by_seed(small_phantom):
    same_seed, other_seed = pelvis(0, spacing_mm=3), pelvis(1, spacing_mm=3)
    assert np.array_equal(get_voxels(same_seed.ct), get_voxels(small_phantom.ct))
    assert np.array_equal(get_voxels(same_seed.mr), get_voxels(small_phantom.mr))
    assert not np.array_equal(
        get_voxels(other_seed.ct_contours["prostate"]), get_voxels(small_phantom.ct_contours["prostate"])
    )


@pytest.mark.parametrize("options", [{"spacing_mm": 2}, {"as_scanned": True}])
def test_true_transform_maps_ct_contours_onto_mr_contours(options):
    phantom = pelvis(3, **options)
    assert list(phantom.mr_contours) == ["prostate", "bladder", "rectum"]
    for organ, mr_mask in phantom.mr_contours.items():
        propagated = sitk.Resample(
            phantom.ct_contours[organ], mr_mask, phantom.mr_to_ct.to_sitk(), sitk.sitkNearestNeighbor
        )
        overlap = sitk.LabelOverlapMeasuresImageFilter()
        overlap.Execute(propagated, mr_mask)
        assert overlap.GetDiceCoefficient() > 0.95


@pytest.mark.parametrize("seed", range(8))
def test_motion_displaces_organs_without_folding_and_keeps_bones_rigid(seed):
    phantom = pelvis(seed, spacing_mm=4)
    field, ct = phantom.mr_to_ct.field, Volume.from_sitk(phantom.ct)
    assert 3 < np.linalg.norm(field.interpolate_at(phantom.mr_points), axis=1).mean() < 9
    assert compute_jacobian(phantom.mr_to_ct, field.grid).array.min() > 0.1
    bone_points = phantom.mr_to_ct.to_fixed(ct.grid.get_physical_points(np.argwhere(ct.array > 400)))
    assert np.linalg.norm(field.interpolate_at(bone_points[field.grid.contains(bone_points)]), axis=1).mean() < 0.1


def test_organ_contrast_is_low_on_ct_and_high_on_mr(small_phantom):
    def compute_organ_medians(image, contours):
        return [np.median(get_voxels(image)[get_voxels(mask) > 0]) for mask in contours.values()]

    assert np.ptp(compute_organ_medians(small_phantom.ct, small_phantom.ct_contours)) < 35
    mr_medians = compute_organ_medians(small_phantom.mr, small_phantom.mr_contours)
    assert max(mr_medians) > 2 * min(mr_medians)


def test_as_scanned_returns_full_padded_ct_and_offset_tilted_mr_slab():
    phantom = pelvis(as_scanned=True)
    ct, mr = Grid.from_sitk(phantom.ct), Grid.from_sitk(phantom.mr)
    assert ct.shape[1:] == (512, 512)
    assert get_voxels(phantom.ct)[0, 0, 0] == -2000
    assert mr.extent_mm[0] < 100
    assert np.degrees(np.arccos(mr.axes[:, 0] @ ct.axes[:, 0])) > 10
    assert not ct.contains(mr.get_corner_points()).any()
