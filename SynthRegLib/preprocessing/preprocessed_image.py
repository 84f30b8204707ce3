"""Converts a stored scan to a normalized image without padding, couch, bowel gas or bias field."""

import numpy as np

from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.smooth import apply_box_filter
from SynthRegLib.grid.volume import Volume
from SynthRegLib.preprocessing.artifacts import compute_body_mask, estimate_bias_correction, find_gas_pockets
from SynthRegLib.preprocessing.contrast_agent import compute_max_hu_without_contrast, get_detection_grid
from SynthRegLib.preprocessing.modality import AIR_HU, find_hounsfield_offset
from SynthRegLib.preprocessing.padding import (
    crop_constant_margins,
    extrapolate_intensity,
    find_padding,
    is_background_air,
)
from SynthRegLib.preprocessing.quantization import denormalize_hu, normalize_hu
from SynthRegLib.similarity.masked_image import MaskedImage

TISSUE_THRESHOLD = 0.1
"""The normalized intensity above which a voxel is tissue, in either modality."""

_OVERVIEW_VOXELS, _BACKGROUND_TEST_VOXELS = 1_500_000, 300_000
_MR_REFERENCE_INTENSITY = 0.8  # the normalized intensity of an MR's 99th percentile
_QUANTIZATION_STEPS = 1024 / _MR_REFERENCE_INTENSITY  # quantizing removes the rounding errors of a rescaled scan
_CT_RANGE_HU = 2000
_BOWEL_INTENSITY = normalize_hu(np.array([25]))[0]


class PreprocessedImage:
    """A scan with corrections that are estimated once at a coarse spacing, and applied to regions on request."""

    def __init__(self, scan: Volume, modality: str, is_multimodal: bool, clip_outliers: bool = True) -> None:
        """`clip_outliers` keeps a small bright structure from setting the scale of an MR in a multimodal pair."""
        self.modality, self._is_multimodal = modality, is_multimodal
        self.hounsfield_offset = find_hounsfield_offset(scan) if modality == "ct" else 0
        if self.hounsfield_offset:
            scan = scan.with_array(np.subtract(scan.array, self.hounsfield_offset, dtype=np.float32))
        scan = scan.reorient_to_lps()
        has_air_background = is_background_air(
            _decimate_volume(scan, scan.grid.compute_isotropic_spacing(_BACKGROUND_TEST_VOXELS)), modality
        )
        self._scan = scan if has_air_background else crop_constant_margins(scan)
        self.grid = self._scan.grid
        coarse = _decimate_volume(self._scan, self.grid.compute_isotropic_spacing(_OVERVIEW_VOXELS))
        self._padding_value, padding = find_padding(coarse, modality)
        padding &= not has_air_background
        self._near_padding = coarse.with_array(apply_box_filter(padding, 1)) if padding.any() else None
        self._minimum, self._range = (
            (float(AIR_HU), float(_CT_RANGE_HU)) if modality == "ct" else _estimate_range(coarse.array[~padding])
        )
        if modality == "mr" and is_multimodal and clip_outliers:
            self._range = _limit_range(coarse.array, self._minimum, self._range)
        self._is_ct_volume = modality == "ct" and self.grid.dimension == 3
        self._gain = compute_body_mask(coarse, is_multimodal) if self._is_ct_volume else None
        self._gas_mask = find_gas_pockets(coarse) if self._is_ct_volume and is_multimodal else None
        self.overview = self._normalize_volume(coarse)
        if modality == "mr" and is_multimodal:  # a monomodal metric compares only local contrast
            self._gain = estimate_bias_correction(self.overview, _MR_REFERENCE_INTENSITY)
            self.overview = self._normalize_volume(coarse)

    def extract_region(self, points: np.ndarray, margin_mm: float, spacing_mm: float) -> MaskedImage:
        """Return the image around `points`, at a resolution that is sufficient for a grid of `spacing_mm`."""
        box = self.grid.get_bounding_box(points, margin_mm)
        if box is None:
            return self.overview
        image = self._normalize_volume(_decimate_volume(self._scan.crop(box), spacing_mm / 3))
        return (
            MaskedImage(self.remove_contrast_agent(image.intensity), image.fov_mask) if self._is_multimodal else image
        )

    def remove_contrast_agent(self, intensity: Volume) -> Volume:
        """Replace each pool of contrast agent in this scan's `intensity` by water: it is not bone, and no MR has it."""
        if not self._is_ct_volume:
            return intensity
        coarse = resample_volume(intensity, get_detection_grid(intensity.grid))
        if not (max_hu := compute_max_hu_without_contrast(coarse.with_array(self._convert_intensity(coarse.array)))):
            return intensity
        maximum = resample_volume(max_hu.with_array(self.normalize_intensity(max_hu.array)), intensity.grid).array
        return intensity.with_array(np.minimum(intensity.array, maximum, out=maximum))

    def denormalize_intensity(self, intensity: np.ndarray) -> np.ndarray:
        """Return normalized `intensity` in the units in which the scan was stored."""
        return self._convert_intensity(intensity) + np.float32(self.hounsfield_offset)

    def normalize_intensity(self, values: float | np.ndarray) -> np.ndarray:
        """Return the normalized intensity of `values`: Hounsfield units for a CT, and stored units otherwise."""
        intensity = np.linspace(0, 1, 256)
        return np.asarray(np.interp(values, self._convert_intensity(intensity), intensity), np.float32)

    def _convert_intensity(self, intensity: np.ndarray) -> np.ndarray:
        """Return Hounsfield units for a CT, and stored units for any other modality."""
        if self.modality == "ct" and self._is_multimodal:
            return denormalize_hu(intensity)
        return np.float32(self._minimum) + intensity * np.float32(self._range)

    def _normalize_volume(self, region: Volume) -> MaskedImage:
        invalid = ~np.isfinite(region.array)
        if self._near_padding:
            is_near_padding = resample_volume(self._near_padding, region.grid).array > 0
            invalid |= (region.array == self._padding_value) & is_near_padding
        values = np.where(invalid, 0, region.array) if invalid.any() else region.array
        if self.modality == "ct" and self._is_multimodal:
            array = normalize_hu(values)
        else:
            array = np.subtract(values, self._minimum, dtype=np.float32)
            array *= np.float32(_QUANTIZATION_STEPS / self._range)
            np.rint(array, out=array)
            array *= np.float32(1 / _QUANTIZATION_STEPS)
        if self._gas_mask:
            np.maximum(array, _BOWEL_INTENSITY * resample_volume(self._gas_mask, region.grid).array, out=array)
        if self._gain:
            array *= resample_volume(self._gain, region.grid).array
        intensity = region.with_array(array.clip(0, 1, out=array))
        if not invalid.any():
            return MaskedImage(intensity, Volume.create_extent_mask(region.grid))
        fov_mask = region.with_array((~invalid).astype(np.float32))
        return MaskedImage(extrapolate_intensity(intensity, fov_mask), fov_mask)


