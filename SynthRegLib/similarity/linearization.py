"""The Gauss-Newton approximation of the descriptor distance, with respect to the displacement of each node."""

from dataclasses import dataclass

import numpy as np

from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.resample import make_contiguous_float32
from SynthRegLib.kernels.jit import compile_inline_function, compile_kernel
from SynthRegLib.kernels.simd import LANE_COUNT, broadcast_scalar, load_lanes, store_lanes, sum_each_vector
from SynthRegLib.kernels.threads import parallel_for

COMPONENT_COUNT = 10
SYMMETRIC_INDICES = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
"""The order of a symmetric matrix's six entries."""


@dataclass(frozen=True, eq=False)
class Linearization:
    """A quadratic cost model: a node step d, in mm, changes the cost by `gradient . d + d . hessian . d / 2`."""

    components: np.ndarray
    """The gradient and Hessian components, shaped (component, z, y, x), averaged over the voxels around each node."""
    grid: Grid

    @property
    def gradient(self) -> np.ndarray:
        return self.components[:3]

    @property
    def hessian(self) -> np.ndarray:
        return self.components[3:9]

    @property
    def cost(self) -> np.ndarray:
        return self.components[9]


def make_node_grid(grid: Grid, stride: int) -> Grid:
    """Return the grid of every `stride`-th voxel, extended by one node where it would not cover the last voxels."""
    return grid.make_subgrid(0, -(-(np.array(grid.shape) - 1) // stride) + 1, stride)


def linearize_cost(
    fixed: np.ndarray,
    moving: np.ndarray,
    voxel_weights: np.ndarray,
    grid: Grid,
    stride: int,
    lane_weights: np.ndarray,
    tolerances: np.ndarray,
    row_step: int = 1,
    pathway_weights: np.ndarray | None = None,
) -> Linearization:
    """Return the Gauss-Newton terms for descriptors shaped (z, y, x, 16), using the mean of both images' gradients.

    `tolerances` are each lane's scale of the Cauchy loss, from 0 to 1. Only every `row_step`-th row is sampled, with
    an offset of one row from slice to slice. `pathway_weights`, shaped (2, z, y, x), multiply the last two lanes.
    """
    nodes, layer_count = make_node_grid(grid, stride), -(-grid.shape[0] // stride)
    sums = np.zeros((*np.add(nodes.shape, 1), LANE_COUNT), np.float32)
    weights, pathway_lanes = lane_weights / 255**2, np.eye(LANE_COUNT)[-2:]
    lane_factors = make_contiguous_float32(np.stack([weights, 1 / (255 * tolerances) ** 2, *(weights * pathway_lanes)]))
    pathway_weights = np.empty((0, 0, 0, 0), np.float32) if pathway_weights is None else pathway_weights
    voxel_weights, scales = make_contiguous_float32(voxel_weights), make_contiguous_float32(0.25 / grid.spacing_mm)
    for parity in (0, 1):  # adjacent layers of cells write to the same nodes, so they must not run concurrently
        arguments = parity, fixed, moving, voxel_weights, pathway_weights, stride, row_step, lane_factors, scales, sums
        parallel_for(
            _accumulate_layers, (layer_count + 1 - parity) // 2, *arguments, operation_count=voxel_weights.size
        )
    components = np.moveaxis(sums[:-1, :-1, :-1, :COMPONENT_COUNT], -1, 0)
    return Linearization(np.multiply(components, np.float32(row_step / stride**grid.dimension), order="C"), nodes)


@compile_inline_function
def _sum_differences(fixed: np.ndarray, moving: np.ndarray, lower: int, upper: int):  # type: ignore[no-untyped-def]
    return load_lanes(fixed, upper) - load_lanes(fixed, lower) + (load_lanes(moving, upper) - load_lanes(moving, lower))


@compile_inline_function
def _add_lanes(array: np.ndarray, offset: int, lanes) -> None:  # type: ignore[no-untyped-def]
    store_lanes(array, offset, load_lanes(array, offset) + lanes)


@compile_kernel
def _accumulate_layers(
    start: int,
    stop: int,
    parity: int,
    fixed: np.ndarray,
    moving: np.ndarray,
    voxel_weights: np.ndarray,
    pathway_weights: np.ndarray,
    stride: int,
    row_step: int,
    lane_factors: np.ndarray,
    scales: np.ndarray,
    sums: np.ndarray,
) -> None:
    depth, height, width = voxel_weights.shape
    row_size, node_row_size = width * LANE_COUNT, sums.shape[2] * LANE_COUNT
    slice_size, node_slice_size = height * row_size, sums.shape[1] * node_row_size
    lane_weights, inverse_tolerances = load_lanes(lane_factors, 0), load_lanes(lane_factors, LANE_COUNT)
    inverse_stride, one = np.float32(1 / stride), np.float32(1)
    for layer in range(2 * start + parity, 2 * stop + parity, 2):
        for j in range(height):
            for k in range(layer * stride, min(layer * stride + stride, depth)):
                if (j + k) % row_step:
                    continue
                z_before, z_after = slice_size * (k > 0), slice_size * (k < depth - 1)
                y_before, y_after = row_size * (j > 0), row_size * (j < height - 1)
                z_weight, y_weight = np.float32(k % stride) * inverse_stride, np.float32(j % stride) * inverse_stride
                row_weights, next_sum = voxel_weights[k, j], broadcast_scalar(0)
                for node in range(-(-width // stride) + 1):
                    node_sum, next_sum = next_sum, broadcast_scalar(0)
                    for i in range(node * stride, min(node * stride + stride, width)):
                        voxel_weight = row_weights[np.uint64(i)]
                        if voxel_weight <= 0:
                            continue
                        offset = k * slice_size + j * row_size + i * LANE_COUNT
                        x_before, x_after = LANE_COUNT * (i > 0), LANE_COUNT * (i < width - 1)
                        r = load_lanes(moving, offset) - load_lanes(fixed, offset)
                        z = _sum_differences(fixed, moving, offset - z_before, offset + z_after) * scales[0]
                        y = _sum_differences(fixed, moving, offset - y_before, offset + y_after) * scales[1]
                        x = _sum_differences(fixed, moving, offset - x_before, offset + x_after) * scales[2]
                        w = lane_weights
                        if len(pathway_weights):
                            w = w + load_lanes(lane_factors, 2 * LANE_COUNT) * (pathway_weights[0, k, j, i] - one)
                            w = w + load_lanes(lane_factors, 3 * LANE_COUNT) * (pathway_weights[1, k, j, i] - one)
                        w = w / (1 + r * r * inverse_tolerances)
                        wz, wy, wx = w * z, w * y, w * x
                        components = voxel_weight * sum_each_vector(
                            (wz * r, wy * r, wx * r, wz * z, wy * y, wx * x, wz * y, wz * x, wy * x, w * r * r)
                        )
                        next_part = components * (np.float32(i - node * stride) * inverse_stride)
                        node_sum += components - next_part
                        next_sum += next_part
                    if node * LANE_COUNT < node_row_size:
                        offset = layer * node_slice_size + j // stride * node_row_size + node * LANE_COUNT
                        upper = node_sum * z_weight
                        _add_lanes(sums, offset, (node_sum - upper) * (1 - y_weight))
                        _add_lanes(sums, offset + node_row_size, (node_sum - upper) * y_weight)
                        _add_lanes(sums, offset + node_slice_size, upper * (1 - y_weight))
                        _add_lanes(sums, offset + node_slice_size + node_row_size, upper * y_weight)
