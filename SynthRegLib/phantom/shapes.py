"""Solids defined by a signed distance in millimetres, which is negative inside."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

type Points = Sequence[np.ndarray]
"""The x, y and z coordinates of a set of points, as float32 arrays that broadcast together."""


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    centre: np.ndarray
    radii: np.ndarray
    rotation_rad: float = 0.0
    """The rotation about the superior-inferior axis."""

    def get_bounds(self) -> np.ndarray:
        cos, sin = np.cos(self.rotation_rad), np.sin(self.rotation_rad)
        a, b, c = self.radii
        half_extent = np.array([np.hypot(a * cos, b * sin), np.hypot(a * sin, b * cos), c])
        return np.array([self.centre - half_extent, self.centre + half_extent])

    def compute_distance(self, points: Points) -> np.ndarray:
        """Return the signed distance at `points`. It is exact to first order at the surface."""
        x, y, z = (coordinate - centre for coordinate, centre in zip(points, self.centre.tolist(), strict=True))
        if self.rotation_rad:
            cos, sin = float(np.cos(self.rotation_rad)), float(np.sin(self.rotation_rad))
            x, y = x * cos + y * sin, y * cos - x * sin
        a, b, c = (self.radii**-2.0).tolist()
        x, y, z = x * x * a + 1e-9, y * y * b, z * z * c
        normalized_radius = np.sqrt(x + y + z)
        return (normalized_radius - 1) * normalized_radius / np.sqrt(x * a + y * b + z * c)


@dataclass(frozen=True, eq=False)
class Capsule:
    """A tapered cylinder with spherical ends. `start` and `stop` are each (x, y, z, radius)."""

    start: np.ndarray
    stop: np.ndarray

    def get_bounds(self) -> np.ndarray:
        ends = np.array([self.start, self.stop])
        return np.array([(ends[:, :3] - ends[:, 3:]).min(axis=0), (ends[:, :3] + ends[:, 3:]).max(axis=0)])

    def compute_distance(self, points: Points) -> np.ndarray:
        *start, radius = self.start.tolist()
        a, b, c, radius_change = (self.stop - self.start).tolist()
        x, y, z = (coordinate - origin for coordinate, origin in zip(points, start, strict=True))
        fraction = np.clip((x * a + y * b + z * c) / (a * a + b * b + c * c), 0, 1)
        return np.sqrt((x - fraction * a) ** 2 + (y - fraction * b) ** 2 + (z - fraction * c) ** 2) - (
            radius + fraction * radius_change
        )


@dataclass(frozen=True, eq=False)
class Trunk:
    """A cylinder with a superelliptic cross-section, which narrows towards the waist."""

    centre_y: float
    half_width: float
    half_depth: float

    def get_bounds(self) -> np.ndarray:
        half_extent = np.array([self.half_width, self.half_depth, 1000])
        return np.array([-half_extent, half_extent]) + np.array([0, self.centre_y, 0])

    def compute_distance(self, points: Points) -> np.ndarray:
        x, y, z = points
        x = np.abs(x) / (self.half_width * (1 - 0.12 * np.clip(z / 160, 0, 1) ** 2))
        y = np.abs(y - self.centre_y) / self.half_depth
        return ((x * x * np.sqrt(x) + y * y * np.sqrt(y)) ** 0.4 - 1) * self.half_depth


type Shape = Ellipsoid | Capsule | Trunk


def make_tube(knots: ArrayLike) -> list[Shape]:
    """Return the capsules that connect consecutive (x, y, z, radius) `knots`."""
    return [Capsule(start, stop) for start, stop in pairwise(np.asarray(knots, float))]
