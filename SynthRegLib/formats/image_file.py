"""The result of reading an image file, in any format."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume


@dataclass(frozen=True, eq=False)
class ImageFile:
    volume: Volume
    """The voxels on the grid from the header, which may be sheared."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    alternative_grid: Grid | None = None
    """The grid that other software uses: a NIfTI qform that differs from the sform, or ITK's grid for Analyze."""
    is_analyze: bool = False
