"""The gradient of the mutual information of two images with respect to displacement."""

import numpy as np

from SynthRegLib.grid.smooth import apply_gaussian_filter

_BIN_COUNT = 64
_PARZEN_SIGMA_BINS = 1.2


def compute_mutual_information_gradient(fixed: np.ndarray, moving: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the ascent direction at each voxel, with shape (z, y, x, 3).

    The displacement is symmetric: `moving` is sampled forwards along it, and `fixed` backwards. `weights` scales each
    voxel's contribution.
    """
    fixed_bins, moving_bins = ((intensity * (_BIN_COUNT - 1) + 0.5).astype(np.int16) for intensity in (fixed, moving))
    joint_bins = fixed_bins * _BIN_COUNT + moving_bins
    counts = np.bincount(joint_bins.ravel()[::3], weights.ravel()[::3], _BIN_COUNT**2).reshape(
        1, _BIN_COUNT, _BIN_COUNT
    )
    joint_histogram = apply_gaussian_filter(counts, _PARZEN_SIGMA_BINS)[0] + 1e-3 * counts.mean() + 1e-12
    pointwise_information = np.log(
        joint_histogram / joint_histogram.sum(axis=0) / joint_histogram.sum(axis=1, keepdims=True)
    ).astype(np.float32)
    fixed_derivative, moving_derivative = (
        derivative.take(joint_bins) * weights for derivative in np.gradient(pointwise_information)
    )
    out = np.zeros((*fixed.shape, 3), np.float32)
    for axis in np.flatnonzero(np.array(fixed.shape) > 1):
        out[..., axis] = moving_derivative * np.gradient(moving, axis=axis) - fixed_derivative * np.gradient(
            fixed, axis=axis
        )
    return out
