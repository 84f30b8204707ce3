"""The options of a registration, and the check that its method supports them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from SynthRegLib.errors import InputError, check_choice, check_number
from SynthRegLib.registration.methods import GIVEN_TRANSFORM, METHODS
from SynthRegLib.stored_keys import store_as
from SynthRegLib.synthesis.settings import MAX_LAYERS

PATHWAYS = ("auto", "both", "ct", "mr", "none")
SIMILARITIES = ("auto", *dict.fromkeys(name for method in METHODS.values() for name in method.similarities))
MODALITIES = ("auto", "ct", "mr", "other")
PLACEMENTS = ("search", "near", "keep")
SUBVOXEL = ("continuous", "spline", "none")
MAX_SEARCH_MM = 100.0


@dataclass(frozen=True, kw_only=True)
class Options:
    method: str = store_as("method", default="auto")
    pathways: str = store_as("pathways", default="auto")
    """The synthetic pairs that are compared. "auto" is both, or none for a monomodal pair."""
    fixed_modality: str = store_as("fixed_modality", default="auto")
    moving_modality: str = store_as("moving_modality", default="auto")
    placement: str = store_as("placement", default="search")
    """The rigid stage's mode: search the whole fixed scan, refine the position from the headers, or keep it."""
    match_margin_mm: float = store_as("match_margin_mm", default=10.0)
    """The margin that is added to the `match_on` region."""
    rigid_prostate: bool = store_as("rigid_prostate", default=True)
    """Whether the segment with the role of prostate is stiff against changes of shape and volume."""
    fusion_iterations: int | None = store_as("fusion_iterations", default=None)
    """The maximum number of dual-core fusion iterations. None uses the engine's default."""
    layers: int = store_as("layers", default=2)
    """The number of auto-context layers, when the forests are trained on the pair."""
    similarity: str = store_as("similarity", default="auto")
    search_mm: float | None = store_as("search_mm", default=None)
    """The range of belief propagation along each axis. None derives it from the scans' extent."""
    subvoxel: str = store_as("subvoxel", default="continuous")
    """The refinement of the integer-voxel field of the method "csbp"."""

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("pathways", self.pathways, PATHWAYS)
        check_choice("fixed_modality", self.fixed_modality, MODALITIES)
        check_choice("moving_modality", self.moving_modality, MODALITIES)
        check_choice("placement", self.placement, PLACEMENTS)
        check_choice("subvoxel", self.subvoxel, SUBVOXEL)
        similarities = ("auto", *METHODS[self.method].similarities)
        check_choice(f"similarity for the method {self.method!r}:", self.similarity, similarities)
        check_number("match_margin_mm", self.match_margin_mm, 0, 500)
        if self.fusion_iterations is not None:
            check_number("fusion_iterations", self.fusion_iterations, 1, 20, is_integer=True)
        check_number("layers", self.layers, 1, MAX_LAYERS, is_integer=True)
        if self.search_mm is not None:
            check_number("search_mm", self.search_mm, 1, MAX_SEARCH_MM)


OPTION_NAMES = tuple(option.name for option in fields(Options))


def parse_options(given: Mapping[str, Any], has_start: bool = False, **other_keywords: object) -> Options:
    """Return the `Options` for the keywords `given`. Raise `InputError` for any keyword that would have no effect.

    `other_keywords` are `model` and `match_on`. None, "auto" and `rigid_prostate=False` count as unset.
    """
    for name in given:
        check_choice("keyword", name, OPTION_NAMES)
    options = Options(**given)
    method = GIVEN_TRANSFORM if has_start else METHODS[options.method]
    supported = method.get_supported_options(options.pathways) - ({"method"} if has_start else set())
    for name, value in {**given, **other_keywords}.items():
        if name in supported or value is None or value is False or (isinstance(value, str) and value == "auto"):
            continue
        if name in method.get_supported_options() - {"method"}:
            raise InputError(f"{name} has no effect with pathways='none', which synthesizes nothing. Omit one of them.")
        if has_start:
            raise InputError(f"{name} has no effect with start, which is the final transform. Omit one of them.")
        methods = " or ".join(repr(key) for key, other in METHODS.items() if name in other.get_supported_options())
        raise InputError(f"{name} has no effect with the method {options.method!r}. Omit it, or use {methods}.")
    return options
