"""Resampling of a volume onto another grid, through a warp, with a single interpolation."""

import numpy as np

from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.kernels.jit import compile_inline_function, compile_kernel
from SynthRegLib.kernels.threads import parallel_for
from SynthRegLib.kernels.trilinear import find_neighbours, interpolate_linear, interpolate_vector, transform_index

_EMPTY_FIELD = np.zeros((0, 0, 0, 3), np.float32)


def make_contiguous_float32(array: np.ndarray) -> np.ndarray:
    """Return `array` as the type that kernels are compiled for: float32, C-contiguous and writable."""
    return np.require(array, np.float32, ["C", "W"])


def resample_volume(source: Volume, target_grid: Grid, warp: Warp | None = None, fill: float | None = None) -> Volume:
    """Return `source` at `warp(x)` for each voxel x of `target_grid`, by trilinear interpolation, as float32.

    More than half a voxel outside `source`, the value is `fill`, or the nearest edge value if `fill` is None.
    """
    warp = warp or Warp()
    lps_to_source = source.grid.lps_to_index @ warp.linear
    field_grid = warp.field.grid if warp.field else target_grid
    out = np.empty(target_grid.shape, np.float32)
    parallel_for(
        _resample_rows,
        target_grid.shape[0] * target_grid.shape[1],
        make_contiguous_float32(source.array),
        make_contiguous_float32(lps_to_source @ target_grid.index_to_lps),
        make_contiguous_float32(warp.field.vectors) if warp.field else _EMPTY_FIELD,
        make_contiguous_float32(field_grid.lps_to_index @ target_grid.index_to_lps),
        make_contiguous_float32(lps_to_source[:3, :3] @ field_grid.axes),
        np.float32(np.nan if fill is None else fill),
        out,
        operation_count=out.size,
    )
    return Volume(out, target_grid)


@compile_inline_function
def _interpolate_row_displacements(
    vectors: np.ndarray,
    index_to_field: np.ndarray,
    k: int,
    j: int,
    scratch: tuple[np.ndarray, ...],
    cached_x: float,
    out: np.ndarray,
) -> float:
    """Write the displacement of each voxel i of row (`k`, `j`) to `out[:, i]`.

    `scratch` caches the x weights of a row that starts at `cached_x`. Return the updated `cached_x`.
    """
    node_vectors, column_indices, weights = scratch
    z, y, first_x = transform_index(index_to_field, k, j, 0)
    if abs(index_to_field[0, 2]) + abs(index_to_field[1, 2]) > 1e-6:
        for i in range(out.shape[1]):
            out[0, i], out[1, i], out[2, i] = interpolate_vector(vectors, *transform_index(index_to_field, k, j, i))
        return cached_x
    # The row is parallel to the field's x axis, so z and y are interpolated once per row.
    (z0, z1, wz), (y0, y1, wy) = find_neighbours(z, vectors.shape[0]), find_neighbours(y, vectors.shape[1])
    for node in range(vectors.shape[2]):
        for axis in range(3):
            lower_plane = interpolate_linear(vectors[z0, y0, node, axis], vectors[z0, y1, node, axis], wy)
            node_vectors[node, axis] = interpolate_linear(
                lower_plane, interpolate_linear(vectors[z1, y0, node, axis], vectors[z1, y1, node, axis], wy), wz
            )
    if first_x != cached_x:
        for i in range(out.shape[1]):
            column_indices[0, i], column_indices[1, i], weights[i] = find_neighbours(
                first_x + index_to_field[2, 2] * np.float32(i), len(node_vectors)
            )
    for i in range(out.shape[1]):
        x0, x1, wx = column_indices[0, i], column_indices[1, i], weights[i]
        for axis in range(3):
            out[axis, i] = interpolate_linear(node_vectors[x0, axis], node_vectors[x1, axis], wx)
    return first_x


@compile_inline_function
def _accumulate_axis_offsets(
    positions: np.ndarray, size: int, stride: int, offsets: np.ndarray, outside: np.ndarray
) -> None:
    """Add one axis's term to `offsets`, update `outside`, and replace `positions` by the upper neighbour's weight."""
    last, last_lower = np.float32(size - 1), np.float32(max(size - 2, 0))
    for i in range(len(positions)):
        clamped = positions[i] if positions[i] > 0 else np.float32(0)
        clamped = clamped if clamped < last else last
        lower = np.floor(clamped if clamped < last_lower else last_lower)
        outside[i] |= abs(positions[i] - clamped) > 0.5
        offsets[i] += np.uint64(np.int32(lower) * stride)
        positions[i] = clamped - lower


@compile_kernel
def _resample_rows(
    start: int,
    stop: int,
    source: np.ndarray,
    index_to_source: np.ndarray,
    vectors: np.ndarray,
    index_to_field: np.ndarray,
    vector_to_source: np.ndarray,
    fill: float,
    out: np.ndarray,
) -> None:
    """Resample the rows from `start` to `stop`. Each step is a separate short loop, which the compiler vectorizes."""
    depth, height, width = source.shape
    row_length = out.shape[2]
    flat_source = source.reshape(-1)
    displacements, positions = np.zeros((3, row_length), np.float32), np.empty((3, row_length), np.float32)
    node_vectors, cached_x = np.empty((vectors.shape[2], 3), np.float32), np.float32(np.nan)
    scratch = node_vectors, np.empty((2, row_length), np.uint64), np.empty(row_length, np.float32)
    offsets, outside = np.empty(row_length, np.uint64), np.empty(row_length, np.bool_)
    dz, dy, dx = np.uint64(height * width * (depth > 1)), np.uint64(width * (height > 1)), np.uint64(width > 1)
    for row_index in range(start, stop):
        k, j = divmod(row_index, out.shape[1])
        if vectors.size:
            cached_x = _interpolate_row_displacements(vectors, index_to_field, k, j, scratch, cached_x, displacements)
        row_origin = transform_index(index_to_source, k, j, 0)
        offsets[:], outside[:] = 0, False
        for axis in range(3):
            origin, step, row_values = row_origin[axis], index_to_source[axis, 2], positions[axis]
            a, b, c = vector_to_source[axis, 0], vector_to_source[axis, 1], vector_to_source[axis, 2]
            for i in range(row_length):
                row_values[i] = (
                    origin
                    + step * np.float32(i)
                    + a * displacements[0, i]
                    + b * displacements[1, i]
                    + c * displacements[2, i]
                )
            _accumulate_axis_offsets(row_values, source.shape[axis], (height * width, width, 1)[axis], offsets, outside)
        row_values = out[k, j]
        if len(flat_source) == 1:
            row_values[:] = flat_source[0]
        else:
            for i in range(row_length):
                lower, upper, wy, wx = offsets[i], offsets[i] + dz, positions[1, i], positions[2, i]
                lower_plane = interpolate_linear(
                    interpolate_linear(flat_source[lower], flat_source[lower + dx], wx),
                    interpolate_linear(flat_source[lower + dy], flat_source[lower + dy + dx], wx),
                    wy,
                )
                upper_plane = interpolate_linear(
                    interpolate_linear(flat_source[upper], flat_source[upper + dx], wx),
                    interpolate_linear(flat_source[upper + dy], flat_source[upper + dy + dx], wx),
                    wy,
                )
                row_values[i] = interpolate_linear(lower_plane, upper_plane, positions[0, i])
        if not np.isnan(fill):
            for i in range(row_length):
                row_values[i] = fill if outside[i] else row_values[i]
