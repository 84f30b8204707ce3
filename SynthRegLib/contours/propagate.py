"""Propagates a segment to the fixed scan with a single interpolation, restricted to its warped bounding box."""

from dataclasses import replace
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np

from SynthRegLib.contours.level_set import FAR_OUTSIDE, compute_level_set
from SynthRegLib.contours.segment import Segment
from SynthRegLib.contours.thresholding import threshold_level_set
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.field_operations import compute_jacobian
from SynthRegLib.grid.geometry import Grid, find_bounding_box, transform_points
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp

# A structure with a smaller radius than this minimum can lie between the voxel centres.
_MIN_RESOLVED_RADIUS_PIXELS = 0.45
_MAX_VOLUME_MATCHED_VOXELS = 20_000
# The maximum volume-preserving surface offset. The limit is raised if the source pixels are coarse.
_MAX_OFFSET_MM = 0.75
_MAX_TRANSFORMED_VOXELS = 50_000
_FOV_MARGIN_VOXELS = 0.005
_FIELD_RANGE_CACHE: WeakKeyDictionary[Field, tuple[float, float]] = WeakKeyDictionary()


def propagate_segment(segment: Segment, warp: Warp, fixed_grid: Grid) -> Segment:
    """Return `segment`, defined on the moving scan, resampled through `warp` onto the lattice of `fixed_grid`.

    The result is empty only if `segment` is empty or maps outside `fixed_grid`.
    """
    segment = segment.map_markers(warp.to_fixed)
    empty_segment = replace(segment, mask=Volume.create_empty_mask(fixed_grid), coverage=None)
    if not segment.mask.array.any():
        return empty_segment
    source = _select_coverage_or_mask(segment)
    is_identity = warp.field is None and np.array_equal(warp.linear, np.eye(4))
    if (
        is_identity
        and source.grid.shares_lattice(fixed_grid)
        and fixed_grid.contains(source.grid.get_corner_points()).all()
    ):
        return replace(
            segment, mask=segment.mask.crop_to_nonzero(), coverage=None if source is segment.mask else source
        )
    pixel_mm = float(fixed_grid.spacing_mm[1:].max())
    level_set = compute_level_set(source, 1.5 * pixel_mm)
    subgrid = find_covered_subgrid(level_set.grid, warp, fixed_grid)
    if subgrid is None:
        return empty_segment
    resampled = resample_volume(level_set, subgrid, warp, fill=FAR_OUTSIDE)
    is_resolved = level_set.array.max() > _MIN_RESOLVED_RADIUS_PIXELS * pixel_mm and not segment.is_marker_only
    if is_resolved and (box := find_bounding_box(resampled.array > 0)):
        max_offset_mm = max(_MAX_OFFSET_MM, level_set.grid.spacing_mm[1:].max() / 3)
        margin_mm = 2 * (pixel_mm + max_offset_mm)
        resampled = resampled.crop(subgrid.get_bounding_box(subgrid.crop(box).get_corner_points(), margin_mm) or box)
        expected_voxels = _compute_expected_voxels(source, resampled, warp, fixed_grid)
        subgrid, (inside, coverage) = resampled.grid, threshold_level_set(resampled, expected_voxels, max_offset_mm)
    else:
        inside, coverage = _rasterize_thin_structure(
            segment.mask, warp, resample_volume(source.pad_with_zeros(), subgrid, warp, fill=0)
        )
    if (box := find_bounding_box(inside)) is None:
        return empty_segment
    padded_box = tuple(
        slice(max(extent.start - 1, 0), min(extent.stop + 1, size))
        for extent, size in zip(box, subgrid.shape, strict=True)
    )
    return replace(
        segment,
        mask=Volume(inside[box].copy(), subgrid.crop(box)),
        coverage=Volume(coverage[padded_box].copy(), subgrid.crop(padded_box)),
    )


def measure_volume_mm3(segment: Segment) -> float:
    """Return the volume of `segment`, with subvoxel precision if it has a coverage."""
    source = _select_coverage_or_mask(segment)
    return float(source.array.sum(dtype=float) * source.grid.voxel_mm3)


