"""Detects structures that were contoured on only some slices, for the planning system to interpolate."""

from itertools import pairwise

import numpy as np

_MAX_GAP_MM = 20.0
_MIN_SPARSE_PLANES = 3


def drop_skipped_planes(
    coverage: np.ndarray, z_indices: np.ndarray, spacing_mm: np.ndarray
) -> tuple[np.ndarray, np.ndarray, str]:
    """Return `coverage` and `z_indices` without the planes that sparse contouring skipped, and a note about them.

    A gap counts as skipped if the contours on its two sides overlap, and the overlap is wider than the gap. A structure
    is sparse if most of its contoured planes have no contoured neighbour. `z_indices` are the positions of the planes
    in units of `spacing_mm[0]`.
    """
    mask = coverage >= 0.5
    contoured = np.flatnonzero(mask.any(axis=(1, 2)))
    skipped: list[int] = []
    for lower, upper in pairwise(contoured):
        if upper - lower > 1:
            overlap_mm2 = np.count_nonzero(mask[lower] & mask[upper]) * spacing_mm[1:].prod()
            if (z_indices[upper] - z_indices[lower]) * spacing_mm[0] <= min(
                2 * np.sqrt(overlap_mm2 / np.pi), _MAX_GAP_MM
            ):
                skipped += range(lower + 1, upper)
    if not skipped:
        return coverage, z_indices, ""
    isolated_count = np.count_nonzero(~np.isin(contoured - 1, contoured) & ~np.isin(contoured + 1, contoured))
    if len(contoured) < _MIN_SPARSE_PLANES or 2 * isolated_count <= len(contoured):
        return coverage, z_indices, f"has no contour on {len(skipped)} of its inner slices, which were left empty."
    retained = np.setdiff1d(np.arange(contoured[0], contoured[-1] + 1), skipped)
    return (
        np.pad(coverage[retained], [(1, 1), (0, 0), (0, 0)]),
        np.pad(z_indices[retained], 1, "reflect", reflect_type="odd"),
        f"was drawn on {len(contoured)} slices with gaps between them. It was interpolated there, and ends half a gap "
        "beyond its first and last contours.",
    )
