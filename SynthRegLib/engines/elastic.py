"""Continuous optimization: Gauss-Newton steps on a sum of terms plus the energy of an elastic body."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np

from SynthRegLib.engines.elastic_solver import ElasticSolver
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.field_operations import resample_field
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.smooth import apply_gaussian_filter
from SynthRegLib.grid.warp import Warp
from SynthRegLib.progress import Progress, ignore_progress
from SynthRegLib.similarity.descriptors import Descriptor
from SynthRegLib.similarity.linearization import Linearization, make_node_grid

type Stiffness = Callable[[Warp, Grid], np.ndarray]
"""Takes the current warp and the grid of cell centres, and returns each cell's stiffness relative to soft tissue."""

_MAX_STEP_VOXELS = 1.5
_BULK_RATIO = 50.0  # the bulk modulus per unit of stiffness above soft tissue's


class Term(Protocol):
    """One weighted summand of an objective, such as an image metric or a constraint."""

    @property
    def grid(self) -> Grid: ...

    def linearize(self, warp: Warp, stride: int) -> Linearization: ...


@dataclass(frozen=True, kw_only=True)
class ElasticSettings:
    iterations: int
    stiffness: float
    bending: float
    """The weight of curvature, as a multiple of `stiffness`, with lengths in the scans' voxels."""
    stride: int = 3
    """The node spacing of the field, in voxels."""
    yield_strain: float | None = None
    """The strain above which the energy grows linearly, which permits sliding. With None the energy is quadratic."""
    momentum: float = 0.55
    solver_iterations: int = 45
    """The maximum number of conjugate-gradient iterations in each Gauss-Newton step."""


@dataclass(frozen=True)
class ResolutionLevel:
    """The image metric and the regularization at one spacing."""

    descriptors: tuple[Descriptor, ...]
    elastic: ElasticSettings
    row_step: int = 1
    """The sampling stride over voxel rows. Neighbouring descriptors overlap, so 2 is faster and as accurate in 3D."""


def run_elastic_registration(
    terms: Sequence[Term],
    start: Warp,
    settings: ElasticSettings,
    voxel_mm: float,
    stiffness_model: Stiffness | None = None,
    progress: Progress = ignore_progress,
) -> Warp:
    """Minimize the sum of `terms`, which share one grid, and the elastic energy.

    The energy is that of the total field, not of the change from `start`, so an error in `start` can be undone.
    """
    nodes = make_node_grid(terms[0].grid, settings.stride)
    cells = nodes.make_subgrid(0.5 * (np.array(nodes.shape) > 1), nodes.shape)
    field, solver = resample_field(start.field, nodes) if start.field else Field.zeros(nodes), ElasticSolver(nodes)
    velocity, max_step_mm = np.zeros_like(field.vectors), np.float32(_MAX_STEP_VOXELS * terms[0].grid.spacing_mm.max())
    for iteration in range(settings.iterations):
        progress("Registering", iteration / settings.iterations)
        warp = Warp(start.linear, field)
        scale = settings.stiffness * (
            _compute_yield_weights(field, settings.yield_strain) if settings.yield_strain else 1.0
        )
        shear = stiffness_model(warp, cells) if stiffness_model else 1.0
        bulk, bending = _BULK_RATIO * np.maximum(shear - 1, 0), settings.bending * voxel_mm**2 * np.minimum(shear, 1)
        total = Linearization(
            reduce(np.add, (term.linearize(warp, settings.stride).components for term in terms)), nodes
        )
        step = solver.solve_step(field, total, scale * shear, scale * bulk, scale * bending, settings.solver_iterations)
        velocity = (step + np.float32(settings.momentum) * velocity).clip(-max_step_mm, max_step_mm)
        field = field.with_vectors(field.vectors + velocity)
    return Warp(start.linear, field)


def _compute_yield_weights(field: Field, yield_strain: float) -> np.ndarray:
    """Return the weights that convert the squared norm of the strain to a smoothed absolute norm."""
    squared_strain = np.zeros(field.grid.shape, np.float32)
    for axis in range(3):
        difference = np.diff(field.vectors, axis=axis)
        squared_norm = np.einsum("...c,...c->...", difference, difference)
        np.moveaxis(squared_strain, axis, 0)[:-1] += np.moveaxis(squared_norm, axis, 0)
    yield_mm = np.float32(yield_strain * field.grid.spacing_mm.max())
    return 1 / np.sqrt(1 + apply_gaussian_filter(squared_strain, 0.7) / yield_mm**2)
