from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from SynthRegLib.contours.propagate import find_covered_subgrid, propagate_segment
from SynthRegLib.contours.segment import Segment
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.smooth import apply_gaussian_filter
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from Testing.oblique import make_ball, make_oblique_grid
from Testing.results import compute_centroid, make_translation

FIXED = make_oblique_grid((90, 80, 40), (1.0, 1.1, 2.5), (0.05, 0.1, -0.2))
MOVING = make_oblique_grid((110, 100, 26), (0.7, 0.8, 3.0))


def make_segment(mask, **attributes):
    return Segment(name="organ", mask=mask.crop_to_nonzero(), **attributes)


def make_random_warp(seed, max_displacement_mm=12):
    rng, field_grid = np.random.default_rng(seed), FIXED.with_spacing(5)
    vectors = apply_gaussian_filter(rng.normal(size=(*field_grid.shape, 3)), 4)
    return Warp(
        make_translation(rng.uniform(-8, 8, 3)).linear,
        Field(vectors * (max_displacement_mm / abs(vectors).max()), field_grid),
    )


@pytest.mark.parametrize("seed", range(4))
def test_propagate_segment_is_more_accurate_than_simpleitk_mask_resampling(seed):
    mask, warp = make_ball(MOVING, MOVING.centre, 17), make_random_warp(seed)
    expected = np.linalg.norm(warp.to_moving(FIXED.get_voxel_centres()) - MOVING.centre, axis=-1) <= 17
    reference_image = Volume(np.zeros(FIXED.shape, np.uint8), FIXED).to_sitk()
    resampled = sitk.Resample(mask.to_sitk(), reference_image, warp.to_sitk(), sitk.sitkLinear, 0, sitk.sitkFloat32)
    actual = propagate_segment(make_segment(mask), warp, FIXED).mask.pad_or_crop(FIXED).array
    assert np.sum(actual != expected) < 0.6 * np.sum((sitk.GetArrayFromImage(resampled) >= 0.5) != expected)


@pytest.mark.parametrize("seed", range(6))
def test_find_covered_subgrid_contains_all_mapped_voxels_even_with_folding(seed):
    warp, box = make_random_warp(seed, max_displacement_mm=10 * seed), MOVING.make_subgrid((9, 40, 45), (6, 20, 14))
    points = FIXED.get_voxel_centres()
    expected_points = points[box.contains(warp.to_moving(points))]
    assert len(expected_points)
    assert find_covered_subgrid(box, warp, FIXED).contains(expected_points).all()


@pytest.mark.parametrize("as_field", [False, True])
@pytest.mark.parametrize("translation_mm", [(25, 0, 0), (0, -25, 0), (0, 0, 25)])
def test_propagate_segment_with_25_mm_translation_does_not_clip(translation_mm, as_field):
    field_grid = FIXED.with_spacing(10)
    field = Field.from_lps(np.broadcast_to(translation_mm, (*field_grid.shape, 3)), field_grid)
    segment = make_segment(make_ball(MOVING, MOVING.centre, 10))
    mask = propagate_segment(segment, Warp(field=field) if as_field else make_translation(translation_mm), FIXED).mask
    assert compute_centroid(mask) == pytest.approx(compute_centroid(segment.mask) - translation_mm, abs=0.25)
    assert mask.array.sum() * mask.grid.voxel_mm3 == pytest.approx(4 / 3 * np.pi * 1000, rel=0.05)


def test_propagate_segment_coverage_resolves_subvoxel_translation():
    segment = make_segment(make_ball(FIXED, FIXED.centre, 15))
    coverage = propagate_segment(segment, make_translation((0, 0, 0.5)), FIXED).coverage
    centroid = coverage.grid.get_physical_points(ndimage.center_of_mass(coverage.array))
    assert centroid == pytest.approx(compute_centroid(segment.mask) - (0, 0, 0.5), abs=0.06)


@pytest.mark.parametrize("spacing", [(0.3, 0.3, 0.4), (1.0, 1.1, 2.5), (4.0, 4.0, 5.0)])
@pytest.mark.parametrize("seed", range(4))
def test_propagate_segment_preserves_position_and_volume_of_single_voxel(spacing, seed):
    grid, warp = make_oblique_grid((1, 1, 1), spacing), make_translation(np.random.default_rng(seed).uniform(-9, 9, 3))
    mask = propagate_segment(make_segment(Volume(np.ones((1, 1, 1), bool), grid)), warp, FIXED).mask
    assert np.linalg.norm(compute_centroid(mask) - warp.to_fixed(grid.centre)) < 1.6
    assert mask.array.sum() == pytest.approx(max(grid.voxel_mm3 / FIXED.voxel_mm3, 1), rel=0.2)


def test_propagate_segment_preserves_connectivity_of_subvoxel_wire():
    wire = Volume(np.ones((1, 1, 70), bool), MOVING.make_subgrid((12, 50, 20), (1, 1, 70)))
    mask = propagate_segment(make_segment(wire), make_random_warp(0, 5), FIXED).mask
    assert ndimage.label(mask.array, np.ones((3, 3, 3)))[1] == 1
    assert mask.grid.extent_mm.max() > 38


def test_propagate_segment_preserves_hole_and_island():
    outer, hole, island = (make_ball(MOVING, MOVING.centre, radius).array for radius in (24, 15, 6))
    mask = propagate_segment(make_segment(Volume(outer & ~hole | island, MOVING)), make_random_warp(1, 5), FIXED).mask
    assert ndimage.label(mask.array)[1] == 2


def test_propagate_segment_with_empty_result_preserves_metadata():
    segment = make_segment(make_ball(MOVING, MOVING.centre, 5), color=(0.1, 0.2, 0.3), terminology="entry")
    empty = replace(segment, mask=segment.mask.with_array(segment.mask.array & False))
    for propagated in (
        propagate_segment(empty, Warp(), FIXED),
        propagate_segment(segment, make_translation((500, 0, 0)), FIXED),
    ):
        assert not propagated.mask.array.any()
        assert (propagated.name, propagated.color, propagated.terminology) == ("organ", (0.1, 0.2, 0.3), "entry")


def test_propagate_segment_with_edited_mask_ignores_stale_coverage():
    propagated = propagate_segment(make_segment(make_ball(MOVING, MOVING.centre, 15)), Warp(), FIXED)
    edited_mask = make_ball(FIXED, FIXED.centre, 8).crop_to_nonzero()
    edited = replace(propagated, mask=edited_mask)
    actual = propagate_segment(edited, Warp(), FIXED)
    assert np.array_equal(actual.mask.array, edited_mask.array)
    assert actual.coverage is None
    # The identity copies the mask, so only a nonzero translation resamples from the selected source.
    translated = propagate_segment(edited, make_translation((1, 2, 3)), FIXED)
    assert translated.mask.array.sum() == pytest.approx(edited_mask.array.sum(), rel=0.05)
