"""The segments of both scans, with their roles and pairs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike

import numpy as np
import SimpleITK as sitk

from SynthRegLib.contours.names import filter_by_segment_names, find_matching_indices, pair_segments
from SynthRegLib.contours.roles import assign_roles
from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError
from SynthRegLib.formats.scans import Scan
from SynthRegLib.formats.segmentations import read_segments, validate_segments
from SynthRegLib.grid.volume import Volume
from SynthRegLib.patient_identity import LabelledIdentity

type MaskSource = sitk.Image | Volume | np.ndarray | str | PathLike[str]
type SegmentSource = MaskSource | Mapping[str, MaskSource] | Sequence[Segment | SegmentSource]
type NameMapping = Mapping[str, str | None]


@dataclass(frozen=True, eq=False)
class ContourSet:
    drawn: list[Segment] = field(default_factory=list)
    """The segments of the moving scan."""
    reference: list[Segment] = field(default_factory=list)
    """The segments of the fixed scan."""
    roles: NameMapping = field(default_factory=dict)
    pairs: NameMapping = field(default_factory=dict)

    def update(
        self,
        fixed: Scan,
        moving: Scan,
        contours: SegmentSource | None,
        reference: SegmentSource | None,
        roles: NameMapping | None,
        pairs: NameMapping | None,
    ) -> ContourSet:
        """Return a copy with the given arguments applied.

        An argument of None keeps the current value, except for entries that refer to a removed segment.
        """
        drawn = self.drawn if contours is None else load_segments(contours, moving, fixed)
        references = self.reference if reference is None else load_segments(reference, fixed, moving)
        roles = filter_by_segment_names(self.roles, drawn) if roles is None else roles
        if pairs is None:
            pairs = {
                name: other
                for name, other in filter_by_segment_names(self.pairs, drawn).items()
                if other is None or find_matching_indices(other, references)
            }
        for keyword, value in (("roles", roles), ("pairs", pairs)):
            if not isinstance(value, Mapping):
                raise InputError(f"{keyword} is {value!r:.60}. Give a mapping whose keys are the contours' names.")
        # This call raises for an unknown name before the registration starts.
        pair_segments(drawn, references, pairs)
        return ContourSet(assign_roles(drawn, roles), references, dict(roles), dict(pairs))

    @property
    def paired_references(self) -> list[Segment | None]:
        """The reference of each segment in `drawn`."""
        indices = pair_segments(self.drawn, self.reference, self.pairs)
        return [None if index is None else self.reference[index] for index in indices]

    @property
    def organs(self) -> dict[str, Volume]:
        """The masks of the segments in `drawn` that have a role, by role."""
        return {segment.role: segment.mask for segment in self.drawn if segment.role}

    def list_patients(self, fixed: Scan, moving: Scan) -> list[LabelledIdentity]:
        """Return the patient of each scan and segment, under labels that contain no path."""
        return [
            ("The fixed scan", fixed.patient),
            ("The moving scan", moving.patient),
            *(("The contours", segment.patient) for segment in self.drawn),
            *(("The reference contours", segment.patient) for segment in self.reference),
        ]


def load_segments(source: SegmentSource, scan: Scan, other_scan: Scan) -> list[Segment]:
    """Return the segments in `source`, which must have been drawn on `scan` and not on `other_scan`."""
    if isinstance(source, list | tuple):
        if all(isinstance(item, Segment) for item in source):
            return validate_segments(list(source), "The segmentation", scan, other_scan)
        items = ([item] if isinstance(item, Segment) else item for item in source)
        return [segment for item in items for segment in load_segments(item, scan, other_scan)]
    segments = read_segments(source, scan, other_scan)
    if not segments and not isinstance(source, Mapping):
        path = "" if isinstance(source, sitk.Image) else f" {source}"
        raise InputError(f"The segmentation{path} holds no structure. Check that it is the right one, or omit it.")
    return segments
