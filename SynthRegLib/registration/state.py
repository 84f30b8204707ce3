"""The inputs of the pipeline, and the state that is passed between its stages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.registration.image_pair import ImagePair, ScanPair
from SynthRegLib.registration.options import Options
from SynthRegLib.synthesis.model import Model

type PointPairs = tuple[np.ndarray, np.ndarray]
"""Corresponding fixed and moving points in LPS millimetres, each shaped (n, 3)."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Constraints:
    """The user's prior knowledge. Masks are boolean volumes on any grid."""

    organs: Mapping[str, Volume] = field(default_factory=dict)
    """The organ masks on the moving scan, keyed by role."""
    pins: PointPairs | None = None
    """The fixed and moving point pairs that the warp must match."""
    contour_pairs: Sequence[tuple[Volume, Volume]] = ()
    """Fixed and moving masks whose surfaces the warp should align."""
    fixed_match_mask: Volume | None = None
    """The region of the fixed scan to which, with a margin, the rigid stage is restricted."""
    moving_match_mask: Volume | None = None
    """The region of the moving scan to which, with a margin, the rigid stage is restricted."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PipelineState:
    """The state of the pipeline. Each stage returns a copy that includes the stage's results."""

    scans: ScanPair
    options: Options
    constraints: Constraints
    model: Model | None
    on_rigid: Callable[[Warp], None] | None
    warp: Warp
    """The result of the latest stage that computes the final transform."""
    initial: Warp = field(default_factory=Warp)
    """The transform over all of the overlap region, from which the deformable stages start."""
    rigid: Warp = field(default_factory=Warp)
    coarse: Warp = field(default_factory=Warp)
    """The approximate deformation, which aligns the training images and initializes the fine elastic stage."""
    image_pair: ImagePair | None = None
    notes: tuple[str, ...] = ()

    @property
    def pair(self) -> ImagePair:
        """The `ImagePair` on the working grid, which the stage `discrete_search` creates."""
        assert self.image_pair
        return self.image_pair

    @property
    def pathways(self) -> str:
        if self.options.pathways != "auto":
            return self.options.pathways
        return "none" if self.pair.is_monomodal else "both"
