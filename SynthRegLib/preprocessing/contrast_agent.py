"""Detection of pooled contrast agent in a CT, such as a filled bladder: as dense as bone, but without a cortex."""

import numpy as np
from scipy import ndimage

from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.smooth import apply_box_filter
from SynthRegLib.grid.volume import Volume

_SPACING_MM, _MAX_VOXEL_COUNT = 2.5, 1_000_000
_WATER_HU, _WALL_HU, _FRINGE_HU, _DENSE_HU, _METAL_HU = 10, 40, 70, 120, 2500
_MAX_COEFFICIENT_OF_VARIATION = 0.2
# The minimum core volume of a contrast pool. The femoral cortex is equally homogeneous, but too thin to have a core.
_MIN_CORE_MM3 = 400
_MAX_CORTEX_FRACTION, _MIN_SOFT_TISSUE_FRACTION = 0.03, 0.8  # real bones have a soft-tissue fraction of up to 0.7
_MAX_GROWTH_VOXELS = 8


def get_detection_grid(scan_grid: Grid) -> Grid:
    """Return the grid on which `compute_max_hu_without_contrast` expects the CT."""
    return scan_grid.with_spacing(max(_SPACING_MM, scan_grid.compute_isotropic_spacing(_MAX_VOXEL_COUNT)))


def compute_max_hu_without_contrast(hu: Volume) -> Volume | None:
    """Return each voxel's maximum HU without contrast agent, or None if `hu` has no pool of contrast agent.

    The maximum is that of water inside a pool, and that of an organ wall around it.
    """
    grid, values = hu.grid, hu.array
    local_mean = apply_box_filter(values, 1)
    homogeneous_mask = (
        (local_mean > _DENSE_HU)
        & (local_mean < _METAL_HU)
        & (apply_box_filter(values**2, 1) < local_mean**2 * (1 + _MAX_COEFFICIENT_OF_VARIATION**2))
    )
    component_labels, _ = ndimage.label(homogeneous_mask)
    cores_mm3 = np.bincount(component_labels[apply_box_filter(homogeneous_mask, 1) > 0.99]) * grid.voxel_mm3
    boxes, (pool_mask, fluid_fraction) = ndimage.find_objects(component_labels), np.zeros((2, *grid.shape), np.float32)
    for label in np.flatnonzero(cores_mm3 >= _MIN_CORE_MM3):
        box = tuple(
            slice(max(axis_range.start - _MAX_GROWTH_VOXELS, 0), axis_range.stop + _MAX_GROWTH_VOXELS)
            for axis_range in boxes[label - 1]
        )
        if _is_surrounded_by_soft_tissue(plateau := component_labels[box] == label, values[box]):
            pool = _grow_region(plateau, values[box])
            pool_mask[box] += pool
            fluid_fraction[box] += pool * (values[box] - _WALL_HU) / (np.median(values[box][plateau]) - _WALL_HU)
    if not pool_mask.any():
        return None
    pool_hu = _WALL_HU + (_WATER_HU - _WALL_HU) * fluid_fraction.clip(0, 1)
    return Volume(np.where(apply_box_filter(pool_mask, 1) > 0.1, pool_hu, np.float32(_METAL_HU)), grid)


def _is_surrounded_by_soft_tissue(plateau: np.ndarray, hu: np.ndarray) -> bool:
    """Return False for bone marrow, which has denser voxels adjacent to it or more bone within four voxels."""
    inner_dilation, outer_dilation = (apply_box_filter(plateau, radius) > 0 for radius in (2, 4))
    inner_shell_hu, outer_shell_hu = hu[inner_dilation & ~plateau], hu[outer_dilation & ~inner_dilation]
    is_cortex = inner_shell_hu > 1.2 * np.quantile(hu[plateau], 0.9) + 20
    return bool(
        outer_shell_hu.size
        and is_cortex.mean() < _MAX_CORTEX_FRACTION
        and np.mean(outer_shell_hu < _DENSE_HU) > _MIN_SOFT_TISSUE_FRACTION
    )


def _grow_region(plateau: np.ndarray, hu: np.ndarray) -> np.ndarray:
    """Return `plateau` grown through voxels of non-increasing HU, which excludes a bone that touches the pool."""
    region = plateau
    for _ in range(_MAX_GROWTH_VOXELS):
        neighbour_max_hu = ndimage.maximum_filter(np.where(region, hu, 0), 3)
        region = region | ((hu > _FRINGE_HU) & (hu < 1.1 * neighbour_max_hu))
    return region
