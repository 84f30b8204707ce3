"""Runs a method's stages, and then applies the user's constraints."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.kernels.threads import limit_blas_threads
from SynthRegLib.progress import Progress, ignore_progress, scale_progress
from SynthRegLib.registration import deformable_stage, linear_stage
from SynthRegLib.registration.constraint_solver import apply_constraints
from SynthRegLib.registration.fusion import run_fusion
from SynthRegLib.registration.image_pair import preprocess_scans
from SynthRegLib.registration.methods import GIVEN_TRANSFORM, METHODS, SYNTHESIS_STAGES
from SynthRegLib.registration.options import Options
from SynthRegLib.registration.solution import Solution
from SynthRegLib.registration.state import Constraints, PipelineState
from SynthRegLib.registration.synthesis_stage import run_synthesis
from SynthRegLib.synthesis.model import Model

STAGES: dict[str, tuple[Callable[[PipelineState, Progress], PipelineState], float]] = {
    "given_transform": (linear_stage.adopt_given_transform, 1),
    "rigid": (linear_stage.run_rigid_stage, 3),
    "affine": (linear_stage.run_affine_stage, 2),
    "discrete_search": (deformable_stage.run_discrete_search, 1),
    "coarse_elastic": (deformable_stage.run_coarse_elastic_stage, 2),
    "training_alignment": (deformable_stage.run_training_alignment, 2),
    "synthesis": (run_synthesis, 4),
    "fine_elastic": (deformable_stage.run_fine_elastic_stage, 7),
    "fusion": (run_fusion, 10),
}
"""Each stage's function, and its relative duration for the progress bar."""


@limit_blas_threads()
def run_pipeline(
    fixed: Volume,
    moving: Volume,
    options: Options,
    constraints: Constraints,
    model: Model | None = None,
    progress: Progress = ignore_progress,
    on_rigid: Callable[[Warp], None] | None = None,
    start: Warp | None = None,
) -> Solution:
    """Register `moving` to `fixed`.

    If `start` is given, it is the final transform, which only pins and contour pairs modify.
    """
    progress("Preparing the scans", 0)
    clip_outliers = model is None or model.settings.context  # a model of format 1 was trained without it
    scans = preprocess_scans(fixed, moving, (options.fixed_modality, options.moving_modality), clip_outliers)
    state = PipelineState(
        scans=scans, options=options, constraints=constraints, model=model, on_rigid=on_rigid, warp=start or Warp()
    )
    stages = (GIVEN_TRANSFORM if start else METHODS[options.method]).stages
    state = _run_stages(state, stages, scale_progress(progress, 0.1, 0.95))
    get_final_state = cache(lambda: state if "synthesis" in stages else _run_stages(state, SYNTHESIS_STAGES))
    solution = Solution(rigid=state.rigid, warp=state.warp, scans=scans, get_final_state=get_final_state)
    return refine_solution(solution, constraints) if constraints.pins or constraints.contour_pairs else solution


@limit_blas_threads()
def refine_solution(solution: Solution, constraints: Constraints) -> Solution:
    """Return `solution` with its warp deformed to the pins and contour pairs of `constraints`."""
    return replace(solution, warp=apply_constraints(solution.pair, solution.warp, constraints))


@limit_blas_threads()
def _run_stages(state: PipelineState, names: Sequence[str], progress: Progress = ignore_progress) -> PipelineState:
    total, elapsed = sum(STAGES[name][1] for name in names), 0.0
    for run_stage, duration in (STAGES[name] for name in names):
        state = run_stage(state, scale_progress(progress, elapsed / total, (elapsed + duration) / total))
        elapsed += duration
    return state
