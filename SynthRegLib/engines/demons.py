"""Multi-resolution diffeomorphic Demons (Vercauteren et al. 2009), with symmetric forces."""

from collections.abc import Sequence

import numpy as np

from SynthRegLib.engines.engine import PyramidEngine
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.field_operations import compose_fields, integrate_velocity, resample_field
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.smooth import apply_gaussian_filter
from SynthRegLib.grid.warp import Warp
from SynthRegLib.similarity.descriptors import SIMILARITIES, LocalCorrelation
from SynthRegLib.similarity.image_metric import ImageMetric
from SynthRegLib.similarity.linearization import make_node_grid
from SynthRegLib.similarity.masked_image import MaskedImage

_STRIDE = 2  # the node spacing of the field, in voxels
_UPDATE_SIGMA_NODES, _FIELD_SIGMA_NODES = 2.0, 0.5
_MAX_STEP_VOXELS = 1.5


class DemonsEngine(PyramidEngine):
    level_iterations = (2, 8, 10)

    def register_levels(self, fixed: MaskedImage, moving: MaskedImage, levels: Sequence[tuple[Grid, int]]) -> Field:
        field = Field.zeros(levels[-1][0].make_subgrid(0, (1, 1, 1)))
        descriptor = LocalCorrelation(20) if self.is_monomodal else SIMILARITIES["mind"]
        for level_grid, iteration_count in levels:
            metric = ImageMetric(fixed, moving, level_grid, [descriptor])
            field = resample_field(field, make_node_grid(level_grid, _STRIDE))
            damping = np.float32(1 / (2 * _MAX_STEP_VOXELS * level_grid.spacing_mm.max()) ** 2)
            for _ in range(iteration_count):
                terms = metric.linearize(Warp(field=field), _STRIDE)
                # Thirion's force is a ratio. Smoothing both parts separately weights edges above flat, noisy tissue.
                numerator = apply_gaussian_filter(np.moveaxis(terms.gradient, 0, -1), _UPDATE_SIGMA_NODES)
                curvature = terms.hessian[:3].sum(axis=0) + damping * terms.cost
                offset = np.float32(0.05 * curvature.mean() + 1e-12)
                denominator = apply_gaussian_filter(curvature, _UPDATE_SIGMA_NODES) + offset
                velocity = field.with_vectors(numerator * (-2 / denominator)[..., None])
                field = compose_fields(field, integrate_velocity(velocity))
                field = field.with_vectors(apply_gaussian_filter(field.vectors, _FIELD_SIGMA_NODES))
        return field
