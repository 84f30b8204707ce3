"""The multi-resolution pyramid of Demons and SyN."""

from collections.abc import Iterator

from SynthRegLib.grid.geometry import Grid

_MIN_VOXEL_COUNT = 3000


def iterate_pyramid(grid: Grid, iterations: tuple[int, ...]) -> Iterator[tuple[Grid, int]]:
    """Yield the grid and iteration count of each level, from the coarsest level to `grid`.

    `iterations` starts at the finest level, and its last element applies to all coarser levels.
    """
    coarsest_level = 0
    while grid.scale_spacing(2 ** (coarsest_level + 1)).size >= _MIN_VOXEL_COUNT:
        coarsest_level += 1
    for level in range(coarsest_level, -1, -1):
        yield grid.scale_spacing(2**level), iterations[min(level, len(iterations) - 1)]
