"""The registration configurations that a cross-validation compares."""

from dataclasses import dataclass
from typing import Any

ENGINE_TITLES = {"demons": "Demons", "syn": "SyN"}
PATHWAY_TITLES = {
    "none": "No synthesis",
    "ct": "CT and synthetic CT",
    "mr": "Synthetic MR and MR",
    "both": "Both pathways",
}
SWEEP_LAYERS, SWEEP_ITERATIONS = (1, 2, 3), (1, 2, 3, 4)
PAPER_ITERATIONS = 3


@dataclass(frozen=True, kw_only=True)
class Method:
    engine: str
    pathways: str
    layers: int = 0
    """The number of layers of the fold's model to use. With 0, the model is not used."""
    iterations: int = PAPER_ITERATIONS
    """The number of fusion iterations. With no pathway, the engine runs once."""

    @property
    def options(self) -> dict[str, Any]:
        """The options for `register`. The paper's methods use only the images, so `rigid_prostate` is off."""
        if self.engine == "auto":
            return {}
        # `layers` applies if the model does not match the MR, and the forests are trained on the pair instead.
        synthesis = (
            {"fusion_iterations": self.iterations, "layers": self.layers or 1} if self.pathways != "none" else {}
        )
        return {"method": self.engine, "pathways": self.pathways, "rigid_prostate": False, **synthesis}


DEFAULT_METHOD = Method(engine="auto", pathways="auto")


def make_table_methods(layers: int) -> dict[str, Method]:
    """Return, by name, a rigid baseline, the methods of the paper's Tables 1 and 2, and SynthReg's default."""
    return {
        "rigid": Method(engine="rigid", pathways="none"),
        **{
            f"{engine}-{pathways}": Method(engine=engine, pathways=pathways, layers=0 if pathways == "none" else layers)
            for engine in ENGINE_TITLES
            for pathways in PATHWAY_TITLES
        },
        "default": DEFAULT_METHOD,
        "default-model": Method(engine="auto", pathways="auto", layers=layers),
    }


def make_sweep_methods(layers: int) -> list[Method]:
    """Return the methods of the paper's Figure 5: a layer sweep at 3 iterations, an iteration sweep at `layers`."""
    points = [(count, PAPER_ITERATIONS) for count in SWEEP_LAYERS] + [(layers, count) for count in SWEEP_ITERATIONS]
    return [
        Method(engine=engine, pathways="both", layers=layer_count, iterations=iterations)
        for engine in ENGINE_TITLES
        for layer_count, iterations in dict.fromkeys(points)
    ]


COMPARISONS = (
    *(
        (f"{engine}-{first}", f"{engine}-{second}")
        for engine in ENGINE_TITLES
        for first, second in (("ct", "none"), ("mr", "none"), ("both", "none"), ("both", "ct"), ("both", "mr"))
    ),
    *(("default", f"{engine}-both") for engine in ENGINE_TITLES),
    ("default-model", "default"),
)
"""The method pairs for the significance tests: the paper's hypotheses, followed by SynthReg's."""
