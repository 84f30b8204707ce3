import gc

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import interpolate, ndimage

from SynthRegLib.grid.field import Field
from SynthRegLib.grid.field_operations import (
    compose_fields,
    compute_jacobian,
    integrate_velocity,
    invert_field,
    invert_warp,
    taper_field,
)
from SynthRegLib.grid.folding_correction import compute_min_jacobians, remove_folding
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.smooth import apply_box_filter, apply_gaussian_filter
from SynthRegLib.grid.spline import fit_smoothing_spline
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from Testing.oblique import make_oblique_grid

GRID = make_oblique_grid()
COARSE_GRID = make_oblique_grid((30, 28, 26), (4, 4.5, 5), (-0.3, 0.2, 0.1))


def make_noise_volume(grid, seed=0):
    return Volume(np.random.default_rng(seed).random(grid.shape, np.float32), grid)


def make_smooth_field(grid, seed=0, max_magnitude_mm=3):
    vectors = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal((*grid.shape, 3)), (3, 3, 3, 0))
    return Field(np.float32(max_magnitude_mm * vectors / np.abs(vectors).max()), grid)


def make_random_warp():
    linear = np.eye(4)
    linear[:3] += np.random.default_rng(1).normal(0, 1, (3, 4)) * (0.05, 0.05, 0.05, 3)
    return Warp(linear, make_smooth_field(COARSE_GRID))


def test_physical_points_match_simpleitk():
    assert GRID.get_physical_points((3, 5, 7)) == pytest.approx(
        make_noise_volume(GRID).to_sitk().TransformIndexToPhysicalPoint((7, 5, 3))
    )


def test_volume_from_sitk_is_unaffected_by_image_write_and_deletion():
    image = make_noise_volume(GRID).to_sitk()
    volume = Volume.from_sitk(image)
    image[0, 0, 0] = 9
    del image
    gc.collect()
    np.testing.assert_array_equal(volume.array, make_noise_volume(GRID).array)


@pytest.mark.parametrize("orientation", ["RAS", "PIL", "SLA", "IRP"])
def test_reorient_to_lps_restores_any_axis_order(orientation):
    reoriented = Volume.from_sitk(sitk.DICOMOrient(make_noise_volume(GRID).to_sitk(), orientation)).reorient_to_lps()
    assert reoriented.grid.matches(GRID)
    np.testing.assert_array_equal(reoriented.array, make_noise_volume(GRID).array)


def test_pad_or_crop_reverses_crop_to_nonzero():
    array = np.zeros(GRID.shape, bool)
    array[3:6, 10:20, 5] = True
    cropped = Volume(array, GRID).crop_to_nonzero()
    assert cropped.grid.shape == (3, 10, 1)
    np.testing.assert_array_equal(cropped.pad_or_crop(GRID).array, array)


def test_resample_volume_with_warp_matches_simpleitk():
    source, warp = make_noise_volume(make_oblique_grid(angles=(0.1, 0.4, -0.2))), make_random_warp()
    expected = sitk.Resample(source.to_sitk(), make_noise_volume(GRID).to_sitk(), warp.to_sitk(), sitk.sitkLinear, -1)
    differences = np.abs(resample_volume(source, GRID, warp, fill=-1).array - sitk.GetArrayFromImage(expected))
    assert 0 < np.mean(sitk.GetArrayFromImage(expected) == -1) < 0.5  # covers both interpolation and the fill value
    assert np.quantile(differences, 0.9995) < 1e-3


def test_warp_points_match_simpleitk_and_round_trip():
    warp, points = make_random_warp(), GRID.get_corner_points()
    moving_points = warp.to_moving(points)
    np.testing.assert_allclose(moving_points, [warp.to_sitk().TransformPoint(point) for point in points], atol=1e-4)
    np.testing.assert_allclose(warp.to_fixed(moving_points), points, atol=0.01)
    np.testing.assert_allclose(Warp.from_sitk(warp.to_sitk(), GRID).to_moving(points), moving_points, atol=1e-3)


@pytest.mark.parametrize("channels", [(), (3,)])
def test_gaussian_and_box_filters_match_scipy(channels):
    array = np.random.default_rng(0).random((7, 12, 21, *channels), np.float32)
    expected = ndimage.gaussian_filter(array, (2.0, 0.7, 1.3), mode="nearest", truncate=3, axes=(0, 1, 2))
    np.testing.assert_allclose(
        apply_gaussian_filter(array, (2.0, 0.7, 1.3), (2, 1, 3)), expected[::2, :, ::3], atol=1e-5
    )
    expected = ndimage.uniform_filter(array, (3, 1, 5), mode="nearest", axes=(0, 1, 2))
    np.testing.assert_allclose(apply_box_filter(array, (1, 0, 2)), expected, atol=1e-5)


