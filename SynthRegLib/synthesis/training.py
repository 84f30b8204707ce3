"""Training and out-of-fold evaluation of a site model."""

from collections.abc import Sequence

import numpy as np

from SynthRegLib.errors import InputError
from SynthRegLib.preprocessing.quantization import TrainingExample, denormalize_hu, dequantize_intensity
from SynthRegLib.progress import Progress, ignore_progress, scale_progress
from SynthRegLib.synthesis.autocontext import TrainingPair, make_channels, predict_layers_out_of_fold, train_layers
from SynthRegLib.synthesis.model import Model
from SynthRegLib.synthesis.settings import ForestSettings

_CT_RANGE_HU = 2500  # the peak value for PSNR: the HU range of the quantized intensities
_MAX_EVALUATED_PATIENTS = 24
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def train_model(
    examples: Sequence[TrainingExample], settings: ForestSettings, progress: Progress = ignore_progress
) -> Model:
    """Return a model with forests for both directions. `examples` may load each patient lazily."""
    patient_count = len(examples)
    if not patient_count:
        raise InputError("The training set is empty. Give at least one patient with an aligned CT and MR.")

    def load_pair(patient_index: int, is_to_ct: bool) -> TrainingPair:
        example = examples[patient_index]
        source, target = (example.mr, example.ct) if is_to_ct else (example.ct, example.mr)
        return TrainingPair(source, target, example.valid_mask, is_to_ct)

    to_ct = train_layers(
        lambda index: load_pair(index, is_to_ct=True),
        patient_count,
        settings.trees_to_ct,
        settings,
        scale_progress(progress, 0, 0.4),
    )
    to_mr = train_layers(
        lambda index: load_pair(index, is_to_ct=False),
        patient_count,
        settings.trees_to_mr,
        settings,
        scale_progress(progress, 0.4, 0.8),
    )
    errors, quantiles = [], []
    for patient_index in range(0, patient_count, -(-patient_count // _MAX_EVALUATED_PATIENTS)):
        progress("Evaluating the model", 0.8 + 0.2 * patient_index / patient_count)
        example = examples[patient_index]
        synthetic_cts = predict_layers_out_of_fold(
            to_ct, make_channels(example.mr, settings), patient_index, patient_count
        )
        errors.append(
            compute_layer_errors(
                example,
                synthetic_cts,
                predict_layers_out_of_fold(to_mr, make_channels(example.ct, settings), patient_index, patient_count),
            )
        )
        quantiles.append(
            [np.quantile(quantized[example.valid_mask], _QUANTILES) for quantized in (example.ct, example.mr)]
        )
    held_out = {
        name: [
            float(np.mean([layer_errors[layer][name] for layer_errors in errors])) for layer in range(settings.layers)
        ]
        for name in errors[0][0]
    }
    ct_quantiles, mr_quantiles = np.mean(quantiles, axis=0)
    intensities = {
        "quantiles": list(_QUANTILES),
        "ct_hu": denormalize_hu(dequantize_intensity(ct_quantiles)).tolist(),
        "mr": dequantize_intensity(mr_quantiles).tolist(),
    }
    return Model(
        to_ct=to_ct, to_mr=to_mr, settings=settings, patients=patient_count, held_out=held_out, intensities=intensities
    )


def compute_layer_errors(
    example: TrainingExample, synthetic_cts: Sequence[np.ndarray], synthetic_mrs: Sequence[np.ndarray]
) -> list[dict[str, float]]:
    """Return the errors of each layer's predictions against the real scans. The MR error is a fraction of its range."""
    hu_lookup_table, rows = denormalize_hu(dequantize_intensity(np.arange(256))), []
    for ct, mr in zip(synthetic_cts, synthetic_mrs, strict=True):
        ct_error_hu = hu_lookup_table[ct[example.valid_mask]] - hu_lookup_table[example.ct[example.valid_mask]]
        mr_error = dequantize_intensity(mr[example.valid_mask]) - dequantize_intensity(example.mr[example.valid_mask])
        psnr_db = 10 * np.log10(_CT_RANGE_HU**2 / max(float(np.mean(ct_error_hu**2)), 1e-6))
        rows.append(
            {
                "ct_mae_hu": float(np.abs(ct_error_hu).mean()),
                "ct_psnr_db": float(psnr_db),
                "mr_mae": float(np.abs(mr_error).mean()),
            }
        )
    return rows