def _estimate_range(values: np.ndarray) -> tuple[float, float]:
    """Return the value at normalized intensity 0, and the difference to the value at intensity 1."""
    finite = values[np.isfinite(values)].astype(np.float32)
    if not finite.size:
        return 0.0, 1.0
    low, high = np.quantile(finite[:: 1 + len(finite) // 200_000], (0.001, 0.99))
    return float(low), float((high if high > low else finite.max()) - low) / _MR_REFERENCE_INTENSITY or 1.0


def _limit_range(values: np.ndarray, minimum: float, value_range: float) -> float:
    """Return `value_range`, reduced if the 99th percentile is far above the tissue in the image's centre.

    A tumour or the bladder on a fat-suppressed T2 or an ADC map would otherwise compress muscle to the level of air.
    The 99th percentile is at most about 4.5 times the central median on a T1 or a T2, whose range does not change.
    """
    centre = values[*(slice(size // 4, size - size // 4) for size in values.shape)]
    intensity = np.subtract(centre, minimum, dtype=np.float32) / (value_range * _MR_REFERENCE_INTENSITY)
    tissue = intensity[intensity > 0.04]
    if tissue.size < 0.3 * centre.size:
        return value_range
    ratio = 1 / float(np.median(tissue))
    return value_range * float(np.interp(ratio, (0, 4.5, 6.5), (0, 4.5, 3))) / ratio if ratio > 4.5 else value_range


def _decimate_volume(volume: Volume, spacing_mm: float) -> Volume:
    steps = np.maximum(np.rint(spacing_mm / volume.grid.spacing_mm), 1).astype(int)
    array = np.ascontiguousarray(volume.array[:: steps[0], :: steps[1], :: steps[2]])
    return Volume(array, volume.grid.make_subgrid(0, array.shape, steps))
