"""Exhaustive translation search, by FFT cross-correlation of descriptors."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.warp import Warp
from SynthRegLib.kernels.threads import get_thread_count
from SynthRegLib.similarity.descriptors import estimate_noise
from SynthRegLib.similarity.masked_image import MaskedImage
from SynthRegLib.similarity.mind import MIND_CHANNEL_COUNT, compute_mind

# The minimum overlap of a candidate translation, as a fraction of the smaller image's voxel count.
_MIN_OVERLAP_FRACTION = 0.3
_FOV, _ENERGY, _CONFLICT, _DESCRIPTORS = 0, 1, 2, 3  # channel indices of an image's feature array
_AIR_THRESHOLD, _TISSUE_THRESHOLD = 0.05, 0.2


@dataclass(frozen=True, eq=False)
class ScoredTransform:
    linear: np.ndarray
    score: float
    """The descriptor correlation times the overlap fraction of the smaller image, with a penalty for tissue in air."""


class TranslationSearch:
    def __init__(self, fixed: MaskedImage, moving: MaskedImage, grid: Grid, ct_index: int | None) -> None:
        """Initialize the search on `grid`, which spans `fixed`.

        `ct_index` is 0 if `fixed` is a CT and 1 if `moving` is a CT. The CT's air must not overlap tissue.
        """
        self._grid, self._ct_index = grid, ct_index
        self._moving = moving.downsample(grid.spacing_mm.max())
        self._fixed_channels = self._compute_channels(fixed.resample(grid, Warp()), 0)
        self._spectra: dict[tuple[int, ...], np.ndarray] = {}

    def find_best_translations(self, rotation: np.ndarray, count: int) -> list[ScoredTransform]:
        """Return the `count` best distinct transforms that combine the 4 x 4 `rotation` with a translation."""
        start_index, moving_channels = self._compute_moving_channels(rotation)
        scores = self._score_all_translations(moving_channels)
        wraparound_index = (np.array(scores.shape) + self._grid.shape - moving_channels.shape[1:]) / 2
        candidates = []
        for _ in range(count):
            peak = np.array(np.unravel_index(scores.argmax(), scores.shape))
            translation = np.eye(4)
            translation[:3, 3] = self._grid.get_physical_points(start_index) - self._grid.get_physical_points(
                peak - scores.shape * (peak > wraparound_index)
            )
            candidates.append(ScoredTransform(rotation @ translation, float(scores[*peak])))
            scores[
                np.ix_(*((index + np.arange(-3, 4)) % size for index, size in zip(peak, scores.shape, strict=True)))
            ] = 0
        return candidates

    def score_transform(self, linear: np.ndarray) -> ScoredTransform:
        """Return the fixed-to-moving matrix `linear` with its score."""
        start_index, moving_channels = self._compute_moving_channels(linear)
        start, stop = np.maximum(start_index, 0), np.minimum(start_index + moving_channels.shape[1:], self._grid.shape)
        if np.any(start >= stop):
            return ScoredTransform(linear, 0.0)
        fixed_overlap, moving_overlap = (
            self._fixed_channels[:, *map(slice, start, stop)],
            moving_channels[:, *map(slice, start - start_index, stop - start_index)],
        )
        return ScoredTransform(
            linear,
            float(
                self._combine_terms(
                    _compute_score_terms(fixed_overlap, moving_overlap).sum(axis=(1, 2, 3)), moving_channels
                )
            ),
        )

    def _compute_moving_channels(self, linear: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        corners = self._grid.get_continuous_indices(
            Warp(linear).to_fixed(self._moving.intensity.grid.get_corner_points())
        )
        start_index = np.rint(corners.min(axis=0)).astype(int)
        grid = self._grid.make_subgrid(start_index, np.rint(corners.max(axis=0)) - start_index + 1)
        return start_index, self._compute_channels(self._moving.resample(grid, Warp(linear)), 1)

    def _compute_channels(self, image: MaskedImage, image_index: int) -> np.ndarray:
        intensity, fov_mask = image.intensity.array, image.fov_mask.array > 0.9
        descriptors = np.moveaxis(
            compute_mind(intensity, estimate_noise(intensity, fov_mask))[..., :MIND_CHANNEL_COUNT], -1, 0
        ).astype(np.float32, order="C")
        descriptors -= descriptors.mean(axis=0)
        descriptors *= fov_mask / np.float32(255)
        # Subtract the image-wide mean: a global effect, such as thick slices, has no information about position.
        informative = np.abs(descriptors).max(axis=0) > 0.05
        descriptors -= descriptors.sum(axis=(1, 2, 3), keepdims=True) / (int(informative.sum()) or 1) * informative
        conflict_mask = intensity < _AIR_THRESHOLD if image_index == self._ct_index else intensity > _TISSUE_THRESHOLD
        auxiliary_channels = [
            fov_mask,
            (descriptors**2).sum(axis=0),
            conflict_mask & fov_mask & (self._ct_index is not None),
        ]
        return np.concatenate([auxiliary_channels, descriptors], dtype=np.float32)

    def _score_all_translations(self, moving_channels: np.ndarray) -> np.ndarray:
        """Return the score of each translation. Only translations with insufficient overlap wrap around in the FFT."""
        sizes = np.array([self._fixed_channels.shape[1:], moving_channels.shape[1:]])
        min_shape = sizes.sum(axis=0) - 1 - (_MIN_OVERLAP_FRACTION / 2 * sizes.min(axis=0)).astype(int)
        shape = next((cached_shape for cached_shape in self._spectra if all(cached_shape >= min_shape)), None)
        with fft.set_workers(get_thread_count()):
            if shape is None:
                shape = tuple(fft.next_fast_len(int(size), real=True) for size in min_shape)
                self._spectra = {shape: fft.rfftn(self._fixed_channels, shape)}
            spectra = fft.rfftn(moving_channels, shape)
            sums = fft.irfftn(_compute_score_terms(self._spectra[shape], np.conj(spectra, out=spectra)), shape)
        return self._combine_terms(sums, moving_channels)

    def _combine_terms(self, sums: np.ndarray, moving_channels: np.ndarray) -> np.ndarray:
        cross_term, overlap, fixed_energy, moving_energy, conflict = sums
        smaller_voxel_count = max(min(self._fixed_channels[_FOV].sum(), moving_channels[_FOV].sum()), 1)
        min_energy = 0.05 * min(self._fixed_channels[_ENERGY].sum(), moving_channels[_ENERGY].sum()) + 1e-6
        correlation = cross_term / np.sqrt(np.maximum(fixed_energy, min_energy) * np.maximum(moving_energy, min_energy))
        overlap_fraction = (overlap - 2 * conflict) / smaller_voxel_count
        return np.where(
            overlap > _MIN_OVERLAP_FRACTION * smaller_voxel_count, correlation * overlap_fraction.clip(0, 1), 0
        )


def _compute_score_terms(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """Return the five terms of a score, from two feature arrays or from their spectra."""
    cross_term = np.einsum("c...,c...->...", fixed[_DESCRIPTORS:], moving[_DESCRIPTORS:])
    pairs = ((_FOV, _FOV), (_ENERGY, _FOV), (_FOV, _ENERGY), (_CONFLICT, _CONFLICT))
    return np.stack(
        [cross_term, *(fixed[fixed_channel] * moving[moving_channel] for fixed_channel, moving_channel in pairs)]
    )
