import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from SynthRegLib.engines.csbp import CsbpSettings, run_belief_propagation
from SynthRegLib.engines.demons import DemonsEngine
from SynthRegLib.engines.elastic import ElasticSettings, run_elastic_registration
from SynthRegLib.engines.linear import run_linear_registration
from SynthRegLib.engines.syn import SynEngine, compute_halfway_fields
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.folding_correction import compute_min_jacobians
from SynthRegLib.grid.warp import Warp
from SynthRegLib.progress import ignore_progress
from SynthRegLib.registration.fusion import fuse_pathways
from SynthRegLib.registration.parameters import get_schedule
from SynthRegLib.similarity.descriptors import GradientOrientation, Intensity, LocalCorrelation, Mind
from SynthRegLib.similarity.image_metric import ImageMetric
from Testing.textures import (
    GRIDS,
    compute_error_mm,
    make_masked_image,
    make_sinusoidal_warp,
    make_texture,
    resample_with_scipy,
)

NCC = LocalCorrelation(20)


def make_engine(engine_class, similarity="auto"):
    schedule = get_schedule(is_monomodal=True, dimension=3)
    return engine_class(
        similarity=similarity,
        subvoxel="continuous",
        search_mm=12,
        is_monomodal=True,
        voxel_mm=1.5,
        levels=(schedule.coarse, schedule.fine),
        pathway_weights=(0, 0),
    )


def run_elastic(fixed, moving, grid):
    settings = ElasticSettings(iterations=10, stiffness=0.06, bending=14)
    return run_elastic_registration([ImageMetric(fixed, moving, grid, [NCC])], Warp(), settings, 1.5).field


ENGINES = {
    "demons": make_engine(DemonsEngine).register_images,
    "syn": make_engine(SynEngine).register_images,
    "syn with mutual information": make_engine(SynEngine, "mi").register_images,
    "elastic": run_elastic,
}


@pytest.fixture(params=GRIDS.values(), ids=["3D", "2D"])
def grid(request):
    return request.param


@pytest.mark.parametrize("engine", ENGINES)
def test_engine_recovers_smooth_warp_without_folding(engine, grid):
    moving, true_warp = make_texture(grid), make_sinusoidal_warp(grid, 2)
    field = ENGINES[engine](make_masked_image(resample_with_scipy(moving, true_warp)), make_masked_image(moving), grid)
    assert compute_error_mm(Warp(field=field), true_warp, grid) < 0.25 * compute_error_mm(Warp(), true_warp, grid)
    assert compute_min_jacobians(field).min() > 0


@pytest.mark.parametrize("descriptor", [Intensity(100), NCC, GradientOrientation(2), Mind(1)])
def test_csbp_recovers_displacement_larger_than_texture_scale(descriptor, grid):
    moving, true_warp = make_texture(grid), make_sinusoidal_warp(grid, 1.5, shift_mm=8)
    metric = ImageMetric(
        make_masked_image(resample_with_scipy(moving, true_warp)), make_masked_image(moving), grid, [descriptor]
    )
    field = run_belief_propagation(metric, Warp(), 12, CsbpSettings())
    assert compute_error_mm(Warp(field=field), true_warp, grid) < 1.2


def test_csbp_truncated_regularizer_permits_sliding():
    grid = GRIDS[2]
    vectors = np.zeros((*grid.shape, 3), np.float32)
    vectors[:, :, :88, 1], vectors[:, :, 88:, 1] = 9, -9
    moving, true_warp = make_texture(grid), Warp(field=Field(vectors, grid))
    metric = ImageMetric(
        make_masked_image(resample_with_scipy(moving, true_warp)), make_masked_image(moving), grid, [Mind(1)]
    )

    def compute_csbp_error_mm(truncation_mm):
        field = run_belief_propagation(metric, Warp(), 12, CsbpSettings(weight=5, truncation_mm=truncation_mm))
        return compute_error_mm(Warp(field=field), true_warp, grid)

    assert compute_csbp_error_mm(2) < 0.3 < compute_csbp_error_mm(100)


def test_syn_swaps_halfway_fields_when_images_are_swapped():
    grid = GRIDS[2]
    first, second = (
        make_masked_image(make_texture(grid)),
        make_masked_image(resample_with_scipy(make_texture(grid), make_sinusoidal_warp(grid, 2))),
    )
    forward, backward = (compute_halfway_fields(*pair, grid, False) for pair in ((first, second), (second, first)))
    np.testing.assert_allclose(forward[0].vectors, backward[1].vectors, atol=0.01)


@pytest.mark.parametrize("affine", [False, True])
def test_register_linear_recovers_rotation_and_translation_with_inverted_contrast(affine, grid):
    linear = np.eye(4)
    linear[:3, :3] = Rotation.from_rotvec((0, 0, 0.03)).as_matrix() @ np.diag([1 + 0.03 * affine, 1, 1])
    linear[:3, 3] = grid.centre - linear[:3, :3] @ grid.centre + (1.5, -1, 0)
    moving = make_texture(grid)
    fixed = moving.with_array(1 - resample_with_scipy(moving, Warp(linear)).array)
    actual = run_linear_registration(
        ImageMetric(make_masked_image(fixed), make_masked_image(moving), grid, [Mind(1)]),
        np.eye(4),
        affine,
        30,
    )
    assert compute_error_mm(Warp(actual), Warp(linear), grid) < 0.1
    assert affine or actual[:3, :3] @ actual[:3, :3].T == pytest.approx(np.eye(3))


def test_fuse_pathways_averages_fields_composes_iterations_and_stops_on_convergence():
    grid, steps = GRIDS[2], iter([2, 4, 1, 1, 0, 0.01])

    def register_constant(fixed, moving, grid):
        return Field.from_lps(np.broadcast_to((next(steps), 0, 0), (*grid.shape, 3)), grid)

    pair = make_masked_image(make_texture(grid)), make_masked_image(make_texture(grid))
    warp = fuse_pathways(register_constant, [pair, pair], grid, Warp(), 10, ignore_progress)
    assert warp.to_moving(grid.centre) - grid.centre == pytest.approx((4.005, 0, 0), abs=1e-4)
