"""Training of structured trees: each split reduces the variance of the target patch (Cao et al. 2016, eq. 1)."""

import numpy as np

from SynthRegLib.kernels.jit import compile_inline_function, compile_kernel
from SynthRegLib.kernels.simd import LANE_COUNT, broadcast_scalar, load_lanes, select_if_less, store_lanes
from SynthRegLib.kernels.threads import parallel_for
from SynthRegLib.synthesis.forest import PATCH_LANES, Forest

_COMPONENT_COUNT = 4  # splits are scored on this many principal components of the patch
_MAX_PCA_SAMPLES = 5000
_MIN_LEAF_SAMPLES = 4
_MAX_SPLIT_SAMPLES = 1024  # a larger node selects its split on a subset of this size


def train_forest(
    bank: np.ndarray,
    feature_rows: np.ndarray,
    patches: np.ndarray,
    random_keys: np.ndarray,
    folds: np.ndarray,
    fold_count: int,
    tree_count: int,
    depth: int,
    rng: np.random.Generator,
) -> Forest:
    """Return a forest trained on uint8 `feature_rows` and target `patches`. Tree t excludes fold `t % fold_count`.

    Each tree orders the samples by a hash of their uint32 `random_keys`, and each node scores a prefix of that order. A
    small change in the sample set therefore gives nearly the same tree.
    """
    pca_patches = patches[np.argsort(random_keys)[:_MAX_PCA_SAMPLES]].astype(np.float32)
    principal_axes = np.linalg.eigh(np.cov(pca_patches, rowvar=False, bias=True))[1][:, -_COMPONENT_COUNT:].astype(
        np.float32
    )
    components = np.einsum(
        "np,cp->nc", patches - pca_patches.mean(axis=0), np.ascontiguousarray(principal_axes.T), order="C"
    )
    features, thresholds = np.zeros((tree_count, 2**depth), np.uint16), np.full((tree_count, 2**depth), 255, np.uint8)
    forest = Forest(bank, features, thresholds, np.zeros((tree_count, 2**depth, PATCH_LANES), np.uint8))
    trial_count = feature_rows.shape[1] // LANE_COUNT + 1  # per node; each trial tests 16 features
    generators = rng.spawn(tree_count)

    def train_trees(start: int, stop: int) -> None:
        for tree in range(start, stop):
            training_indices = np.flatnonzero(folds != tree % fold_count)
            samples = training_indices if training_indices.size else np.arange(len(feature_rows))
            samples = samples[
                np.argsort(random_keys[samples] * (generators[tree].integers(2**32, dtype=np.uint32) | 1))
            ]
            random_draws = generators[tree].integers(2**31, size=(2**depth, trial_count))
            _train_tree(
                feature_rows,
                components,
                patches,
                samples,
                random_draws,
                features[tree],
                thresholds[tree],
                forest.leaves[tree],
            )

    parallel_for(train_trees, tree_count, operation_count=tree_count * len(feature_rows))
    return forest


