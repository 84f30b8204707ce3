"""Converts an aligned patient to an example on which a site model is trained or tested."""

from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.preprocessing.quantization import (
    TrainingExample,
    compute_mr_gain,
    scale_quantized_intensity,
)
from SynthRegLib.registration.image_pair import ImagePair, preprocess_scans
from SynthRegLib.registration.synthesis_stage import make_training_pair
from SynthRegLib.synthesis.autocontext import make_channels, predict_layers
from SynthRegLib.synthesis.model import Model
from SynthRegLib.synthesis.training import compute_layer_errors


def make_training_example(ct: Volume, mr: Volume, warp: Warp, spacing_mm: float) -> TrainingExample:
    pair = ImagePair.from_overlap(*preprocess_scans(ct, mr, ("ct", "mr")), warp)
    aligned = make_training_pair(pair.grid.align_with_patient_axes(spacing_mm), pair.fixed, Warp(), pair.moving, warp)
    gain = compute_mr_gain(aligned.source, aligned.target, aligned.valid_mask)
    mr_codes = scale_quantized_intensity(aligned.target, gain)
    return TrainingExample(aligned.source, mr_codes, aligned.valid_mask)


def compute_synthesis_errors(model: Model, example: TrainingExample) -> list[dict[str, float]]:
    return compute_layer_errors(
        example,
        list(predict_layers(model.to_ct, make_channels(example.mr, model.settings))),
        list(predict_layers(model.to_mr, make_channels(example.ct, model.settings))),
    )
