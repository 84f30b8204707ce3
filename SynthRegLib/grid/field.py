"""A displacement field on a grid."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from SynthRegLib.grid.geometry import Grid


@dataclass(frozen=True, eq=False)
class Field:
    """A displacement vector at each node of `grid`.

    `vectors` is float32 with shape (z, y, x, 3), in millimetres along the grid's (z, y, x) axes. The field is
    interpolated linearly between nodes, and extrapolated with its edge values.
    """

    vectors: np.ndarray
    grid: Grid

    @classmethod
    def zeros(cls, grid: Grid) -> Field:
        return cls(np.zeros((*grid.shape, 3), np.float32), grid)

    @classmethod
    def from_lps(cls, vectors_lps: np.ndarray, grid: Grid) -> Field:
        return cls(np.ascontiguousarray(vectors_lps @ np.linalg.inv(grid.axes).T, np.float32), grid)

    def to_lps(self) -> np.ndarray:
        """Return the vectors in LPS coordinates."""
        return self.vectors @ self.grid.axes.T

    def compute_magnitudes_mm(self) -> np.ndarray:
        return np.sqrt(np.einsum("...c,...c->...", self.vectors, self.vectors))

    def with_vectors(self, vectors: np.ndarray) -> Field:
        return Field(np.ascontiguousarray(vectors, np.float32), self.grid)

    def interpolate_at(self, points: ArrayLike) -> np.ndarray:
        """Return the LPS displacement at each of the LPS `points`."""
        from scipy.ndimage import map_coordinates

        indices = np.moveaxis(self.grid.get_continuous_indices(np.atleast_2d(points)), -1, 0)
        components = [map_coordinates(self.vectors[..., axis], indices, order=1, mode="nearest") for axis in range(3)]
        return (np.stack(components, axis=-1) @ self.grid.axes.T).reshape(np.shape(points))
