"""Resampling and signed distances of binary masks."""

import numpy as np

from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume


def resample_mask(mask: Volume, grid: Grid) -> Volume:
    """Return `mask` resampled to `grid` and cropped to its non-zero voxels.

    A non-empty mask inside `grid` keeps at least one voxel, even if it is smaller than a voxel.
    """
    box = grid.get_bounding_box(mask.grid.pad(mask.grid.spacing_mm.min()).get_corner_points())
    if box is None:
        return Volume.create_empty_mask(grid)
    subgrid = grid.crop(box)
    if mask.grid.shares_lattice(grid):
        return mask.pad_or_crop(subgrid).crop_to_nonzero()
    from SynthRegLib.grid.resample import resample_volume

    inside = resample_volume(mask.pad_with_zeros(), subgrid, fill=0).array >= 0.5
    if not inside.any():
        points = mask.grid.get_physical_points(np.argwhere(mask.array))
        indices = subgrid.get_continuous_indices(points[subgrid.contains(points)])
        inside[tuple(np.rint(indices - 1e-9).astype(int).clip(0).T)] = True
    return Volume(inside, subgrid).crop_to_nonzero()


def compute_signed_distance(inside: np.ndarray) -> np.ndarray:
    """Return the signed distance in voxels: positive inside, negative outside, and 0 on both sides of the surface."""
    from scipy.ndimage import distance_transform_edt

    return np.where(inside, distance_transform_edt(inside) - 1, 1 - distance_transform_edt(~inside))
