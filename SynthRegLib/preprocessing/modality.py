"""Hounsfield unit constants, and classification of a scan as CT or MR by its histogram."""

import numpy as np

from SynthRegLib.grid.volume import Volume

AIR_HU, SKIN_HU = -1000, -400
SOFT_TISSUE_WINDOW_HU = (-160.0, 240.0)
_STORED_AIR_THRESHOLD = 250
_STORED_TISSUE_RANGE = (750, 1250)
# The minimum fraction of tissue voxels within 20% of the median tissue intensity for a scan to be a CT. The fraction is
# at least 0.79 in real CTs, and at most 0.62 in real MRs.
_MIN_TISSUE_FRACTION = 0.72
_MIN_BONE_FRACTION = 0.002


def detect_modality(volume: Volume) -> str:
    """Return "ct" or "mr". A CT has negative fat or air and soft tissue just above 0, or an offset CT histogram."""
    values = _sample_values(volume)
    tissue = values[values > -500]
    if not tissue.size:
        return "mr"
    has_negative_values = np.mean((values < -40) & (values > -990)) > 0.01
    if has_negative_values and np.mean((tissue > 5) & (tissue < 100)) > 0.05:
        return "ct"
    is_uncalibrated = np.mean((values > -1200) & (values < -500)) > 0.01 and _has_ct_histogram(values - AIR_HU)
    return "ct" if is_uncalibrated or _has_ct_histogram(values) else "mr"


def find_hounsfield_offset(ct: Volume) -> int:
    """Return the offset between the stored values of `ct` and Hounsfield units: 0, 1000 or 1024."""
    values = _sample_values(ct)
    if not values.size or not _has_ct_histogram(values, require_bone=values.min() < -100):
        return 0
    air_counts = np.histogram(values, np.arange(-24, 61, 4))[0]
    is_air_at_zero = air_counts.sum() > 0.002 * values.size and -24 + 4 * air_counts.argmax() < 12
    muscle_counts = np.convolve(np.histogram(values, np.arange(1000, 1131))[0], np.ones(15), "same")
    return 1000 if is_air_at_zero and muscle_counts.argmax() < 56 else 1024  # some scanners store air as -1024 HU


def _sample_values(volume: Volume) -> np.ndarray:
    values = volume.array[tuple(slice(None, None, -(-size // 64)) for size in volume.grid.shape)]
    return values[np.isfinite(values) & (values != 0)].astype(float)


def _has_ct_histogram(values: np.ndarray, require_bone: bool = True) -> bool:
    """Return whether `values` have air near 0, nearly all tissue in a narrow band near 1000, and some bone above it."""
    tissue = values[values > _STORED_AIR_THRESHOLD]
    below_air = (values < -200) & (values > values.min())  # the minimum may be padding
    if tissue.size < 0.01 * values.size or below_air.sum() > 0.05 * tissue.size:
        return False
    median = np.median(tissue)
    return bool(
        _STORED_TISSUE_RANGE[0] < median < _STORED_TISSUE_RANGE[1]
        and np.mean(np.abs(tissue / median - 1) < 0.2) > _MIN_TISSUE_FRACTION
        and (not require_bone or np.mean(tissue > 1.6 * median) > _MIN_BONE_FRACTION)
    )