def _compute_expected_voxels(source: Volume, level_set: Volume, warp: Warp, fixed_grid: Grid) -> float | None:
    """Return the warped volume in fixed voxels, or None for a large structure or a clipped structure."""
    inside = level_set.with_array(level_set.array > 0)
    is_clipped = not fixed_grid.contains(inside.crop_to_nonzero().pad_with_zeros().grid.get_corner_points()).all()
    if is_clipped or np.count_nonzero(inside.array) > _MAX_VOLUME_MATCHED_VOXELS:
        return None
    moving_mm3_per_voxel = compute_jacobian(warp, inside.grid).array[inside.array].mean() * inside.grid.voxel_mm3
    expected = source.array.sum(dtype=float) * source.grid.voxel_mm3 / moving_mm3_per_voxel
    return float(expected) if moving_mm3_per_voxel > 0 else None


def find_covered_subgrid(moving_grid: Grid, warp: Warp, fixed_grid: Grid) -> Grid | None:
    """Return a subgrid of `fixed_grid` with every voxel that `warp` maps into `moving_grid`, or None if none does.

    A field is bounded by the minimum and maximum of its nodes, so each bound yields a smaller box, which yields a
    tighter bound. This needs no inverse, and cannot clip a structure.
    """
    corners = moving_grid.get_physical_points(list(product(*((-0.5, size - 0.5) for size in moving_grid.shape))))
    points = transform_points(np.linalg.inv(warp.linear), corners)
    if field := warp.field:
        grid, max_index = field.grid, np.array(field.grid.shape) - 1
        targets = grid.get_continuous_indices(points)
        if field not in _FIELD_RANGE_CACHE:
            _FIELD_RANGE_CACHE[field] = float(field.vectors.min()), float(field.vectors.max())
        min_mm, max_mm = map(np.asarray, _FIELD_RANGE_CACHE[field])
        for should_tighten in (True, True, False):
            low, high = targets.min(axis=0) - max_mm / grid.spacing_mm, targets.max(axis=0) - min_mm / grid.spacing_mm
            if should_tighten:
                first_node, last_node = (
                    np.floor(low).clip(0, max_index).astype(int),
                    np.ceil(high).clip(0, max_index).astype(int),
                )
                local_vectors = field.vectors[tuple(map(slice, first_node, last_node + 1))]
                min_mm, max_mm = (
                    local_vectors.min(axis=0).min(axis=0).min(axis=0),
                    local_vectors.max(axis=0).max(axis=0).max(axis=0),
                )
        points = grid.get_physical_points(list(product(*zip(low, high, strict=True))))
    box = fixed_grid.get_bounding_box(points)
    return fixed_grid.crop(box) if box else None


def compute_fov_mask(moving_grid: Grid, warp: Warp, target_grid: Grid) -> np.ndarray:
    """Return the mask of voxels of `target_grid` that `warp` maps into `moving_grid`, beyond rounding error."""
    extent_mask = Volume.create_extent_mask(moving_grid)
    inset_grid = extent_mask.grid.make_subgrid(0, (1, 1, 1), 1 - 2 * _FOV_MARGIN_VOXELS / np.array(moving_grid.shape))
    return resample_volume(Volume(extent_mask.array, inset_grid), target_grid, warp, fill=0).array > 0


def _select_coverage_or_mask(segment: Segment) -> Volume:
    """Return the coverage of `segment`, or its mask if the coverage is absent or stale after an edit."""
    mask, coverage = segment.mask, segment.coverage
    if coverage is None:
        return mask
    inside = coverage.with_array(coverage.array >= 0.5).crop_to_nonzero()
    return coverage if inside.grid.matches(mask.grid) and np.array_equal(inside.array, mask.array) else mask


def _rasterize_thin_structure(mask: Volume, warp: Warp, coverage: Volume) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask and coverage of a structure that is thinner than the fixed voxels.

    Select the fixed voxels that `mask` maps to, then add voxels by descending `coverage` up to the expected volume.
    """
    values, grid = coverage.array, coverage.grid
    source_indices = np.argwhere(mask.array)
    fixed_points = warp.to_fixed(
        mask.grid.get_physical_points(source_indices[:: 1 + len(source_indices) // _MAX_TRANSFORMED_VOXELS])
    )
    indices = (
        np.rint(grid.get_continuous_indices(fixed_points[grid.contains(fixed_points)]))
        .astype(int)
        .clip(0, np.array(grid.shape) - 1)
    )
    inside = np.zeros(grid.shape, bool)
    inside[tuple(indices.T)] = True
    candidates = np.flatnonzero((values > 0) & ~inside)
    missing_count = max(round(float(values.sum())) - np.count_nonzero(inside), 0)
    inside.flat[candidates[np.argsort(-values.flat[candidates], kind="stable")[:missing_count]]] = True
    return inside, inside.astype(np.float32)
