"""Transforms a result into the frames of reference of its scans' files, which DICOM objects must use."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from SynthRegLib.contours.segment import Segment
from SynthRegLib.formats.scans import Scan
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.geometry import transform_points
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp


@dataclass(frozen=True, eq=False)
class SourceScan:
    """A scan in the coordinates of its source files. Slicer may have transformed it before the registration."""

    scan: Scan
    from_world: np.ndarray = field(default_factory=lambda: np.eye(4))
    """The rigid matrix from the registration's world coordinates to the coordinates of the source files."""

    def transform_volume(self, volume: Volume) -> Volume:
        return Volume(volume.array, volume.grid.apply_affine(self.from_world))

    def transform_segment(self, segment: Segment) -> Segment:
        coverage = segment.coverage and self.transform_volume(segment.coverage)
        segment = segment.map_markers(partial(transform_points, self.from_world))
        return replace(segment, mask=self.transform_volume(segment.mask), coverage=coverage)

    def transform_warp(self, moving: SourceScan, warp: Warp) -> Warp:
        """Convert `warp` from world coordinates to the file coordinates of `self` (fixed) and `moving`.

        The displacement vectors rotate with the axes of the field's grid.
        """
        rotated = warp.field and Field(warp.field.vectors, warp.field.grid.apply_affine(self.from_world))
        return Warp(moving.from_world @ warp.linear @ np.linalg.inv(self.from_world), rotated)
