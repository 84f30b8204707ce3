"""One Gauss-Newton step for an elastic body under image forces, by preconditioned conjugate gradients.

With G the forward differences of the field u, the energy at each node is

    (stiffness * (|G|^2 + tr(G G)) + bulk * tr(G)^2 + bending * |Laplacian u|^2) / 2.

The first term is the energy of the symmetric strain, so a rotation has zero cost.

Arrays are flat and padded with zeros at both ends, so that a stencil has the same offsets in all 16 lanes.
"""

from collections.abc import Callable

import numpy as np

from SynthRegLib.grid.field import Field
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.kernels.jit import compile_inline_function, compile_kernel
from SynthRegLib.kernels.simd import LANE_COUNT, broadcast_scalar, load_lanes, store_lanes, sum_lanes
from SynthRegLib.kernels.threads import parallel_for
from SynthRegLib.similarity.linearization import Linearization

_CHUNK_SIZE = 32 * LANE_COUNT  # sums are accumulated per chunk, so their order is independent of the thread count

# Row indices of the workspace array. A vector occupies three rows.
_HAS_NEXT, _STIFFNESS, _BENDING, _HESSIAN, _INVERSE_DIAGONAL, _STEP, _RESIDUAL = 0, 3, 4, 5, 11, 14, 17
_DIRECTION, _PRODUCT, _LAPLACIAN, _STRESS, _IS_INTERIOR, _BULK, _ROW_COUNT = 20, 23, 26, 29, 38, 41, 42


