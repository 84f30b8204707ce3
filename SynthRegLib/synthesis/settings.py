"""The training settings of the forests."""

from dataclasses import dataclass

from SynthRegLib.errors import check_number
from SynthRegLib.stored_keys import store_as

MAX_DEPTH = 16
MAX_LAYERS = 16
MAX_TREES = 200
CONTEXT_CHANNEL_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class ForestSettings:
    """Training hyperparameters. The defaults follow Cao et al. 2016, where the paper specifies a value."""

    layers: int = store_as("layers", default=2)
    trees_to_mr: int = store_as("trees_to_mr", default=25)
    trees_to_ct: int = store_as("trees_to_ct", default=20)
    depth: int = store_as("depth", default=12)
    samples: int = store_as("samples", default=300_000)
    """The number of training patches per layer and direction, divided among all patients."""
    features: int = store_as("features", default=256)
    resolutions: tuple[int, ...] = store_as("resolutions", default=(1, 2, 4))
    """The sampling step of the 15 x 15 x 15 patch, in voxels: fine, medium and coarse."""
    mirrored: bool = store_as("mirrored", default=False)
    """Whether samples are mirrored at random, so that the forest cannot learn a translation between the scans."""
    context: bool = store_as("context", default=True)
    """Whether features also sample the context channels, and training favours bone. It is off in format version 1."""
    spacing_mm: float = store_as("spacing_mm", default=1.5)
    seed: int = store_as("seed", default=0)

    def __post_init__(self) -> None:
        check_number("layers", self.layers, 1, MAX_LAYERS, is_integer=True)
        check_number("trees_to_mr", self.trees_to_mr, 3, MAX_TREES, is_integer=True)
        check_number("trees_to_ct", self.trees_to_ct, 3, MAX_TREES, is_integer=True)
        check_number("depth", self.depth, 1, MAX_DEPTH, is_integer=True)
        check_number("samples", self.samples, 100, 5_000_000, is_integer=True)
        check_number("features", self.features, 16, 1024, is_integer=True)
        check_number("the number of resolutions", len(self.resolutions), 1, 8)
        for resolution in self.resolutions:
            check_number("a resolution", resolution, 1, 8, is_integer=True)
        check_number("spacing_mm", self.spacing_mm, 0.01, 50)
        check_number("seed", self.seed, 0, 2**32 - 1, is_integer=True)

    @property
    def channel_count(self) -> int:
        """The number of images from which the first layer extracts its features."""
        return 1 + CONTEXT_CHANNEL_COUNT * self.context
