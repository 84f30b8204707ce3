"""Builds segments from planar contours, as stored in an RTSTRUCT or in Slicer's planar contour representation."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from SynthRegLib import limits
from SynthRegLib.contours.segment import Marker, Segment
from SynthRegLib.errors import InputError
from SynthRegLib.formats.rasterization import rasterize_contours
from SynthRegLib.formats.slice_resampling import compute_regular_offsets, interpolate_shapes
from SynthRegLib.formats.sparse_contours import drop_skipped_planes
from SynthRegLib.grid.geometry import PATIENT_AXES, Grid
from SynthRegLib.grid.volume import Volume

# The maximum distance of a contour from its plane, as a fraction of the slice spacing.
_PLANE_TOLERANCE = 0.2
_MAX_SLICE_THICKNESS_MM = 10.0
_MIN_DEFINING_PLANES = 3


@dataclass(frozen=True, eq=False)
class ContourPlanes:
    """The candidate contour planes. A plane without a contour is outside the structure."""

    grid: Grid
    """A grid whose slices are parallel to the planes. Contours may extend beyond it."""
    z_indices: np.ndarray | None = None
    """The continuous z index of each plane, or None if the planes are exactly the slices of `grid`."""


def create_segment_from_contours(name: str, contours: Sequence[np.ndarray], scan_grid: Grid) -> Segment:
    """Rasterize closed, parallel `contours`, each of shape (n, 3) in LPS. A nested contour is a hole."""
    label = f"The segment {name!r}"
    nonempty_contours = [np.asarray(contour, float) for contour in contours if len(contour)]
    return rasterize_segment(name, nonempty_contours, find_contour_planes(nonempty_contours, scan_grid, label), label)


def find_contour_planes(contours: Sequence[np.ndarray], scan_grid: Grid | None, label: str) -> ContourPlanes:
    """Return the slices of `scan_grid` if `contours` are on them, and otherwise planes inferred from `contours`."""
    grid = scan_grid or Grid((1, 1, 1), PATIENT_AXES)
    if not contours:
        return ContourPlanes(grid)
    limits.check_count(label, sum(map(len, contours)), "contour points", limits.MAX_CONTOUR_POINTS)
    limits.check_positions(label, np.concatenate(contours))
    axes = _find_contour_axes(contours, grid, label)
    nearest_axes = np.abs(grid.axes.T @ axes).argmax(axis=0)  # the nearest scan axis to each contour axis
    matrix = grid.index_to_lps.copy()
    matrix[:3, :3] = axes * grid.spacing_mm[nearest_axes]
    slice_spacing_mm = grid.spacing_mm[nearest_axes[0]]
    offsets_mm = np.sort([(contour.mean(axis=0) - matrix[:3, 3]) @ axes[:, 0] for contour in contours])
    gaps_mm = np.diff(offsets_mm)
    gaps_mm = gaps_mm[gaps_mm > _PLANE_TOLERANCE * min(slice_spacing_mm, 1)]
    is_on_slices = (
        np.abs(offsets_mm / slice_spacing_mm - np.rint(offsets_mm / slice_spacing_mm)).max() < _PLANE_TOLERANCE
    )
    is_coarser = len(gaps_mm) > 1 and 1.5 * slice_spacing_mm < gaps_mm.min() <= _MAX_SLICE_THICKNESS_MM
    if scan_grid and is_on_slices and not is_coarser and is_parallel(axes[:, 0], grid):
        return ContourPlanes(Grid(grid.shape, matrix))
    z_indices = None
    if gaps_mm.size and gaps_mm.min() <= max(_MAX_SLICE_THICKNESS_MM, 1.5 * slice_spacing_mm):
        slice_spacing_mm = gaps_mm[gaps_mm <= 1.15 * gaps_mm.min()].mean()
        z_indices = (
            offsets_mm[np.diff(offsets_mm, prepend=-np.inf) >= gaps_mm.min()] - offsets_mm[0]
        ) / slice_spacing_mm
        wide_gaps = np.flatnonzero(
            np.diff(z_indices) * slice_spacing_mm > max(_MAX_SLICE_THICKNESS_MM, 1.5 * slice_spacing_mm)
        )
        skipped_gaps = (
            np.flatnonzero(np.diff(z_indices) > 1.5)
            if len(gaps_mm) > 1 and _has_uniform_thickness(gaps_mm)
            else wide_gaps
        )
        z_indices = np.sort([*z_indices, *(z_indices[skipped_gaps] + 1), *(z_indices[skipped_gaps + 1] - 1)])
    matrix[:3, 0] = axes[:, 0] * slice_spacing_mm
    matrix[:3, 3] += axes[:, 0] * offsets_mm[0]
    return ContourPlanes(Grid(grid.shape, matrix), z_indices)


def is_parallel(normal: np.ndarray, grid: Grid) -> bool:
    """Return whether `normal` is parallel to any axis of `grid`."""
    return bool(np.abs(normal @ grid.axes).max() > 1 - 1e-5)


def are_on_planes(contours: Sequence[np.ndarray], grid: Grid, z_indices: np.ndarray) -> bool:
    """Return whether every contour is on one of the planes at `z_indices` or on a slice of `grid`."""
    plane_indices = np.union1d(z_indices, np.arange(-grid.shape[0], 2 * grid.shape[0]))
    lps_to_z = grid.lps_to_index[0]
    contour_indices = (contour @ lps_to_z[:3] + lps_to_z[3] for contour in contours)
    return all(
        np.ptp(z) < _PLANE_TOLERANCE and np.abs(plane_indices - z[0]).min() < _PLANE_TOLERANCE for z in contour_indices
    )


def rasterize_segment(
    name: str,
    contours: Sequence[np.ndarray],
    planes: ContourPlanes,
    label: str,
    markers: Sequence[Marker] = (),
    xor: bool = False,
) -> Segment:
    """Return the segment that `contours` enclose on `planes`. `xor` is passed to `rasterize_contours`.

    If the contours enclose no voxel centre, the mask consists of the voxels that the contours and `markers` touch.
    """
    marker_points = [_sample_line(marker.points, planes.grid.spacing_mm.min()) for marker in markers]
    if not contours and not marker_points:
        return Segment(name=name, mask=Volume.create_empty_mask(planes.grid))
    lps_to_index = planes.grid.lps_to_index
    indices = [points @ lps_to_index[:3, :3].T + lps_to_index[:3, 3] for points in (*contours, *marker_points)]
    all_indices = np.concatenate(indices)
    min_index, max_index = np.floor(all_indices.min(axis=0)) - 1, np.ceil(all_indices.max(axis=0)) + 1
    limits.check_structure(label, name, max_index - min_index + 1)
    plane_shape = (max_index - min_index + 1).astype(int)[1:]
    contour_z_indices = np.array([points[:, 0].mean() for points in indices[: len(contours)]])
    z_indices = _select_plane_indices(contour_z_indices, planes.z_indices, min_index[0], max_index[0])
    contours_by_plane = defaultdict(list)
    for z_index, points in zip(contour_z_indices, indices, strict=False):
        contours_by_plane[np.abs(z_indices - z_index).argmin()].append(points[:, 1:] - min_index[1:])
    coverage = np.zeros((len(z_indices), *plane_shape), np.float32)
    for plane_index, plane_contours in contours_by_plane.items():
        coverage[plane_index] = rasterize_contours(plane_contours, tuple(plane_shape), label, xor)
    coverage, z_indices, note = drop_skipped_planes(coverage, z_indices, planes.grid.spacing_mm)
    if len(z_indices) > 1 and not np.allclose(np.diff(z_indices), 1, atol=0.02):
        regular_indices = compute_regular_offsets(z_indices)
        coverage, z_indices = interpolate_shapes(coverage, z_indices, regular_indices), regular_indices
    step = (z_indices[-1] - z_indices[0]) / (len(z_indices) - 1)
    grid = planes.grid.make_subgrid((z_indices[0], *min_index[1:]), coverage.shape, (step, 1, 1))
    for points in () if coverage.max() >= 0.5 else (*contours, *marker_points):
        coverage[
            tuple(np.rint(grid.get_continuous_indices(points)).astype(int).clip(0, np.array(grid.shape) - 1).T)
        ] = 1
    return Segment(
        name=name,
        mask=Volume(coverage >= 0.5, grid).crop_to_nonzero(),
        coverage=Volume(coverage, grid),
        notes=(f"The structure {name!r} {note}",) if note else (),
        markers=tuple(markers),
        is_marker_only=not contours,
    )


def has_slice_spacing(contours: Sequence[np.ndarray]) -> bool:
    """Return whether `contours` determine a slice spacing: they span several planes, spaced less than their width."""
    if len(contours) < _MIN_DEFINING_PLANES:
        return False
    centred = np.concatenate([contour - contour.mean(axis=0) for contour in contours])
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    gaps_mm = np.diff(np.sort([contour.mean(axis=0) @ normal for contour in contours]))
    gaps_mm = gaps_mm[gaps_mm > _PLANE_TOLERANCE]
    return bool(len(gaps_mm) + 1 >= _MIN_DEFINING_PLANES and gaps_mm.min() < np.ptp(centred, axis=0).max())


def _sample_line(points: np.ndarray, step_mm: float) -> np.ndarray:
    """Return `points` and additional samples along their polyline, about `step_mm` apart."""
    lengths = np.concatenate([[0], np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()])
    positions = np.linspace(0, lengths[-1], min(int(lengths[-1] / step_mm), limits.MAX_POINTS) + 2)
    return np.vstack([points, np.column_stack([np.interp(positions, lengths, axis) for axis in points.T])])


def _has_uniform_thickness(gaps_mm: np.ndarray) -> bool:
    """Return whether the wider gaps are runs of slices without a contour, rather than a change of slice thickness."""
    is_wide = gaps_mm > 1.5 * gaps_mm.min()
    return not np.any(is_wide[1:] & is_wide[:-1] & np.isclose(gaps_mm[1:], gaps_mm[:-1], rtol=0.05))


def _select_plane_indices(
    contour_z_indices: np.ndarray, known_z_indices: np.ndarray | None, min_z: float, max_z: float
) -> np.ndarray:
    """Return the z indices of the planes that span `contour_z_indices`, plus one empty plane at each end."""
    if known_z_indices is None or not contour_z_indices.size:
        return np.arange(min_z, max_z + 1)
    unlisted = contour_z_indices[np.abs(contour_z_indices[:, None] - known_z_indices).min(axis=1) > _PLANE_TOLERANCE]
    z_indices = np.sort([*known_z_indices, *unlisted])
    z_indices = z_indices[np.diff(z_indices, prepend=-np.inf) > _PLANE_TOLERANCE]
    first_gap, last_gap = np.diff(z_indices)[[0, -1]] if len(z_indices) > 1 else (1, 1)
    z_indices = np.array([z_indices[0] - first_gap, *z_indices, z_indices[-1] + last_gap])
    return z_indices[
        np.abs(z_indices - contour_z_indices.min()).argmin() - 1 : np.abs(z_indices - contour_z_indices.max()).argmin()
        + 2
    ]


def _find_contour_axes(contours: Sequence[np.ndarray], grid: Grid, label: str) -> np.ndarray:
    """Return the (z, y, x) directions as columns, with z normal to `contours`. The axes of `grid` are preferred."""
    centred = np.concatenate([contour - contour.mean(axis=0) for contour in contours])
    tolerance_mm = max(0.1, 0.5 * _PLANE_TOLERANCE * grid.spacing_mm.min())
    for order in ((0, 1, 2), (1, 0, 2), (2, 0, 1)):
        if np.abs(centred @ grid.axes[:, order[0]]).max() < tolerance_mm:
            return grid.axes[:, order]
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    if np.abs(centred @ normal).max() > 5 * tolerance_mm:
        raise InputError(f"{label} has contours that are not on parallel planes. Export them on one set of slices.")
    x = grid.axes[:, 2 if abs(grid.axes[:, 2] @ normal) < 0.7 else 1]
    y = np.cross(normal, x) / np.linalg.norm(np.cross(normal, x))
    return np.column_stack([normal, y, np.cross(y, normal)])
