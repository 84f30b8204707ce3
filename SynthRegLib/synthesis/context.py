"""Feature channels that describe a voxel's wider surroundings in its axial slice."""

import numpy as np

_RAY_STEPS = (1, 2, 4, 8)  # successive doubling gives a ray of 16 voxels


def compute_context_channels(source: np.ndarray) -> list[np.ndarray]:
    """Return uint8 channels from the extrema of `source` along four rays from each voxel.

    The rays' minima separate marrow, which dark cortex encloses, from fat. Their maxima separate cortex, which tissue
    encloses, from air. The last channel is the minimum among the adjacent voxels, which widens thin cortex.
    """
    minima, maxima = (
        np.stack(
            [_compute_ray_extremum(source, extremum, axis, sign, _RAY_STEPS) for axis in (1, 2) for sign in (1, -1)]
        )
        for extremum in (np.minimum, np.maximum)
    )
    eroded = source
    for axis, sign in np.ndindex(3, 2):
        eroded = _compute_ray_extremum(eroded, np.minimum, axis, 2 * sign - 1, (1,))
    return [minima.max(axis=0), (minima.sum(axis=0, dtype=np.uint16) >> 2).astype(np.uint8), maxima.min(axis=0), eroded]


def _compute_ray_extremum(
    image: np.ndarray, extremum: np.ufunc, axis: int, sign: int, steps: tuple[int, ...]
) -> np.ndarray:
    for step in steps:
        near, far = ((slice(None),) * axis + (part,) for part in (slice(None, -step), slice(step, None))[::sign])
        result = image.copy()
        extremum(image[near], image[far], out=result[near])
        image = result
    return image
