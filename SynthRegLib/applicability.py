"""Checks that a scan resembles a site model's training data, without the scan of the other modality.

The forests of the opposite direction reconstruct the scan from its synthetic image. They only predict the contrast of
the training data, so the reconstruction of a scan with another contrast differs from that scan. An MR whose fat and
muscle signals are swapped is reconstructed well, but its synthetic CT has no fat under the skin.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from SynthRegLib.errors import InputError
from SynthRegLib.preprocessing.preprocessed_image import TISSUE_THRESHOLD
from SynthRegLib.preprocessing.quantization import (
    denormalize_hu,
    dequantize_intensity,
    normalize_hu,
    quantize_intensity,
)
from SynthRegLib.synthesis.model import Model
from SynthRegLib.synthesis.prediction import predict_ct, predict_mr

_SLAB_SLICE_COUNT = 32
_MIN_TISSUE_VOXELS = 500
_MIN_CORRELATION = 0.5
_MAX_ERROR_RATIO = 2.75
_MAX_BONE_FRACTION = 0.3
_MAX_QUARTILE_RATIO = 1.0  # above it, the interquartile ranges do not overlap
_MIN_SUBCUTANEOUS_FAT_FRACTION = 0.2
_FAT_MIN_INTENSITY, _FAT_MAX_INTENSITY, _BONE_INTENSITY = normalize_hu(np.array([-200, -30, 200]))
_MAX_AIR_INTENSITY = 0.06
_MIN_AIR_RADIUS_MM = 6.0  # excludes cortical bone, which is as dark as air
_SUBCUTANEOUS_DEPTHS_MM = (3.0, 9.0)
_MIN_SKIN_LENGTH_MM = 100.0  # in the mean axial slice


@dataclass(frozen=True, kw_only=True)
class Applicability:
    """Statistics of a scan. All but `quartile_ratio` are computed over its tissue voxels."""

    correlation: float
    """The correlation between the scan and its reconstruction."""
    error_ratio: float
    """The mean absolute error of the reconstruction, divided by the model's held-out error."""
    bone_fraction: float
    """The fraction of voxels above 200 HU in the real or the synthetic CT."""
    subcutaneous_fat_fraction: float | None = None
    """The fraction of fat under the skin of the synthetic CT. None for a CT, and for an MR that shows no skin."""
    quartile_ratio: float | None = None
    """The lower quartile of an MR's field of view, divided by the training data's upper quartile. None for a CT."""


def check_applicability(label: str, applicability: Applicability | None) -> None:
    """Raise `InputError` with every statistic of `applicability` that is outside its limit. `label` names the scan."""
    if applicability is None:
        raise InputError(f"{label} has too little tissue for synthesis. Check that it is the intended image.")
    reasons = []
    if applicability.correlation < _MIN_CORRELATION:
        reasons.append(
            f"its correlation with the model's reconstruction of it is {applicability.correlation:z.2f} "
            f"(minimum {_MIN_CORRELATION:g})"
        )
    if applicability.error_ratio > _MAX_ERROR_RATIO:
        reasons.append(
            f"the model reconstructs it with {applicability.error_ratio:.1f} times its held-out error "
            f"(maximum {_MAX_ERROR_RATIO:g})"
        )
    if applicability.bone_fraction > _MAX_BONE_FRACTION:
        reasons.append(
            f"{applicability.bone_fraction:.0%} of its tissue is classified as bone (maximum {_MAX_BONE_FRACTION:.0%})"
        )
    fat_fraction = applicability.subcutaneous_fat_fraction
    if fat_fraction is not None and fat_fraction < _MIN_SUBCUTANEOUS_FAT_FRACTION:
        reasons.append(
            f"{fat_fraction:.0%} of the tissue under its skin is classified as fat "
            f"(minimum {_MIN_SUBCUTANEOUS_FAT_FRACTION:.0%})"
        )
    if applicability.quartile_ratio is not None and applicability.quartile_ratio > _MAX_QUARTILE_RATIO:
        reasons.append(
            f"its lower intensity quartile is {applicability.quartile_ratio:.2f} times the training data's upper "
            f"quartile (maximum {_MAX_QUARTILE_RATIO:g})"
        )
    if reasons:
        raise InputError(
            f"{label} is unlike the model's training data: {'; '.join(reasons)}. Use a model that was trained on the "
            "same modality, sequence and body region."
        )


