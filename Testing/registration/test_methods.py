import numpy as np
import pytest
import SimpleITK as sitk

import SynthRegLib
from SynthRegLib.grid.field_operations import compute_jacobian
from SynthRegLib.grid.folding_correction import compute_min_jacobians
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from Testing.textures import GRIDS, compute_error_mm, make_sinusoidal_warp, make_texture, resample_with_scipy

DEFORMABLE_METHODS = ["auto", "demons", "syn", "csbp"]


def compute_landmark_errors_mm(warp, phantom):
    return np.linalg.norm(warp.to_moving(phantom.ct_points) - phantom.mr_points, axis=1)


@pytest.mark.parametrize("pathways", ["both", "ct", "mr", "none"])
@pytest.mark.parametrize("method", DEFORMABLE_METHODS)
def test_deformable_method_improves_on_rigid_stage_without_folding(small_phantom, method, pathways):
    solution = SynthRegLib.register(small_phantom.ct, small_phantom.mr, method=method, pathways=pathways).solution
    max_error_ratio = 1.0 if pathways == "ct" else 0.8  # the organs have little contrast in the CT pathway
    assert (
        compute_landmark_errors_mm(solution.warp, small_phantom).mean()
        < max_error_ratio * compute_landmark_errors_mm(solution.rigid, small_phantom).mean()
    )
    assert compute_min_jacobians(solution.warp.field).min() > 0
    assert (solution.resample_synthetic_image(0) is None) == (pathways == "none")


@pytest.mark.parametrize(
    "contrast", [lambda intensity: intensity, lambda intensity: (1 - intensity) ** 2], ids=["monomodal", "multimodal"]
)
@pytest.mark.parametrize("method", DEFORMABLE_METHODS)
def test_deformable_method_recovers_2d_warp(method, contrast):
    grid = GRIDS[2]
    moving, true_warp = make_texture(grid), make_sinusoidal_warp(grid, 3)
    fixed = moving.with_array(contrast(resample_with_scipy(moving, true_warp).array))
    result = SynthRegLib.register(fixed.to_sitk(), moving.to_sitk(), method=method)
    assert result.transform.GetDimension() == 2
    assert compute_error_mm(result.solution.warp, true_warp, grid) < 0.6
    assert (result.synthetic_ct is None) == (contrast(0) == 0)


def test_csbp_spline_and_continuous_refinement_each_reduce_error():
    grid = GRIDS[2]
    moving, true_warp = make_texture(grid), make_sinusoidal_warp(grid, 3)
    images = resample_with_scipy(moving, true_warp).to_sitk(), moving.to_sitk()
    results = [SynthRegLib.register(*images, method="csbp", subvoxel=name) for name in ("none", "spline", "continuous")]
    integer, spline, continuous = (compute_error_mm(result.solution.warp, true_warp, grid) for result in results)
    assert integer > spline > continuous


@pytest.mark.parametrize("method", ["affine", "syn"])
def test_inverse_transform_reverses_transform(small_phantom, method):
    result = SynthRegLib.register(small_phantom.ct, small_phantom.mr, method=method)
    round_trip = [
        result.inverse_transform.TransformPoint(result.transform.TransformPoint(point))
        for point in small_phantom.ct_points
    ]
    assert np.linalg.norm(round_trip - small_phantom.ct_points, axis=1).mean() < 0.1


def test_register_with_fixed_mr_synthesizes_ct_from_fixed_scan(small_phantom):
    result = SynthRegLib.register(small_phantom.mr, small_phantom.ct)
    actual = result.solution.warp.to_moving(small_phantom.mr_points)
    assert np.linalg.norm(actual - small_phantom.ct_points, axis=1).mean() < 2.5
    inside = result.solution.overlap
    ct = resample_volume(Volume.from_sitk(small_phantom.ct), inside.grid, result.solution.warp).array[inside.array]
    assert np.median(np.abs(result.solution.resample_synthetic_image(1).array[inside.array] - ct)) < 25


