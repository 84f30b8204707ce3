"""Dual-core fusion against a known warp."""

import numpy as np
import pytest

from SynthRegLib.engines.demons import DemonsEngine
from SynthRegLib.engines.syn import SynEngine
from SynthRegLib.grid.warp import Warp
from SynthRegLib.progress import ignore_progress
from SynthRegLib.registration.fusion import fuse_pathways
from Testing.textures import (
    GRIDS,
    compute_error_mm,
    make_masked_image,
    make_sinusoidal_warp,
    make_texture,
    resample_with_scipy,
)

GRID = GRIDS[2]


def make_pathway(true_warp, seed):
    """Return a fixed and a moving image. An unrelated texture in the moving image simulates synthesis error."""
    texture, synthesis_error = make_texture(GRID, seed), make_texture(GRID, seed + 10)
    moving = texture.with_array(np.float32(0.6 * texture.array + 0.4 * synthesis_error.array))
    return make_masked_image(resample_with_scipy(texture, true_warp)), make_masked_image(moving)


@pytest.mark.parametrize("engine_class", [DemonsEngine, SynEngine])
def test_fusion_smoothing_and_a_second_pathway_each_reduce_the_error(engine_class):
    engine, true_warp = engine_class(is_monomodal=True), make_sinusoidal_warp(GRID, 2)
    pathways = [make_pathway(true_warp, seed) for seed in (0, 1)]
    regularization = {"refine": engine.refine_alignment, "sigma_nodes": engine.fusion_sigma_nodes}

    def measure_error_mm(selected_pathways, **options):
        warp = fuse_pathways(engine.register_images, selected_pathways, GRID, Warp(), 3, ignore_progress, **options)
        return compute_error_mm(warp, true_warp, GRID)

    error_mm = measure_error_mm(pathways, **regularization)
    assert error_mm < measure_error_mm(pathways)
    assert error_mm < measure_error_mm(pathways[:1], **regularization)
