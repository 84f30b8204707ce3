from itertools import combinations

import numpy as np
import pytest
from scipy import ndimage

from SynthRegLib.grid.warp import Warp
from SynthRegLib.similarity.descriptors import GradientOrientation, LocalCorrelation, Mind
from SynthRegLib.similarity.image_metric import ImageMetric
from SynthRegLib.similarity.linearization import SYMMETRIC_INDICES, linearize_cost
from SynthRegLib.similarity.mind import compute_mind
from Testing.oblique import make_oblique_grid
from Testing.textures import GRIDS, make_masked_image, make_texture


@pytest.mark.parametrize("shape", [(7, 53, 11), (1, 9, 30), (7, 115, 105), (1, 300, 280)])
def test_compute_mind_matches_reference_implementation(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    offsets = [sign * axis for axis in np.eye(3) for sign in (1, -1)]
    neighbours = [ndimage.shift(image, offset, order=0, mode="nearest") for offset in offsets]
    squares = [(neighbours[a] - neighbours[b]) ** 2 for a, b in combinations(range(6), 2) if a // 2 != b // 2]
    distances = np.stack([ndimage.uniform_filter(square, 3, mode="nearest") for square in squares], axis=-1)
    excess = (distances - distances.min(-1, keepdims=True)) / (distances.mean(-1, keepdims=True) + 0.2**2)
    np.testing.assert_allclose(compute_mind(image, 0.2)[..., :12], 255 / (1 + excess + excess**2 / 2), atol=0.6)


@pytest.mark.parametrize(("stride", "row_step"), [(1, 1), (3, 1), (4, 2)])
def test_linearize_cost_matches_reference_implementation(stride, row_step):
    rng, grid = np.random.default_rng(0), make_oblique_grid((9, 7, 5))
    fixed, moving = rng.integers(256, size=(2, *grid.shape, 16), dtype=np.uint8)
    voxel_weights, weights, tolerances = rng.random(grid.shape), rng.random(16), rng.random(16) + 0.1
    actual = linearize_cost(fixed, moving, voxel_weights, grid, stride, weights, tolerances, row_step)

    voxel_weights = voxel_weights * row_step * (np.indices(grid.shape)[:2].sum(axis=0) % row_step == 0)
    residual, mean = (moving / 255 - fixed / 255), (moving / 255 + fixed / 255) / 2
    gradients = [ndimage.correlate1d(mean, [-0.5, 0, 0.5], a, mode="nearest") / grid.spacing_mm[a] for a in range(3)]
    robust_weights = voxel_weights[..., None] * weights / (1 + (residual / tolerances) ** 2)
    products = [
        *(gradient * residual for gradient in gradients),
        *(gradients[a] * gradients[b] for a, b in SYMMETRIC_INDICES),
        residual**2,
    ]
    voxel_components = [(robust_weights * product).sum(-1) for product in products]
    interpolation_weights = [
        np.maximum(1 - np.abs(np.arange(size) / stride - np.arange(node_count)[:, None]), 0) / stride
        for size, node_count in zip(grid.shape, actual.grid.shape, strict=True)
    ]
    np.testing.assert_allclose(
        actual.components, np.einsum("tkji,ak,bj,ci->tabc", voxel_components, *interpolation_weights), atol=1e-4
    )


@pytest.mark.parametrize(
    ("descriptor", "change_contrast"),
    [(Mind(1), np.negative), (GradientOrientation(1), np.negative), (LocalCorrelation(1), lambda array: array / 3)],
)
def test_descriptor_is_invariant_to_its_contrast_change(descriptor, change_contrast):
    grid = GRIDS[3]
    texture = make_texture(grid)

    def compute_dissimilarity(other):
        return (
            ImageMetric(make_masked_image(texture), make_masked_image(other), grid, [descriptor])
            .linearize(Warp(), 4)
            .cost.sum()
        )

    assert compute_dissimilarity(
        texture.with_array(0.5 + change_contrast(texture.array - 0.5))
    ) < 0.01 * compute_dissimilarity(make_texture(grid, seed=1))


def test_pathway_weights_scale_only_their_lanes():
    rng, grid = np.random.default_rng(0), make_oblique_grid((9, 7, 5))
    images = rng.integers(256, size=(2, *grid.shape, 16), dtype=np.uint8)
    confidence, lanes = rng.random((2, *grid.shape), np.float32), np.eye(16)

    def linearize(voxel_weights, lane_weights, *arguments):
        return linearize_cost(*images, voxel_weights, grid, 2, lane_weights, np.ones(16), 1, *arguments).components

    expected = linearize(np.ones(grid.shape), lanes[:14].sum(axis=0)) + sum(map(linearize, confidence, lanes[14:]))
    np.testing.assert_allclose(linearize(np.ones(grid.shape), np.ones(16), confidence), expected, atol=1e-4)
