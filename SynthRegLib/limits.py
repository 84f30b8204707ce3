"""Size limits for inputs. Readers check them against a file's header before allocating its voxels."""

from collections.abc import Sequence
from math import prod

import numpy as np

from SynthRegLib.errors import InputError
from SynthRegLib.grid.geometry import Grid

MAX_VOXELS = 2_000_000_000
MAX_TOTAL_LAYER_VOXELS = 8_000_000_000
MIN_AXIS_VOXELS = 4
SPACING_RANGE_MM = (0.001, 100.0)
MAX_SCAN_EXTENT_MM = 5000.0
MAX_COORDINATE_MM = 100_000.0
MAX_SEGMENTS = 1000
MAX_STRUCTURE_AXIS_VOXELS = 4096
MAX_CONTOUR_POINTS = 20_000_000
MAX_CONTOURS_PER_PLANE = 5000
MAX_POINTS = 100_000
MAX_TEXT_BYTES = 100_000_000
MAX_DIRECTORY_FILES = 100_000


def check_count(label: str, count: int, item_name: str, max_count: int) -> None:
    if count > max_count:
        raise InputError(
            f"{label} has {count:,} {item_name}, which exceeds the limit of {max_count:,}. Use a smaller input."
        )


def check_size(label: str, sizes: Sequence[int]) -> None:
    if prod(int(size) for size in sizes) > MAX_VOXELS:
        raise InputError(
            f"{label} has {' x '.join(map(str, sizes))} voxels, which exceeds the limit of {MAX_VOXELS:,}. Crop it, "
            "or check that its header is not damaged."
        )


def check_structure(label: str, name: str, sizes: np.ndarray) -> None:
    """Check the `sizes` of the bounding box of a structure's contours, which a single outlier point can inflate."""
    if sizes.max() > MAX_STRUCTURE_AXIS_VOXELS or np.prod(sizes) > MAX_VOXELS:
        raise InputError(
            f"{label} has contours of {name!r} that span {' x '.join(f'{size:.0f}' for size in sizes[::-1])} voxels, "
            f"which exceeds the limit of {MAX_STRUCTURE_AXIS_VOXELS:,} along an axis or {MAX_VOXELS:,} in total. "
            "Check the contours for an outlier point."
        )


def check_spacing(label: str, spacing_mm: Sequence[float]) -> None:
    min_mm, max_mm = SPACING_RANGE_MM
    if not all(min_mm <= abs(step) <= max_mm for step in spacing_mm):
        raise InputError(
            f"{label} has a voxel spacing of {' x '.join(f'{step:g}' for step in spacing_mm)} mm, which is outside "
            f"the limits of {min_mm:g} to {max_mm:g} mm. Correct the spacing in its header."
        )


def check_positions(label: str, points_mm: np.ndarray) -> None:
    if not np.all(np.abs(points_mm) <= MAX_COORDINATE_MM):
        raise InputError(
            f"{label} has a coordinate that is not a number, or exceeds the limit of {MAX_COORDINATE_MM:,.0f} mm from "
            "the origin. Check that it is in millimetres and is not damaged."
        )


def check_grid(label: str, grid: Grid) -> None:
    check_size(label, grid.shape[::-1])
    check_positions(label, grid.index_to_lps)
    check_spacing(label, grid.spacing_mm[::-1][: grid.dimension].tolist())
    if abs(np.linalg.det(grid.axes)) < 0.1:
        raise InputError(f"{label} has axes that do not span a volume. Correct the directions in its header.")
    if grid.shape[0] > 1 and grid.extent_mm.max() > MAX_SCAN_EXTENT_MM:
        raise InputError(
            f"{label} is {grid.extent_mm.max():,.0f} mm long, which exceeds the limit of {MAX_SCAN_EXTENT_MM:,.0f} "
            "mm. Check that its spacing is in millimetres."
        )
