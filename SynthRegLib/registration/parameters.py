"""The tuned parameters of the deformable stages."""

from dataclasses import dataclass, replace

from SynthRegLib.engines.csbp import CsbpSettings
from SynthRegLib.engines.elastic import ElasticSettings, ResolutionLevel
from SynthRegLib.similarity.descriptors import LocalCorrelation, Mind


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The resolution levels of elastic registration."""

    coarse: ResolutionLevel
    """The level at twice the working spacing."""
    fine: ResolutionLevel
    """The level at the working spacing."""
    native: ResolutionLevel | None = None
    """The level at the scans' native resolution."""


@dataclass(frozen=True, kw_only=True)
class TissueStiffness:
    """Shear stiffness relative to soft tissue. A higher value keeps a shape better, and follows the images less."""

    bone: float = 10.0
    air: float = 0.02
    """The relative stiffness of air. It is low so that each leg can move independently."""
    organs: tuple[tuple[str, float], ...] = (("bladder", 1.0), ("rectum", 1.0), ("prostate", 50.0))
    """The (role, stiffness) of each organ.

    A later organ takes precedence. Bladder and rectum stay soft even if contrast agent makes them dense.
    """
    min_bone_hu: float = 150
    max_air_hu: float = -700


_DISCRETE_SEARCH = CsbpSettings(
    max_label_count=3400, stride=3, label_counts=(128, 48), sample_count=27, weight=0.2, truncation_mm=13
)
DISCRETE_SEARCH = {3: _DISCRETE_SEARCH, 2: replace(_DISCRETE_SEARCH, label_counts=(96, 64, 32), sample_count=64)}
"""The belief propagation settings, keyed by image dimension.

More labels and samples find large displacements more reliably, at a proportional cost in time.
"""

CT_PATHWAY_WEIGHT, MR_PATHWAY_WEIGHT = 20.0, 48.0
"""The pathway weights, relative to MIND-SSC. Only the MR pathway shows the boundaries of the organs."""

# Multimodal images share little fine detail, so the bending weight is high.
_MULTIMODAL = Schedule(
    coarse=ResolutionLevel(
        (Mind(1, tolerance=0.2),), ElasticSettings(iterations=8, stiffness=0.045, bending=230, solver_iterations=70)
    ),
    fine=ResolutionLevel(
        (Mind(1, tolerance=0.2),),
        ElasticSettings(iterations=9, stiffness=0.021, bending=360, stride=4, solver_iterations=90),
        row_step=2,
    ),
)
# Monomodal images share small vessels, which constrain a more flexible field that permits sliding.
_MONOMODAL_ELASTIC = ElasticSettings(iterations=5, stiffness=0.06, bending=14, yield_strain=0.12)
_MONOMODAL = Schedule(
    coarse=ResolutionLevel(
        (Mind(1, tolerance=0.3), LocalCorrelation(8)), replace(_MONOMODAL_ELASTIC, yield_strain=0.2)
    ),
    fine=ResolutionLevel((LocalCorrelation(20),), _MONOMODAL_ELASTIC),
    native=ResolutionLevel((LocalCorrelation(20),), replace(_MONOMODAL_ELASTIC, iterations=4)),
)


def get_schedule(is_monomodal: bool, dimension: int) -> Schedule:
    """Return the resolution schedule for `is_monomodal` and `dimension`.

    A 2D image uses `row_step=1`, because it has no neighbouring slice to sample the skipped rows.
    """
    schedule = _MONOMODAL if is_monomodal else _MULTIMODAL
    return schedule if dimension == 3 else replace(schedule, fine=replace(schedule.fine, row_step=1))
