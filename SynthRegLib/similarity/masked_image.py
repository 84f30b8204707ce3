"""A normalized image with its field of view: the input of every engine."""

from __future__ import annotations

from dataclasses import dataclass

from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.smooth import downsample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp


@dataclass(frozen=True, eq=False)
class MaskedImage:
    """The intensity and field-of-view volumes of one scan, in its coordinates. Each volume has its own grid."""

    intensity: Volume
    """The normalized intensity, from 0 to 1.

    It is extrapolated smoothly outside `fov_mask`, so that the mask's boundary adds no gradient.
    """
    fov_mask: Volume
    """A mask that is 1 in the field of view, including air, and 0 in padding and outside the grid."""
    synthetic: Volume | None = None
    """The other modality's intensity, predicted from this image."""
    confidence: Volume | None = None
    """The weight, from 0 to 1, of `synthetic` in an image metric."""

    def downsample(self, spacing_mm: float) -> MaskedImage:
        synthetic = self.synthetic and downsample_volume(self.synthetic, spacing_mm)
        return MaskedImage(downsample_volume(self.intensity, spacing_mm), self.fov_mask, synthetic, self.confidence)

    def resample(self, grid: Grid, warp: Warp) -> MaskedImage:
        source = self.downsample(grid.spacing_mm.max())
        return MaskedImage(
            resample_volume(source.intensity, grid, warp),
            resample_volume(self.fov_mask, grid, warp, 0),
            source.synthetic and resample_volume(source.synthetic, grid, warp),
            self.confidence and resample_volume(self.confidence, grid, warp),
        )
