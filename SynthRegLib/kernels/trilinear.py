"""Trilinear interpolation for kernels. Positions are continuous array indices, clamped to the array bounds."""

import numpy as np

from SynthRegLib.kernels.jit import compile_inline_function

type _Neighbours = tuple[np.uint64, np.uint64, np.float32]


@compile_inline_function
def find_neighbours(position: float, size: int) -> _Neighbours:
    """Return the indices below and above `position`, and the weight of the upper index. NaN is treated as 0."""
    last = np.float32(size - 1)
    clamped = np.float32(position) if position > 0 else np.float32(0)
    clamped = clamped if clamped < last else last
    lower = np.int32(clamped)
    return np.uint64(lower), np.uint64(lower + (lower < size - 1)), clamped - np.float32(lower)


@compile_inline_function
def interpolate_linear(lower, upper, weight):  # type: ignore[no-untyped-def]  # scalars or lanes
    return lower + (upper - lower) * weight


@compile_inline_function
def transform_vector(matrix: np.ndarray, k: float, j: float, i: float) -> tuple[float, float, float]:
    """Return the product of the upper-left 3 x 3 block of `matrix` and the vector (`k`, `j`, `i`)."""
    a, b, c = np.float32(k), np.float32(j), np.float32(i)
    return (
        matrix[0, 0] * a + matrix[0, 1] * b + matrix[0, 2] * c,
        matrix[1, 0] * a + matrix[1, 1] * b + matrix[1, 2] * c,
        matrix[2, 0] * a + matrix[2, 1] * b + matrix[2, 2] * c,
    )


@compile_inline_function
def transform_index(matrix: np.ndarray, k: float, j: float, i: float) -> tuple[float, float, float]:
    """Return the index (`k`, `j`, `i`) transformed by the affine `matrix`."""
    z, y, x = transform_vector(matrix, k, j, i)
    return z + matrix[0, 3], y + matrix[1, 3], x + matrix[2, 3]


@compile_inline_function
def _interpolate_component(
    array: np.ndarray, z_neighbours: _Neighbours, y_neighbours: _Neighbours, x_neighbours: _Neighbours, component: int
) -> float:
    (z0, z1, wz), (y0, y1, wy), (x0, x1, wx) = z_neighbours, y_neighbours, x_neighbours
    z0_y0 = interpolate_linear(array[z0, y0, x0, component], array[z0, y0, x1, component], wx)
    z0_y1 = interpolate_linear(array[z0, y1, x0, component], array[z0, y1, x1, component], wx)
    z1_y0 = interpolate_linear(array[z1, y0, x0, component], array[z1, y0, x1, component], wx)
    z1_y1 = interpolate_linear(array[z1, y1, x0, component], array[z1, y1, x1, component], wx)
    return interpolate_linear(interpolate_linear(z0_y0, z0_y1, wy), interpolate_linear(z1_y0, z1_y1, wy), wz)


@compile_inline_function
def interpolate_vector(array: np.ndarray, z: float, y: float, x: float) -> tuple[float, float, float]:
    z_neighbours, y_neighbours, x_neighbours = (
        find_neighbours(z, array.shape[0]),
        find_neighbours(y, array.shape[1]),
        find_neighbours(x, array.shape[2]),
    )
    return (
        _interpolate_component(array, z_neighbours, y_neighbours, x_neighbours, 0),
        _interpolate_component(array, z_neighbours, y_neighbours, x_neighbours, 1),
        _interpolate_component(array, z_neighbours, y_neighbours, x_neighbours, 2),
    )
