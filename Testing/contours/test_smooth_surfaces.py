import numpy as np
import pytest
from scipy import ndimage

from SynthRegLib.contours.level_set import compute_level_set
from SynthRegLib.contours.propagate import propagate_segment
from SynthRegLib.contours.segment import Segment
from SynthRegLib.export.dicom.contour_extraction import extract_contours, sample_cross_sections
from SynthRegLib.formats.planar_contours import create_segment_from_contours
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from Testing.dicom_files import make_circle_contour, make_sphere_contours
from Testing.oblique import make_ball, make_oblique_grid
from Testing.results import make_translation


def make_axial_grid(spacing_mm):
    return make_oblique_grid([int(80 / step) for step in spacing_mm], spacing_mm, (0, 0, 0))


def extract_slice_contours(segment, grid):
    """Return the LPS contours of `segment` on the slices of `grid`, by slice index."""
    return {
        index: [
            grid.get_physical_points(np.insert(ring + corner, 0, index, axis=1))
            for ring in extract_contours(patch, grid.spacing_mm[1:])
        ]
        for index, corner, patch in sample_cross_sections(segment, grid, np.arange(grid.shape[0]))
    }


def compute_area_mm2(contour):
    return abs(contour[:, 0] @ np.roll(contour[:, 1], 1) - contour[:, 1] @ np.roll(contour[:, 0], 1)) / 2


def test_compute_level_set_matches_signed_distance_to_circle():
    grid = make_oblique_grid((41, 37, 1), (0.8, 0.8, 3))
    depth_mm = 10 - np.linalg.norm(grid.get_voxel_centres() - grid.centre, axis=-1)
    actual = compute_level_set(Volume((0.5 + depth_mm / 1.6).clip(0, 1), grid), 1).pad_or_crop(grid).array
    np.testing.assert_allclose(actual, depth_mm, atol=0.2)


@pytest.mark.parametrize(("tilt_deg", "thickness_mm"), [(12, 5), (30, 4), (90, 4)])
def test_propagate_segment_from_thick_tilted_slices_yields_one_smooth_contour_per_slice(tilt_deg, thickness_mm):
    moving = make_oblique_grid((90, 90, 20), (0.8, 0.8, thickness_mm), (np.radians(tilt_deg), 0.1, 0))
    fixed, source_contours = make_axial_grid((1, 1, 2.5)), make_sphere_contours(moving, 25)
    contours_by_slice = extract_slice_contours(
        propagate_segment(create_segment_from_contours("ball", source_contours, moving), Warp(), fixed), fixed
    )
    assert {len(contours) for contours in contours_by_slice.values()} == {1}
    assert max(len(contour) for (contour,) in contours_by_slice.values()) < 80
    offsets = np.vstack([contour for (contour,) in contours_by_slice.values()]) - moving.centre
    is_in_contoured_range = (
        np.abs(offsets @ moving.axes[:, 0]) <= (source_contours[-1][0] - moving.centre) @ moving.axes[:, 0]
    )
    assert np.percentile(np.abs(np.linalg.norm(offsets[is_in_contoured_range], axis=1) - 25), 95) < 0.5


@pytest.mark.parametrize("fixed_spacing_mm", [(1.5, 1.5, 3), (1, 1, 2), (0.98, 0.98, 2.5)])
@pytest.mark.parametrize("translation_mm", [0, 0.7, 1.5, 2.2])
@pytest.mark.parametrize(("radius_mm", "slice_count"), [(3.5, 1), (2, 11), (3, 2)], ids=["lesion", "urethra", "node"])
def test_propagate_segment_preserves_small_structure_volume_in_mask_and_contours(
    fixed_spacing_mm, translation_mm, radius_mm, slice_count
):
    moving, fixed = make_axial_grid((0.7, 0.7, 3)), make_axial_grid(fixed_spacing_mm)
    segment = create_segment_from_contours(
        "a", [make_circle_contour(moving, 8 + index, radius_mm) for index in range(slice_count)], moving
    )
    actual = propagate_segment(segment, make_translation((0.3, 0.4, translation_mm)), fixed)
    expected_mm3 = np.pi * radius_mm**2 * 3 * slice_count
    areas = [
        compute_area_mm2(contour) for contours in extract_slice_contours(actual, fixed).values() for contour in contours
    ]
    assert sum(areas) * fixed_spacing_mm[2] == pytest.approx(expected_mm3, rel=0.08)
    assert actual.mask.array.sum() * fixed.voxel_mm3 == pytest.approx(expected_mm3, rel=0.08)
    assert min(areas) >= 1


def test_propagate_segment_preserves_cylinder_flat_ends_and_radius():
    moving, fixed = make_axial_grid((0.8, 0.8, 4)), make_axial_grid((1, 1, 1))
    segment = create_segment_from_contours(
        "a", [make_circle_contour(moving, index, 15) for index in range(5, 13)], moving
    )
    areas = [
        compute_area_mm2(*contours)
        for contours in extract_slice_contours(propagate_segment(segment, Warp(), fixed), fixed).values()
    ]
    assert len(areas) == 32
    assert areas[1:-1] == pytest.approx([np.pi * 15**2] * 30, rel=0.04)


def test_propagate_segment_preserves_disconnected_single_voxel_seed():
    grid = make_axial_grid((1, 1, 1))
    mask = make_ball(grid, grid.centre, 10).array | make_ball(grid, grid.get_physical_points((40, 40, 60)), 0.1).array
    actual = propagate_segment(
        Segment(name="a", mask=Volume(mask, grid).crop_to_nonzero()), make_translation((2, 1, 3)), grid
    )
    assert ndimage.label(actual.mask.array)[1] == 2


def test_propagate_segment_preserves_thin_wall_volume():
    moving, fixed = make_axial_grid((1, 1, 2)), make_axial_grid((0.7, 0.7, 1.5))
    wall = Volume(
        make_ball(moving, moving.centre, 30).array & ~make_ball(moving, moving.centre, 27.5).array, moving
    ).crop_to_nonzero()
    actual = propagate_segment(Segment(name="wall", mask=wall), make_translation((0.3, 0.4, 0.9)), fixed).mask
    assert actual.array.sum() * fixed.voxel_mm3 == pytest.approx(wall.array.sum() * moving.voxel_mm3, rel=0.05)