@compile_inline_function
def _find_best_feature(
    feature_rows: np.ndarray, components: np.ndarray, samples: np.ndarray, random_draws: np.ndarray, scratch: np.ndarray
) -> tuple[int, int]:
    """Return the best feature and its threshold, or the feature -1 if no split has a gain.

    Each trial tests 16 features at once, each with a threshold midway between the values of two samples. `t0` to `t3`
    sum the components over all samples, and `s0` to `s3` over the samples above the threshold.
    """
    feature_count, sample_count = feature_rows.shape[1], np.float32(len(samples))
    t0 = t1 = t2 = t3 = np.float32(0)
    for sample in samples:
        scores = components[sample]
        t0, t1, t2, t3 = t0 + scores[0], t1 + scores[1], t2 + scores[2], t3 + scores[3]
    best_feature, best_gain, best_threshold = -1, np.float32(1e-3), 0
    for trial, draw in enumerate(random_draws):
        first_feature = draw % (feature_count // LANE_COUNT) * LANE_COUNT
        sample_a, sample_b = samples[2 * trial % len(samples)], samples[(2 * trial + 1) % len(samples)]
        thresholds = 0.5 * (
            load_lanes(feature_rows, sample_a * feature_count + first_feature)
            + load_lanes(feature_rows, sample_b * feature_count + first_feature)
        )
        count_above = s0 = s1 = s2 = s3 = broadcast_scalar(0)
        for sample in samples:
            scores, is_above = (
                components[sample],
                select_if_less(thresholds, load_lanes(feature_rows, sample * feature_count + first_feature), 1, 0),
            )
            count_above, s0, s1, s2, s3 = (
                count_above + is_above,
                s0 + is_above * scores[0],
                s1 + is_above * scores[1],
                s2 + is_above * scores[2],
                s3 + is_above * scores[3],
            )
        fraction_above = count_above / sample_count
        s0, s1, s2, s3 = (
            s0 - fraction_above * t0,
            s1 - fraction_above * t1,
            s2 - fraction_above * t2,
            s3 - fraction_above * t3,
        )
        gain = (s0 * s0 + s1 * s1 + s2 * s2 + s3 * s3) / (count_above * (sample_count - count_above) + 1e-6)
        store_lanes(
            scratch,
            0,
            select_if_less(
                count_above,
                _MIN_LEAF_SAMPLES,
                0,
                select_if_less(sample_count - count_above, _MIN_LEAF_SAMPLES, 0, gain),
            ),
        )
        store_lanes(scratch, LANE_COUNT, thresholds)
        for lane in range(LANE_COUNT):
            if scratch[lane] > best_gain:
                best_feature, best_gain, best_threshold = (
                    first_feature + lane,
                    scratch[lane],
                    int(scratch[LANE_COUNT + lane]),
                )
    return best_feature, best_threshold


@compile_inline_function
def _find_best_threshold(values: np.ndarray, components: np.ndarray, samples: np.ndarray, histogram: np.ndarray) -> int:
    """Return the threshold with the highest gain for the feature `values`, by exhaustive search."""
    histogram[:] = 0
    for sample in samples:
        histogram[values[sample], _COMPONENT_COUNT] += 1
        for component in range(_COMPONENT_COUNT):
            histogram[values[sample], component] += components[sample, component]
    for value in range(1, 256):
        for component in range(_COMPONENT_COUNT + 1):
            histogram[value, component] += histogram[value - 1, component]
    best_threshold, best_gain, sample_count = 255, 0.0, len(samples)
    for value in range(255):
        count_below = histogram[value, _COMPONENT_COUNT]
        if _MIN_LEAF_SAMPLES <= count_below <= sample_count - _MIN_LEAF_SAMPLES:
            gain = 0.0
            for component in range(_COMPONENT_COUNT):
                gain += (histogram[value, component] - count_below / sample_count * histogram[255, component]) ** 2
            if gain / (count_below * (sample_count - count_below)) > best_gain:
                best_threshold, best_gain = value, gain / (count_below * (sample_count - count_below))
    return best_threshold


@compile_kernel
def _train_tree(
    feature_rows: np.ndarray,
    components: np.ndarray,
    patches: np.ndarray,
    samples: np.ndarray,
    random_draws: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Fill in one tree. An unsplit node keeps the threshold 255, which sends all its samples to its first child."""
    leaf_count = len(leaves)
    starts, stops = np.zeros(2 * leaf_count, np.int64), np.zeros(2 * leaf_count, np.int64)
    scratch, histogram = np.empty(2 * LANE_COUNT, np.float32), np.empty((256, _COMPONENT_COUNT + 1), np.float32)
    right_samples = np.empty_like(samples)
    stops[1] = len(samples)
    for node in range(1, leaf_count):
        node_samples, split_index = samples[starts[node] : stops[node]], stops[node]
        if len(node_samples) >= 2 * _MIN_LEAF_SAMPLES:
            scored_samples = node_samples[:_MAX_SPLIT_SAMPLES]
            feature, threshold = _find_best_feature(
                feature_rows, components, scored_samples, random_draws[node], scratch
            )
            if feature >= 0:
                values = feature_rows[:, feature]
                threshold = (
                    _find_best_threshold(values, components, scored_samples, histogram)
                    if len(scored_samples) >= 64
                    else threshold
                )
                features[node], thresholds[node] = feature, threshold
                left_count = right_count = 0
                for sample in node_samples:
                    node_samples[left_count], right_samples[right_count], is_above = (
                        sample,
                        sample,
                        values[sample] > threshold,
                    )
                    left_count, right_count = left_count + 1 - is_above, right_count + is_above
                for index in range(right_count):
                    node_samples[left_count + index] = right_samples[index]
                split_index = starts[node] + left_count
        starts[2 * node], stops[2 * node] = starts[node], split_index
        starts[2 * node + 1], stops[2 * node + 1] = split_index, stops[node]
    for leaf in range(leaf_count):
        node_samples = samples[starts[leaf_count + leaf] : stops[leaf_count + leaf]]
        for lane_offset in (0, LANE_COUNT):
            patch_sum = broadcast_scalar(0)
            for sample in node_samples:
                patch_sum += load_lanes(patches, sample * PATCH_LANES + lane_offset)
            store_lanes(leaves, leaf * PATCH_LANES + lane_offset, patch_sum / max(len(node_samples), 1))
