"""Predicts each scan's synthetic image, with a site model or with forests that are trained on the pair."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from SynthRegLib.grid.field_operations import invert_field
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.smooth import apply_gaussian_filter
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.kernels.threads import run_concurrently
from SynthRegLib.preprocessing.quantization import compute_mr_gain, dequantize_intensity, quantize_intensity
from SynthRegLib.progress import Progress, scale_progress
from SynthRegLib.registration.image_pair import ImagePair, find_ct_index
from SynthRegLib.registration.state import PipelineState
from SynthRegLib.similarity.image_metric import erode_fov_weights
from SynthRegLib.similarity.masked_image import MaskedImage
from SynthRegLib.synthesis.autocontext import TrainingPair, predict_target_within_pair
from SynthRegLib.synthesis.forest import STRIDE, Prediction
from SynthRegLib.synthesis.model import Model
from SynthRegLib.synthesis.prediction import estimate_mr_gain, predict_ct, predict_mr
from SynthRegLib.synthesis.settings import ForestSettings

_MIN_MONOMODAL_CORRELATION = 0.88
_MAX_PAIR_VOXELS, _PAIR_TREE_COUNT = 1_000_000, 12
_HALF_CONFIDENCE_SPREAD, _HALF_CONFIDENCE_EXCESS = 15, 5  # in quantized intensity, of which the range is 255
# Mirrored samples keep the forests from learning the pair's misalignment. Only bone needs the context channels.
_TO_MR_FOREST = ForestSettings(depth=7, samples=24_000, features=64, resolutions=(1,), mirrored=True, context=False)
_TO_CT_FOREST = replace(_TO_MR_FOREST, depth=10, samples=36_000, resolutions=(1, 2, 4), context=True)


def detect_monomodal_pair(pair: ImagePair, warp: Warp) -> bool:
    """Return whether the intensities correlate under `warp`, so that synthesis would add nothing."""
    if pair.modalities.count("ct") == 1:
        return False
    aligned = make_training_pair(pair.grid.scale_spacing(2), pair.fixed, Warp(), pair.moving, warp)
    return _correlate_with_target(aligned.source, aligned) > _MIN_MONOMODAL_CORRELATION


def run_synthesis(state: PipelineState, progress: Progress) -> PipelineState:
    """Add both synthetic images to the pair. An unsuitable site model is replaced by training on the pair."""
    pair, warp, model = state.pair, state.coarse, state.model
    if state.pathways == "none":
        return state
    if model and sorted(pair.modalities) != ["ct", "mr"]:
        note = "The site model is for a CT and an MR, which these scans are not. Synthesis was learnt from the pair."
        return run_synthesis(replace(state, model=None, notes=(note,)), progress)
    spacing_mm = max(pair.grid.spacing_mm.max(), pair.grid.compute_isotropic_spacing(_MAX_PAIR_VOXELS))
    grid = pair.grid.align_with_patient_axes(model.settings.spacing_mm) if model else pair.grid.with_spacing(spacing_mm)
    # Each source image is sampled without deformation, and its target is warped onto it.
    inverse = Warp(field=invert_field(warp.field, 0.1) if warp.field else None)
    progress("Synthesising", 0)
    aligned = run_concurrently(
        lambda: make_training_pair(grid, pair.fixed, Warp(), pair.moving, warp),
        lambda: make_training_pair(grid, pair.moving, Warp(warp.linear), pair.fixed, inverse),
    )

    ct_index = find_ct_index(pair.scans)
    if model:
        predictions = _predict_images_with_model(model, aligned[ct_index], aligned[1 - ct_index])[:: 1 - 2 * ct_index]
    else:

        def predict_image(index: int) -> Prediction:
            is_target_ct = pair.modalities[1 - index] == "ct"
            settings = replace(_TO_CT_FOREST if is_target_ct else _TO_MR_FOREST, layers=state.options.layers)
            training_pair = replace(aligned[index], is_target_ct=is_target_ct)
            return predict_target_within_pair(training_pair, _PAIR_TREE_COUNT, settings)

        predictions = run_concurrently(lambda: predict_image(0), lambda: predict_image(1))
    if model and any(map(_is_worse_than_lookup, predictions, aligned)):
        note = "This MR is unlike those that the site model was trained on. Synthesis was learnt from the pair."
        return run_synthesis(replace(state, model=None, notes=(note,)), scale_progress(progress, 0.5, 1))
    fixed = _attach_prediction(pair.fixed, predictions[0], aligned[0].target, grid)
    moving = _attach_prediction(pair.moving, predictions[1], aligned[1].target, grid.apply_affine(warp.linear))
    return replace(state, image_pair=replace(pair, fixed=fixed, moving=moving))


def _attach_prediction(image: MaskedImage, prediction: Prediction, target: np.ndarray, grid: Grid) -> MaskedImage:
    """Return `image` with its synthetic image, and the confidence that weights that image in a metric.

    The confidence is low where the trees disagree. It is also low where the prediction is brighter than all of the
    real `target` nearby, as when a forest confuses prostate and marrow. `target` never changes the synthetic image.
    """
    centres = (slice(None, None, STRIDE),) * 3
    excess = np.maximum(prediction.image[centres].astype(np.float32) - ndimage.maximum_filter(target[centres], 5), 0)
    confidence = 1 / (1 + (apply_gaussian_filter(prediction.spread, 1.0) / _HALF_CONFIDENCE_SPREAD) ** 2)
    confidence /= 1 + (ndimage.maximum_filter(excess, 3) / _HALF_CONFIDENCE_EXCESS) ** 2
    return replace(
        image,
        synthetic=Volume(dequantize_intensity(prediction.image), grid),
        confidence=Volume(confidence, grid.make_subgrid(0, confidence.shape, STRIDE)),
    )


def make_training_pair(
    grid: Grid, source: MaskedImage, source_warp: Warp, target: MaskedImage, target_warp: Warp
) -> TrainingPair:
    source, target = source.resample(grid, source_warp), target.resample(grid, target_warp)
    valid_mask = erode_fov_weights(source.fov_mask.array * target.fov_mask.array) > 0.9
    return TrainingPair(
        quantize_intensity(source.intensity.array), quantize_intensity(target.intensity.array), valid_mask
    )


def predict_image_by_lookup(aligned: TrainingPair) -> np.ndarray:
    """Return the baseline synthesis: the mean target value for each source value."""
    source, target = aligned.source[aligned.valid_mask], aligned.target[aligned.valid_mask]
    return (np.bincount(source, target, 256) / np.maximum(np.bincount(source, minlength=256), 1))[aligned.source]


def _predict_images_with_model(
    model: Model, from_ct: TrainingPair, from_mr: TrainingPair
) -> tuple[Prediction, Prediction]:
    """Return the synthetic MR and the synthetic CT. A model of format 1 takes the MR's scale from the real CT."""
    if model.settings.context:
        ct_gain = mr_gain = estimate_mr_gain(model, from_mr.source, from_mr.valid_mask)
    else:
        mr_gain = compute_mr_gain(from_ct.source, from_ct.target, from_ct.valid_mask)
        ct_gain = compute_mr_gain(from_mr.target, from_mr.source, from_mr.valid_mask)
    return run_concurrently(
        lambda: predict_mr(model, from_ct.source, mr_gain), lambda: predict_ct(model, from_mr.source, ct_gain)
    )


def _is_worse_than_lookup(prediction: Prediction, aligned: TrainingPair) -> bool:
    return (
        _correlate_with_target(prediction.image, aligned)
        < _correlate_with_target(predict_image_by_lookup(aligned), aligned) - 0.05
    )


def _correlate_with_target(predicted: np.ndarray, aligned: TrainingPair) -> float:
    first, second = (image[aligned.valid_mask][::7].astype(float) for image in (predicted, aligned.target))
    return float(np.corrcoef(first, second)[0, 1]) if first.size and first.std() > 0 and second.std() > 0 else 0.0
