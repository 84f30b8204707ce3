"""Leaf values for a forest that is trained and applied on one patient, which exclude the predicted region."""

from dataclasses import dataclass, replace

import numpy as np

from SynthRegLib.kernels.jit import compile_kernel
from SynthRegLib.kernels.simd import LANE_COUNT, load_lanes, store_lanes
from SynthRegLib.kernels.threads import parallel_for
from SynthRegLib.synthesis.forest import PATCH_LANES, PATCH_OFFSETS, Forest

_BLOCK_VOXELS, _GUARD_VOXELS = 14, 5
_MAX_BLOCKS_PER_AXIS, _MIN_NODE_SAMPLES = 6, 6
_COUNT_LANE = len(PATCH_OFFSETS)


@dataclass(frozen=True)
class BlockFolds:
    """Divides an image of `shape` into blocks, each of which is one fold."""

    shape: tuple[int, ...]

    @property
    def block_counts(self) -> np.ndarray:
        return np.clip(
            np.rint(np.divide(self.shape, _BLOCK_VOXELS)), np.minimum(self.shape, 2), _MAX_BLOCKS_PER_AXIS
        ).astype(int)

    @property
    def count(self) -> int:
        return int(self.block_counts.prod())

    def assign_voxels(self, voxels: np.ndarray) -> np.ndarray:
        """Return the fold of each (z, y, x) row of `voxels`."""
        return np.asarray(np.ravel_multi_index((voxels * self.block_counts // self.shape).T, tuple(self.block_counts)))

    def find_excluded(self, voxels: np.ndarray) -> np.ndarray:
        """Return, shaped (fold, voxel), whether a voxel is in a fold's block or in the guard band around it."""
        z, y, x = (
            np.abs(indices + 0.5 - (np.arange(count)[:, None] + 0.5) * size / count)
            <= size / count / 2 + min(_GUARD_VOXELS, size // 6)
            for indices, count, size in zip(voxels.T, self.block_counts, self.shape, strict=True)
        )
        return (z[:, None, None] & y[:, None] & x).reshape(self.count, -1)


def cross_fit_leaves(forest: Forest, feature_rows: np.ndarray, patches: np.ndarray, is_excluded: np.ndarray) -> Forest:
    """Return a forest with a copy of each tree for each fold, whose leaves average only that fold's other samples.

    A leaf with too few samples takes its parent's value. Tree t belongs to fold `t % len(is_excluded)`.
    """
    fold_count, patches = len(is_excluded), patches.copy()
    patches[:, _COUNT_LANE] = 1
    folds, samples = np.nonzero(is_excluded)
    excluded = np.ascontiguousarray(samples), np.searchsorted(folds, np.arange(fold_count + 1))
    leaves = np.empty((len(forest.leaves), fold_count, *forest.leaves.shape[1:]), np.uint8)
    arguments = forest.features, forest.thresholds, feature_rows, patches, *excluded, leaves
    parallel_for(_fit_leaves, len(leaves), *arguments, operation_count=leaves.size)
    features, thresholds = (array.repeat(fold_count, axis=0) for array in (forest.features, forest.thresholds))
    return replace(forest, features=features, thresholds=thresholds, leaves=leaves.reshape(-1, *leaves.shape[2:]))


@compile_kernel
def _fit_leaves(
    start: int,
    stop: int,
    features: np.ndarray,
    thresholds: np.ndarray,
    feature_rows: np.ndarray,
    patches: np.ndarray,
    excluded: np.ndarray,
    fold_starts: np.ndarray,
    leaves: np.ndarray,
) -> None:
    fold_count, leaf_count = leaves.shape[1:3]
    offsets, source_nodes = np.empty(len(patches), np.int64), np.ones(2 * leaf_count, np.int64)
    totals, sums = (
        np.empty(2 * leaf_count * PATCH_LANES, np.float32),
        np.empty(2 * leaf_count * PATCH_LANES, np.float32),
    )
    for tree in range(start, stop):
        totals[:] = 0
        for sample in range(len(patches)):
            node = 1
            while node < leaf_count:
                node = 2 * node + (feature_rows[sample, features[tree, node]] > thresholds[tree, node])
            offsets[sample] = node * PATCH_LANES
            for half in (0, LANE_COUNT):
                total = load_lanes(totals, offsets[sample] + half) + load_lanes(patches, sample * PATCH_LANES + half)
                store_lanes(totals, offsets[sample] + half, total)
        for fold in range(fold_count):
            for offset in range(leaf_count * PATCH_LANES, len(sums), LANE_COUNT):
                store_lanes(sums, offset, load_lanes(totals, offset))
            # A fold that would have too few samples keeps all of them.
            is_usable = len(patches) - (fold_starts[fold + 1] - fold_starts[fold]) >= _MIN_NODE_SAMPLES
            for sample in excluded[fold_starts[fold] : fold_starts[fold + is_usable]]:
                for half in (0, LANE_COUNT):
                    rest = load_lanes(sums, offsets[sample] + half) - load_lanes(patches, sample * PATCH_LANES + half)
                    store_lanes(sums, offsets[sample] + half, rest)
            for node in range(leaf_count - 1, 0, -1):
                for half in (0, LANE_COUNT):
                    child = 2 * node * PATCH_LANES + half
                    store_lanes(
                        sums, node * PATCH_LANES + half, load_lanes(sums, child) + load_lanes(sums, child + PATCH_LANES)
                    )
            for node in range(2, 2 * leaf_count):
                has_samples = sums[node * PATCH_LANES + _COUNT_LANE] >= _MIN_NODE_SAMPLES
                source_nodes[node] = node if has_samples else source_nodes[node // 2]
            for leaf in range(leaf_count):
                source, target = source_nodes[leaf_count + leaf], (tree * fold_count + fold) * leaf_count + leaf
                for half in (0, LANE_COUNT):
                    mean = load_lanes(sums, source * PATCH_LANES + half) / sums[source * PATCH_LANES + _COUNT_LANE]
                    store_lanes(leaves, target * PATCH_LANES + half, mean)
