"""Auto-context for one synthesis direction: each forest layer also receives the previous layer's prediction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from SynthRegLib.errors import InputError
from SynthRegLib.grid.smooth import apply_box_filter
from SynthRegLib.preprocessing.quantization import normalize_hu, quantize_intensity
from SynthRegLib.progress import Progress, ignore_progress
from SynthRegLib.synthesis.context import compute_context_channels
from SynthRegLib.synthesis.cross_fitting import BlockFolds, cross_fit_leaves
from SynthRegLib.synthesis.forest import PATCH_LANES, PATCH_OFFSETS, Forest, Prediction, get_patch_centres
from SynthRegLib.synthesis.haar import MIRRORS, BlockMeans, sample_feature_bank
from SynthRegLib.synthesis.settings import ForestSettings
from SynthRegLib.synthesis.tree_training import train_forest

_MAX_FOLD_COUNT = 3
_BLOCK_VOXELS = 14  # the folds of a site model with one patient are blocks of this width
_AIR_CODE, _BONE_CODE = quantize_intensity(normalize_hu(np.array([-550, 200])))
_AIR_SAMPLING_WEIGHT, _BONE_SAMPLING_WEIGHT = 0.2, 5.0


@dataclass(frozen=True, eq=False)
class TrainingPair:
    """Aligned uint8 `source` and `target` of equal shape; `valid_mask` marks the voxels that are valid in both."""

    source: np.ndarray
    target: np.ndarray
    valid_mask: np.ndarray
    is_target_ct: bool = False


def make_channels(source: np.ndarray, settings: ForestSettings) -> list[np.ndarray]:
    """Return the images from which the first layer extracts its features."""
    return [source, *compute_context_channels(source)] if settings.context else [source]


def predict_layers(
    layers: Sequence[Forest], channels: list[np.ndarray], folds: np.ndarray | None = None, fold_count: int = 1
) -> Iterator[np.ndarray]:
    """Yield the prediction of each of `layers` for `channels`."""
    previous: list[np.ndarray] = []
    for forest in layers:
        previous = [forest.predict(channels + previous, folds, fold_count).image]
        yield previous[0]


def predict_layers_out_of_fold(
    layers: Sequence[Forest], channels: list[np.ndarray], patient_index: int, patient_count: int
) -> list[np.ndarray]:
    """Return each layer's prediction for a training patient, from the trees that excluded that patient."""
    folds = _assign_folds(get_patch_centres(channels[0].shape).reshape(-1, 3), patient_index, patient_count)
    return list(predict_layers(layers, channels, folds, _get_fold_count(patient_count)))


def train_layers(
    load_pair: Callable[[int], TrainingPair],
    patient_count: int,
    tree_count: int,
    settings: ForestSettings,
    progress: Progress = ignore_progress,
) -> list[Forest]:
    """Return the trained layers. One patient is in memory at a time, and the total sample count is fixed."""
    layers: list[Forest] = []
    fold_count = _get_fold_count(patient_count)
    for layer in range(settings.layers):
        rng = np.random.default_rng([settings.seed, layer])
        bank, samples = _sample_bank(rng, settings, layer), []
        for index in range(patient_count):
            progress("Training the forests", (layer + index / patient_count) / settings.layers)
            pair = load_pair(index)
            channels = make_channels(pair.source, settings)
            block_means = BlockMeans(
                channels + predict_layers_out_of_fold(layers, channels, index, patient_count)[-1:], bank
            )
            *arrays, voxels = _draw_samples(rng, pair, block_means, -(-settings.samples // patient_count), settings)
            samples.append((*arrays, _assign_folds(voxels, index, patient_count)))
        feature_rows, patches, keys, folds = map(np.concatenate, zip(*samples, strict=True))
        layers.append(
            train_forest(bank, feature_rows, patches, keys, folds, fold_count, tree_count, settings.depth, rng)
        )
    return layers


def predict_target_within_pair(pair: TrainingPair, tree_count: int, settings: ForestSettings) -> Prediction:
    """Train on `pair` and predict its target. No voxel's prediction averages the target's values near that voxel."""
    channels, blocks = make_channels(pair.source, settings), BlockFolds(pair.source.shape)
    folds, previous = blocks.assign_voxels(get_patch_centres(blocks.shape).reshape(-1, 3)), list[np.ndarray]()
    for layer in range(settings.layers):
        rng = np.random.default_rng([settings.seed, layer])
        bank = _sample_bank(rng, settings, layer)
        block_means = BlockMeans(channels + previous, bank)
        feature_rows, patches, keys, voxels = _draw_samples(rng, pair, block_means, settings.samples, settings)
        # Each tree chooses its splits on a random half of the samples.
        forest = train_forest(bank, feature_rows, patches, keys, keys >> 3 & 1, 2, tree_count, settings.depth, rng)
        forest = cross_fit_leaves(forest, feature_rows, patches, blocks.find_excluded(voxels))
        prediction = forest.predict(channels + previous, folds, blocks.count, block_means)
        previous = [prediction.image]
    return prediction


def _get_fold_count(patient_count: int) -> int:
    return 2 if patient_count <= 2 else _MAX_FOLD_COUNT


def _assign_folds(voxels: np.ndarray, patient_index: int, patient_count: int) -> np.ndarray:
    groups = (voxels // _BLOCK_VOXELS).sum(axis=1) if patient_count == 1 else np.full(len(voxels), patient_index)
    return groups % _get_fold_count(patient_count)


def _sample_bank(rng: np.random.Generator, settings: ForestSettings, layer: int) -> np.ndarray:
    return sample_feature_bank(rng, settings.features, settings.channel_count, bool(layer), settings.resolutions)


def _draw_samples(
    rng: np.random.Generator, pair: TrainingPair, block_means: BlockMeans, count: int, settings: ForestSettings
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the feature rows, target patches, random keys and indices of about `count` valid voxels.

    Each voxel has a separate key, so adding or removing one voxel does not affect the selection of the others.
    """
    if not pair.valid_mask.any():
        raise InputError(
            "The two scans have no overlap region to train on. Check that they cover the same body region."
        )
    weights = pair.valid_mask.astype(np.float32)
    if settings.context:
        weights[np.maximum(pair.source, pair.target) < _AIR_CODE] *= _AIR_SAMPLING_WEIGHT
    if settings.context and pair.is_target_ct:
        weights[apply_box_filter(pair.target > _BONE_CODE, 1) > 0.01] *= _BONE_SAMPLING_WEIGHT
    priorities = rng.random(weights.shape, np.float32) + (weights == 0)
    voxels = np.argwhere(priorities <= np.maximum(weights * min(count / float(weights.sum()), 1), priorities.min()))
    keys = priorities[*voxels.T].view(np.uint32) * np.uint32(2654435761)  # Knuth's multiplicative hash
    keys ^= keys >> 15
    mirrors = keys % (len(MIRRORS) if settings.mirrored else 1)
    return (
        block_means.extract_features(voxels, mirrors),
        _extract_target_patches(pair.target, voxels, mirrors),
        keys,
        voxels,
    )


def _extract_target_patches(target: np.ndarray, voxels: np.ndarray, mirrors: np.ndarray) -> np.ndarray:
    padded = np.pad(target, 1, "edge")
    offsets = (PATCH_OFFSETS * MIRRORS[:, None]) @ padded.strides
    patches = np.zeros((len(voxels), PATCH_LANES), np.uint8)
    patches[:, : len(PATCH_OFFSETS)] = padded.reshape(-1)[((voxels + 1) @ padded.strides)[:, None] + offsets[mirrors]]
    return patches
