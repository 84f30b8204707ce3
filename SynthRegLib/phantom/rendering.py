"""Rendering of an anatomy into the noise-free voxels of a scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from SynthRegLib.grid.geometry import Box, Grid, transform_points
from SynthRegLib.grid.warp import Warp
from SynthRegLib.phantom.anatomy import Structure
from SynthRegLib.phantom.shapes import Points, Shape

_BACKGROUND_DISTANCE_MM = 1e3
_TEXTURE_PERIOD = 96


@dataclass(frozen=True, eq=False)
class SamplingGrid:
    """The position in the anatomy of each voxel of a scan."""

    grid: Grid
    points: Points
    anatomy_to_scan: np.ndarray
    max_displacement_mm: float
    """The maximum distance between a point's true position and its position under `anatomy_to_scan`."""

    @classmethod
    def from_warp(cls, scan_to_anatomy: Warp, grid: Grid) -> "SamplingGrid":
        """Return the sampling of `grid` through `scan_to_anatomy`, whose field, if any, must share the grid's axes."""
        indices = np.ogrid[tuple(slice(size) for size in grid.shape)]
        points = [
            np.asarray(sum((row[axis] * indices[axis] for axis in range(3) if row[axis]), row[3]), np.float32)
            for row in (scan_to_anatomy.linear @ grid.index_to_lps)[:3]
        ]
        if field := scan_to_anatomy.field:
            displacements = np.moveaxis(field.to_lps() @ scan_to_anatomy.linear[:3, :3].T, -1, 0).astype(np.float32)
            index_to_node = field.grid.lps_to_index @ grid.index_to_lps
            # Interpolate linearly along one axis at a time.
            for axis, size in enumerate(grid.shape):
                node_positions = np.arange(size) * index_to_node[axis, axis] + index_to_node[axis, 3]
                weights = np.maximum(1 - np.abs(np.arange(displacements.shape[1])[:, None] - node_positions), 0)
                displacements = np.tensordot(displacements, weights.astype(np.float32), (1, 0))
            points = [coordinate + displacement for coordinate, displacement in zip(points, displacements, strict=True)]
        return cls(grid, points, np.linalg.inv(scan_to_anatomy.linear), scan_to_anatomy.max_displacement_mm)

    def crop_points(self, box: Box) -> Points:
        return [
            coordinate[
                tuple(
                    axis_range if size > 1 else slice(None)
                    for axis_range, size in zip(box, coordinate.shape, strict=True)
                )
            ]
            for coordinate in self.points
        ]

    def compute_distance(self, shapes: Sequence[Shape], max_distance_mm: float) -> tuple[Box, np.ndarray] | None:
        """Return a box and the signed distance to the union of `shapes` in it, or None if they are outside the grid.

        The distance is valid up to `max_distance_mm` from the union.
        """
        boxes = {}
        for shape in shapes:
            corners = transform_points(self.anatomy_to_scan, list(product(*shape.get_bounds().T)))
            if box := self.grid.get_bounding_box(corners, max_distance_mm + self.max_displacement_mm):
                boxes[shape] = box
        if not boxes:
            return None
        union_box = tuple(
            slice(
                min(axis_range.start for axis_range in axis_ranges), max(axis_range.stop for axis_range in axis_ranges)
            )
            for axis_ranges in zip(*boxes.values(), strict=True)
        )
        min_distance = np.full(
            [axis_range.stop - axis_range.start for axis_range in union_box], _BACKGROUND_DISTANCE_MM, np.float32
        )
        for shape, box in boxes.items():
            box_distance = min_distance[
                tuple(
                    slice(inner.start - outer.start, inner.stop - outer.start)
                    for inner, outer in zip(box, union_box, strict=True)
                )
            ]
            np.minimum(box_distance, shape.compute_distance(self.crop_points(box)), out=box_distance)
        return union_box, min_distance


def render_image(
    structures: Sequence[Structure], sampling_grid: SamplingGrid, modality: str, texture_offset: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the image, with partial volume at every edge, and the mask of each named structure."""
    image = np.full(sampling_grid.grid.shape, -1000 if modality == "ct" else 0, np.float32)
    labels = np.zeros(sampling_grid.grid.shape, np.uint8)
    names = [structure.name for structure in structures if structure.name]
    edge_width_mm = float(np.cbrt(sampling_grid.grid.voxel_mm3)) * 1.2
    for structure in structures:
        if not (box_and_distance := sampling_grid.compute_distance(structure.shapes, edge_width_mm / 2)):
            continue
        box, distance = box_and_distance
        near_mask = distance < edge_width_mm / 2
        points = [
            np.broadcast_to(coordinate, near_mask.shape)[near_mask] for coordinate in sampling_grid.crop_points(box)
        ]
        values, depth = image[box][near_mask], -distance[near_mask]
        for start_mm, tissue in structure.layers:
            value, amplitude = getattr(tissue, modality)
            if amplitude:
                value = value + amplitude * _sample_texture(points, texture_offset, tissue.is_streaked)
            values += np.clip((depth - start_mm) / edge_width_mm + 0.5, 0, 1) * (value - values)
        image[box][near_mask] = values
        if structure.name:
            labels[box][distance < 0] = names.index(structure.name) + 1
    return image, {name: labels == label for label, name in enumerate(names, 1)}


def _sample_texture(points: Points, offsets: np.ndarray, is_streaked: bool) -> np.ndarray:
    """Return the texture at `points`. It is defined in anatomy coordinates, so both scans show the same pattern."""
    noise, sheets = _make_texture_patterns()
    cells_per_mm = (0.7, 0.7, 0.25) if is_streaked else (1.5, 1.5, 1.5)
    x, y, z = (
        (coordinate * scale + (1000 + offset)).astype(np.uint32) % _TEXTURE_PERIOD
        for coordinate, scale, offset in zip(points, cells_per_mm, offsets.tolist(), strict=True)
    )
    return (sheets if is_streaked else noise).take((z * _TEXTURE_PERIOD + y) * _TEXTURE_PERIOD + x)


@cache
def _make_texture_patterns() -> tuple[np.ndarray, np.ndarray]:
    """Return smooth periodic noise of unit variance, and discontinuous sheets in [0, 1] along its zero crossings."""
    from scipy.ndimage import gaussian_filter

    white_noise = np.random.default_rng(0).standard_normal((_TEXTURE_PERIOD,) * 3, np.float32)
    noise = gaussian_filter(white_noise, 3.5, mode="wrap")
    noise /= noise.std()
    return noise, np.exp(-((noise / 0.25) ** 2)) * np.clip(0.4 + 0.5 * noise.T, 0, 1)
