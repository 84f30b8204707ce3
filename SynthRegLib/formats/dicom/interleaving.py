"""Separates acquisitions whose slices alternate within one series and do not form one volume."""

from collections.abc import Hashable, Sequence

import numpy as np

from SynthRegLib.errors import InputError
from SynthRegLib.formats.dicom.frames import Frame
from SynthRegLib.formats.dicom.pixels import read_voxels

_MIN_INTERLEAVED_SLICES = 3
_MAX_DIFFERENCE_RATIO = 1.1


def has_inconsistent_interleaving(frames: list[Frame], acquisitions: Sequence[Hashable]) -> bool:
    """Return whether slices differ less from the next slice of the same acquisition than from an adjacent slice.

    `frames` are sorted along the slice normal, and `acquisitions` identifies the acquisition of each frame.
    """
    index_pairs, last_indices = [], dict[Hashable, int]()
    for index, acquisition in enumerate(acquisitions):
        if index - last_indices.get(acquisition, index) > 1:
            index_pairs.append((last_indices[acquisition], index))
        last_indices[acquisition] = index
    if len(index_pairs) < _MIN_INTERLEAVED_SLICES:
        return False
    try:
        voxels = read_voxels(frames)
    # The error is raised again if this series is selected.
    except InputError:
        return False

    def measure_slice_difference(first: int, second: int) -> float:
        return float(np.linalg.norm(np.subtract(voxels[first], voxels[second], dtype=np.float32)))

    within_difference = sum(measure_slice_difference(first, second) for first, second in index_pairs)
    between_difference = (
        sum(
            measure_slice_difference(first, first + 1) + measure_slice_difference(last - 1, last)
            for first, last in index_pairs
        )
        / 2
    )
    return between_difference > _MAX_DIFFERENCE_RATIO * within_difference


def assign_pass_numbers(instance_order: Sequence[tuple[int, int]]) -> list[int]:
    """Return the pass number of each slice, in spatial order. A pass ends where `instance_order` reverses direction."""
    order = np.array(sorted(range(len(instance_order)), key=instance_order.__getitem__))
    steps = np.diff(order)
    passes = np.zeros(len(order), int)
    if steps.size:
        passes[order[1:]] = np.cumsum(steps * np.median(steps) < 0)
    return passes.tolist()
