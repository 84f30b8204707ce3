"""The spatial transform that a registration computes."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from SynthRegLib.grid.field import Field
from SynthRegLib.grid.geometry import Grid, find_nearest_rotation, transform_points
from SynthRegLib.grid.volume import Volume


@dataclass(frozen=True, eq=False)
class Warp:
    """Maps a fixed point x to its moving point, `linear @ (x + field(x))`, in LPS millimetres.

    Attributes
    ----------
    linear : numpy.ndarray
        The 4 x 4 affine matrix.
    field : Field or None
        The displacement field in fixed space, or None for a linear transform.
    """

    linear: np.ndarray = dataclasses.field(default_factory=lambda: np.eye(4))
    field: Field | None = None

    @classmethod
    def from_sitk(cls, transform: sitk.Transform, grid: Grid) -> Warp:
        """Return `transform` as a warp that is exact at the nodes of `grid`. `linear` is its least-squares fit."""
        dimension = grid.dimension
        displacements = Volume.from_sitk(
            sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat64, *grid.get_sitk_geometry())
        )
        fixed = grid.get_voxel_centres()
        moving = fixed + np.pad(displacements.array, [(0, 0)] * 3 + [(0, 3 - dimension)])
        subsample = slice(None, None, max(1, grid.size // 20_011))
        design_matrix = np.insert(fixed.reshape(-1, 3)[subsample] - grid.centre, 3, 1, axis=1)
        coefficients = np.linalg.lstsq(design_matrix, (moving - fixed).reshape(-1, 3)[subsample], rcond=1e-9)[0].T
        linear = np.eye(4)
        linear[:3] += np.column_stack([coefficients[:, :3], coefficients[:, 3] - coefficients[:, :3] @ grid.centre])
        if transform.IsLinear():
            return cls(linear)
        return cls(linear, Field.from_lps(transform_points(np.linalg.inv(linear), moving) - fixed, grid))

    def to_sitk(self, dimension: int = 3) -> sitk.Transform:
        """Return the equivalent SimpleITK transform, in the direction that `sitk.Resample` expects."""
        linear = sitk.AffineTransform(
            self.linear[:dimension, :dimension].ravel().tolist(), self.linear[:dimension, 3].tolist()
        )
        if self.field is None:
            return linear
        vectors = Volume(self.field.to_lps()[..., :dimension], self.field.grid).to_sitk()
        return sitk.CompositeTransform([linear, sitk.DisplacementFieldTransform(vectors)])

    def to_moving(self, fixed_points: ArrayLike) -> np.ndarray:
        """Return the moving point of each of the LPS `fixed_points`."""
        points = np.asarray(fixed_points, float)
        return transform_points(
            self.linear, points if self.field is None else points + self.field.interpolate_at(points)
        )

    def to_fixed(self, moving_points: ArrayLike) -> np.ndarray:
        """Return the fixed point of each of the LPS `moving_points`, by damped fixed-point iteration.

        The iteration may not converge. Applying `to_moving` to the result gives the residual error.
        """
        targets = transform_points(np.linalg.inv(self.linear), moving_points)
        points = targets.copy()
        for _ in range(200 if self.field else 0):
            residual = points + self.field.interpolate_at(points) - targets  # type: ignore[union-attr]
            if np.abs(residual).max(initial=0) < 1e-3:
                break
            points -= 0.4 * residual
        return points

    def get_nearest_rigid(self, moving_point: np.ndarray) -> Warp:
        """Return the rigid transform closest to `linear` that agrees with it at `moving_point`."""
        rigid = np.eye(4)
        rigid[:3, :3] = find_nearest_rotation(self.linear[:3, :3])
        rigid[:3, 3] = moving_point - rigid[:3, :3] @ Warp(self.linear).to_fixed(moving_point)
        return Warp(rigid)

    @property
    def max_displacement_mm(self) -> float:
        """The largest displacement magnitude in `field`, or 0 without a field."""
        return 0.0 if self.field is None else float(self.field.compute_magnitudes_mm().max())
