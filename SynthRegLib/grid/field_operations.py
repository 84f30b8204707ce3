"""Composition, resampling, inversion and differentiation of displacement fields."""

import numpy as np

from SynthRegLib.grid.field import Field
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.resample import make_contiguous_float32
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.kernels.jit import compile_kernel
from SynthRegLib.kernels.threads import parallel_for
from SynthRegLib.kernels.trilinear import interpolate_vector, transform_index, transform_vector

_MAX_INVERSE_NODES = 8_000_000


def compose_fields(outer: Field, inner: Field) -> Field:
    """Return the field of x -> outer(inner(x)), on the grid of `inner`."""
    out = np.empty(inner.vectors.shape, np.float32)
    lps_to_outer = outer.grid.lps_to_index
    parallel_for(
        _compose_rows,
        inner.grid.shape[0] * inner.grid.shape[1],
        make_contiguous_float32(outer.vectors),
        make_contiguous_float32(inner.vectors),
        make_contiguous_float32(lps_to_outer @ inner.grid.index_to_lps),
        make_contiguous_float32(lps_to_outer[:3, :3] @ inner.grid.axes),
        make_contiguous_float32(np.linalg.solve(inner.grid.axes, outer.grid.axes)),
        out,
        operation_count=out.size,
    )
    return Field(out, inner.grid)


def resample_field(field: Field, target_grid: Grid) -> Field:
    return compose_fields(field, Field.zeros(target_grid))


def integrate_velocity(velocity: Field) -> Field:
    """Return the flow of the stationary `velocity`, by scaling and squaring. The flow has no folding."""
    max_magnitude_voxels = velocity.compute_magnitudes_mm().max() / velocity.grid.spacing_mm.min()
    squaring_count = int(np.ceil(np.log2(max(2 * max_magnitude_voxels, 1))))
    field = velocity.with_vectors(velocity.vectors / 2**squaring_count)
    for _ in range(squaring_count):
        field = compose_fields(field, field)
    return field


def invert_field(field: Field, tolerance_mm: float = 0.01) -> Field:
    """Return the inverse of `field` at the nodes of its grid. Composing it with `field` gives the residual error."""
    estimate = field.with_vectors(-field.vectors)
    for _ in range(100):
        residual = compose_fields(field, estimate).vectors
        if np.abs(residual).max() < tolerance_mm:
            break
        estimate = estimate.with_vectors(estimate.vectors - 0.5 * residual)
    return estimate


def invert_warp(warp: Warp) -> Warp:
    """Return the moving-to-fixed transform of `warp`.

    Its field has half the node spacing, because the inverse of a piecewise linear field is not piecewise linear.
    """
    inverse_linear = np.linalg.inv(warp.linear)
    if warp.field is None:
        return Warp(inverse_linear)
    field, rigid = warp.field, warp.get_nearest_rigid(warp.to_moving(warp.field.grid.centre)).linear
    fine_grid = field.grid.make_subgrid(0, 2 * np.array(field.grid.shape) - 1, 0.5)
    inverse_field = invert_field(
        resample_field(field, fine_grid if fine_grid.size < _MAX_INVERSE_NODES else field.grid)
    )
    # ITK accepts only orthogonal grids, so the grid moves rigidly, and any scale or shear is sampled into the field.
    moving_grid = inverse_field.grid.apply_affine(rigid)
    if np.allclose(rigid, warp.linear, atol=1e-6):
        return Warp(inverse_linear, Field(inverse_field.vectors, moving_grid))
    displacements = (
        inverse_field.interpolate_at(Warp(inverse_linear).to_moving(moving_grid.get_voxel_centres()))
        @ warp.linear[:3, :3].T
    )
    return Warp(inverse_linear, Field.from_lps(displacements, moving_grid))


def taper_field(field: Field) -> Field:
    """Return `field` on a padded grid, over which it decays smoothly to zero.

    Outside a field's grid, ITK uses zero and Slicer uses the edge value. After tapering they agree.
    """
    magnitudes_mm, pad_widths = field.compute_magnitudes_mm(), []
    for axis, spacing_mm in enumerate(field.grid.spacing_mm):
        is_out_of_plane = field.grid.dimension == 2 and axis == 0
        pad_widths.append(
            [
                0 if is_out_of_plane else int(max(4, 4 * magnitudes_mm.take(end, axis).max() / spacing_mm + 2))
                for end in (0, -1)
            ]
        )
    vectors = np.pad(field.vectors, [*pad_widths, (0, 0)], "edge")
    for axis, (before, after) in enumerate(pad_widths):
        ramp = np.pad(np.ones(field.grid.shape[axis]), (before, after), "linear_ramp")
        vectors *= (ramp * ramp * (3 - 2 * ramp)).astype(np.float32).reshape(-1, *[1] * (3 - axis))
    return Field(vectors, field.grid.make_subgrid([-before for before, _ in pad_widths], vectors.shape[:3]))


def compute_jacobian(warp: Warp, grid: Grid) -> Volume:
    """Return the Jacobian determinant of `warp` at the voxels of `grid`.

    It is the ratio of moving volume to fixed volume. A value of 0 or less indicates folding.
    """
    scale = np.float32(np.linalg.det(warp.linear))
    if warp.field is None:
        return Volume(np.full(grid.shape, scale), grid)
    vectors = resample_field(warp.field, grid).vectors
    (a, b, c), (d, e, f), (g, h, i) = (
        [
            np.float32(row == axis) + (np.gradient(vectors[..., row], float(step), axis=axis) if size > 1 else 0)
            for axis, (step, size) in enumerate(zip(grid.spacing_mm, grid.shape, strict=True))
        ]
        for row in range(3)
    )
    determinant = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
    return Volume(np.asarray(scale * determinant), grid)


@compile_kernel
def _compose_rows(
    start: int,
    stop: int,
    outer: np.ndarray,
    inner: np.ndarray,
    index_to_outer: np.ndarray,
    vector_to_outer: np.ndarray,
    outer_to_inner_axes: np.ndarray,
    out: np.ndarray,
) -> None:
    for row_index in range(start, stop):
        k, j = divmod(row_index, out.shape[1])
        inner_row, out_row = inner[k, j], out[k, j]
        for i in range(len(out_row)):
            z, y, x = transform_index(index_to_outer, k, j, i)
            dz, dy, dx = transform_vector(vector_to_outer, inner_row[i, 0], inner_row[i, 1], inner_row[i, 2])
            a, b, c = transform_vector(outer_to_inner_axes, *interpolate_vector(outer, z + dz, y + dy, x + dx))
            out_row[i, 0], out_row[i, 1], out_row[i, 2] = inner_row[i, 0] + a, inner_row[i, 1] + b, inner_row[i, 2] + c
