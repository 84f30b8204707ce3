"""The geometry of voxel grids in patient space. Only this module converts between (x, y, z) and (z, y, x)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import SimpleITK as sitk

type Box = tuple[slice, ...]
"""Index ranges along (z, y, x), each with a start and a stop."""

PATIENT_AXES = np.eye(4)[:, [2, 1, 0, 3]]
"""Maps an index (z, y, x) to the point (x, y, z): the `index_to_lps` of 1 mm voxels aligned with the patient axes."""

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Converts RAS to LPS. The matrix is an involution, so it also converts LPS to RAS."""


def transform_points(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Return `points`, with shape (..., 3), transformed by the 4 x 4 affine `matrix`."""
    return np.einsum("...j,ij->...i", np.asarray(points, float), matrix[:3, :3]) + matrix[:3, 3]


def find_nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    """Return the orthogonal 3 x 3 matrix closest to `matrix`. It includes a reflection if `matrix` does."""
    u, _, v_transposed = np.linalg.svd(matrix)
    return u @ v_transposed


def find_bounding_box(mask: np.ndarray) -> Box | None:
    """Return the smallest box that contains every non-zero voxel of `mask`, or None if `mask` is empty."""
    projection = np.any(mask, axis=0)
    nonzero_indices = [
        np.flatnonzero(profile) for profile in (np.any(mask, (1, 2)), np.any(projection, 1), np.any(projection, 0))
    ]
    return (
        tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in nonzero_indices)
        if nonzero_indices[0].size
        else None
    )


@dataclass(frozen=True, eq=False)
class Grid:
    """A lattice of voxel centres. Indices and per-axis values are in (z, y, x) order; points are LPS millimetres.

    A 2D image is a grid of one slice in the plane z = 0.
    """

    shape: tuple[int, ...]
    index_to_lps: np.ndarray
    dimension: int = 3

    @classmethod
    def from_sitk(cls, image: sitk.Image | sitk.ImageFileReader) -> Grid:
        """Return the grid of a 2D or 3D SimpleITK image, or of a reader that has read an image header."""
        dimension = image.GetDimension()
        matrix = np.eye(4)
        matrix[:dimension, :dimension] = np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing()
        matrix[:dimension, 3] = image.GetOrigin()
        if dimension == 2:
            matrix[2, 2] = min(image.GetSpacing())
        return cls((*image.GetSize(), 1)[:3][::-1], matrix @ PATIENT_AXES, dimension)

    def get_sitk_geometry(self) -> tuple[list[int], list[float], list[float], list[float]]:
        """Return the size, origin, spacing and direction in SimpleITK's format."""
        dimension = self.dimension
        return (
            [int(size) for size in self.shape[::-1][:dimension]],
            self.index_to_lps[:dimension, 3].tolist(),
            self.spacing_mm[::-1][:dimension].tolist(),
            self.axes[:, ::-1][:dimension, :dimension].ravel().tolist(),
        )

    @property
    def size(self) -> int:
        return math.prod(map(int, self.shape))

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.index_to_lps[:3, :3], axis=0)

    @property
    def voxel_mm3(self) -> float:
        return float(abs(np.linalg.det(self.index_to_lps)))

    @property
    def extent_mm(self) -> np.ndarray:
        return self.spacing_mm * self.shape

    @property
    def axes(self) -> np.ndarray:
        """The LPS unit vector of each array axis, as the columns of a 3 x 3 matrix."""
        return self.index_to_lps[:3, :3] / self.spacing_mm

    @property
    def lps_to_index(self) -> np.ndarray:
        return np.linalg.inv(self.index_to_lps)

    @property
    def centre(self) -> np.ndarray:
        return self.get_physical_points((np.array(self.shape) - 1) / 2)

    def get_physical_points(self, indices: ArrayLike) -> np.ndarray:
        return transform_points(self.index_to_lps, indices)

    def get_continuous_indices(self, points: ArrayLike) -> np.ndarray:
        return transform_points(self.lps_to_index, points)

    def get_voxel_centres(self) -> np.ndarray:
        """Return the LPS centre of every voxel, with shape (z, y, x, 3)."""
        return self.get_physical_points(np.moveaxis(np.indices(self.shape), 0, -1))

    def get_corner_points(self) -> np.ndarray:
        """Return the LPS centres of the eight corner voxels."""
        return self.get_physical_points(list(product(*((0, size - 1) for size in self.shape))))

    def contains(self, points: ArrayLike) -> np.ndarray:
        indices = self.get_continuous_indices(points)
        return np.all((indices >= -0.5) & (indices <= np.array(self.shape) - 0.5), axis=-1)

    def matches(self, other: Grid) -> bool:
        """Return whether `other` has the same shape and voxel positions, within 0.01 voxel."""
        tolerance_mm = 0.01 * self.spacing_mm.min()
        return self.shape == other.shape and np.allclose(
            self.get_corner_points(), other.get_corner_points(), 0, tolerance_mm
        )

    def shares_lattice(self, other: Grid) -> bool:
        """Return whether this grid is a subgrid of `other`, extended infinitely."""
        return self.matches(
            other.make_subgrid(np.rint(other.get_continuous_indices(self.get_physical_points((0, 0, 0)))), self.shape)
        )

    def make_subgrid(self, start: ArrayLike, shape: Sequence[int] | np.ndarray, step: ArrayLike = 1) -> Grid:
        """Return the grid of `shape` whose voxel n is at this grid's index `start + n * step`, in bounds or not."""
        matrix = np.diag([*np.broadcast_to(step, 3), 1.0])
        matrix[:3, 3] = start
        return replace(self, shape=tuple(int(size) for size in shape), index_to_lps=self.index_to_lps @ matrix)

    def crop(self, box: Box) -> Grid:
        return self.make_subgrid(
            [axis_range.start for axis_range in box], [axis_range.stop - axis_range.start for axis_range in box]
        )

    def pad(self, margin_mm: float) -> Grid:
        margin_voxels = self._convert_to_voxels(margin_mm)
        return self.make_subgrid(-margin_voxels, self.shape + 2 * margin_voxels)

    def apply_affine(self, matrix: np.ndarray) -> Grid:
        """Return this grid transformed by the 4 x 4 LPS `matrix`."""
        return replace(self, index_to_lps=matrix @ self.index_to_lps)

    def get_bounding_box(self, points: ArrayLike, margin_mm: float = 0.0) -> Box | None:
        """Return the box that spans `points` plus `margin_mm`, clipped to this grid, or None if that is empty."""
        indices, margin_voxels = self.get_continuous_indices(points).reshape(-1, 3), self._convert_to_voxels(margin_mm)
        start = np.clip(np.floor(indices.min(axis=0) + 1e-4) - margin_voxels, 0, self.shape)
        stop = np.clip(np.ceil(indices.max(axis=0) - 1e-4) + margin_voxels + 1, 0, self.shape)
        return (
            tuple(slice(int(lower), int(upper)) for lower, upper in zip(start, stop, strict=True))
            if all(start < stop)
            else None
        )

    def with_spacing(self, spacing_mm: ArrayLike) -> Grid:
        """Return a grid with the same axes and centre that spans the same region at `spacing_mm`."""
        last_index = np.array(self.shape) - 1
        step = np.asarray(spacing_mm) / self.spacing_mm
        step_count = np.ceil(last_index / step - 1e-4)
        return self.make_subgrid((last_index - step_count * step) / 2, step_count + 1, step)

    def scale_spacing(self, factor: float) -> Grid:
        return self.with_spacing(self.spacing_mm * factor)

    def compute_isotropic_spacing(self, voxel_count: float) -> float:
        """Return the isotropic spacing, in millimetres, at which about `voxel_count` voxels span this grid."""
        return float((np.prod(self.extent_mm[-self.dimension :]) / voxel_count) ** (1 / self.dimension))

    def reorient_to_lps(self) -> Grid:
        """Return this grid with its axes permuted and flipped to be closest to superior, posterior and left."""
        direction_cosines = self.axes[::-1]
        order = max(permutations(range(3)), key=lambda axes: np.abs(direction_cosines[range(3), axes]).sum())
        matrix = np.zeros((4, 4))
        matrix[3, 3] = 1
        for new_axis, old_axis in enumerate(order):
            is_flipped = direction_cosines[new_axis, old_axis] < 0
            matrix[old_axis, new_axis], matrix[old_axis, 3] = (-1, self.shape[old_axis] - 1) if is_flipped else (1, 0)
        return replace(
            self, shape=tuple(self.shape[old_axis] for old_axis in order), index_to_lps=self.index_to_lps @ matrix
        )

    def align_with_patient_axes(self, spacing_mm: float) -> Grid:
        """Return an isotropic grid along superior, posterior and left that spans this grid."""
        aligned_grid = replace(self, index_to_lps=PATIENT_AXES @ np.diag([spacing_mm] * 3 + [1]))
        corners = aligned_grid.get_continuous_indices(self.get_corner_points())
        return aligned_grid.make_subgrid(corners.min(axis=0), np.ceil(np.ptp(corners, axis=0) - 1e-4) + 1)

    def _convert_to_voxels(self, length_mm: float) -> np.ndarray:
        """Return the voxel count that covers `length_mm` along each axis. It is 0 along z for a 2D image."""
        return np.ceil(length_mm / self.spacing_mm - 1e-4).astype(int) * (self.dimension == 3, 1, 1)
