"""Rigid and affine registration by Gauss-Newton steps."""

import numpy as np

from SynthRegLib.grid.warp import Warp
from SynthRegLib.similarity.image_metric import ImageMetric
from SynthRegLib.similarity.linearization import SYMMETRIC_INDICES, Linearization

_NODE_STRIDE = 4
# The over-relaxation factor compensates for gradient noise, which inflates the estimated curvature.
_OVERRELAXATION = 1.6


def run_linear_registration(
    metric: ImageMetric, initial_linear: np.ndarray, affine: bool = False, max_iterations: int = 12
) -> np.ndarray:
    """Return the matrix that optimizes `metric` near `initial_linear`, within `max_iterations` iterations."""
    linear, basis = initial_linear, _make_parameter_basis(metric.grid.dimension, affine)
    local_to_lps = np.eye(4)  # local coordinates are millimetres along the grid's axes, from its centre
    local_to_lps[:3] = np.column_stack([metric.grid.axes, metric.grid.centre])
    for _ in range(max_iterations):
        linearization = metric.linearize(Warp(linear), _NODE_STRIDE)
        local_points = (
            np.insert(linearization.grid.get_voxel_centres().reshape(-1, 3), 3, 1, axis=1)
            @ np.linalg.inv(local_to_lps).T
        )
        generator = np.zeros((4, 4))
        generator[:3] = _OVERRELAXATION * _solve_newton_step(linearization, local_points, basis)
        # The Cayley transform of a skew-symmetric generator is exactly rigid.
        update = np.linalg.solve(np.eye(4) - generator / 2, np.eye(4) + generator / 2)
        linear = linear @ local_to_lps @ update @ np.linalg.inv(local_to_lps)
        if np.abs(local_points @ generator.T).max() < 0.02 * metric.grid.spacing_mm.max():
            break
    return linear


def _solve_newton_step(linearization: Linearization, points: np.ndarray, basis: np.ndarray) -> np.ndarray:
    gradient = (linearization.gradient.reshape(3, -1) @ points).ravel()
    hessian = np.empty((3, 4, 3, 4))
    for (a, b), entries in zip(SYMMETRIC_INDICES, linearization.hessian.reshape(6, -1), strict=True):
        hessian[a, :, b] = hessian[b, :, a] = (points.T * entries) @ points
    reduced_hessian = basis @ hessian.reshape(12, 12) @ basis.T
    damped_hessian = reduced_hessian + np.diag(1e-3 * reduced_hessian.diagonal() + 1e-9)
    return -(np.linalg.solve(damped_hessian, basis @ gradient) @ basis).reshape(3, 4)


def _make_parameter_basis(dimension: int, affine: bool) -> np.ndarray:
    """Return a basis of the permitted updates of a 3 x 4 matrix, one per row. A 2D image uses the last two axes."""
    unit_matrices, axes = np.eye(12).reshape(3, 4, 12), range(3 - dimension, 3)
    translations = [unit_matrices[a, 3] for a in axes]
    if affine:
        return np.array(translations + [unit_matrices[a, b] for a in axes for b in axes])
    return np.array(translations + [unit_matrices[a, b] - unit_matrices[b, a] for a in axes for b in axes if a < b])
