"""Extracts binary masks from label maps and soft masks."""

import numpy as np

from SynthRegLib import limits
from SynthRegLib.errors import InputError
from SynthRegLib.grid.geometry import find_bounding_box
from SynthRegLib.grid.volume import Volume

_MAX_INDEXED_LABEL = 65_535
_MAX_SAMPLED_VOXELS = 1_000_000
_PEAK_RANGE_BY_FULL_SCALE = {1: (0, 1.2), 100: (90, 105), 255: (128, 268), 1000: (990, 1000), 65_535: (32_768, 65_535)}
_MIN_GRADED_LEVELS = 16


def split_label_map(labels: Volume, label: str) -> dict[int, Volume]:
    """Return the cropped mask of each non-zero label, in ascending order, in time independent of the label count."""
    from scipy.ndimage import find_objects

    if (box := find_bounding_box(labels.array)) is None:
        return {}
    labels = labels.crop(box)
    array = np.nan_to_num(labels.array) if labels.array.dtype.kind == "f" else labels.array
    # Labels that were scaled into 8 bits are off by up to half a quantization step.
    tolerance = np.clip(float(array.max()) / 500, 1e-3, 0.25)
    if array.min() < -tolerance or (array.dtype.kind == "f" and np.abs(array - np.rint(array)).max() > tolerance):
        raise InputError(
            f"{label} is not a label map: it contains negative or fractional values, as a scan does. Use an image "
            "with 0 for the background and a positive integer for each structure."
        )
    array = np.rint(array) if array.dtype.kind == "f" else array
    values = np.arange(_MAX_INDEXED_LABEL + 1)
    if array.max() > _MAX_INDEXED_LABEL:
        values = np.union1d(array, np.zeros(1, array.dtype))
        array = np.searchsorted(values, array)
    elif array.dtype.kind != "u":
        array = array.astype(np.uint16)
    boxes = {index: box for index, box in enumerate(find_objects(array), 1) if box}
    limits.check_count(label, len(boxes), "labels", limits.MAX_SEGMENTS)
    return {int(values[index]): Volume(array[box] == index, labels.grid.crop(box)) for index, box in boxes.items()}


def read_label_masks(volume: Volume, label: str) -> dict[int, Volume]:
    """Return the mask of each label. A soft mask is one structure, with the label 1."""
    if _is_graded(volume.array) and np.nanmin(volume.array) >= 0 and _find_full_scale(volume.array):
        return {1: binarize_mask(volume, label)}
    masks = split_label_map(volume, label)
    if len(masks) >= _MIN_GRADED_LEVELS and _is_graded(volume.array):
        raise _make_graded_error(volume.array, label)
    return masks


def binarize_mask(volume: Volume, label: str) -> Volume:
    """Return the cropped mask of the non-zero voxels or, for a soft mask, of those at half of full scale or above."""
    if volume.array.ndim != 3 or volume.array.dtype.kind not in "buif":
        raise InputError(
            f"{label} is not a mask: it has shape {volume.array.shape} and type {volume.array.dtype}. Use one real "
            "value per voxel, with 0 outside the structure."
        )
    cropped = volume.crop(find_bounding_box(volume.array) or (slice(0, 1),) * 3)
    if np.any(cropped.array < -0.2):
        raise InputError(
            f"{label} is not a mask: it contains negative values, as a scan does. Use an image that is 0 outside the "
            "structure."
        )
    full_scale, peak = 1, np.fmax.reduce(cropped.array, None)
    has_background_level = cropped.grid.shape == volume.grid.shape and 0 < cropped.array.min() < peak / 4
    if peak > _PEAK_RANGE_BY_FULL_SCALE[1][1] and (has_background_level or _is_graded(cropped.array)):
        full_scale = _find_full_scale(volume.array)
        if not full_scale:
            raise _make_graded_error(volume.array, label)
    return cropped.with_array(cropped.array >= full_scale / 2).crop_to_nonzero()


def _make_graded_error(array: np.ndarray, label: str) -> InputError:
    return InputError(
        f"{label} is not a mask or a label map: its values vary gradually up to {np.nanmax(array):g}, as in a scan or "
        "an interpolated label map. Use a binary mask, or a soft mask from 0 to 1, 100 or 255."
    )


def _sample_neighbourhoods(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a regular sample of the positive voxels, shaped (n,), and their face neighbours, shaped (6, n)."""
    array = array[find_bounding_box(array) or (slice(0, 1),) * 3]
    stride = int(np.ceil((array.size / _MAX_SAMPLED_VOXELS) ** (1 / 3)))
    indices = np.array(np.nonzero(array[::stride, ::stride, ::stride] > 0)) * stride
    indices = indices[:, :: 1 + indices.shape[1] // 100_000]
    max_indices = np.array(array.shape)[:, None] - 1
    offsets = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])[..., None]
    return array[tuple(indices)], np.array(
        [array[tuple((indices + offset).clip(0, max_indices))] for offset in offsets]
    )


def _is_graded(array: np.ndarray) -> bool:
    """Return whether `array` varies gradually: at most levels, most voxels have a larger neighbour, unlike labels."""
    peak = np.fmax.reduce(array, None)
    if not peak > 0 or (array.dtype.kind != "f" and peak < _MIN_GRADED_LEVELS):
        return False
    values, neighbours = _sample_neighbourhoods(array)
    levels, level_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(levels) < (3 if peak in _PEAK_RANGE_BY_FULL_SCALE else 6 if peak >= 90 else _MIN_GRADED_LEVELS):
        return False
    slope_fractions = np.bincount(level_indices, (neighbours > values).any(axis=0)) / counts
    return bool(np.median(slope_fractions[:-1]) > 0.8)


def _find_full_scale(array: np.ndarray) -> int:
    """Return the foreground value of a soft mask, or 0 if `array` is not a soft mask with a known scale."""
    peak = np.fmax.reduce(array, None)
    scale = next((scale for scale, (low, high) in _PEAK_RANGE_BY_FULL_SCALE.items() if low <= peak <= high), 0)
    values, neighbours = _sample_neighbourhoods(array)
    intermediate = (values > 0.15 * scale) & (values < 0.6 * scale)
    # A soft mask is monotonic at intermediate values, where a scan has local maxima and a label map has plateaus.
    maximum_count = np.count_nonzero(intermediate & (neighbours <= values).all(axis=0))
    return scale if maximum_count <= 0.01 * np.count_nonzero(intermediate) + 3 else 0
