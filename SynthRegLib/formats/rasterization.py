"""Scanline rasterization of closed planar contours. The cost grows with their length and bounding box area."""

import numpy as np

from SynthRegLib import limits

# The scanline count is odd, so that one scanline passes through the pixel centres.
_SCANLINES_PER_ROW = 5
_MAX_CROSSINGS = 50_000_000
_NESTING_SAMPLE_COUNT = 8


def rasterize_contours(contours: list[np.ndarray], shape: tuple[int, ...], label: str, xor: bool = False) -> np.ndarray:
    """Return the fraction of each pixel that `contours` enclose. It exceeds 0.5 exactly if the centre is enclosed.

    Contours are (y, x) pixel indices, at least half a pixel inside `shape`. A contour inside another is a hole, and a
    contour inside a hole is an island. Intersecting contours are united or, with `xor`, cancel where they overlap.
    """
    contours = list({contour.tobytes(): contour for contour in contours}.values())
    limits.check_count(label, len(contours), "contours on one plane", limits.MAX_CONTOURS_PER_PLANE)
    starts = np.concatenate(contours)
    ends = np.concatenate([np.roll(contour, -1, axis=0) for contour in contours])
    contour_ids = np.repeat(np.arange(len(contours)) * (not xor), [len(contour) for contour in contours])
    # Orient every edge by ascending y, so that the two sides of a keyhole channel cancel exactly.
    is_descending = (starts[:, 0] > ends[:, 0])[:, None]
    (y0, x0), (y1, x1) = np.where(is_descending, ends, starts).T, np.where(is_descending, starts, ends).T
    y0, y1 = (y0 + 0.5) * _SCANLINES_PER_ROW - 0.5, (y1 + 0.5) * _SCANLINES_PER_ROW - 0.5
    first_scanlines = np.ceil(y0).astype(int)
    crossing_counts = np.ceil(y1).astype(int) - first_scanlines
    limits.check_count(label, int(crossing_counts.sum()), "scanline crossings of contours on one plane", _MAX_CROSSINGS)
    edge_index = np.repeat(np.arange(len(crossing_counts)), crossing_counts)
    scanline = (
        first_scanlines[edge_index]
        + np.arange(len(edge_index))
        - np.repeat(np.cumsum(crossing_counts) - crossing_counts, crossing_counts)
    )
    x = x0[edge_index] + (scanline - y0[edge_index]) / (y1 - y0)[edge_index] * (x1 - x0)[edge_index]
    order = np.lexsort((x, scanline, contour_ids[edge_index]))
    x, (row, subrow) = x[order], np.divmod(scanline[order], _SCANLINES_PER_ROW)
    sign = np.where(np.arange(len(x)) % 2, -1.0, 1.0) * (
        1 if xor else _compute_nesting_signs(contours)[contour_ids[edge_index][order]]
    )

    def accumulate_crossings(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
        increments = np.bincount(row * (shape[1] + 2) + columns.astype(int), weights, shape[0] * (shape[1] + 2))
        return increments.reshape(shape[0], -1)[:, : shape[1]]

    column, column_fraction = np.divmod(x + 0.5, 1)
    coverage = (
        np.cumsum(
            accumulate_crossings(column, sign * (1 - column_fraction))
            + accumulate_crossings(column + 1, sign * column_fraction),
            axis=1,
        )
        / _SCANLINES_PER_ROW
    )
    is_centre_inside = (
        np.cumsum(accumulate_crossings(np.ceil(x), sign * (subrow == _SCANLINES_PER_ROW // 2)), axis=1) > 0.5
    )
    return np.where(is_centre_inside, coverage.clip(0.51, 1), coverage.round(6).clip(0, 0.49))


def _compute_nesting_signs(contours: list[np.ndarray]) -> np.ndarray:
    """Return -1 for each contour that is nested in an odd number of others, and 1 for every other contour."""
    signs = np.ones(len(contours))
    if len(contours) == 1:
        return signs
    box_mins, box_maxs = (
        np.array([contour.min(axis=0) for contour in contours]),
        np.array([contour.max(axis=0) for contour in contours]),
    )
    for contour, outer_min, outer_max in zip(contours, box_mins, box_maxs, strict=True):
        is_in_box = (box_mins >= outer_min).all(axis=1) & (box_maxs <= outer_max).all(axis=1)
        for inner_index in np.flatnonzero(is_in_box & ((box_mins > outer_min) | (box_maxs < outer_max)).any(axis=1)):
            sample_points = contours[inner_index][:: -(-len(contours[inner_index]) // _NESTING_SAMPLE_COUNT)]
            if _are_points_inside(contour, sample_points).mean() > 0.7:  # a hole may touch its outer contour
                signs[inner_index] *= -1
    return signs


def _are_points_inside(contour: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return whether each of `points` is inside `contour`, by the even-odd rule."""
    (y0, x0), (y1, x1), (y, x) = contour.T, np.roll(contour, -1, axis=0).T, points.T[..., None]
    is_crossed = ((y0 > y) != (y1 > y)) & (((x1 - x0) * (y - y0) > (x - x0) * (y1 - y0)) == (y1 > y0))
    return is_crossed.sum(axis=1) % 2 == 1
