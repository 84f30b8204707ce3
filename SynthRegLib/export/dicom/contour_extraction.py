"""Samples a segment's cross-sections on given planes, and extracts their contours with subvoxel precision."""

from collections.abc import Iterator
from typing import cast

import numpy as np
from contourpy import FillType, contour_generator

from SynthRegLib.contours.segment import Segment
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.masks import resample_mask
from SynthRegLib.kernels.jit import compile_kernel

_MIN_CONTOUR_AREA_MM2 = 1.02  # a smaller contour, such as a seed's, is enlarged so that no planning system drops it
_MAX_CHORD_ERROR_MM = 0.1
# The maximum chord error, relative to the square root of the contour area, so that a small contour keeps its area.
_MAX_RELATIVE_CHORD_ERROR = 0.005


def sample_cross_sections(
    segment: Segment, grid: Grid, z_indices: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield a cross-section for each of `z_indices`, continuous indices of `grid`, that intersects `segment`.

    Each item is the index into `z_indices`, the (y, x) index of a patch's first pixel, and the patch, which exceeds 0.5
    inside the segment and has an empty border.
    """
    mask = resample_mask(segment.mask, grid)
    if not mask.array.any():
        return
    start = np.rint(grid.get_continuous_indices(mask.grid.get_physical_points((0, 0, 0)))).astype(int) - 2
    subgrid = grid.make_subgrid(start, np.array(mask.grid.shape) + 4)
    inside = mask.pad_or_crop(subgrid).array
    coverage = inside.astype(np.float32)
    if segment.coverage and segment.coverage.grid.shares_lattice(grid):
        coverage = segment.coverage.pad_or_crop(subgrid).array
        coverage = np.where(inside, coverage.clip(0.501, 1), coverage.clip(0, 0.499))
    local_z_indices = np.where(np.abs(z_indices - np.rint(z_indices)) < 0.1, np.rint(z_indices), z_indices) - start[0]
    has_cross_section = False
    for index in np.flatnonzero((local_z_indices > 0) & (local_z_indices < len(coverage) - 1)):
        lower_index, weight = divmod(local_z_indices[index], 1)
        patch = coverage[int(lower_index)] * (1 - weight) + coverage[int(lower_index) + 1] * weight
        if patch.max() > 0.5:
            has_cross_section = True
            yield int(index), start[1:], patch
    # The segment lies between two slices, so assign it to the nearest slice.
    if not has_cross_section:
        yield int(np.abs(local_z_indices - (len(coverage) - 1) / 2).argmin()), start[1:], coverage.max(axis=0)


def extract_contours(patch: np.ndarray, spacing_mm: np.ndarray) -> list[np.ndarray]:
    """Return the closed (y, x) contours of `patch` at 0.5. A zero-width keyhole joins a hole to its outer contour."""
    polygons = cast(
        tuple[list[np.ndarray], list[np.ndarray]],
        contour_generator(z=patch, fill_type=FillType.OuterOffset).filled(0.5, 2),
    )
    # An area of 2 pixels would reach the centres of the adjacent pixels.
    contours, min_area_mm2 = [], min(_MIN_CONTOUR_AREA_MM2, 1.8 * spacing_mm.prod())
    for points, starts in zip(*polygons, strict=True):
        contour, *holes = (_simplify_ring(ring[:, ::-1], spacing_mm) for ring in np.split(points, starts[1:-1]))
        if not holes and (area_mm2 := _compute_area(contour * spacing_mm)) < min_area_mm2:
            centre = contour.mean(axis=0)
            contour = centre + (contour - centre) * np.sqrt(min_area_mm2 / area_mm2)
        for hole in sorted(holes, key=lambda hole: hole[:, 1].min()):
            entry_index = hole[:, 1].argmin()
            offsets = contour - hole[entry_index]
            nearest = np.where(offsets[:, 1] < 0, np.einsum("ij,ij->i", offsets, offsets), np.inf).argmin()
            contour = np.concatenate(
                [contour[: nearest + 1], hole[entry_index:], hole[: entry_index + 1], contour[nearest:]]
            )
        contours.append(contour)
    return contours


def _compute_area(ring: np.ndarray) -> float:
    y, x = (ring - ring[0]).T
    return abs(float(y[:-1] @ x[1:] - y[1:] @ x[:-1])) / 2


def _simplify_ring(ring: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Return the simplified `ring`. The input repeats its first point at its end, and the result does not."""
    ring_mm = np.ascontiguousarray(ring * spacing_mm)
    tolerance_mm = min(_MAX_CHORD_ERROR_MM, _MAX_RELATIVE_CHORD_ERROR * _compute_area(ring_mm) ** 0.5)
    return ring[:-1][_select_vertices(ring_mm, tolerance_mm)[:-1]]


@compile_kernel
def _select_vertices(points: np.ndarray, tolerance: float) -> np.ndarray:
    """Return a mask of the `points` that the Douglas-Peucker algorithm keeps."""
    keep = np.zeros(len(points), np.bool_)
    keep[0] = keep[-1] = True
    first = 0
    while first < len(points) - 1:
        last = first + 1
        while not keep[last]:
            last += 1
        chord_y, chord_x = points[last, 0] - points[first, 0], points[last, 1] - points[first, 1]
        farthest, max_squared_distance = 0, tolerance**2
        for index in range(first + 1, last):
            y, x = points[index, 0] - points[first, 0], points[index, 1] - points[first, 1]
            projection = min(max((y * chord_y + x * chord_x) / (chord_y**2 + chord_x**2 + 1e-30), 0.0), 1.0)
            squared_distance = (y - projection * chord_y) ** 2 + (x - projection * chord_x) ** 2
            if squared_distance > max_squared_distance:
                farthest, max_squared_distance = index, squared_distance
        if farthest:
            keep[farthest] = True
        else:
            first = last
    return keep