def test_compose_fields_on_different_grids_applies_inner_then_outer():
    outer, inner, points = make_smooth_field(COARSE_GRID), make_smooth_field(GRID, 1), GRID.get_voxel_centres()
    intermediate = points + inner.interpolate_at(points)
    np.testing.assert_allclose(
        points + compose_fields(outer, inner).to_lps(), intermediate + outer.interpolate_at(intermediate), atol=1e-3
    )


@pytest.mark.parametrize("seed", range(3))
def test_integrate_velocity_with_large_velocity_is_invertible_without_folding(seed):
    flow = integrate_velocity(make_smooth_field(COARSE_GRID, seed, max_magnitude_mm=20))
    assert compute_jacobian(Warp(field=flow), COARSE_GRID).array.min() > 0
    assert compose_fields(flow, invert_field(flow)).compute_magnitudes_mm().max() < 0.05


def test_jacobian_of_scaling_equals_volume_ratio():
    scaling = Field.from_lps(COARSE_GRID.get_voxel_centres() * (0.1, -0.2, 0.3), COARSE_GRID)
    np.testing.assert_allclose(compute_jacobian(Warp(field=scaling), GRID).array, 1.1 * 0.8 * 1.3, rtol=1e-4)


def test_invert_warp_with_affine_part_round_trips_points():
    warp, points = make_random_warp(), GRID.get_voxel_centres()[::3, ::3, ::3]
    np.testing.assert_allclose(invert_warp(warp).to_moving(warp.to_moving(points)), points, atol=0.1)


def test_remove_folding_corrects_fold_and_preserves_distant_nodes():
    vectors = make_smooth_field(COARSE_GRID).vectors
    vectors[5, 5, 5] += 15
    folded = Field(vectors, COARSE_GRID)
    corrected = remove_folding(folded)
    assert compute_min_jacobians(folded).min() < 0
    assert compute_jacobian(Warp(field=corrected), COARSE_GRID.scale_spacing(0.3)).array.min() > 0
    np.testing.assert_array_equal(corrected.vectors[15:], vectors[15:])


def test_taper_field_matches_simpleitk_outside_grid_without_folding():
    warp = Warp(field=taper_field(Field.from_lps(np.broadcast_to((20.0, -5, 3), (*COARSE_GRID.shape, 3)), COARSE_GRID)))
    ray = COARSE_GRID.centre + np.linspace(0, 300, 100)[:, None] * (1, 0.2, 0.1)
    np.testing.assert_allclose(warp.to_moving(ray), [warp.to_sitk().TransformPoint(point) for point in ray], atol=1e-3)
    np.testing.assert_allclose(warp.to_moving(ray[0]) - ray[0], (20, -5, 3), atol=1e-4)
    assert compute_min_jacobians(warp.field).min() > 0.3


def test_smoothing_spline_recovers_ramp_from_rounded_values():
    ramp = np.broadcast_to(0.3 * np.arange(COARSE_GRID.shape[2])[:, None], (*COARSE_GRID.shape, 3))
    smoothed = fit_smoothing_spline(Field(np.float32(np.rint(ramp)), COARSE_GRID), 5)
    assert np.abs(smoothed.vectors - ramp).mean() < 0.25 * np.abs(np.rint(ramp) - ramp).mean()


def test_smoothing_spline_matches_scipy():
    values, positions = np.random.default_rng(0).random(20), np.arange(20.0)
    field = Field(np.float32(np.tile(values[:, None], (1, 1, 1, 3))), GRID.make_subgrid(0, (1, 1, 20)))
    expected = interpolate.make_smoothing_spline(positions, values, lam=2)(positions)
    np.testing.assert_allclose(fit_smoothing_spline(field, 2).vectors[0, 0, :, 0], expected, atol=1e-5)


@pytest.mark.parametrize("rounding_voxels", [-3e-3, 3e-4])
def test_pad_or_crop_tolerates_header_rounding(rounding_voxels):
    grid = make_oblique_grid((9, 7, 5))
    volume = Volume(np.arange(grid.size).reshape(grid.shape), grid.make_subgrid(rounding_voxels, grid.shape))
    actual = volume.pad_or_crop(grid.make_subgrid((-1, 2, 0), (7, 4, 9)))
    np.testing.assert_array_equal(actual.array, np.pad(volume.array[:, 2:6], ((1, 1), (0, 0), (0, 0))))
