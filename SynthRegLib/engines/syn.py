"""Symmetric normalization (Avants et al. 2008): both images are deformed to a midpoint space."""

from collections.abc import Sequence

import numpy as np

from SynthRegLib.engines.engine import PyramidEngine
from SynthRegLib.engines.pyramid import iterate_pyramid
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.field_operations import compose_fields, invert_field, resample_field
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.smooth import apply_gaussian_filter
from SynthRegLib.grid.warp import Warp
from SynthRegLib.similarity.descriptors import LocalCorrelation
from SynthRegLib.similarity.image_metric import ImageMetric, erode_fov_weights
from SynthRegLib.similarity.linearization import make_node_grid
from SynthRegLib.similarity.masked_image import MaskedImage
from SynthRegLib.similarity.mutual_information import compute_mutual_information_gradient

_ITERATIONS = (2, 8, 12)  # at the working spacing, at twice that, and at each coarser level
_STRIDE = 2  # the node spacing of the field, in voxels
_STEP_VOXELS = 0.25  # the maximum displacement of either image in one iteration
_UPDATE_SIGMA_NODES, _FIELD_SIGMA_NODES = 2.5, 0.45


class SynEngine(PyramidEngine):
    level_iterations = _ITERATIONS

    def register_levels(self, fixed: MaskedImage, moving: MaskedImage, levels: Sequence[tuple[Grid, int]]) -> Field:
        use_mutual_information = self.similarity == "mi" or (self.similarity == "auto" and not self.is_monomodal)
        to_fixed, to_moving = _optimize_halfway_fields(fixed, moving, levels, use_mutual_information)
        return compose_fields(to_moving, invert_field(to_fixed))


def compute_halfway_fields(
    fixed: MaskedImage, moving: MaskedImage, grid: Grid, use_mutual_information: bool
) -> tuple[Field, Field]:
    """Return the fields from the midpoint to `fixed` and to `moving`. Swapping the images swaps the fields."""
    return _optimize_halfway_fields(fixed, moving, list(iterate_pyramid(grid, _ITERATIONS)), use_mutual_information)


def _optimize_halfway_fields(
    fixed: MaskedImage, moving: MaskedImage, levels: Sequence[tuple[Grid, int]], use_mutual_information: bool
) -> tuple[Field, Field]:
    fields = [Field.zeros(levels[-1][0].make_subgrid(0, (1, 1, 1)))] * 2
    compute_ascent = _compute_information_ascent if use_mutual_information else _compute_correlation_ascent
    for level_grid, iteration_count in levels:
        metric = ImageMetric(fixed, moving, level_grid, [LocalCorrelation(1)])
        fields = [resample_field(field, make_node_grid(level_grid, _STRIDE)) for field in fields]
        step_mm, previous = _STEP_VOXELS * level_grid.spacing_mm.max(), None
        for _ in range(iteration_count):
            ascent = compute_ascent(metric, *(Warp(field=field) for field in fields))
            update = apply_gaussian_filter(ascent, _UPDATE_SIGMA_NODES)
            if previous is not None and (update * previous).sum() < 0:  # the previous step overshot
                step_mm /= 2
            max_norm = max(fields[0].with_vectors(update).compute_magnitudes_mm().max(), 1e-12)
            previous, scale = update, np.float32(step_mm / max_norm)
            composed = (
                compose_fields(field, field.with_vectors(sign * scale * update))
                for field, sign in zip(fields, (-1, 1), strict=True)
            )
            fields = [
                field.with_vectors(apply_gaussian_filter(field.vectors, _FIELD_SIGMA_NODES)) for field in composed
            ]
    return fields[0], fields[1]


def _compute_correlation_ascent(metric: ImageMetric, to_fixed: Warp, to_moving: Warp) -> np.ndarray:
    return -np.moveaxis(metric.linearize(to_moving, _STRIDE, to_fixed).gradient, 0, -1)


def _compute_information_ascent(metric: ImageMetric, to_fixed: Warp, to_moving: Warp) -> np.ndarray:
    sides = list(zip(metric.images, (to_fixed, to_moving), strict=True))
    fixed, moving = (resample_volume(image.intensity, metric.grid, warp).array for image, warp in sides)
    fixed_mask, moving_mask = (resample_volume(image.fov_mask, metric.grid, warp, 0).array for image, warp in sides)
    gradient = compute_mutual_information_gradient(fixed, moving, erode_fov_weights(fixed_mask * moving_mask))
    node_gradient = apply_gaussian_filter(gradient, _STRIDE / 2, _STRIDE)
    padding = np.subtract(make_node_grid(metric.grid, _STRIDE).shape, node_gradient.shape[:3])
    return np.pad(node_gradient, [(0, width) for width in (*padding, 0)], "edge")
