"""The content of metrics.json, which the report also displays. It has no patient name, ID or path."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from SynthRegLib.export.provenance import describe_scan, describe_segments, get_package_versions
from SynthRegLib.qa.assessment import Assessment
from SynthRegLib.qa.overlap import SURFACE_TOLERANCE_MM
from SynthRegLib.qa.signoff import LEVELS, SignOff
from SynthRegLib.stored_keys import to_stored

FORMAT_VERSION = 1
DEFINITIONS = {
    "surface": "The centres of a mask's voxels that have a face neighbour outside it, on the fixed scan's grid.",
    "distances": "From each surface point to the nearest one of the other surface, both directions taken together. "
    "Mean surface is their mean, HD95 their 95th percentile and Hausdorff their maximum.",
    "surface Dice": f"The fraction of those distances that are at most {SURFACE_TOLERANCE_MM:g} mm.",
    "Jacobian": "Volume on the moving scan for each unit of volume on the fixed one. At or below 0 tissue folds.",
    "volume change": "The propagated contour's volume relative to the drawn contour's.",
}


def create_summary(result: Assessment, sign_off: SignOff | None) -> dict[str, Any]:
    record, solution = result.record, result.solution
    options = {name: np.asarray(value).item() for name, value in to_stored(record.options).items()}
    return {
        "format_version": FORMAT_VERSION,
        "verdict": result.trust.verdict,
        "trust": to_stored(result.trust),
        "sign_off": sign_off
        and to_stored(sign_off)
        | {"level_name": LEVELS[sign_off.level], "void": not sign_off.is_valid_for(result.digest)},
        "metrics": result.metrics,
        "deformation": record.deformation,
        "unpaired": dict(zip(("contours", "reference"), result.unpaired, strict=True)),
        "edited": result.edited_names,
        "patient_conflicts": result.patient_conflicts,
        "notes": list(result.notes),
        "definitions": DEFINITIONS,
        "transform_digest": result.digest,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "registration_seconds": round(record.seconds, 2),
        "settings": {
            **options,
            "pathways_used": solution.pathways,
            **record.settings,
            "roles": {segment.name: segment.role for segment in result.drawn if segment.role},
            "pairs": {str(name): other and str(other) for name, other in result.contour_set.pairs.items()},
            "guides": sorted(record.guiding_names),
            "pins": record.constraints.pins and [points.tolist() for points in record.constraints.pins],
        },
        "inputs": {
            "fixed": describe_scan(record.fixed, solution.modalities[0]),
            "moving": describe_scan(record.moving, solution.modalities[1]),
            **{
                name: describe_segments(segments)
                for name, segments in (("contours", result.drawn), ("reference", result.reference))
                if segments
            },
        },
        "versions": get_package_versions(),
    }
