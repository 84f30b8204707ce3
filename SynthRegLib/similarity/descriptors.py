"""Encodes each similarity measure as a descriptor in uint8 lanes, so that all use one sum of squared differences."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from SynthRegLib.grid.smooth import apply_gaussian_filter
from SynthRegLib.kernels.jit import compile_kernel
from SynthRegLib.kernels.simd import LANE_COUNT
from SynthRegLib.kernels.threads import parallel_for
from SynthRegLib.similarity.linearization import SYMMETRIC_INDICES
from SynthRegLib.similarity.mind import MIND_CHANNEL_COUNT, compute_mind

_MIN_NOISE = 0.002


@dataclass(frozen=True)
class Descriptor(ABC):
    """A weighted similarity measure. The descriptors of one `ImageMetric` must use different lanes."""

    weight: float
    tolerance: float = 0.5
    """The difference, from 0 to 1, above which a voxel probably shows a structure that only one scan has."""
    lanes: range = range(MIND_CHANNEL_COUNT)
    synthetic_side: int | None = None
    """The image, 0 for fixed and 1 for moving, whose synthetic intensity is described instead of its real one."""

    @abstractmethod
    def write_lanes(self, intensity: np.ndarray, noise: float, out: np.ndarray) -> np.ndarray:
        """Write the descriptor of `intensity` to the `lanes` of `out`, shaped (z, y, x, 16), and return the result."""


class Mind(Descriptor):
    """MIND-SSC (Heinrich et al. 2013). It replaces `out`, so it must be the first descriptor of a metric."""

    def write_lanes(self, intensity: np.ndarray, noise: float, out: np.ndarray) -> np.ndarray:
        return compute_mind(intensity, noise)


class GradientOrientation(Descriptor):
    """A descriptor of gradient orientation that is independent of the sign of the contrast.

    For unit gradients n and m, |n n' - m m'|^2 is 2 - 2 (n . m)^2.
    """

    def write_lanes(self, intensity: np.ndarray, noise: float, out: np.ndarray) -> np.ndarray:
        gradients = [
            np.gradient(intensity, axis=axis) if size > 1 else np.zeros_like(intensity)
            for axis, size in enumerate(intensity.shape)
        ]
        squared_norm = sum(gradient * gradient for gradient in gradients) + np.float32(noise**2 / 4)
        for lane, (row, column) in enumerate(SYMMETRIC_INDICES):
            entry = gradients[row] * gradients[column] / squared_norm
            out[..., lane] = 180 * entry if row == column else 127.5 + 254.5 * entry
        return out


@dataclass(frozen=True)
class LocalCorrelation(Descriptor):
    """The intensity with a local mean of 0 and variance of 1, whose mean squared difference is 2 - 2 NCC."""

    tolerance: float = 0.2
    lanes: range = range(12, 13)
    sigma_voxels: float = 1.3
    noise: float | None = None
    """The noise level below which contrast is ignored. With None, it is estimated from the image."""

    def write_lanes(self, intensity: np.ndarray, noise: float, out: np.ndarray) -> np.ndarray:
        high_pass = apply_gaussian_filter(intensity, self.sigma_voxels)
        np.subtract(intensity, high_pass, out=high_pass)
        variance = apply_gaussian_filter(high_pass * high_pass, self.sigma_voxels)
        arguments = high_pass.ravel(), variance.ravel(), np.float32((self.noise or noise) ** 2)
        column = out.reshape(-1, LANE_COUNT), self.lanes.start
        parallel_for(_standardize_values, intensity.size, *arguments, *column, operation_count=intensity.size // 4)
        return out


@dataclass(frozen=True)
class Intensity(Descriptor):
    """A descriptor that stores the intensity unchanged, for the sum of squared differences."""

    tolerance: float = 1.0
    lanes: range = range(13, 14)

    def write_lanes(self, intensity: np.ndarray, noise: float, out: np.ndarray) -> np.ndarray:
        out[..., self.lanes.start] = intensity * 255 + 0.5
        return out


# Each weight scales the cost of unrelated tissue to approximately its cost under MIND-SSC.
SIMILARITIES: dict[str, Descriptor] = {
    "mind": Mind(1, tolerance=0.3),
    "ncc": LocalCorrelation(20, sigma_voxels=5),  # a narrow window finds no match at a distance of a few voxels
    "go": GradientOrientation(2),
    "ssd": Intensity(100),
}


def make_pathway_descriptors(weights: tuple[float, float]) -> list[Descriptor]:
    """Return a descriptor for each non-zero weight. Pathway 0 compares images in the fixed scan's modality.

    A synthetic image has no noise, so both images of a pathway ignore the same low contrast.
    """
    return [
        LocalCorrelation(weight, 0.15, range(14 + index, 15 + index), 1 - index, sigma_voxels=2.2, noise=0.06)
        for index, weight in enumerate(weights)
        if weight
    ]


def estimate_noise(intensity: np.ndarray, fov_mask: np.ndarray) -> float:
    """Return the median absolute difference between voxels two columns apart, outside air."""
    rows, mask_rows = (array[::2, :: max(2, intensity.size // 200_000)] for array in (intensity, fov_mask))
    differences = np.abs(rows[..., 2:] - rows[..., :-2])[((mask_rows > 0.5) & (rows > 0.03))[..., 1:-1]]
    return max(float(np.median(differences)), _MIN_NOISE) if differences.size else _MIN_NOISE


@compile_kernel
def _standardize_values(
    start: int, stop: int, values: np.ndarray, variance: np.ndarray, min_variance: float, out: np.ndarray, lane: int
) -> None:
    codes = np.empty(1024, np.uint8)
    for first in range(start, stop, len(codes)):
        chunk, variances, column = values[first : min(first + len(codes), stop)], variance[first:], out[first:, lane]
        for n in range(len(chunk)):
            code = np.float32(128.5) + np.float32(50) * chunk[n] / np.sqrt(variances[n] + min_variance)
            codes[n] = np.uint8(np.int32(min(max(code, np.float32(0)), np.float32(255))))
        for n in range(len(chunk)):
            column[n] = codes[n]
