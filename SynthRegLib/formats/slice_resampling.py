"""Resamples parallel slices onto a regular lattice, preserving their physical positions."""

import numpy as np

from SynthRegLib.grid.masks import compute_signed_distance

_MAX_UPSAMPLING_FACTOR = 4


def get_position_tolerance_mm(step_mm: float) -> float:
    """Return the maximum rounding error of a slice position. Some scanners round positions to 0.1 mm."""
    return min(max(0.06, 0.02 * step_mm), 0.2 * step_mm)


def compute_regular_offsets(offsets_mm: np.ndarray) -> np.ndarray:
    """Return evenly spaced offsets that span the ascending `offsets_mm`, at about their minimum spacing."""
    length_mm, slice_count = offsets_mm[-1] - offsets_mm[0], len(offsets_mm)
    uniform_offsets_mm = np.linspace(offsets_mm[0], offsets_mm[-1], slice_count)
    if slice_count < 3 or np.abs(uniform_offsets_mm - offsets_mm).max() <= get_position_tolerance_mm(
        length_mm / (slice_count - 1)
    ):
        return uniform_offsets_mm
    gaps_mm = np.diff(offsets_mm)
    step_mm = max(gaps_mm[gaps_mm <= 1.15 * gaps_mm.min()].mean(), length_mm / (_MAX_UPSAMPLING_FACTOR * slice_count))
    return np.linspace(offsets_mm[0], offsets_mm[-1], round(length_mm / step_mm) + 1)


def _compute_interpolation_weights(offsets_mm: np.ndarray, target_offsets_mm: np.ndarray) -> list[tuple[int, float]]:
    """Return the lower slice index and the upper slice's weight for each target offset. The weight is 0 on a slice."""
    indices = np.interp(target_offsets_mm, offsets_mm, np.arange(len(offsets_mm)))
    indices = np.where(np.abs(indices - np.rint(indices)) < 0.01, np.rint(indices), indices.round(2))
    return [(int(index), float(index % 1)) for index in indices]


def interpolate_slices(slices: np.ndarray, offsets_mm: np.ndarray, target_offsets_mm: np.ndarray) -> np.ndarray:
    """Return `slices`, located at `offsets_mm`, interpolated linearly at `target_offsets_mm`."""
    output = np.empty((len(target_offsets_mm), *slices.shape[1:]), slices.dtype)
    for plane, (lower_index, weight) in zip(
        output, _compute_interpolation_weights(offsets_mm, target_offsets_mm), strict=True
    ):
        interpolated = (
            slices[lower_index] * np.float32(1 - weight) + slices[lower_index + 1] * np.float32(weight)
            if weight
            else None
        )
        plane[...] = (
            slices[lower_index] if interpolated is None else _round_values_for_dtype(interpolated, slices.dtype)
        )
    return output


def interpolate_shapes(coverage: np.ndarray, offsets_mm: np.ndarray, target_offsets_mm: np.ndarray) -> np.ndarray:
    """Return `coverage`, with values from 0 to 1, at `target_offsets_mm` by shape-based interpolation.

    Interpolating signed distances moves a contour linearly between slices, where `interpolate_slices` cross-fades it.
    """
    output = interpolate_slices(coverage, offsets_mm, target_offsets_mm)
    for plane, (lower_index, weight) in zip(
        output, _compute_interpolation_weights(offsets_mm, target_offsets_mm), strict=True
    ):
        if weight and all(
            0 < np.count_nonzero(neighbour >= 0.5) < neighbour.size
            for neighbour in coverage[lower_index : lower_index + 2]
        ):
            distance = (1 - weight) * _compute_contour_distance(
                coverage[lower_index]
            ) + weight * _compute_contour_distance(coverage[lower_index + 1])
            if distance.max() > 0:
                plane[...] = (distance + 0.5).clip(0, 1)
    return output


def _compute_contour_distance(coverage: np.ndarray) -> np.ndarray:
    """Return the signed distance to the contour in pixels, positive inside."""
    return coverage - 0.5 + compute_signed_distance(coverage >= 0.5)


def remove_slice_shear(slices: np.ndarray, translations: np.ndarray) -> np.ndarray:
    """Translate each slice by its non-negative (y, x) translation in pixels, into an array that contains them all."""
    height, width = slices.shape[1:]
    fill = slices.min()
    output = np.full((len(slices), *(np.ceil(translations.max(axis=0)).astype(int) + np.array([height, width]))), fill)
    for plane, source, translation in zip(output, slices, translations, strict=True):
        translated = source.astype(np.float32)
        for axis, fraction in enumerate(translation % 1):
            if fraction:
                padded = np.moveaxis(translated, axis, 0)
                padded = np.pad(padded, [(1, 1), (0, 0)], "edge")
                translated = np.moveaxis(
                    padded[:-1] * np.float32(fraction) + padded[1:] * np.float32(1 - fraction), 0, axis
                )
        y, x = translation.astype(int)
        plane[y : y + translated.shape[0], x : x + translated.shape[1]] = _round_values_for_dtype(
            translated, slices.dtype
        )
    return output


def _round_values_for_dtype(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return values if dtype.kind == "f" else np.rint(values)
