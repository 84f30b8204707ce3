"""Applies a site model to one scan, without any information from the other scan."""

import numpy as np

from SynthRegLib.preprocessing.quantization import compute_mr_gain, scale_quantized_intensity
from SynthRegLib.synthesis.autocontext import make_channels, predict_layers
from SynthRegLib.synthesis.forest import Forest, Prediction
from SynthRegLib.synthesis.model import Model

_CALIBRATION_SLICE_COUNT = 24


def estimate_mr_gain(model: Model, mr: np.ndarray, fov_mask: np.ndarray) -> np.float32:
    """Return the factor that scales the quantized `mr` to the model's training range.

    Training scales each MR by the fat and muscle that its CT identifies. Here the model's first layer identifies them,
    in the central slices.
    """
    if not fov_mask.any():
        return np.float32(1)
    first = max(int(np.median(np.flatnonzero(fov_mask.any(axis=(1, 2))))) - _CALIBRATION_SLICE_COUNT // 2, 0)
    mr, fov_mask = (array[first : first + _CALIBRATION_SLICE_COUNT] for array in (mr, fov_mask))
    gain = np.float32(model.intensities["mr"][-1] * 255 / max(np.quantile(mr[fov_mask], 0.95), 1))
    for _ in range(2):
        ct = next(predict_layers(model.to_ct, make_channels(scale_quantized_intensity(mr, gain), model.settings)))
        gain = compute_mr_gain(ct, mr, fov_mask)
    return gain


def predict_ct(model: Model, mr: np.ndarray, gain: np.float32) -> Prediction:
    """Return the quantized CT for the quantized `mr`, which is on the patient axes at the model's spacing."""
    return _predict_last_layer(model.to_ct, make_channels(scale_quantized_intensity(mr, gain), model.settings))


def predict_mr(model: Model, ct: np.ndarray, gain: np.float32) -> Prediction:
    """Return the quantized MR for the quantized `ct`, on the scale of an MR whose gain is `gain`."""
    image, spread = _predict_last_layer(model.to_mr, make_channels(ct, model.settings))
    return Prediction((image / gain).clip(0, 255), spread / gain)


def _predict_last_layer(layers: list[Forest], channels: list[np.ndarray]) -> Prediction:
    return layers[-1].predict(channels + list(predict_layers(layers[:-1], channels))[-1:])
