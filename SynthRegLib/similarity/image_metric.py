"""The weighted descriptor distance between two images on one grid, under any warp."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.smooth import apply_box_filter
from SynthRegLib.grid.warp import Warp
from SynthRegLib.kernels.simd import LANE_COUNT
from SynthRegLib.similarity.descriptors import Descriptor, estimate_noise
from SynthRegLib.similarity.linearization import Linearization, linearize_cost
from SynthRegLib.similarity.masked_image import MaskedImage

_FIXED, _MOVING = 0, 1
# The fraction of a voxel's neighbourhood outside the field of view at which the voxel's weight reaches 0.
_MAX_MASKED_FRACTION = 0.3


class ImageMetric:
    """An objective term that measures the descriptor distance between two images.

    Descriptors are computed after warping, so they rotate and stretch with the tissue.
    """

    def __init__(
        self,
        fixed: MaskedImage,
        moving: MaskedImage,
        grid: Grid,
        descriptors: Sequence[Descriptor],
        voxel_weights: np.ndarray | None = None,
        row_step: int = 1,
    ) -> None:
        """Initialize the metric on `grid`, which is also the grid of `voxel_weights`.

        `linearize` samples every `row_step`-th row of voxels.
        """
        self.grid, self._descriptors, self._voxel_weights, self._row_step = grid, descriptors, voxel_weights, row_step
        self.weights, self._tolerances = np.zeros(LANE_COUNT), np.ones(LANE_COUNT)
        for descriptor in descriptors:
            self.weights[descriptor.lanes], self._tolerances[descriptor.lanes] = descriptor.weight, descriptor.tolerance
        self.images = [image.downsample(grid.spacing_mm.max()) for image in (fixed, moving)]
        self._confidence: np.ndarray | None = None
        self._noise: dict[int, float] = {}

    @cached_property
    def _unwarped_fixed_descriptors(self) -> tuple[np.ndarray, np.ndarray]:
        return self._compute_image_descriptors(_FIXED, Warp())

    def compute_descriptors(
        self, warp: Warp, fixed_warp: Warp | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the fixed descriptors, the moving descriptors, and the weight of each voxel."""
        fixed, fixed_mask = (
            self._compute_image_descriptors(_FIXED, fixed_warp) if fixed_warp else self._unwarped_fixed_descriptors
        )
        moving, moving_mask = self._compute_image_descriptors(_MOVING, warp)
        weights = erode_fov_weights(np.multiply(moving_mask, fixed_mask, out=moving_mask))
        return fixed, moving, weights if self._voxel_weights is None else weights * self._voxel_weights

    def linearize(self, warp: Warp, stride: int, fixed_warp: Warp | None = None) -> Linearization:
        """Return the Gauss-Newton terms at `warp`, on nodes that are `stride` voxels apart."""
        arrays = self.compute_descriptors(warp, fixed_warp)
        if self._confidence is None:  # it is smooth, so the first warp is accurate enough for all iterations
            self._confidence = self._resample_confidence(warp)
        return linearize_cost(
            *arrays, self.grid, stride, self.weights, self._tolerances, self._row_step, self._confidence
        )

    def _resample_confidence(self, warp: Warp) -> np.ndarray | None:
        """Return the voxel weights of the two pathways' lanes, or None if no pathway has a confidence."""
        fixed, moving = (image.confidence for image in self.images)
        if not (fixed and moving and self.weights[-2:].any()):
            return None
        return np.stack([resample_volume(moving, self.grid, warp).array, resample_volume(fixed, self.grid).array])

    def _compute_image_descriptors(self, side: int, warp: Warp) -> tuple[np.ndarray, np.ndarray]:
        image = self.images[side]
        intensity = resample_volume(image.intensity, self.grid, warp).array
        fov_mask = resample_volume(image.fov_mask, self.grid, warp, 0).array
        if side not in self._noise:
            self._noise[side] = estimate_noise(intensity, fov_mask)
        out = np.zeros((*self.grid.shape, LANE_COUNT), np.uint8)
        for descriptor in self._descriptors:
            synthetic = image.synthetic if descriptor.synthetic_side == side else None
            source = resample_volume(synthetic, self.grid, warp).array if synthetic else intensity
            out = descriptor.write_lanes(source, self._noise[side], out)
        return out, fov_mask


def erode_fov_weights(fov_mask: np.ndarray) -> np.ndarray:
    """Return weights that reach 0 one voxel inside the edge of `fov_mask`, where descriptors would cross it."""
    weights = apply_box_filter(fov_mask, 1)
    weights *= 1 / _MAX_MASKED_FRACTION
    weights -= 1 / _MAX_MASKED_FRACTION - 1
    return weights.clip(0, 1, out=weights)
