"""Represents contours drawn on slices as the zero level set of a function that is interpolated linearly.

Each slice stores the signed distance to its contour, so the contour varies linearly between two slices (shape-based
interpolation). Interpolating the mask itself would extrude each slice into a slab, with staircase artefacts.
"""

import numpy as np
from scipy import ndimage

from SynthRegLib.grid.resample import make_contiguous_float32
from SynthRegLib.grid.smooth import apply_gaussian_filter
from SynthRegLib.grid.volume import Volume
from SynthRegLib.kernels.jit import compile_inline_function, compile_kernel
from SynthRegLib.kernels.threads import parallel_for

FAR_OUTSIDE = -1000.0
IN_SLICE_CONNECTIVITY = np.pad(np.ones((1, 3, 3), bool), [(1, 1), (0, 0), (0, 0)])
_SMOOTHING_SIGMA_PIXELS, _MAX_SMOOTHING_PIXELS = (0, 1.2, 1.2), 0.3
_MAX_CAP_FLATNESS = 0.9


def compute_level_set(mask: Volume, margin_mm: float) -> Volume:
    """Return the in-slice signed distance in mm, positive inside, of `mask` (or a coverage) padded by `margin_mm`."""
    mask = _move_slice_axis_first(mask.pad_with_zeros(max(margin_mm, 2 * mask.grid.spacing_mm.min())))
    pixel_mm = mask.grid.spacing_mm[1:].mean()
    distances = np.empty(mask.grid.shape, np.float32)
    parallel_for(
        _compute_slice_distances,
        len(distances),
        make_contiguous_float32(mask.array),
        distances,
        operation_count=4 * distances.size,
    )
    if mask.array.dtype == bool:
        _smooth_pixel_corners(distances)
    _add_end_caps(distances, int(margin_mm / pixel_mm) + 2)
    distances *= np.float32(pixel_mm)
    return mask.with_array(distances)


def _move_slice_axis_first(volume: Volume) -> Volume:
    """Transpose `volume` so that the axis of largest spacing is first. Ties go to the axis nearest to superior."""
    grid = volume.grid
    axis = int(np.argmax(grid.spacing_mm * (1 + 0.05 * np.abs(grid.axes[2])))) if grid.dimension == 3 else 0
    order = [axis, *(other for other in range(3) if other != axis)]
    array = volume.array.transpose(order)
    return Volume(array, type(grid)(array.shape, grid.index_to_lps[:, [*order, 3]], grid.dimension))


def _smooth_pixel_corners(distances: np.ndarray) -> None:
    """Smooth the staircase artefacts of a binary mask in place, without shrinkage or a change of any pixel's sign."""
    blurred = apply_gaussian_filter(distances, _SMOOTHING_SIGMA_PIXELS)
    correction = 2 * blurred - apply_gaussian_filter(blurred, _SMOOTHING_SIGMA_PIXELS) - distances
    # The slope is below 1 on the ridge of a thin region, which must not be eroded.
    slope = np.hypot(*np.gradient(blurred, axis=(1, 2)))
    distances += correction.clip(-_MAX_SMOOTHING_PIXELS, _MAX_SMOOTHING_PIXELS) * (3 * slope - 1.8).clip(0, 1)


def _add_end_caps(distances: np.ndarray, margin_pixels: int) -> None:
    """Cap each region that has no overlap with the adjacent slice, in place, with the volume of half a slice.

    A region that tapers towards its end gets a rounded cap, and any other region a nearly flat cap.
    """
    inside = distances > 0
    labels, label_count = ndimage.label(inside, IN_SLICE_CONNECTIVITY)
    boxes, has_neighbour = ndimage.find_objects(labels), {step: np.zeros(label_count + 1, bool) for step in (-1, 1)}
    overlap = inside[1:] & inside[:-1]
    has_neighbour[1][labels[:-1][overlap]] = has_neighbour[-1][labels[1:][overlap]] = True
    for step in (-1, 1) if len(distances) > 1 else ():
        for label in np.flatnonzero(~has_neighbour[step][1:]) + 1:
            index = boxes[label - 1][0].start
            box = [
                slice(max(extent.start - margin_pixels, 0), extent.stop + margin_pixels)
                for extent in boxes[label - 1][1:]
            ]
            previous, last, following = (distances[index + offset, *box] for offset in (-step, 0, step))
            region = labels[index, *box] == label
            median_depth = np.median(last[region])
            taper = np.mean(previous[region] - last[region]) / median_depth
            flatness = _MAX_CAP_FLATNESS * np.clip(1 - taper, 0, 1) * has_neighbour[-step][label]
            cap = np.minimum(last, 0) - flatness * np.maximum(last, 0) - (1 - flatness) * median_depth
            np.maximum(following, cap, out=following)


@compile_inline_function
def _update_nearest_point(nearest: np.ndarray, row: int, column: int, y: float, x: float) -> None:
    """Store (`y`, `x`) and its squared distance in `nearest[row, column]` if it is the closest contour point yet."""
    squared_distance = (np.float32(row) - y) ** 2 + (np.float32(column) - x) ** 2
    if squared_distance < nearest[row, column, 2]:
        nearest[row, column, 0], nearest[row, column, 1], nearest[row, column, 2] = y, x, squared_distance


@compile_kernel
def _compute_slice_distances(start: int, stop: int, coverage: np.ndarray, out: np.ndarray) -> None:
    """Write the signed distance in pixels to the 0.5 isoline of `coverage`, whose borders must be empty, to `out`.

    The distance transform uses two sweeps of vector propagation.
    """
    _, height, width = coverage.shape
    nearest = np.empty((height, width, 3), np.float32)
    for index in range(start, stop):
        plane = coverage[index]
        nearest[:] = FAR_OUTSIDE**2
        for row in range(height - 1):
            for column in range(width - 1):
                for dy, dx in ((0, 1), (1, 0)):
                    value, neighbour = plane[row, column], plane[row + dy, column + dx]
                    if (value >= 0.5) != (neighbour >= 0.5):
                        fraction = (value - 0.5) / (value - neighbour)
                        y, x = np.float32(row + dy * fraction), np.float32(column + dx * fraction)
                        _update_nearest_point(nearest, row, column, y, x)
                        _update_nearest_point(nearest, row + dy, column + dx, y, x)
        for step in (1, -1):
            for row in range(1, height) if step == 1 else range(height - 2, -1, -1):
                for column in range(1, width) if step == 1 else range(width - 2, -1, -1):
                    next_column = min(max(column + step, 0), width - 1)
                    for neighbour_row, neighbour_column in (
                        (row, column - step),
                        (row - step, column),
                        (row - step, column - step),
                        (row - step, next_column),
                    ):
                        _update_nearest_point(
                            nearest,
                            row,
                            column,
                            nearest[neighbour_row, neighbour_column, 0],
                            nearest[neighbour_row, neighbour_column, 1],
                        )
                for column in range(width - 2, -1, -1) if step == 1 else range(1, width):
                    _update_nearest_point(
                        nearest, row, column, nearest[row, column + step, 0], nearest[row, column + step, 1]
                    )
        for row in range(height):
            for column in range(width):
                distance = max(np.sqrt(nearest[row, column, 2]), 1e-3)
                out[index, row, column] = distance if plane[row, column] >= 0.5 else -distance
