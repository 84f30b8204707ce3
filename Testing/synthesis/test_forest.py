import numpy as np
import pytest
from scipy import ndimage
from sklearn.ensemble import RandomForestRegressor

from SynthRegLib.preprocessing.quantization import quantize_intensity
from SynthRegLib.synthesis.autocontext import (
    TrainingPair,
    predict_layers,
    predict_layers_out_of_fold,
    predict_target_within_pair,
    train_layers,
)
from SynthRegLib.synthesis.context import compute_context_channels
from SynthRegLib.synthesis.cross_fitting import cross_fit_leaves
from SynthRegLib.synthesis.forest import PATCH_OFFSETS, get_patch_centres
from SynthRegLib.synthesis.haar import BLOCK_RADII, MIRRORS, BlockMeans, sample_feature_bank
from SynthRegLib.synthesis.settings import ForestSettings
from SynthRegLib.synthesis.tree_training import train_forest
from Testing.textures import GRIDS, make_texture

GRID = GRIDS[3]


def make_training_pair(seed, compute_target=lambda source: np.abs(source - 0.5) * 2):
    source = make_texture(GRID, seed).array
    return TrainingPair(
        quantize_intensity(source), quantize_intensity(compute_target(source)), np.ones(GRID.shape, bool)
    )


def test_haar_features_equal_block_means_and_differences():
    rng = np.random.default_rng(0)
    images, bank = (
        rng.integers(256, size=(2, 9, 14, 20), dtype=np.uint8),
        sample_feature_bank(rng, 48, 1, True, (1, 2, 4)),
    )
    voxels, mirrors = rng.integers((9, 14, 20), size=(30, 3)), rng.integers(8, size=30)

    def compute_block_mean(source, radius, is_used, *offset):
        means = ndimage.uniform_filter(np.float64(images[source]), 2 * BLOCK_RADII[radius] + 1, mode="nearest")
        return means[*np.clip(voxels + MIRRORS[mirrors] * offset, 0, (8, 13, 19)).T] if is_used else 128

    expected = np.transpose(
        [np.clip(compute_block_mean(*first) - compute_block_mean(*second) + 128, 0, 255) for first, second in bank]
    )
    np.testing.assert_allclose(BlockMeans(images, bank).extract_features(voxels, mirrors), expected, atol=1.01)


@pytest.mark.parametrize("shape", [(7, 10, 13), (1, 12, 9)])
def test_forest_prediction_equals_mean_of_overlapping_leaf_patches(shape):
    forest = train_layers(
        make_training_pair, 1, 4, ForestSettings(context=False, layers=1, depth=5, samples=2000, features=32)
    )[0]
    image = make_training_pair(1).source[*map(slice, shape)].copy()
    centres = get_patch_centres(shape).reshape(-1, 3)
    sums, counts = np.zeros((2, *np.add(shape, 2)))
    for centre, row in zip(centres, BlockMeans([image], forest.bank).extract_features(centres), strict=True):
        for features, thresholds, leaves in zip(forest.features, forest.thresholds, forest.leaves, strict=True):
            node = 1
            while node < len(leaves):
                node = 2 * node + int(row[features[node]] > thresholds[node])
            sums[*(centre + PATCH_OFFSETS + 1).T] += leaves[node - len(leaves), :27]
            counts[*(centre + PATCH_OFFSETS + 1).T] += 1
    interior = (slice(1, -1),) * 3
    np.testing.assert_allclose(forest.predict([image]).image, sums[interior] / counts[interior], atol=0.51)


def test_forest_error_is_within_5_percent_of_scikit_learn():
    rng = np.random.default_rng(0)
    bank = sample_feature_bank(rng, 64, 1, False, (1, 2))

    def sample_patches(pair):
        voxels, patches = rng.integers(1, np.array(GRID.shape) - 1, size=(4000, 3)), np.zeros((4000, 32), np.uint8)
        patches[:, :27] = pair.target[*(voxels[:, None] + PATCH_OFFSETS).T].T
        return BlockMeans([pair.source], bank).extract_features(voxels), patches

    (rows, patches), (test_rows, expected) = (
        sample_patches(make_training_pair(0)),
        sample_patches(make_training_pair(1)),
    )
    random_keys = rng.integers(2**32, size=len(rows), dtype=np.uint32)
    actual = train_forest(bank, rows, patches, random_keys, np.full(len(rows), -1), 1, 8, 8, rng).predict_patches(
        test_rows, np.arange(8)
    )
    baseline = RandomForestRegressor(8, max_depth=8, random_state=0).fit(rows, patches).predict(test_rows)
    assert np.abs(actual - expected)[:, :27].mean() < 1.05 * np.abs(baseline - expected)[:, :27].mean()


