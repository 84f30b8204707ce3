"""Haar-like features: a block's mean, or the difference of two blocks' means, in the patch around a voxel."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from SynthRegLib.grid.smooth import apply_box_filter
from SynthRegLib.kernels.jit import compile_kernel
from SynthRegLib.kernels.simd import LANE_COUNT

PATCH_RADIUS = 7
BLOCK_RADII = (0, 1, 2, 4)
MIRRORS = np.array(list(product((1, -1), repeat=3)))
"""The signs along (z, y, x) of each of the eight reflections of a patch."""

# A feature bank is an int8 array of shape (feature, block, column). Its columns are these, then an offset (z, y, x).
SOURCE, RADIUS, IS_USED, COLUMN_COUNT = 0, 1, 2, 6


def sample_feature_bank(
    rng: np.random.Generator, feature_count: int, channel_count: int, has_prediction: bool, resolutions: Sequence[int]
) -> np.ndarray:
    """Return a random bank, with `feature_count` rounded up to a multiple of `LANE_COUNT`.

    Blocks near the patch centre are the most informative, so they are sampled most often.
    """
    feature_count = -(-feature_count // LANE_COUNT) * LANE_COUNT
    scale = rng.choice(resolutions, (feature_count, 1))
    max_offset = PATCH_RADIUS * rng.random((feature_count, 2, 1)) ** 2
    bank = np.ones((feature_count, 2, COLUMN_COUNT), np.int8)
    weights = np.array([3] + [1] * (channel_count - 1) + [3] * has_prediction)  # context channels are sampled less
    bank[..., SOURCE] = rng.choice(len(weights), (feature_count, 1), p=weights / weights.sum())
    bank[..., RADIUS] = np.minimum(
        rng.integers(2, size=(feature_count, 2)) + np.log2(scale).astype(int), len(BLOCK_RADII) - 1
    )
    bank[(bank[:, 0, SOURCE] > 0) & (bank[:, 0, SOURCE] < channel_count), :, RADIUS] = 0  # they are already smooth
    bank[:, 1, IS_USED] = rng.random(feature_count) < 0.5
    bank[..., 3:] = (
        np.rint(rng.uniform(-1, 1, (feature_count, 2, 3)) * (max_offset + 0.5)).clip(-7, 7) * scale[..., None]
    )
    return bank


class BlockMeans:
    """Precomputed block means of uint8 images of equal shape, so that a feature costs two loads."""

    def __init__(self, images: Sequence[np.ndarray], bank: np.ndarray) -> None:
        shape = np.array(images[0].shape)
        offsets = bank[..., 3:].astype(np.int64) * (shape > 1)
        self._margin = np.abs(offsets).max(axis=(0, 1))
        planes, plane_indices = np.unique(bank[..., :IS_USED].reshape(-1, 2), axis=0, return_inverse=True)
        self._means = np.empty((len(planes), *(shape + 2 * self._margin)), np.uint8)
        for out, (source, radius) in zip(self._means, planes, strict=True):
            mean = (
                (apply_box_filter(images[source], BLOCK_RADII[radius]) + 0.5).astype(np.uint8)
                if radius
                else images[source]
            )
            out[:] = np.pad(mean, [(margin, margin) for margin in self._margin], "edge")
        plane_stride, *self._strides = self._means.strides
        mirrored_offsets = (offsets * MIRRORS[:, None, None]) @ self._strides + plane_indices.reshape(
            -1, 2
        ) * plane_stride
        self._offsets = np.ascontiguousarray(mirrored_offsets.transpose(0, 2, 1))
        self._is_difference = np.ascontiguousarray(bank[:, 1, IS_USED], np.int16)

    def extract_features(self, voxels: np.ndarray, mirrors: np.ndarray | None = None) -> np.ndarray:
        """Return a uint8 feature row for each (z, y, x) row of `voxels`. A difference is offset by 128 and clamped."""
        out = np.empty((len(voxels), len(self._is_difference)), np.uint8)
        centres = (voxels + self._margin) @ self._strides
        mirrors = np.zeros(len(voxels), np.int64) if mirrors is None else mirrors
        _extract_feature_rows(self._means.reshape(-1), centres, mirrors, self._offsets, self._is_difference, out)
        return out


@compile_kernel
def _extract_feature_rows(
    means: np.ndarray,
    centres: np.ndarray,
    mirrors: np.ndarray,
    offsets: np.ndarray,
    is_difference: np.ndarray,
    out: np.ndarray,
) -> None:
    first_means, second_means = np.empty(len(is_difference), np.uint8), np.empty(len(is_difference), np.uint8)
    for voxel_index in range(len(out)):
        centre, block_offsets, row = centres[voxel_index], offsets[mirrors[voxel_index]], out[voxel_index]
        for feature in range(len(row)):
            first_means[feature] = means[np.uint64(centre + block_offsets[0, feature])]
            second_means[feature] = means[np.uint64(centre + block_offsets[1, feature])]
        for feature in range(len(row)):
            value = np.int16(
                first_means[feature] + np.int16(is_difference[feature] * np.int16(128 - second_means[feature]))
            )
            row[feature] = min(max(value, np.int16(0)), np.int16(255))
