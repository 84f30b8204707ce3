"""Overlap and surface distance metrics of two masks.

A surface consists of the centres of the mask voxels that have a face neighbour outside the mask. Each surface point has
a distance to the nearest point of the other surface. All distance metrics pool the distances of both directions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.masks import resample_mask
from SynthRegLib.grid.volume import Volume
from SynthRegLib.limits import MAX_COORDINATE_MM

SURFACE_TOLERANCE_MM = 2.0
OVERLAP_METRICS = ("dice", "mean_surface_mm", "hd95_mm", "hausdorff_mm", "surface_dice", "worst_point")

type Region = Callable[[Grid], np.ndarray]
"""Returns the mask of the voxels of a grid that are evaluated."""


def compare_masks(mask: Volume, reference: Volume, region: Region | None = None) -> dict[str, Any]:
    """Return `OVERLAP_METRICS` and a `note`, on the lattice of `reference`. The metrics are None for an empty mask.

    With `region`, both masks are clipped to it, and the clipped faces are excluded from both surfaces.
    """
    from scipy.spatial import KDTree

    mask = resample_mask(mask, extend_grid(reference.grid))
    (mask, surface), (reference, reference_surface) = _clip_to_region(mask, region), _clip_to_region(reference, region)
    for name, points in (("contour", surface), ("reference", reference_surface)):
        if not len(points):
            return make_unavailable_metrics(
                f"the {name} {'has no surface in the overlap region' if region else 'is empty'}"
            )
    distances = np.concatenate(
        [
            KDTree(target, leafsize=32, balanced_tree=False).query(points, workers=-1 if len(points) > 5000 else 1)[0]
            for points, target in ((surface, reference_surface), (reference_surface, surface))
        ]
    )
    intersection_count = np.count_nonzero(mask.array & reference.pad_or_crop(mask.grid).array)
    return {
        "dice": float(2 * intersection_count / (np.count_nonzero(mask.array) + np.count_nonzero(reference.array))),
        "mean_surface_mm": float(distances.mean()),
        "hd95_mm": float(np.percentile(distances, 95)),
        "hausdorff_mm": float(distances.max()),
        "surface_dice": float(np.mean(distances <= SURFACE_TOLERANCE_MM + 1e-4)),
        "worst_point": np.concatenate([surface, reference_surface])[distances.argmax()].tolist(),
        "note": "",
    }


def make_unavailable_metrics(reason: str) -> dict[str, Any]:
    return dict.fromkeys(OVERLAP_METRICS) | {"note": f"Overlap not available: {reason}."}


def extend_grid(grid: Grid) -> Grid:
    """Return `grid` padded to cover every valid scan position."""
    return grid.pad(4 * MAX_COORDINATE_MM)


def get_surface_points(mask: Volume) -> np.ndarray:
    """Return the LPS points of the surface of `mask`."""
    return _clip_to_region(mask, None)[1]


def compute_outer_boundary(mask: Volume) -> Volume:
    """Return the voxels outside `mask` that have a face neighbour inside it."""
    mask = mask.pad_with_zeros()
    return mask.with_array(_mark_face_neighbours(mask.array) & ~mask.array)


def _clip_to_region(mask: Volume, region: Region | None) -> tuple[Volume, np.ndarray]:
    """Return `mask` clipped to `region`, and its surface points inside `region`."""
    mask = mask.pad_with_zeros()
    inside, outside = mask.array, ~mask.array
    if region:
        region_mask = region(mask.grid)
        inside, outside = inside & region_mask, outside & region_mask
    indices = np.column_stack(np.unravel_index(np.flatnonzero(inside & _mark_face_neighbours(outside)), inside.shape))
    return mask.with_array(inside), mask.grid.get_physical_points(indices)


def _mark_face_neighbours(mask: np.ndarray) -> np.ndarray:
    neighbours = np.zeros_like(mask)
    for axis in range(3):
        destination, source = np.moveaxis(neighbours, axis, 0), np.moveaxis(mask, axis, 0)
        destination[1:] |= source[:-1]
        destination[:-1] |= source[1:]
    return neighbours
