"""Detects padding: constant margins, and the corners around a rotated slab."""

import numpy as np
from scipy import ndimage

from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.smooth import apply_box_filter, apply_gaussian_filter, downsample_volume
from SynthRegLib.grid.volume import Volume

# The maximum intensity of CT padding. It is lower than any intensity of air.
_MAX_CT_PADDING_HU = -1100


def is_background_air(scan: Volume, modality: str) -> bool:
    """Return whether the minimum-valued voxels of `scan` surround an object, as air does, instead of truncating it.

    The surface of an object consists of a few materials. A cut face shows many tissues, and the noise in air.
    """
    minimum = np.fmin.reduce(scan.array, None)
    background = scan.array == minimum
    if background.mean() < 0.01 or (modality == "ct" and minimum <= _MAX_CT_PADDING_HU):
        return False
    surface = scan.array[(apply_box_filter(background, 2) > 0) & (apply_box_filter(background, 1) == 0)]
    contrast = np.subtract(surface[np.isfinite(surface)], minimum, dtype=np.float32)
    object_counts = np.histogram(contrast, 256, (0, contrast.max(initial=0)))[0][12:]
    return bool(np.sort(object_counts)[-8:].sum() >= 0.8 * contrast.size)


def crop_constant_margins(scan: Volume) -> Volume:
    """Remove the outer slices that have a single value, so that padding has no effect on the result."""
    for axis in (0, 1, 2) * 2:
        slices, box = np.moveaxis(scan.array, axis, 0), [slice(0, size) for size in scan.grid.shape]
        box[axis] = slice(_count_constant_slices(slices), len(slices) - _count_constant_slices(slices[::-1]))
        scan = scan.crop(tuple(box))
    return scan


def _count_constant_slices(slices: np.ndarray) -> int:
    return next((n for n, plane in enumerate(slices) if np.fmin.reduce(plane, None) < np.fmax.reduce(plane, None)), 0)


def find_padding(scan: Volume, modality: str) -> tuple[float, np.ndarray]:
    """Return the minimum value, and its constant regions that touch the image border. A CT's air is not padding."""
    minimum = np.fmin.reduce(scan.array, None)
    is_constant = apply_box_filter(scan.array == minimum, (0, 1, 1)) > 0.99
    if not is_constant.any() or (modality == "ct" and minimum > _MAX_CT_PADDING_HU):
        return minimum, np.zeros_like(is_constant)
    labels, label_count = ndimage.label(is_constant)
    touches_border = np.zeros(label_count + 1, bool)
    for border in (labels[:, 0], labels[:, -1], labels[:, :, 0], labels[:, :, -1]):
        touches_border[border] = True
    return minimum, touches_border[labels] & is_constant


def extrapolate_intensity(intensity: Volume, fov_mask: Volume) -> Volume:
    """Fill `intensity` outside `fov_mask` with the mean of the nearest valid voxels, to avoid a boundary gradient."""
    spacing_mm, masked = 4 * intensity.grid.spacing_mm.min(), intensity.with_array(intensity.array * fov_mask.array)
    coarse = [downsample_volume(volume, spacing_mm) for volume in (masked, fov_mask)]
    total, weight = (volume.array + 0.01 * apply_gaussian_filter(volume.array, 2) for volume in coarse)
    local_mean = resample_volume(coarse[0].with_array(total / (weight + 1e-9)), intensity.grid)
    return intensity.with_array(np.where(fov_mask.array > 0, intensity.array, local_mean.array))
