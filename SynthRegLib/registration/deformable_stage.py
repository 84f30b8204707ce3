"""The default deformable stages: belief propagation for large motion, then coarse and fine elastic registration."""

from dataclasses import replace

import numpy as np

from SynthRegLib.engines.csbp import run_belief_propagation
from SynthRegLib.engines.elastic import ResolutionLevel, run_elastic_registration
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.field_operations import taper_field
from SynthRegLib.grid.folding_correction import remove_folding
from SynthRegLib.grid.geometry import Grid, find_nearest_rotation, transform_points
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.smooth import apply_gaussian_filter
from SynthRegLib.grid.warp import Warp
from SynthRegLib.preprocessing.preprocessed_image import TISSUE_THRESHOLD
from SynthRegLib.progress import Progress, ignore_progress, scale_progress
from SynthRegLib.registration.image_pair import ImagePair
from SynthRegLib.registration.parameters import DISCRETE_SEARCH
from SynthRegLib.registration.state import PipelineState
from SynthRegLib.registration.stiffness import create_stiffness_model
from SynthRegLib.registration.synthesis_stage import detect_monomodal_pair
from SynthRegLib.similarity.descriptors import Mind, make_pathway_descriptors
from SynthRegLib.similarity.image_metric import ImageMetric

_MIN_BODY_NODES = 50


def get_search_range_mm(grid: Grid, search_mm: float | None) -> float:
    """Return the displacement search range in millimetres for `grid`, unless `search_mm` overrides it.

    Breathing and bladder filling displace tissue by up to about 30 mm. A small scan gets a smaller range.
    """
    return search_mm or min(32.0, 0.15 * grid.extent_mm.max())


def run_discrete_search(state: PipelineState, progress: Progress) -> PipelineState:
    """Create `state.pair`, estimate large displacements by belief propagation, and detect a monomodal pair."""
    progress("Searching for large motion", 0)
    pair, linear = ImagePair.from_overlap(*state.scans, state.initial), state.initial.linear
    metric = ImageMetric(pair.fixed, pair.moving, pair.grid.scale_spacing(2), [Mind(1)])
    search_mm = get_search_range_mm(pair.grid, state.options.search_mm)
    field = run_belief_propagation(metric, Warp(linear), search_mm, DISCRETE_SEARCH[pair.grid.dimension])
    warp = Warp(linear, field.with_vectors(apply_gaussian_filter(field.vectors, 0.7)))
    organs = {
        role: mask
        for role, mask in state.constraints.organs.items()
        if state.options.rigid_prostate or role != "prostate"
    }
    pair = replace(pair, is_monomodal=detect_monomodal_pair(pair, warp))
    return replace(state, image_pair=replace(pair, stiffness_model=create_stiffness_model(pair, organs)), coarse=warp)


def run_coarse_elastic_stage(state: PipelineState, progress: Progress) -> PipelineState:
    pair, warp, level = state.pair, state.coarse, state.pair.schedule.coarse
    terms = [ImageMetric(pair.fixed, pair.moving, pair.grid.scale_spacing(2), level.descriptors)]
    for part in (scale_progress(progress, 0, 0.5), scale_progress(progress, 0.5, 1)):
        start = _factor_out_rotation(pair, warp)
        warp = run_elastic_registration(terms, start, level.elastic, pair.voxel_mm, pair.stiffness_model, part)
    return replace(state, coarse=_factor_out_rotation(pair, warp))


def run_training_alignment(state: PipelineState, progress: Progress) -> PipelineState:
    """Run the coarse elastic stage only if synthesis needs its result."""
    return state if state.pathways == "none" else run_coarse_elastic_stage(state, progress)


def run_fine_elastic_stage(state: PipelineState, progress: Progress) -> PipelineState:
    """Run the fine elastic stage with both pathways in one Gauss-Newton system.

    The system solves eq. 6 of Cao et al. with curvature as the weight.
    """
    pair, pathways, schedule = state.pair, state.pathways, state.pair.schedule
    warp = register_level(pair, pair.grid, state.coarse, schedule.fine, pathways, scale_progress(progress, 0, 0.6))
    if schedule.native and pair.native_spacing_mm < 0.9 * pair.grid.spacing_mm.max():
        grid = pair.grid.with_spacing(pair.native_spacing_mm)
        warp = register_level(pair, grid, warp, schedule.native, pathways, scale_progress(progress, 0.6, 1))
    return replace(state, warp=finalize_warp(warp))


def register_level(
    pair: ImagePair,
    grid: Grid,
    start: Warp,
    level: ResolutionLevel,
    pathways: str,
    progress: Progress = ignore_progress,
) -> Warp:
    descriptors = [*level.descriptors, *make_pathway_descriptors(pair.get_pathway_weights(pathways))]
    metric = ImageMetric(pair.fixed, pair.moving, grid, descriptors, row_step=level.row_step)
    return run_elastic_registration([metric], start, level.elastic, pair.voxel_mm, pair.stiffness_model, progress)


def finalize_warp(warp: Warp) -> Warp:
    """Return `warp` with a field that has no folding, and that tapers to 0 outside the overlap region."""
    return Warp(warp.linear, warp.field and remove_folding(taper_field(warp.field)))


def _factor_out_rotation(pair: ImagePair, warp: Warp) -> Warp:
    """Return a warp equivalent to `warp`, with the body's mean rotation moved from the field into `linear`.

    The elastic energy assumes small rotations.
    """
    if warp.field is None:
        return warp
    nodes = warp.field.grid
    fixed = nodes.get_voxel_centres()
    moving = transform_points(warp.linear, fixed + warp.field.to_lps())
    is_tissue = resample_volume(pair.fixed.intensity, nodes, fill=0).array > TISSUE_THRESHOLD
    is_body = is_tissue & (resample_volume(pair.moving.fov_mask, nodes, warp, 0).array > 0.5)
    if is_body.sum() < _MIN_BODY_NODES:
        return warp
    source, target, rigid = fixed[is_body], moving[is_body], np.eye(4)
    covariance = (target - target.mean(axis=0)).T @ (source - source.mean(axis=0))
    rigid[:3, :3] = find_nearest_rotation(covariance + 1e-6 * np.eye(3))
    rigid[:3, 3] = target.mean(axis=0) - rigid[:3, :3] @ source.mean(axis=0)
    if np.linalg.det(rigid) < 0:
        return warp
    return Warp(rigid, Field.from_lps(transform_points(np.linalg.inv(rigid), moving) - fixed, nodes))
