"""Detects sheared grids, and resamples a sheared scan onto an orthogonal grid."""

from dataclasses import replace

import numpy as np

from SynthRegLib import limits
from SynthRegLib.grid.geometry import Grid, find_nearest_rotation
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp

_FLOAT32_SHEAR_DEGREES = 1e-3
_ROUNDING_TOLERANCE_VOXELS = 0.1


def measure_shear_degrees(grid: Grid) -> float:
    """Return the largest deviation from a right angle between two axes of `grid`."""
    return float(np.degrees(np.arcsin(np.abs(grid.axes.T @ grid.axes - np.eye(3)).max().clip(0, 1))))


def is_sheared(grid: Grid) -> bool:
    return measure_shear_degrees(grid) > _FLOAT32_SHEAR_DEGREES


def is_within_rounding(grid: Grid, other_grid: Grid) -> bool:
    """Return whether the voxels of two grids of one shape differ by no more than a header's rounding error."""
    return bool(
        np.abs(grid.get_corner_points() - other_grid.get_corner_points()).max()
        <= _ROUNDING_TOLERANCE_VOXELS * grid.spacing_mm.min()
    )


def remove_rounding_shear(grid: Grid) -> Grid:
    """Return `grid` with orthogonal axes if its shear is only a rounding error, and otherwise unchanged."""
    if not is_sheared(grid):
        return grid
    matrix = np.eye(4)
    matrix[:3, :3] = find_nearest_rotation(grid.axes) * grid.spacing_mm
    matrix[:3, 3] = grid.centre - matrix[:3, :3] @ (np.array(grid.shape) - 1) / 2
    orthogonal = replace(grid, index_to_lps=matrix)
    return orthogonal if is_within_rounding(grid, orthogonal) else grid


def resample_to_orthogonal_grid(volume: Volume, label: str) -> Volume:
    """Return `volume` on an orthogonal grid that contains it. The planes of its two finest axes are preserved."""
    from SynthRegLib.contours.label_images import find_labels, resample_labels
    from SynthRegLib.grid.resample import resample_volume

    source_grid, matrix = volume.grid, volume.grid.index_to_lps.copy()
    axis_order = 2 - np.argsort(source_grid.spacing_mm[::-1].round(3), kind="stable")
    directions, upper_triangular = np.linalg.qr(matrix[:3, axis_order])
    matrix[:3, axis_order] = directions * np.diag(upper_triangular)
    lattice = replace(source_grid, index_to_lps=matrix)
    corners = lattice.get_continuous_indices(source_grid.get_corner_points()).round(3)
    start = np.floor(corners.min(axis=0))
    grid = lattice.make_subgrid(start, np.ceil(corners.max(axis=0)) - start + 1)
    limits.check_grid(label, grid)
    if (labels := find_labels(volume)) is not None:
        return resample_labels(volume, labels, grid, Warp())
    values = resample_volume(volume, grid, fill=float(np.nanmin(volume.array))).array
    return Volume(values if volume.array.dtype.kind == "f" else np.rint(values).astype(volume.array.dtype), grid)
