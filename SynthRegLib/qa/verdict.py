"""The data classes of QA verdicts."""

from dataclasses import dataclass

from SynthRegLib.stored_keys import store_as

REVIEW, FAIL = 1.0, 2.0
COLORS = {"pass": "#1b7a3d", "partial": "#1f6aa5", "review": "#a86200", "fail": "#c1272d", "not assessed": "#66707a"}


@dataclass(frozen=True, kw_only=True)
class Verdict:
    structure: str = store_as("structure")
    verdict: str = store_as("verdict")
    """A key of `COLORS`. "partial" means that a truncated structure passes inside the overlap region."""
    reason: str = store_as("reason")
    tolerance: str = store_as("tolerance", default="")
    doubt: float = store_as("doubt", default=0.0)
    """The highest QA criterion score: 1 at the tolerance ("review"), and 2 at the failure threshold ("fail")."""
    worst_point: list[float] | None = store_as("worst_point", default=None)
    """The LPS point on the fixed scan to inspect first."""
    criteria: dict[str, float] = store_as("signs", default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Trust:
    """The overall verdict: the worst of the verdicts for the overlap region and for each structure."""

    verdict: str = store_as("verdict")
    reason: str = store_as("reason")
    doubt: float = store_as("doubt")
    region: Verdict = store_as("region")
    structures: list[Verdict] = store_as("structures")

    @classmethod
    def from_verdicts(cls, region: Verdict, structures: list[Verdict]) -> "Trust":
        worst = max([region, *structures], key=lambda entry: entry.doubt)
        verdict, reason = (worst.verdict, f"{worst.structure}: {worst.reason}")
        if worst.doubt < REVIEW:
            verdict, reason = "pass", region.reason
        if truncated_names := [entry.structure for entry in structures if entry.verdict == "partial"]:
            reason += f" Truncated at the edge of a scan, and therefore incomplete: {', '.join(truncated_names)}."
        return cls(verdict=verdict, reason=reason, doubt=worst.doubt, region=region, structures=structures)
