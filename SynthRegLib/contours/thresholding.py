"""Thresholds a resampled level set, preserving a small structure's volume and removing small islands and holes."""

import numpy as np
from contourpy import LineType, contour_generator
from scipy import ndimage
from scipy.optimize import brentq

from SynthRegLib.contours.level_set import IN_SLICE_CONNECTIVITY
from SynthRegLib.grid.volume import Volume

_VOLUME_TOLERANCE = 0.03
_MAX_FRAGMENT_AREA_MM2 = 1.5
_RAMP_PIXELS = 2  # the minimum ramp width at which linear interpolation locates the surface exactly


def threshold_level_set(
    level_set: Volume, expected_voxels: float | None, max_offset_mm: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask and the coverage of `level_set`, which is in mm.

    Sampling on slices changes a small structure's volume by tens of percent. The threshold is therefore offset, by at
    most `max_offset_mm`, until the voxel count and the contour area are within `_VOLUME_TOLERANCE` of
    `expected_voxels`.
    """
    values, pixel_mm = level_set.array, float(level_set.grid.spacing_mm[1:].mean())
    if expected_voxels is None:
        inside = _remove_small_components(values > 0, values / pixel_mm, pixel_mm**2)
    else:
        voxel_count, candidates = round(_clamp_volume(float(np.sum(values > 0)), expected_voxels)), values
        for _ in range(2):  # the second pass redistributes the volume of slices that contained only fragments
            inside = _select_voxels(candidates, voxel_count, max_offset_mm)
            inside = _remove_small_components(inside, (values - values[inside].min()) / pixel_mm, pixel_mm**2)
            candidates = np.where(inside.any(axis=(1, 2), keepdims=True), values, -np.inf)

    def compute_coverage(offset_mm: float) -> np.ndarray:
        ramp = 0.5 + (values + np.float32(offset_mm)) / np.float32(_RAMP_PIXELS * pixel_mm)
        return np.where(inside, ramp.clip(0.501, 1), ramp.clip(0, 0.499))

    coverage = compute_coverage(0)
    if expected_voxels is None or (target := _clamp_volume(area := _sum_areas(coverage), expected_voxels)) == area:
        return inside, coverage

    def compute_area_error(offset_mm: float) -> float:
        return _sum_areas(compute_coverage(offset_mm)) - target

    limit_mm = np.copysign(max_offset_mm, target - area)
    is_reachable = compute_area_error(limit_mm) * (area - target) < 0
    return inside, compute_coverage(brentq(compute_area_error, 0, limit_mm, xtol=1e-3) if is_reachable else limit_mm)


def _clamp_volume(actual: float, expected: float) -> float:
    return min(max(actual, (1 - _VOLUME_TOLERANCE) * expected), (1 + _VOLUME_TOLERANCE) * expected)


def _select_voxels(values: np.ndarray, voxel_count: int, max_offset_mm: float) -> np.ndarray:
    """Return a mask of the `voxel_count` highest `values`, limited to thresholds within `max_offset_mm` of 0."""
    mask = values > max_offset_mm
    candidates = np.flatnonzero(np.abs(values) <= max_offset_mm)
    ranked = candidates[np.argsort(-values.flat[candidates], kind="stable")]
    mask.flat[ranked[: max(max(voxel_count, 1) - np.count_nonzero(mask), 0)]] = True
    return mask


def _remove_small_components(inside: np.ndarray, depth_pixels: np.ndarray, pixel_mm2: float) -> np.ndarray:
    """Remove the small islands and holes that occur where a slice is nearly tangent to the surface.

    An island that is not connected in 3D to a larger region is a separate structure, such as a seed, and is kept.
    """
    for sign in (1, -1):
        labels, label_count = ndimage.label(inside, IN_SLICE_CONNECTIVITY)
        areas_mm2 = pixel_mm2 * np.bincount(
            labels[inside], (0.5 + sign * depth_pixels[inside]).clip(0, 1), label_count + 1
        )
        if (areas_mm2[1:] < _MAX_FRAGMENT_AREA_MM2).any():
            is_fragment = (areas_mm2 < _MAX_FRAGMENT_AREA_MM2)[labels] & inside
            components, component_count = ndimage.label(inside, np.ones((3, 3, 3)))
            has_large_region = np.bincount(components[inside & ~is_fragment], minlength=component_count + 1) > 0
            inside = inside & ~(is_fragment & has_large_region[components])
        inside = ~inside
    return inside


def _sum_areas(coverage: np.ndarray) -> float:
    """Return the area in pixels inside the contours at 0.5, summed over all slices."""
    stacked = np.pad(coverage, [(0, 0), (1, 1), (1, 1)])
    generator = contour_generator(z=stacked.reshape(-1, stacked.shape[2]), line_type=LineType.ChunkCombinedNan)
    (points,), *_ = generator.lines(0.5)
    if points is None:
        return 0.0
    x, y = np.asarray(points).T
    return abs(float(np.nansum(x[:-1] * y[1:] - x[1:] * y[:-1]))) / 2
