"""A trained structured forest, and its predictions."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from SynthRegLib.kernels.jit import compile_kernel
from SynthRegLib.kernels.simd import LANE_COUNT, load_lanes, store_lanes
from SynthRegLib.kernels.threads import parallel_for
from SynthRegLib.stored_keys import store_as
from SynthRegLib.synthesis.haar import BlockMeans

PATCH_OFFSETS = np.array(list(product((-1, 0, 1), repeat=3)))
"""The offsets of the 3 x 3 x 3 target patch."""
PATCH_LANES = 2 * LANE_COUNT
STRIDE = 2

_CENTRE_LANE, _SQUARE_LANE = len(PATCH_OFFSETS) // 2, PATCH_LANES - 1
_BATCH_SIZE = 2048  # the number of patches whose features fit in one core's cache


class Prediction(NamedTuple):
    image: np.ndarray
    """The predicted image, from 0 to 255."""
    spread: np.ndarray
    """The standard deviation among the trees at each patch centre, in the units of `image`."""


@dataclass(frozen=True, eq=False)
class Forest:
    """Complete binary trees. Node n, counted from 1, has children 2n and 2n + 1, so every index is in bounds."""

    bank: np.ndarray = store_as("bank")
    features: np.ndarray = store_as("features")
    """uint16, (tree, node)."""
    thresholds: np.ndarray = store_as("thresholds")
    """uint8, (tree, node). A feature value above the threshold selects the second child."""
    leaves: np.ndarray = store_as("leaves")
    """uint8, (tree, leaf, 32). The first 27 lanes are the mean target patch."""

    def predict_patches(self, feature_rows: np.ndarray, tree_indices: np.ndarray) -> np.ndarray:
        """Return the mean patch of the trees `tree_indices` for each of `feature_rows`.

        The last lane is the mean square of the trees' values for the patch centre.
        """
        out = np.zeros((len(feature_rows), PATCH_LANES), np.float32)
        _traverse_trees(feature_rows, tree_indices, self.features, self.thresholds, self.leaves, out)
        return out

    def predict(
        self,
        images: list[np.ndarray],
        folds: np.ndarray | None = None,
        fold_count: int = 1,
        block_means: BlockMeans | None = None,
    ) -> Prediction:
        """Return the image that averages overlapping patches, centred on every second voxel.

        `folds` assigns each patch centre to a fold. Only the trees that excluded that fold predict it: tree t was
        trained without fold `t % fold_count`. `block_means` are those of `images`, if the caller has them.
        """
        shape = images[0].shape
        centres = get_patch_centres(shape)
        flat_centres, means = np.ascontiguousarray(centres.reshape(-1, 3)), block_means or BlockMeans(images, self.bank)
        patches = np.empty((len(flat_centres), PATCH_LANES), np.float32)
        batches = []
        for fold in range(fold_count):
            patch_indices = np.arange(len(flat_centres)) if folds is None else np.flatnonzero(folds == fold)
            tree_indices = np.arange(fold, len(self.leaves), fold_count)
            batches += [
                (patch_indices[batch_start : batch_start + _BATCH_SIZE], tree_indices)
                for batch_start in range(0, len(patch_indices), _BATCH_SIZE)
            ]

        def predict_batches(start: int, stop: int) -> None:
            for batch, tree_indices in batches[start:stop]:
                patches[batch] = self.predict_patches(
                    means.extract_features(flat_centres.take(batch, axis=0)), tree_indices
                )

        parallel_for(predict_batches, len(batches), operation_count=patches.size)
        out = np.empty(shape, np.uint8)
        parallel_for(_average_patches, len(out), patches.reshape(*centres.shape[:3], -1), out, operation_count=out.size)
        variance = patches[:, _SQUARE_LANE] - patches[:, _CENTRE_LANE] ** 2
        return Prediction(out, np.sqrt(variance.clip(0)).reshape(centres.shape[:3]))


def get_patch_centres(shape: tuple[int, ...]) -> np.ndarray:
    """Return the (z, y, x) index of each patch centre in an image of `shape`."""
    return STRIDE * np.moveaxis(np.indices([-(-size // STRIDE) for size in shape]), 0, -1)


@compile_kernel
def _traverse_trees(
    feature_rows: np.ndarray,
    tree_indices: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    leaves: np.ndarray,
    out: np.ndarray,
) -> None:
    """Traverse each tree with a block of rows in lockstep and without branches, so that their loads overlap."""
    leaf_count, tree_weight, block_size = leaves.shape[1], np.float32(1 / len(tree_indices)), 128
    nodes, squares = np.empty(block_size, np.uint64), np.empty(block_size, np.float32)
    flat_leaves = leaves.reshape(-1)
    for block_start in range(0, len(feature_rows), block_size):
        block_rows = feature_rows[block_start : block_start + block_size]
        squares[:] = 0
        for tree in tree_indices:
            node_features, node_thresholds = features[tree], thresholds[tree]
            nodes[:] = 1
            while nodes[0] < np.uint64(leaf_count):
                for row in range(len(block_rows)):
                    node = nodes[row]
                    nodes[row] = node + node + np.uint64(block_rows[row, node_features[node]] > node_thresholds[node])
            for row in range(len(block_rows)):
                leaf_offset = ((tree - 1) * leaf_count + np.int64(nodes[row])) * PATCH_LANES
                squares[row] += np.float32(flat_leaves[leaf_offset + _CENTRE_LANE]) ** 2
                for lane_offset in (0, LANE_COUNT):
                    out_offset = (block_start + row) * PATCH_LANES + lane_offset
                    store_lanes(
                        out,
                        out_offset,
                        load_lanes(out, out_offset) + tree_weight * load_lanes(leaves, leaf_offset + lane_offset),
                    )
        out[block_start : block_start + block_size, _SQUARE_LANE] = squares[: len(block_rows)] * tree_weight


@compile_kernel
def _average_patches(start: int, stop: int, patches: np.ndarray, out: np.ndarray) -> None:
    """Average the patches. An even index is the centre of one patch; an odd index is on the edge of two."""
    depth, height, width = patches.shape[:3]
    row_sums = np.empty((width + 1, 3), np.float32)
    for k in range(start, stop):
        for j in range(out.shape[1]):
            row_sums[:] = 0
            patch_count = 0
            for z in range(k // 2, min((k + 1) // 2 + 1, depth)):
                for y in range(j // 2, min((j + 1) // 2 + 1, height)):
                    patch_offset = 9 * (k - 2 * z + 1) + 3 * (j - 2 * y + 1)
                    patch_count += 1
                    for x in range(width):
                        for column in range(3):
                            row_sums[x, column] += patches[z, y, x, np.uint64(patch_offset + column)]
            row_sums[width, 0] = row_sums[width - 1, 2]
            weight = np.float32(1 / patch_count)
            for i in range(out.shape[2]):
                x = i >> 1
                value = np.float32(0.5) * (row_sums[x, 2] + row_sums[x + 1, 0]) if i & 1 else row_sums[x, 1]
                out[k, j, i] = np.uint8(min(value * weight + np.float32(0.5), np.float32(255)))
