"""Resampling of label maps, whose values must not be interpolated."""

import numpy as np
from scipy import ndimage

from SynthRegLib.contours.propagate import find_covered_subgrid
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp

_MAX_UNCONDITIONAL_LABELS, _MAX_LABELS = 32, 1024
_MIN_CONSTANT_FRACTION = 0.7


def find_labels(volume: Volume) -> np.ndarray | None:
    """Return the sorted values of `volume` if it is a label map, or None if it is an intensity image.

    A label map has at most `_MAX_UNCONDITIONAL_LABELS` values, or integer values that are mostly equal in adjacent
    voxels.
    """
    array, labels = volume.array, np.zeros(1, volume.array.dtype)
    for plane in array:
        labels = np.union1d(labels, plane)
        if len(labels) > _MAX_LABELS:
            return None
    if len(labels) <= _MAX_UNCONDITIONAL_LABELS:
        return labels
    foreground = array[..., 1:] != array.min()
    is_piecewise_constant = np.mean((array[..., 1:] == array[..., :-1])[foreground]) > _MIN_CONSTANT_FRACTION
    return labels if is_piecewise_constant and np.array_equal(labels, np.rint(labels)) else None


def resample_labels(volume: Volume, labels: np.ndarray, target_grid: Grid, warp: Warp) -> Volume:
    """Assign each voxel of `target_grid` the label with the largest trilinear weight, or 0 outside `volume`."""
    indices = np.searchsorted(labels, volume.array).astype(np.uint16) + 1
    resampled, best_weights = np.zeros(target_grid.shape, labels.dtype), np.zeros(target_grid.shape, np.float32)
    for index, box in enumerate(ndimage.find_objects(indices)):
        source_box = box and volume.grid.get_bounding_box(
            volume.grid.crop(box).get_corner_points(), volume.grid.spacing_mm.min()
        )
        if source_box and (subgrid := find_covered_subgrid(volume.grid.crop(source_box), warp, target_grid)):
            mask = Volume(indices[source_box] == index + 1, volume.grid.crop(source_box))
            weights, target_box = (
                resample_volume(mask, subgrid, warp, fill=0).array,
                target_grid.get_bounding_box(subgrid.get_corner_points()),
            )
            resampled[target_box][weights > best_weights[target_box]] = labels[index]
            best_weights[target_box] = np.maximum(best_weights[target_box], weights)
    return Volume(resampled, target_grid)
