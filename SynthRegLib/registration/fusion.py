"""Dual-core deformation fusion (Cao et al. 2016, Algorithm 1), around any engine."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np

from SynthRegLib.engines.engine import Engine
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.field_operations import compose_fields, resample_field
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.smooth import apply_gaussian_filter
from SynthRegLib.grid.warp import Warp
from SynthRegLib.progress import Progress
from SynthRegLib.registration.deformable_stage import finalize_warp, get_search_range_mm
from SynthRegLib.registration.methods import METHODS
from SynthRegLib.registration.state import PipelineState
from SynthRegLib.similarity.masked_image import MaskedImage

_CONVERGED_STEP_VOXELS = 0.1

type RegisterFunction = Callable[[MaskedImage, MaskedImage, Grid], Field]


def run_fusion(state: PipelineState, progress: Progress) -> PipelineState:
    """Run the method's engine on each pathway. With no pathway it runs on the real scans, by default once."""
    pair, options, fixed, moving = state.pair, state.options, state.pair.fixed, state.pair.moving
    engine: Engine = resolve_name(METHODS[options.method].engine)(
        similarity=options.similarity,
        subvoxel=options.subvoxel,
        search_mm=get_search_range_mm(pair.grid, options.search_mm),
        is_monomodal=pair.is_monomodal or state.pathways != "none",
        voxel_mm=pair.voxel_mm,
        levels=(pair.schedule.coarse, pair.schedule.fine),
        pathway_weights=pair.get_pathway_weights("both"),
    )

    def select_synthetic_image(image: MaskedImage) -> MaskedImage:
        return image if engine.uses_real_images else MaskedImage(image.synthetic or image.intensity, image.fov_mask)

    candidates = (
        (replace(fixed, synthetic=None), select_synthetic_image(moving)),
        (select_synthetic_image(fixed), replace(moving, synthetic=None)),
    )
    weights = pair.get_pathway_weights(state.pathways)
    pathways = [images for images, weight in zip(candidates, weights, strict=True) if weight]
    iterations = options.fusion_iterations or (engine.default_fusion_iterations if pathways else 1)
    warp = fuse_pathways(
        engine.register_images,
        pathways or [(fixed, moving)],
        pair.grid,
        state.initial,
        iterations,
        progress,
        refine=engine.refine_alignment,
        sigma_nodes=engine.fusion_sigma_nodes,
    )
    return replace(state, warp=finalize_warp(warp))


def fuse_pathways(
    register: RegisterFunction,
    pathways: Sequence[tuple[MaskedImage, MaskedImage]],
    grid: Grid,
    start: Warp,
    max_iterations: int,
    progress: Progress,
    *,
    refine: RegisterFunction | None = None,
    sigma_nodes: float = 0.0,
) -> Warp:
    """Register each pair in `pathways`, average the fields (eq. 6), compose, and repeat until the change is small.

    An engine regularizes only the increment that it returns, whereas eq. 3 regularizes the total field. Each iteration
    after the first therefore starts from the accumulated field smoothed by a Gaussian of `sigma_nodes`, and restores
    only the detail that the images support. Those iterations call `refine`, which defaults to `register`.
    """
    warp = start
    for iteration in range(max_iterations):
        base = warp.field
        if base and iteration and sigma_nodes:
            base = base.with_vectors(apply_gaussian_filter(base.vectors, sigma_nodes))
        register_pair = refine if refine and iteration else register
        fields: list[Field] = []
        for fixed, moving in pathways:
            progress("Registering", (iteration + len(fields) / len(pathways)) / max_iterations)
            fields.append(register_pair(fixed, moving.resample(grid, Warp(warp.linear, base)), grid))
        step = fields[0].with_vectors(np.mean([field.vectors for field in fields], axis=0))
        total = compose_fields(base, step) if base else step
        # `step` also restores what the smoothing removed, so convergence is tested on the net change.
        previous_vectors = resample_field(warp.field, total.grid).vectors if warp.field else 0
        change_mm = total.with_vectors(total.vectors - previous_vectors).compute_magnitudes_mm().mean()
        warp = Warp(warp.linear, total)
        if change_mm < _CONVERGED_STEP_VOXELS * grid.spacing_mm.max():
            break
    return warp