def measure_mr_applicability(
    model: Model, mr: np.ndarray, gain: np.float32, synthetic_ct: np.ndarray, valid_mask: np.ndarray
) -> Applicability | None:
    """Return the statistics of the quantized `mr` and its normalized `synthetic_ct`, or None if it has no tissue."""
    tissue_mask = valid_mask & (mr > 255 * TISSUE_THRESHOLD / gain)
    if not (slab := _find_central_slab(tissue_mask)):
        return None
    lower_quartile = float(np.quantile(mr[valid_mask], 0.25) / 255 * gain)
    training_upper_quartile = float(np.interp(0.75, model.intensities["quantiles"], model.intensities["mr"]))
    real = dequantize_intensity(mr[slab][tissue_mask[slab]]) * gain
    reconstructed = dequantize_intensity(
        predict_mr(model, quantize_intensity(synthetic_ct[slab]), np.float32(1)).image[tissue_mask[slab]]
    )
    return Applicability(
        correlation=_compute_correlation(real, reconstructed),
        error_ratio=float(np.abs(real - reconstructed).mean()) / max(model.held_out["mr_mae"][-1], 1e-3),
        bone_fraction=float(np.mean(synthetic_ct[tissue_mask] > _BONE_INTENSITY)),
        quartile_ratio=lower_quartile / max(training_upper_quartile, TISSUE_THRESHOLD),
        subcutaneous_fat_fraction=_measure_subcutaneous_fat(
            valid_mask[slab] & (mr[slab] < 255 * _MAX_AIR_INTENSITY / gain),
            tissue_mask[slab],
            synthetic_ct[slab],
            model.settings.spacing_mm,
        ),
    )


def measure_ct_applicability(
    model: Model, ct: np.ndarray, synthetic_mr: np.ndarray, valid_mask: np.ndarray
) -> Applicability | None:
    """Return the statistics of the quantized `ct` and its normalized `synthetic_mr`, or None if it has no tissue."""
    tissue_mask = valid_mask & (ct > 255 * TISSUE_THRESHOLD)
    if not (slab := _find_central_slab(tissue_mask)):
        return None
    real = dequantize_intensity(ct[slab][tissue_mask[slab]])
    reconstructed = dequantize_intensity(
        predict_ct(model, quantize_intensity(synthetic_mr[slab]), np.float32(1)).image[tissue_mask[slab]]
    )
    error_hu = float(np.abs(denormalize_hu(real) - denormalize_hu(reconstructed)).mean())
    return Applicability(
        correlation=_compute_correlation(real, reconstructed),
        error_ratio=error_hu / max(model.held_out["ct_mae_hu"][-1], 1),
        bone_fraction=float(np.mean(ct[tissue_mask] > 255 * _BONE_INTENSITY)),
    )


def _measure_subcutaneous_fat(
    dark_mask: np.ndarray, tissue_mask: np.ndarray, ct: np.ndarray, spacing_mm: float
) -> float | None:
    """Return the fraction of fat in the normalized `ct` just under the skin, or None if too little skin is visible."""
    min_depth_mm, max_depth_mm = _SUBCUTANEOUS_DEPTHS_MM
    max_depth_mm = max(max_depth_mm, min_depth_mm + spacing_mm)
    width = 2 * max(round(_MIN_AIR_RADIUS_MM / spacing_mm), 1) + 1
    air_mask = ndimage.grey_opening(dark_mask, (1, width, width))
    shell_mask = np.zeros_like(tissue_mask)
    for index in np.flatnonzero(air_mask.any(axis=(1, 2))):
        depth_mm = ndimage.distance_transform_edt(~air_mask[index]) * spacing_mm
        shell_mask[index] = tissue_mask[index] & (depth_mm > min_depth_mm) & (depth_mm <= max_depth_mm)
    values = ct[shell_mask]
    if values.size * spacing_mm**2 / (max_depth_mm - min_depth_mm) < _MIN_SKIN_LENGTH_MM * len(ct):
        return None
    return float(np.mean((values > _FAT_MIN_INTENSITY) & (values < _FAT_MAX_INTENSITY)))


def _find_central_slab(tissue_mask: np.ndarray) -> slice | None:
    """Return the axial slices around the median tissue voxel, or None if they contain too few tissue voxels."""
    cumulative_counts = np.count_nonzero(tissue_mask, axis=(1, 2)).cumsum()
    start = max(int(np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2)) - _SLAB_SLICE_COUNT // 2, 0)
    slab = slice(start, start + _SLAB_SLICE_COUNT)
    return slab if np.count_nonzero(tissue_mask[slab]) >= _MIN_TISSUE_VOXELS else None


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0