@pytest.mark.parametrize("patient_count", [1, 2, 4])
def test_out_of_fold_prediction_excludes_trees_trained_on_voxel(patient_count):
    """The target is independent of the source, so only a tree that was trained on a voxel can predict it."""
    pairs = [
        make_training_pair(seed, lambda source, seed=seed: make_texture(GRID, 50 + seed).array)
        for seed in range(patient_count)
    ]
    pairs = [
        TrainingPair(
            pair.source,
            pair.target - quantize_intensity(ndimage.gaussian_filter(pair.target / 255, 2)) + 128,
            pair.valid_mask,
        )
        for pair in pairs
    ]
    forests = train_layers(
        pairs.__getitem__,
        patient_count,
        6,
        ForestSettings(context=False, layers=1, depth=14, samples=100_000, features=32),
    )
    in_sample, out_of_fold = (
        next(predict_layers(forests, [pairs[0].source])),
        predict_layers_out_of_fold(forests, [pairs[0].source], 0, patient_count)[0],
    )
    in_sample_correlation, out_of_fold_correlation = (
        np.corrcoef(prediction.ravel(), pairs[0].target.ravel())[0, 1] for prediction in (in_sample, out_of_fold)
    )
    assert in_sample_correlation > 0.3
    # With one patient, the patches of adjacent blocks overlap at the block boundaries.
    assert out_of_fold_correlation < (0.3 * in_sample_correlation if patient_count == 1 else 0.1)


def test_mirrored_training_does_not_learn_translation():
    translated_pair = make_training_pair(0, lambda source: np.roll(source, 2, axis=2))

    def estimate_learned_translation(mirrored):
        settings = ForestSettings(
            context=False, layers=1, depth=9, samples=12_000, features=64, resolutions=(1,), mirrored=mirrored
        )
        predicted = next(
            predict_layers(train_layers(lambda _: translated_pair, 1, 6, settings), [translated_pair.source])
        )
        correlations = {
            offset: np.corrcoef(predicted.ravel(), np.roll(translated_pair.source, offset, axis=2).ravel())[0, 1]
            for offset in range(4)
        }
        return max(correlations, key=correlations.get)

    assert (estimate_learned_translation(False), estimate_learned_translation(True)) == (2, 0)


def test_context_channels_equal_scipy_filters():
    source = np.random.default_rng(0).integers(256, size=(3, 40, 11), dtype=np.uint8)
    minima, maxima = (
        np.array([reduce(source, 16, axis, mode="nearest", origin=origin) for axis in (1, 2) for origin in (-8, 7)])
        for reduce in (ndimage.minimum_filter1d, ndimage.maximum_filter1d)
    )
    expected = minima.max(axis=0), minima.mean(axis=0) // 1, maxima.min(axis=0), ndimage.minimum_filter(source, 3)
    np.testing.assert_array_equal(compute_context_channels(source), expected)


def test_spread_equals_standard_deviation_among_trees():
    settings = ForestSettings(context=False, layers=1, depth=5, samples=2000, features=32)
    forest, image = train_layers(make_training_pair, 1, 4, settings)[0], make_training_pair(1).source
    rows = BlockMeans([image], forest.bank).extract_features(get_patch_centres(image.shape).reshape(-1, 3))
    expected = np.std([forest.predict_patches(rows, np.array([tree]))[:, 13] for tree in range(4)], axis=0)
    assert expected.mean() > 1
    np.testing.assert_allclose(forest.predict([image]).spread.ravel(), expected, atol=0.15)


def test_cross_fitted_leaves_equal_mean_of_remaining_samples():
    rng = np.random.default_rng(0)
    rows, patches = rng.integers(256, size=(3000, 16), dtype=np.uint8), np.zeros((3000, 32), np.uint8)
    patches[:, :27], is_excluded = rows[:, :1] // 2 + rng.integers(100, size=(3000, 27)), rng.random((3, 3000)) < 0.4
    keys = rng.integers(2**32, size=3000, dtype=np.uint32)
    forest = train_forest(sample_feature_bank(rng, 16, 1, False, (1,)), rows, patches, keys, keys % 2, 2, 1, 1, rng)
    is_right = rows[:, forest.features[0, 1]] > forest.thresholds[0, 1]
    expected = [[patches[~mask & (is_right == side), :27].mean(axis=0) for side in (0, 1)] for mask in is_excluded]
    np.testing.assert_allclose(
        cross_fit_leaves(forest, rows, patches, is_excluded).leaves[..., :27], expected, atol=0.51
    )


def test_prediction_within_pair_ignores_local_change_of_target():
    pair, box = make_training_pair(0), tuple(slice(size // 2 - 4, size // 2 + 4) for size in GRID.shape)
    changed = TrainingPair(pair.source, pair.target.copy(), pair.valid_mask)
    changed.target[box] = 255
    settings = ForestSettings(depth=10, samples=30_000, features=64, mirrored=True)
    before, after = (predict_target_within_pair(item, 6, settings).image[box].mean() for item in (pair, changed))
    assert abs(after - before) < 0.1 * (255 - before)
