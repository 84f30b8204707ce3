import numpy as np
import pytest
import SimpleITK as sitk

from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.smooth import blur_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.qa.landmark_metrics import compute_landmark_errors
from SynthRegLib.qa.overlap import OVERLAP_METRICS, compare_masks
from Testing.oblique import make_ball, make_oblique_grid
from Testing.results import make_translation

THICK_SLICE_GRID = make_oblique_grid((61, 61, 21), (1, 1, 3))


def make_random_mask(seed):
    grid = make_oblique_grid()
    noise = blur_volume(Volume(np.random.default_rng(seed).normal(size=grid.shape), grid), 3).array
    return Volume((noise > 0) & make_ball(grid, grid.centre, 17).array, grid)


def test_concentric_spheres_on_thick_slices_match_analytic_metrics():
    metrics = compare_masks(
        make_ball(THICK_SLICE_GRID, THICK_SLICE_GRID.centre, 20),
        make_ball(THICK_SLICE_GRID, THICK_SLICE_GRID.centre, 23),
    )
    assert metrics["dice"] == pytest.approx(2 * 20**3 / (20**3 + 23**3), abs=0.005)
    assert metrics["mean_surface_mm"] == pytest.approx(3, abs=0.2)
    assert 3 <= metrics["hd95_mm"] <= metrics["hausdorff_mm"] <= 4.01


def test_translated_spheres_match_analytic_metrics():
    grid = make_oblique_grid((110, 100, 90), (0.5, 0.55, 0.6))
    metrics = compare_masks(
        make_ball(grid, grid.centre + np.array((0, 0, 3)), 20), make_ball(grid, grid.centre - (0, 0, 3), 20)
    )
    assert metrics["dice"] == pytest.approx(1 - 3 * 6 / (4 * 20) + (6 / 20) ** 3 / 16, abs=0.002)
    assert metrics["mean_surface_mm"] == pytest.approx(3, abs=0.2)
    assert metrics["hd95_mm"] == pytest.approx(0.95 * 6, abs=0.2)
    assert metrics["hausdorff_mm"] == pytest.approx(6, abs=0.3)
    assert metrics["surface_dice"] == pytest.approx(2 / 6, abs=0.05)
    assert abs(metrics["worst_point"][2] - grid.centre[2]) > 14


@pytest.mark.parametrize("seed", range(5))
def test_overlap_metrics_match_simpleitk(seed):
    images = [make_random_mask(seed).to_sitk(), make_random_mask(seed + 10).to_sitk()]
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(*images)
    surfaces = [sitk.BinaryContour(image, fullyConnected=False) for image in images]
    distance_maps = [
        sitk.SignedMaurerDistanceMap(surface, squaredDistance=False, useImageSpacing=True) for surface in surfaces
    ]
    distances = np.concatenate(
        [
            sitk.GetArrayFromImage(distance_map)[sitk.GetArrayFromImage(surface) > 0].clip(0)
            for surface, distance_map in zip(surfaces, distance_maps[::-1], strict=True)
        ]
    )
    expected = overlap.GetDiceCoefficient(), distances.mean(), np.percentile(distances, 95), distances.max()
    metrics = compare_masks(make_random_mask(seed).crop_to_nonzero(), make_random_mask(seed + 10).crop_to_nonzero())
    assert [metrics[key] for key in OVERLAP_METRICS[:5]] == pytest.approx(
        [*expected, np.mean(distances <= 2)], abs=1e-4
    )


@pytest.mark.parametrize("seed", range(5))
def test_overlap_metrics_are_symmetric_and_independent_of_axis_order(seed):
    a, b = make_random_mask(seed), make_random_mask(seed + 10)
    reoriented = Volume.from_sitk(sitk.DICOMOrient(b.to_sitk(), "SAR"))
    metrics = [[compare_masks(*pair)[key] for key in OVERLAP_METRICS[:5]] for pair in ((a, b), (b, a), (a, reoriented))]
    assert 0 < metrics[0][0] < 1
    assert metrics[1] == pytest.approx(metrics[0])
    assert metrics[2] == pytest.approx(metrics[0])


def test_surface_distance_of_2d_circles_equals_radius_difference():
    grid = Grid.from_sitk(sitk.Image([70, 60], sitk.sitkUInt8))
    metrics = compare_masks(make_ball(grid, grid.centre, 20), make_ball(grid, grid.centre, 25))
    assert metrics["mean_surface_mm"] == pytest.approx(5, 0.1)


@pytest.mark.parametrize("radii", [(-1, 9), (9, -1), (-1, -1)])
def test_empty_mask_returns_none_metrics_with_note(radii):
    metrics = compare_masks(*(make_ball(THICK_SLICE_GRID, THICK_SLICE_GRID.centre, radius) for radius in radii))
    assert all(metrics[key] is None for key in OVERLAP_METRICS)
    assert "not available" in metrics["note"]
    assert "is empty" in metrics["note"]


def test_landmark_errors_match_analytic_distance_and_angle():
    fixed = np.array([[0.0, 0, 0], [9, 1, 2]])
    moving = fixed + np.array([[2, 0, 0], [0, 0, 0]])
    metrics = compute_landmark_errors(Warp(), fixed, moving, pixel_mm=2)
    assert [metrics[f"tre_{key}_mm"] for key in ("mean", "sd", "max")] == [1, 1, 2]
    assert metrics["angular_error_deg"] == pytest.approx(45 / 2)
    assert compute_landmark_errors(make_translation((2, 0, 0)), fixed, moving, 2)["worst_point"] == [9, 1, 2]
