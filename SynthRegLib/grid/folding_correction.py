"""Detection and removal of folding in a displacement field."""

import numpy as np

from SynthRegLib.grid.field import Field
from SynthRegLib.grid.resample import make_contiguous_float32
from SynthRegLib.grid.smooth import apply_gaussian_filter
from SynthRegLib.kernels.jit import compile_inline_function, compile_kernel
from SynthRegLib.kernels.threads import parallel_for

MIN_JACOBIAN = 0.1


def remove_folding(field: Field) -> Field:
    """Return `field`, smoothed locally until no cell has a Jacobian determinant below `MIN_JACOBIAN`."""
    for iteration in range(1000):
        below_minimum = compute_min_jacobians(field) < MIN_JACOBIAN
        if not below_minimum.any():
            break
        sigma_voxels = 0.7 + iteration / 20
        blend_weight = np.minimum(6 * apply_gaussian_filter(below_minimum, sigma_voxels), 1)[..., None]
        field = field.with_vectors(
            field.vectors + blend_weight * (apply_gaussian_filter(field.vectors, sigma_voxels) - field.vectors)
        )
    return field


def compute_min_jacobians(field: Field) -> np.ndarray:
    """Return, for each node, the minimum Jacobian determinant over the corners of its adjacent cells."""
    out = np.empty(field.grid.shape, np.float32)
    parallel_for(
        _compute_slice_min_jacobians,
        len(out),
        make_contiguous_float32(field.vectors / field.grid.spacing_mm.astype(np.float32)),
        out,
        operation_count=8 * out.size,
    )
    return out


@compile_inline_function
def _compute_edge_vector(
    vectors: np.ndarray, k: int, j: int, i: int, dz: int, dy: int, dx: int
) -> tuple[float, float, float]:
    """Return the warped edge to a neighbour, in the positive axis direction. Indices are clamped to the grid."""
    depth, height, width = vectors.shape[:3]
    z, y, x, sign = (
        min(max(k + dz, 0), depth - 1),
        min(max(j + dy, 0), height - 1),
        min(max(i + dx, 0), width - 1),
        dz + dy + dx,
    )
    return (
        abs(dz) + sign * (vectors[z, y, x, 0] - vectors[k, j, i, 0]),
        abs(dy) + sign * (vectors[z, y, x, 1] - vectors[k, j, i, 1]),
        abs(dx) + sign * (vectors[z, y, x, 2] - vectors[k, j, i, 2]),
    )


@compile_kernel
def _compute_slice_min_jacobians(start: int, stop: int, vectors: np.ndarray, out: np.ndarray) -> None:
    for k in range(start, stop):
        for j in range(out.shape[1]):
            for i in range(out.shape[2]):
                edges_y = (
                    _compute_edge_vector(vectors, k, j, i, 0, -1, 0),
                    _compute_edge_vector(vectors, k, j, i, 0, 1, 0),
                )
                edges_x = (
                    _compute_edge_vector(vectors, k, j, i, 0, 0, -1),
                    _compute_edge_vector(vectors, k, j, i, 0, 0, 1),
                )
                min_determinant = np.inf
                for dz in (-1, 1):
                    a = _compute_edge_vector(vectors, k, j, i, dz, 0, 0)
                    for b in edges_y:
                        normal = a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
                        for c in edges_x:
                            min_determinant = min(
                                min_determinant, normal[0] * c[0] + normal[1] * c[1] + normal[2] * c[2]
                            )
                out[k, j, i] = min_determinant
