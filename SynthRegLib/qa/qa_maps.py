"""Computes the maps from which QA evaluates a warp without reference contours."""

from dataclasses import replace

import numpy as np

from SynthRegLib.engines.elastic import ResolutionLevel
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.field_operations import resample_field
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.smooth import apply_gaussian_filter
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.qa.criteria import QaMaps
from SynthRegLib.registration.deformable_stage import register_level
from SynthRegLib.registration.image_pair import ImagePair
from SynthRegLib.registration.solution import Solution
from SynthRegLib.similarity.descriptors import Mind
from SynthRegLib.similarity.image_metric import ImageMetric
from SynthRegLib.similarity.linearization import make_node_grid
from SynthRegLib.similarity.mind import MIND_CHANNEL_COUNT

_SPACING_FACTOR, _ITERATIONS, _STRIDE = 1.7, 6, 3


def compute_qa_maps(solution: Solution, jacobian: Volume) -> QaMaps:
    """Return the QA maps of `solution`, computed by continuing the registration with each pathway separately.

    The residual displacement is the distance from the solution to the pathways' mean, and the disagreement is the
    distance between the pathways.
    """
    pair, warp, fine = solution.pair, solution.warp, solution.pair.schedule.fine
    grid = pair.grid.scale_spacing(_SPACING_FACTOR)
    level = ResolutionLevel(fine.descriptors, replace(fine.elastic, iterations=_ITERATIONS, stride=_STRIDE))
    nodes = make_node_grid(grid, _STRIDE)

    def get_node_vectors(source: Warp) -> np.ndarray:
        return (resample_field(source.field, nodes) if source.field else Field.zeros(nodes)).vectors

    def compute_magnitudes(vectors: np.ndarray) -> Volume:
        return resample_volume(Volume(Field(vectors, nodes).compute_magnitudes_mm(), nodes), pair.grid)

    pathways = ("ct", "mr") if pair.fixed.synthetic else ("none",)
    fields = [get_node_vectors(register_level(pair, grid, warp, level, pathway)) for pathway in pathways]
    return QaMaps(
        overlap=solution.overlap,
        jacobian=jacobian,
        residual_mm=compute_magnitudes(np.mean(fields, axis=0) - get_node_vectors(warp)),
        disagreement_mm=compute_magnitudes(fields[0] - fields[1]) if len(fields) == 2 else None,
        dissimilarity=_compute_dissimilarity(pair, warp),
    )


def _compute_dissimilarity(pair: ImagePair, warp: Warp) -> Volume:
    """Return 1 minus the descriptors' local correlation: 0 for identical images, and 1 for unrelated tissue."""
    grid = pair.grid.scale_spacing(2)
    *descriptors, weights = ImageMetric(pair.fixed, pair.moving, grid, [Mind(1)]).compute_descriptors(warp)
    fixed, moving = (array[..., :MIND_CHANNEL_COUNT].astype(np.float32) for array in descriptors)

    def compute_covariance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        mean_product = np.einsum("...c->...", first) * np.einsum("...c->...", second) / MIND_CHANNEL_COUNT
        return apply_gaussian_filter(weights * (np.einsum("...c,...c->...", first, second) - mean_product), 2)

    variance = compute_covariance(fixed, fixed) + compute_covariance(moving, moving)
    return resample_volume(
        Volume((variance - 2 * compute_covariance(fixed, moving)) / (variance + 1e-3), grid), pair.grid
    )
