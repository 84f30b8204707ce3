"""Speed and accuracy of SynthReg's methods, compared with the installed third-party tools.

    python -m Testing.benchmarks.peers                  # simulated patients
    python -m Testing.benchmarks.peers --as-scanned     # full CTs, and MR slabs in another frame
    python -m Testing.benchmarks.peers --cohort cohort.csv

`pip install itk-elastix antspyx picsl-greedy` adds the peers. Every method reads the same two files, gets no contours,
and is scored with SimpleITK only. An untimed warm-up run on a low-resolution phantom loads or compiles each method.
"""

import argparse
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk

import SynthRegLib
from SynthRegLib.cohort.manifest import read_cohort
from SynthRegLib.contours.names import pair_segments
from SynthRegLib.grid.volume import Volume
from SynthRegLib.phantom import pelvis
from Testing.benchmarks import peer_tools
from Testing.benchmarks.timing import time_call

COLUMNS = ("Method", "Error mm", "Dice", "Folded %", "Seconds", "Failed")


@dataclass(frozen=True)
class Case:
    ct: Volume
    mr: Volume
    organs: list
    """A (CT mask, MR mask) pair for each organ."""
    points: tuple | None = None


def make_simulated_case(seed, **options):
    patient = pelvis(seed, **options)
    organs = [
        (Volume.from_sitk(mask), Volume.from_sitk(patient.mr_contours[name]))
        for name, mask in patient.ct_contours.items()
    ]
    return Case(
        Volume.from_sitk(patient.ct), Volume.from_sitk(patient.mr), organs, (patient.ct_points, patient.mr_points)
    )


def read_cohort_cases(path):
    for patient in read_cohort(path):
        inputs = patient.read_inputs()
        reference_indices = zip(inputs.mr_contours, pair_segments(inputs.mr_contours, inputs.ct_contours), strict=True)
        organs = [
            (inputs.ct_contours[index].mask, segment.mask) for segment, index in reference_indices if index is not None
        ]
        yield Case(inputs.ct.volume, inputs.mr.volume, organs)


def initialize_case(case):
    """Return `case` as the peers require: the CT cropped to the MR if they overlap, else with their centres aligned."""
    if case.ct.grid.contains(case.mr.grid.centre):
        return replace(case, ct=case.ct.crop(case.ct.grid.get_bounding_box(case.mr.grid.get_corner_points(), 10)))
    translation = np.eye(4)
    translation[:3, 3] = case.ct.grid.centre - case.mr.grid.centre

    def translate_volume(volume):
        return Volume(volume.array, volume.grid.apply_affine(translation))

    points = case.points and (case.points[0], case.points[1] + translation[:3, 3])
    return Case(
        case.ct,
        translate_volume(case.mr),
        [(ct_mask, translate_volume(mr_mask)) for ct_mask, mr_mask in case.organs],
        points,
    )


def register_with_synthreg(fixed_path, moving_path, scratch, **options):
    transform = SynthRegLib.register(fixed_path, moving_path, **options).transform
    return lambda: transform


def get_methods():
    return {
        "unregistered": lambda *paths: sitk.Transform,
        "SynthReg": register_with_synthreg,
        "SynthReg-no-synthesis": partial(register_with_synthreg, pathways="none"),
        **{
            f"SynthReg-{name}": partial(register_with_synthreg, method=name)
            for name in ("rigid", "demons", "syn", "csbp")
        },
        **peer_tools.find_installed_tools(),
    }


def compute_scores(case, transform):
    """Return the mean landmark error, the mean organ Dice, and the percentage of CT voxels with folding."""
    error = np.nan
    if case.points:
        transformed_points = np.array([transform.TransformPoint(point) for point in case.points[0].tolist()])
        error = np.linalg.norm(transformed_points - case.points[1], axis=1).mean()
    dice_values = []
    for ct_mask, mr_mask in case.organs:
        reference, moving_mask = (mask.crop_to_nonzero() for mask in (ct_mask, mr_mask))
        reference = reference.pad_or_crop(reference.grid.pad(40)).to_sitk() > 0
        moving_mask = sitk.Cast(moving_mask.pad_or_crop(moving_mask.grid.pad(5)).to_sitk(), sitk.sitkFloat32)
        overlap = sitk.LabelOverlapMeasuresImageFilter()
        overlap.Execute(sitk.Resample(moving_mask, reference, transform) >= 0.5, reference)
        dice_values.append(overlap.GetDiceCoefficient())
    grid = case.ct.grid.pad(-8).with_spacing(3)  # a displacement field drops to zero at its edge
    displacements = Volume.from_sitk(
        sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat64, *grid.get_sitk_geometry())
    )
    gradients = np.stack(np.gradient(displacements.array, axis=(0, 1, 2)), axis=-1) @ grid.lps_to_index[:3, :3]
    return (
        error,
        np.mean(dice_values) if dice_values else np.nan,
        100 * np.mean(np.linalg.det(np.eye(3) + gradients) <= 0),
    )


def run_method(method, case):
    """Return the scores and the run time in seconds, or None if `method` fails."""
    with TemporaryDirectory() as scratch:
        paths = Path(scratch, "ct.nii"), Path(scratch, "mr.nii")
        for scan, path in zip((case.ct, case.mr), paths, strict=True):
            sitk.WriteImage(scan.to_sitk(), path)
        try:
            read_transform, seconds, _ = time_call(partial(method, *paths, Path(scratch)))
        except (RuntimeError, SynthRegLib.SynthRegError) as error:
            print(f"A registration failed: {str(error).strip()[-300:]}", path=sys.stderr)
            return None
        return *compute_scores(case, read_transform()), seconds


def generate_table_lines(cases, methods):
    """Yield the lines of a Markdown table of each method's mean scores over the cases that it completed."""
    for method in methods.values():
        run_method(method, initialize_case(make_simulated_case(999, spacing_mm=4)))
    outcomes = [[run_method(method, case) for method in methods.values()] for case in map(initialize_case, cases)]
    yield f"| {' | '.join(COLUMNS)} |"
    yield "|---" * len(COLUMNS) + "|"
    for name, runs in zip(methods, zip(*outcomes, strict=True), strict=True):
        means = np.mean([scores for scores in runs if scores] or [[np.nan] * 4], axis=0)
        cells = [
            "n/a" if np.isnan(mean) else f"{mean:.{digits}f}" for mean, digits in zip(means, (2, 3, 2, 1), strict=True)
        ]
        yield f"| {name} | {' | '.join(cells)} | {runs.count(None)} of {len(runs)} |"


def main(arguments=None):
    available = get_methods()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cohort", type=Path, help="a cohort file, instead of simulated patients")
    parser.add_argument("--patients", type=int, default=4, help="the number of patients to simulate")
    parser.add_argument("--seed", type=int, default=100, help="the seed of the first simulated patient")
    parser.add_argument("--spacing-mm", type=float, default=1.5)
    parser.add_argument("--as-scanned", action="store_true")
    parser.add_argument("--only", nargs="+", choices=available, default=list(available), metavar="METHOD")
    parsed = parser.parse_args(arguments)
    seeds = range(parsed.seed, parsed.seed + parsed.patients)
    phantoms = (make_simulated_case(seed, spacing_mm=parsed.spacing_mm, as_scanned=parsed.as_scanned) for seed in seeds)
    cases = read_cohort_cases(parsed.cohort) if parsed.cohort else phantoms
    print(*generate_table_lines(cases, {name: available[name] for name in parsed.only}), sep="\n")
    print(f"\n{parsed.cohort or 'Simulated patients'}: means over the cases that each method completed.")


if __name__ == "__main__":
    main()
