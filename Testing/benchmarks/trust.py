"""Measures how often the verdict flags misregistered and correctly registered organs, without reference contours.

    python -m Testing.benchmarks.trust [--first-seed 100] [--patients 24] [--raw FILE.csv]

Each simulated patient is registered with the defaults, and assessed again with a perturbed transform. Half of the
perturbations are a smooth local displacement of the prostate by 5 to 8 mm, a quarter are a global translation, and a
quarter scale down the displacement field to simulate early termination.
"""

import argparse

import numpy as np

import SynthRegLib as synthreg
from SynthRegLib.cli.console import print_table
from SynthRegLib.export.csv_writer import write_csv
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.field_operations import compose_fields
from SynthRegLib.grid.warp import Warp
from SynthRegLib.phantom import pelvis

FLAGGED_VERDICTS = ("review", "fail")


def sample_unit_vector(rng):
    vector = rng.normal(size=3)
    return vector / np.linalg.norm(vector)


def add_local_displacement(warp, prostate_points, rng):
    """Return `warp` with a Gaussian displacement that moves the prostate by 5 to 8 mm on average, without folding."""
    grid, centre, sigma_mm = warp.field.grid, prostate_points.mean(axis=0), rng.uniform(20, 35)

    def compute_weights(points):
        return np.exp(-0.5 * (np.linalg.norm(points - centre, axis=-1) / sigma_mm) ** 2)

    displacement = sample_unit_vector(rng) * rng.uniform(5, 8) / compute_weights(prostate_points).mean()
    return Warp(
        warp.linear,
        compose_fields(
            warp.field, Field.from_lps(compute_weights(grid.get_voxel_centres())[..., None] * displacement, grid)
        ),
    )


def add_translation(warp, prostate_points, rng):
    linear = warp.linear.copy()
    linear[:3, 3] += sample_unit_vector(rng) * rng.uniform(10, 40)
    return Warp(linear, warp.field)


def scale_down_field(warp, prostate_points, rng):
    return Warp(warp.linear, warp.field.with_vectors(warp.field.vectors * rng.uniform(0, 0.3)))


PERTURBATIONS = (
    ("local displacement", add_local_displacement),
    ("translation", add_translation),
    ("local displacement", add_local_displacement),
    ("early termination", scale_down_field),
)


def make_organ_rows(patient, result):
    errors = np.linalg.norm(result.solution.warp.to_moving(patient.ct_points) - patient.mr_points, axis=1)
    organ_errors = errors.reshape(len(result.drawn), -1).mean(axis=1)
    return [
        {
            "organ": verdict.structure,
            "error_mm": float(error),
            "verdict": verdict.verdict,
            "doubt": verdict.doubt,
            **verdict.criteria,
        }
        for verdict, error in zip(result.trust.structures, organ_errors, strict=True)
    ]


def generate_rows(seeds):
    """Yield one row per organ and run. Every third patient uses `as_scanned`: a full CT and an oblique MR slab."""
    for seed in seeds:
        patient = pelvis(seed, as_scanned=seed % 3 == 2)
        perturbation_name, perturb = PERTURBATIONS[seed % len(PERTURBATIONS)]
        baseline = synthreg.register(patient.ct, patient.mr, contours=patient.mr_contours)
        prostate_points = np.split(patient.ct_points, 3)[0]
        start = perturb(baseline.solution.warp, prostate_points, np.random.default_rng(seed))
        perturbed = synthreg.register(patient.ct, patient.mr, contours=patient.mr_contours, start=start)
        for run, result in (("unperturbed", baseline), (perturbation_name, perturbed)):
            yield from ({"seed": seed, "run": run, **row} for row in make_organ_rows(patient, result))


def format_flagged_count(rows):
    count = sum(row["verdict"] in FLAGGED_VERDICTS for row in rows)
    return f"{count} of {len(rows)} ({count / len(rows):.0%})" if rows else None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first-seed", type=int, default=100, help="the tolerances were tuned on seeds under 100")
    parser.add_argument("--patients", type=int, default=24)
    parser.add_argument("--raw", help="write each organ's error and QA criteria to this CSV file")
    arguments = parser.parse_args()
    rows = list(generate_rows(range(arguments.first_seed, arguments.first_seed + arguments.patients)))
    if arguments.raw:
        write_csv(arguments.raw, rows)
    groups = {run: [row for row in rows if row["run"] == run] for run in dict.fromkeys(row["run"] for row in rows)}
    error_ranges = {"Error under 2 mm": (0, 2), "2 to 5 mm": (2, 5), "Over 5 mm": (5, np.inf)}
    print_table(
        [
            {"run": run}
            | {
                label: format_flagged_count([row for row in group if low <= row["error_mm"] < high])
                for label, (low, high) in error_ranges.items()
            }
            for run, group in (groups | {"all": rows}).items()
        ],
        {"run": "Run"} | {label: label for label in error_ranges},
        f"Organs flagged in {2 * arguments.patients} simulated runs",
    )


if __name__ == "__main__":
    main()
