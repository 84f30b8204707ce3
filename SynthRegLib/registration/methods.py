"""The table of methods. It imports no numerical package, so the command line and Slicer's panel can read it."""

from dataclasses import dataclass

SYNTHESIS_STAGES = ("discrete_search", "training_alignment", "synthesis")
"""The stages that compute the synthetic images and the inputs of QA. A method without them runs them on first use."""

_SYNTHESIS_OPTIONS = frozenset({"layers", "model"})
_COMMON_OPTIONS = _SYNTHESIS_OPTIONS | {"method", "pathways", "fixed_modality", "moving_modality", "search_mm"}


@dataclass(frozen=True)
class Method:
    stages: tuple[str, ...]
    """Keys of `pipeline.STAGES`, in the order in which they run."""
    options: tuple[str, ...] = ()
    """The keywords of `register` that this method supports, in addition to the keywords common to all methods."""
    engine: str = ""
    """The `Engine` subclass that the fusion stage runs, as `module:class`."""
    similarities: tuple[str, ...] = ()

    def get_supported_options(self, pathways: str = "auto") -> frozenset[str]:
        """Return the keywords that have an effect with this method and `pathways`."""
        options = _COMMON_OPTIONS.union(self.options, ["similarity"] if self.similarities else [])
        return options - _SYNTHESIS_OPTIONS if pathways == "none" else options


def make_fusion_method(engine: str, *options: str, similarities: tuple[str, ...] = ()) -> Method:
    """Return the method that runs `engine` inside dual-core fusion, and also supports `options`."""
    stages = ("rigid", *SYNTHESIS_STAGES, "fusion")
    return Method(stages, ("placement", "fusion_iterations", *options), engine, similarities)


METHODS = {
    "auto": Method(
        ("rigid", "discrete_search", "coarse_elastic", "synthesis", "fine_elastic"), ("placement", "rigid_prostate")
    ),
    "rigid": Method(("rigid",), ("placement", "match_on", "match_margin_mm")),
    "affine": Method(("rigid", "affine"), ("placement",)),
    "demons": make_fusion_method("SynthRegLib.engines.demons:DemonsEngine"),
    "syn": make_fusion_method("SynthRegLib.engines.syn:SynEngine", similarities=("ncc", "mi")),
    "csbp": make_fusion_method(
        "SynthRegLib.engines.csbp_engine:CsbpEngine", "subvoxel", similarities=("ssd", "ncc", "go", "mind")
    ),
}
GIVEN_TRANSFORM = Method(("given_transform",), ("rigid_prostate",))
"""The method for `start`, whose transform is final. `rigid_prostate` applies to its QA."""