def test_register_preserves_bone_and_prostate_volume_but_not_bladder_volume(small_phantom):
    ct = Volume.from_sitk(small_phantom.ct)
    regions = {name: Volume.from_sitk(mask).array > 0 for name, mask in small_phantom.ct_contours.items()}

    def compute_volume_changes(**options):
        solution = SynthRegLib.register(
            small_phantom.ct, small_phantom.mr, contours=small_phantom.mr_contours, **options
        ).solution
        change = np.abs(compute_jacobian(solution.warp, ct.grid).array - 1)
        return {name: change[inside].mean() for name, inside in (regions | {"bone": ct.array > 200}).items()}

    volume_changes = compute_volume_changes()
    assert max(volume_changes["bone"], volume_changes["prostate"]) < 0.05 < 0.1 < volume_changes["bladder"]
    assert volume_changes["prostate"] < 0.5 * compute_volume_changes(rigid_prostate=False)["prostate"]


@pytest.mark.parametrize("side", ["mr", "ct"])
def test_match_on_prostate_reduces_prostate_error(small_phantom, side):
    mask = Volume.from_sitk(small_phantom.ct_contours["prostate"])
    inside = mask.array[*np.rint(mask.grid.get_continuous_indices(small_phantom.ct_points)).astype(int).T] > 0

    def compute_prostate_error_mm(**options):
        result = SynthRegLib.register(
            small_phantom.ct,
            small_phantom.mr,
            contours=small_phantom.mr_contours,
            method="rigid",
            pathways="none",
            **options,
        )
        return compute_landmark_errors_mm(result.solution.warp, small_phantom)[inside].mean()

    assert (
        compute_prostate_error_mm(match_on="prostate" if side == "mr" else small_phantom.ct_contours["prostate"])
        < 0.7 * compute_prostate_error_mm()
    )


def test_placement_keep_leaves_rigid_transform_at_identity(small_phantom):
    solution = SynthRegLib.register(small_phantom.ct, small_phantom.mr, placement="keep").solution
    np.testing.assert_array_equal(solution.rigid.linear, np.eye(4))
    assert (
        compute_landmark_errors_mm(solution.warp, small_phantom).mean()
        < 0.3 * compute_landmark_errors_mm(Warp(), small_phantom).mean()
    )


def test_placement_keep_rejects_scans_without_overlap(small_phantom):
    distant_mr = sitk.Image(small_phantom.mr)
    distant_mr.SetOrigin((900, 0, 0))
    with pytest.raises(SynthRegLib.InputError, match="do not overlap"):
        SynthRegLib.register(small_phantom.ct, distant_mr, placement="keep")


def test_refine_matches_pin_outside_overlap_and_field_decays_to_zero_at_boundary(small_phantom):
    ct = sitk.ConstantPad(small_phantom.ct, (0, 0, 25), (0, 0, 25), -1000)
    mr = sitk.ConstantPad(small_phantom.mr, (0, 0, 40), (0, 0, 40), 0)
    result = SynthRegLib.register(ct, mr, pathways="none")
    grid = Volume.from_sitk(ct).grid
    fixed = grid.get_physical_points([[2, grid.shape[1] / 2, grid.shape[2] / 2]])
    moving = result.solution.warp.to_moving(fixed) + np.array([4, -3, 2])
    refined = result.refine(pins=(fixed, moving))
    assert refined.transform.TransformPoint(fixed[0]) == pytest.approx(moving[0], abs=0.1)
    assert refined.solution.warp.field.compute_magnitudes_mm()[[0, -1]].max() < 1e-3


@pytest.mark.parametrize(("pin_count", "residual_mm", "limit"), [(1001, 0, "1,000"), (1, 80, "60 mm")])
def test_register_rejects_pins_above_count_or_residual_limit(small_phantom, pin_count, residual_mm, limit):
    fixed, moving = (
        np.tile(points[0], (pin_count, 1)) for points in (small_phantom.ct_points, small_phantom.mr_points)
    )
    pins = fixed, moving + np.array([residual_mm, 0, 0])
    with pytest.raises(SynthRegLib.InputError, match=f"limit of {limit}"):
        SynthRegLib.register(small_phantom.ct, small_phantom.mr, pins=pins, pathways="none")