class ElasticSolver:
    """Solves for Gauss-Newton steps on the nodes of an isotropic grid."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        strides = [grid.shape[1] * grid.shape[2] * (grid.shape[0] > 1), grid.shape[2], 1]
        self._padding = -(-max(strides) // LANE_COUNT) * LANE_COUNT
        self._strides = np.array([*strides, self._padding])
        self._chunk_sums = np.zeros(-(-grid.size // _CHUNK_SIZE))
        self._workspace = np.zeros(
            (_ROW_COUNT, len(self._chunk_sums) * _CHUNK_SIZE + 2 * self._padding + LANE_COUNT), np.float32
        )
        # Mark the nodes that have a next neighbour along `axis`, and the nodes that have both neighbours.
        for axis in range(3):
            np.moveaxis(self._get_rows(_HAS_NEXT + axis)[0], axis, 0)[:-1] = 1
            np.moveaxis(self._get_rows(_IS_INTERIOR + axis)[0], axis, 0)[1:-1] = 1

    def solve_step(
        self,
        field: Field,
        linearization: Linearization,
        stiffness: np.ndarray | float,
        bulk: np.ndarray | float,
        bending: np.ndarray | float,
        max_iterations: int,
    ) -> np.ndarray:
        """Return the update of `field.vectors` that balances the image forces against the elastic forces.

        `max_iterations` is the maximum number of conjugate gradient iterations.
        """
        spacing = self._grid.spacing_mm.max()
        self._get_rows(_STIFFNESS)[:], self._get_rows(_BENDING)[:] = stiffness / spacing**2, bending / spacing**4
        self._get_rows(_BULK)[:] = bulk / spacing**2
        self._get_rows(_DIRECTION, 3)[:] = np.moveaxis(field.vectors, -1, 0)
        self._get_rows(_HESSIAN, 6)[:] = 0
        self._multiply_direction()
        self._get_rows(_HESSIAN, 6)[:] = linearization.hessian
        np.subtract(-linearization.gradient, self._get_rows(_PRODUCT, 3), out=self._get_rows(_RESIDUAL, 3))
        self._get_rows(_STEP, 3)[:] = 0
        residual_norm = initial_norm = self._run_kernel(_initialize_preconditioner, 0.0)
        for _ in range(max_iterations):
            if residual_norm <= 1e-4 * initial_norm:
                break
            previous_norm, residual_norm = (
                residual_norm,
                self._run_kernel(_update_solution, residual_norm / self._multiply_direction()),
            )
            self._run_kernel(_update_direction, residual_norm / previous_norm)
        return np.moveaxis(self._get_rows(_STEP, 3), 0, -1)

    def _multiply_direction(self) -> float:
        self._run_kernel(_compute_stress, 0.0)
        return self._run_kernel(_apply_system_matrix, 0.0)

    def _run_kernel(self, kernel: Callable[..., None], factor: float) -> float:
        """Run `kernel` on the workspace, the strides and padding, and `factor`. Return the total of the chunk sums."""
        arguments = (self._workspace, self._strides, np.float32(factor), self._chunk_sums)
        parallel_for(kernel, len(self._chunk_sums), *arguments, operation_count=self._grid.size)
        return float(self._chunk_sums.sum())

    def _get_rows(self, first_row: int, row_count: int = 1) -> np.ndarray:
        return self._workspace[
            first_row : first_row + row_count, self._padding : self._padding + self._grid.size
        ].reshape(-1, *self._grid.shape)


@compile_inline_function
def _compute_differences(workspace: np.ndarray, index: int, node: int, stride: int, strides: np.ndarray):  # type: ignore[no-untyped-def]
    """Return the forward differences along z, y and x at `index`, and the Laplacian. `stride` is the row length."""
    centre, laplacian = load_lanes(workspace, index), broadcast_scalar(0)
    z = (load_lanes(workspace, index + strides[0]) - centre) * load_lanes(workspace, node)
    y = (load_lanes(workspace, index + strides[1]) - centre) * load_lanes(workspace, node + stride)
    x = (load_lanes(workspace, index + 1) - centre) * load_lanes(workspace, node + 2 * stride)
    for axis in range(3):
        second_difference = (
            load_lanes(workspace, index - strides[axis]) + load_lanes(workspace, index + strides[axis]) - 2 * centre
        )
        laplacian += second_difference * load_lanes(workspace, node + (_IS_INTERIOR + axis) * stride)
    return z, y, x, laplacian


@compile_kernel
def _compute_stress(
    start: int, stop: int, workspace: np.ndarray, strides: np.ndarray, _: float, chunk_sums: np.ndarray
) -> None:
    stride, padding = workspace.shape[1], strides[3]
    for node in range(padding + start * _CHUNK_SIZE, padding + stop * _CHUNK_SIZE, LANE_COUNT):
        zz, zy, zx, laplacian_z = _compute_differences(workspace, node + _DIRECTION * stride, node, stride, strides)
        yz, yy, yx, laplacian_y = _compute_differences(
            workspace, node + (_DIRECTION + 1) * stride, node, stride, strides
        )
        xz, xy, xx, laplacian_x = _compute_differences(
            workspace, node + (_DIRECTION + 2) * stride, node, stride, strides
        )
        stiffness, bending = (
            load_lanes(workspace, node + _STIFFNESS * stride),
            load_lanes(workspace, node + _BENDING * stride),
        )
        pressure = load_lanes(workspace, node + _BULK * stride) * (zz + yy + xx)
        shear_zy, shear_zx, shear_yx = stiffness * (zy + yz), stiffness * (zx + xz), stiffness * (yx + xy)
        double_stiffness = 2 * stiffness
        stress = (
            (double_stiffness * zz + pressure, shear_zy, shear_zx),
            (shear_zy, double_stiffness * yy + pressure, shear_yx),
            (shear_zx, shear_yx, double_stiffness * xx + pressure),
        )
        for component in range(3):
            store_lanes(
                workspace,
                node + (_LAPLACIAN + component) * stride,
                bending * (laplacian_z, laplacian_y, laplacian_x)[component],
            )
            for axis in range(3):
                masked_stress = load_lanes(workspace, node + axis * stride) * stress[component][axis]
                store_lanes(workspace, node + (_STRESS + 3 * component + axis) * stride, masked_stress)


@compile_kernel
def _apply_system_matrix(
    start: int, stop: int, workspace: np.ndarray, strides: np.ndarray, _: float, chunk_sums: np.ndarray
) -> None:
    """Multiply the search direction by the system matrix, and sum the dot product of the two vectors."""
    stride, padding = workspace.shape[1], strides[3]
    for chunk in range(start, stop):
        dot_product = broadcast_scalar(0)
        for node in range(padding + chunk * _CHUNK_SIZE, padding + (chunk + 1) * _CHUNK_SIZE, LANE_COUNT):
            for component in range(3):
                product, laplacian_index = broadcast_scalar(0), node + (_LAPLACIAN + component) * stride
                for axis in range(3):
                    for offset, factor in ((-strides[axis], 1), (0, -2), (strides[axis], 1)):
                        product += (
                            factor
                            * load_lanes(workspace, laplacian_index + offset)
                            * load_lanes(workspace, node + (_IS_INTERIOR + axis) * stride + offset)
                        )
                    index = node + (_STRESS + 3 * component + axis) * stride
                    hessian_entry = component if axis == component else component + axis + 2
                    product += load_lanes(workspace, index - strides[axis]) - load_lanes(workspace, index)
                    product += load_lanes(workspace, node + (_HESSIAN + hessian_entry) * stride) * load_lanes(
                        workspace, node + (_DIRECTION + axis) * stride
                    )
                store_lanes(workspace, node + (_PRODUCT + component) * stride, product)
                dot_product += product * load_lanes(workspace, node + (_DIRECTION + component) * stride)
        chunk_sums[chunk] = sum_lanes(dot_product)


@compile_kernel
def _initialize_preconditioner(
    start: int, stop: int, workspace: np.ndarray, strides: np.ndarray, _: float, chunk_sums: np.ndarray
) -> None:
    """Invert the diagonal of the system matrix, and set the initial search direction."""
    stride, padding = workspace.shape[1], strides[3]
    for chunk in range(start, stop):
        residual_norm = broadcast_scalar(0)
        for node in range(padding + chunk * _CHUNK_SIZE, padding + (chunk + 1) * _CHUNK_SIZE, LANE_COUNT):
            index = node + _STIFFNESS * stride
            stiffness_sum = (
                3 * load_lanes(workspace, index)
                + load_lanes(workspace, index - strides[0])
                + load_lanes(workspace, index - strides[1])
                + load_lanes(workspace, index - 1)
            )
            elastic_diagonal = stiffness_sum * (4 / 3) + 42 * load_lanes(workspace, node + _BENDING * stride) + 1e-12
            for component in range(3):
                index = node + component * stride
                bulk = load_lanes(workspace, node + _BULK * stride) + load_lanes(
                    workspace, node + _BULK * stride - strides[component]
                )
                inverse, residual = (
                    1 / (elastic_diagonal + bulk + load_lanes(workspace, index + _HESSIAN * stride)),
                    load_lanes(workspace, index + _RESIDUAL * stride),
                )
                store_lanes(workspace, index + _INVERSE_DIAGONAL * stride, inverse)
                store_lanes(workspace, index + _DIRECTION * stride, inverse * residual)
                residual_norm += inverse * residual * residual
        chunk_sums[chunk] = sum_lanes(residual_norm)


@compile_kernel
def _update_solution(
    start: int, stop: int, workspace: np.ndarray, strides: np.ndarray, step_length: float, chunk_sums: np.ndarray
) -> None:
    stride, padding = workspace.shape[1], strides[3]
    for chunk in range(start, stop):
        residual_norm = broadcast_scalar(0)
        for chunk_start in range(padding + chunk * _CHUNK_SIZE, 3 * stride, stride):
            for index in range(chunk_start, chunk_start + _CHUNK_SIZE, LANE_COUNT):
                residual = load_lanes(workspace, index + _RESIDUAL * stride) - step_length * load_lanes(
                    workspace, index + _PRODUCT * stride
                )
                store_lanes(
                    workspace,
                    index + _STEP * stride,
                    load_lanes(workspace, index + _STEP * stride)
                    + step_length * load_lanes(workspace, index + _DIRECTION * stride),
                )
                store_lanes(workspace, index + _RESIDUAL * stride, residual)
                residual_norm += load_lanes(workspace, index + _INVERSE_DIAGONAL * stride) * residual * residual
        chunk_sums[chunk] = sum_lanes(residual_norm)


@compile_kernel
def _update_direction(
    start: int, stop: int, workspace: np.ndarray, strides: np.ndarray, beta: float, chunk_sums: np.ndarray
) -> None:
    stride, padding = workspace.shape[1], strides[3]
    for component in range(3):
        for index in range(
            component * stride + padding + start * _CHUNK_SIZE,
            component * stride + padding + stop * _CHUNK_SIZE,
            LANE_COUNT,
        ):
            preconditioned_residual = load_lanes(workspace, index + _INVERSE_DIAGONAL * stride) * load_lanes(
                workspace, index + _RESIDUAL * stride
            )
            store_lanes(
                workspace,
                index + _DIRECTION * stride,
                preconditioned_residual + beta * load_lanes(workspace, index + _DIRECTION * stride),
            )
