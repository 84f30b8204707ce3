"""Converts the keywords `pins`, `guides` and `match_on` to the pipeline's constraints."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from SynthRegLib.contours.names import normalize_name, require_matching_indices
from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError
from SynthRegLib.formats.landmarks import read_point_pairs
from SynthRegLib.formats.scans import Scan
from SynthRegLib.formats.segmentations import read_segments
from SynthRegLib.grid.volume import Volume
from SynthRegLib.registration.contour_set import ContourSet, MaskSource
from SynthRegLib.registration.state import Constraints, PointPairs

type PointPairSource = Sequence[ArrayLike | str | PathLike[str]]


def add_pins(constraints: Constraints, pins: PointPairSource | None, fixed: Scan, moving: Scan) -> Constraints:
    """Return `constraints` with `pins` added. A new pin replaces an existing pin at the same fixed point."""
    if pins is None:
        return constraints
    new = load_point_pairs(pins, "pins", fixed, moving)
    if old := constraints.pins:
        keep = np.array([np.linalg.norm(new[0] - point, axis=1).min() > 0.01 for point in old[0]])
        new = np.concatenate([old[0][keep], new[0]]), np.concatenate([old[1][keep], new[1]])
    return replace(constraints, pins=new)


def load_point_pairs(source: PointPairSource, keyword: str, fixed: Scan, moving: Scan) -> PointPairs:
    """Read point pairs. Points outside their scan are an error: they are usually in RAS, in voxels or swapped."""
    pairs = read_point_pairs(source, keyword, fixed.volume.grid.dimension)
    for points, scan in zip(pairs, (fixed, moving), strict=True):
        outside = ~scan.volume.grid.pad(10).contains(points)
        if outside.all() or (keyword == "pins" and outside.any()):
            raise InputError(
                f"Point {outside.argmax() + 1} of the {keyword} lies outside {scan.inline_label}. "
                "Give the fixed points and then the moving ones, in LPS millimetres."
            )
    return pairs


def add_contour_pairs(
    constraints: Constraints, names: str | Iterable[str], contour_set: ContourSet
) -> tuple[Constraints, set[str]]:
    """Return `constraints` with the contours in `names` and their references, and the references' normalized names."""
    pairs, guiding_names, references = list(constraints.contour_pairs), set(), contour_set.paired_references
    for name in [names] if isinstance(names, str) else names or ():
        for index in require_matching_indices(name, contour_set.drawn, "contour"):
            segment, reference = contour_set.drawn[index], references[index]
            if reference is None:
                raise InputError(f"{segment.name!r} cannot guide: no reference contour is paired with it. Pair one.")
            pair = _require_mask(reference, "guide"), _require_mask(segment, "guide")
            pairs = [*(other for other in pairs if other[0] is not pair[0]), pair]
            guiding_names.add(normalize_name(reference.name))
    return replace(constraints, contour_pairs=pairs), guiding_names


def add_match_mask(
    constraints: Constraints, match_on: MaskSource | None, contour_set: ContourSet, fixed: Scan
) -> tuple[Constraints, set[str]]:
    """Return `constraints` with the mask for `match_on`, and the normalized names of the references that equal it.

    A name is looked up among the contours and then among the references. A mask is on the fixed scan.
    """
    if match_on is None:
        return constraints, set()
    segments = contour_set.drawn + contour_set.reference
    if isinstance(match_on, str):
        segment = segments[require_matching_indices(match_on, segments, "contour")[0]]
    else:
        (segment,) = read_segments({"match_on": match_on}, fixed)
    mask = _require_mask(segment, "be matched on")
    if segment in contour_set.drawn:
        return replace(constraints, moving_match_mask=mask), set()
    return replace(constraints, fixed_match_mask=mask), {
        normalize_name(other.name)
        for other in contour_set.reference
        if other.mask.grid.matches(mask.grid) and np.array_equal(other.mask.array, mask.array)
    }


def _require_mask(segment: Segment, purpose: str) -> Volume:
    if not segment.mask.array.any():
        raise InputError(f"{segment.name!r} cannot {purpose}: it is empty. Draw it, or choose another contour.")
    return segment.mask
