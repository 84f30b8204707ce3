"""The common intensity scale: normalized to [0, 1] for image metrics, and quantized to uint8 for the forests."""

from dataclasses import dataclass

import numpy as np

# Fat and soft tissue, which include the organs, occupy half of the normalized range.
_KNOTS_HU = (-1000, -200, -130, 100, 300, 1500)
_KNOT_INTENSITIES = (0, 0.14, 0.2, 0.68, 0.82, 1)
_TARGET_FAT_MUSCLE_SUM = 0.8
_HU_LOOKUP_TABLE = np.interp(np.arange(_KNOTS_HU[0], _KNOTS_HU[-1] + 1), _KNOTS_HU, _KNOT_INTENSITIES).astype(
    np.float32
)


def normalize_hu(hu: np.ndarray) -> np.ndarray:
    return _HU_LOOKUP_TABLE.take(
        (hu - np.float32(_KNOTS_HU[0] - 0.5)).clip(0, len(_HU_LOOKUP_TABLE) - 1).astype(np.int16)
    )


def denormalize_hu(intensity: np.ndarray) -> np.ndarray:
    return np.interp(intensity, _KNOT_INTENSITIES, _KNOTS_HU).astype(np.float32)


def quantize_intensity(intensity: np.ndarray) -> np.ndarray:
    return (intensity * 255 + 0.5).clip(0, 255).astype(np.uint8)


def dequantize_intensity(quantized: np.ndarray) -> np.ndarray:
    return quantized * np.float32(1 / 255)


def scale_quantized_intensity(quantized: np.ndarray, gain: np.float32) -> np.ndarray:
    return quantize_intensity(dequantize_intensity(quantized) * gain)


def compute_mr_gain(ct: np.ndarray, mr: np.ndarray, valid_mask: np.ndarray) -> np.float32:
    """Return the factor that scales `mr` to a common range for all patients.

    It depends only on the fat and muscle that `ct` identifies in `valid_mask`, so a full bladder has no effect.
    """
    hu, signal = denormalize_hu(dequantize_intensity(ct[valid_mask][::11])), dequantize_intensity(mr[valid_mask][::11])
    tissue_signals = [signal[(hu > low) & (hu < high)] for low, high in ((-130, -60), (20, 90))]
    median_sum = sum(float(np.median(values)) for values in tissue_signals if values.size)
    return np.float32(_TARGET_FAT_MUSCLE_SUM / median_sum if median_sum > 0 else 1)


@dataclass(frozen=True, eq=False)
class TrainingExample:
    """One patient's aligned scans, quantized to uint8, on the patient axes at the model's spacing."""

    ct: np.ndarray
    mr: np.ndarray
    valid_mask: np.ndarray
