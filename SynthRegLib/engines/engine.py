"""The interface of the engines that run inside dual-core fusion."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from SynthRegLib.engines.elastic import ResolutionLevel
from SynthRegLib.engines.pyramid import iterate_pyramid
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.similarity.masked_image import MaskedImage

_REFINEMENT_LEVEL_COUNT = 2


@dataclass(frozen=True, kw_only=True)
class Engine(ABC):
    """A subclass implements `register_images`, and is named in a row of `registration.methods.METHODS`."""

    default_fusion_iterations: ClassVar[int] = 3
    fusion_sigma_nodes: ClassVar[float] = 0.0
    """The width of the Gaussian that smooths the accumulated field between fusion iterations. 0 disables it."""

    is_monomodal: bool
    """Whether the images that it receives have comparable intensities, with or without synthesis."""
    similarity: str = "auto"
    subvoxel: str = "continuous"
    search_mm: float = 32.0
    voxel_mm: float = 1.0
    levels: tuple[ResolutionLevel, ...] = ()
    """The default method's coarse and fine levels."""
    pathway_weights: tuple[float, float] = (0.0, 0.0)

    @property
    def uses_real_images(self) -> bool:
        """Whether a pathway adds its synthetic image to the real scans. Otherwise it replaces one of them."""
        return False

    @abstractmethod
    def register_images(self, fixed: MaskedImage, moving: MaskedImage, grid: Grid) -> Field:
        """Return the fixed-to-moving displacement field on `grid`, starting from the identity."""

    def refine_alignment(self, fixed: MaskedImage, moving: MaskedImage, grid: Grid) -> Field:
        """Return the residual field for a `moving` image that an earlier fusion iteration has already aligned."""
        return self.register_images(fixed, moving, grid)


class PyramidEngine(Engine):
    """An engine that optimizes locally on each level of a resolution pyramid."""

    fusion_sigma_nodes = 2.0
    level_iterations: ClassVar[tuple[int, ...]]
    """The iteration counts at the working spacing, at twice that, and at each coarser level."""

    def register_images(self, fixed: MaskedImage, moving: MaskedImage, grid: Grid) -> Field:
        return self.register_levels(fixed, moving, list(iterate_pyramid(grid, self.level_iterations)))

    def refine_alignment(self, fixed: MaskedImage, moving: MaskedImage, grid: Grid) -> Field:
        """Skip the coarse levels: on aligned images they add error that the fine levels only partly remove."""
        levels = list(iterate_pyramid(grid, self.level_iterations))
        return self.register_levels(fixed, moving, levels[-_REFINEMENT_LEVEL_COUNT:])

    @abstractmethod
    def register_levels(self, fixed: MaskedImage, moving: MaskedImage, levels: Sequence[tuple[Grid, int]]) -> Field:
        """Return the fixed-to-moving field. `levels` holds each grid and its iteration count, from coarse to fine."""
