"""The output of the pipeline. Every attribute except the transforms is computed on first access."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.registration.image_pair import ImagePair, ScanPair
from SynthRegLib.registration.state import PipelineState


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution:
    """The pipeline's transforms and volumes. The volumes are on the working grid, in the fixed scan's coordinates."""

    rigid: Warp
    warp: Warp
    scans: ScanPair
    get_final_state: Callable[[], PipelineState]
    """Returns the `PipelineState` after the synthesis stages, running them once if the method did not include them."""
    extra_notes: tuple[str, ...] = ()

    @property
    def modalities(self) -> tuple[str, str]:
        """The modalities of the fixed and the moving scan: "ct", "mr" or "other"."""
        return self.scans[0].modality, self.scans[1].modality

    @property
    def pair(self) -> ImagePair:
        return self.get_final_state().pair

    @property
    def pathways(self) -> str:
        """The pathways that were used, never "auto"."""
        return self.get_final_state().pathways

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages for the user, such as that the site model was not used."""
        return tuple(dict.fromkeys((*self.get_final_state().notes, *self.extra_notes)))

    @cached_property
    def overlap(self) -> Volume:
        """The boolean mask of the region that is in both fields of view under `warp`."""
        return self.pair.compute_overlap(self.warp)

    def resample_synthetic_image(self, scan_index: int) -> Volume | None:
        """Return the prediction of the fixed (0) or the moving (1) scan in its units, or None without synthesis."""
        source, warp = (self.pair.fixed, None) if scan_index else (self.pair.moving, self.warp)
        volume = source.synthetic and resample_volume(source.synthetic, self.pair.grid, warp)
        return volume and volume.with_array(self.scans[scan_index].denormalize_intensity(volume.array))
