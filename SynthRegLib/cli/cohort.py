"""The subcommands that take a cohort file: train, evaluate and batch."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import SynthRegLib
from SynthRegLib.cli.console import print_line, print_table, print_to_stderr, show_progress_bar
from SynthRegLib.cli.options import (
    AllowDifferentPatients,
    ModelFile,
    OutputDirectory,
    Overwrite,
    add_option_flags,
    parse_assignments,
)
from SynthRegLib.errors import InputError, SynthRegError
from SynthRegLib.synthesis.settings import ForestSettings

CohortFile = Annotated[
    Path, Argument(metavar="COHORT.csv", help="Columns: patient, ct, mr, and optionally ct_contours and mr_contours.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")]
Roles = Annotated[
    list[str] | None,
    Option("--role", metavar="NAME=ORGAN", help="The organ role of a contour or label, such as 1=prostate."),
]
Layers = Annotated[int, Option(metavar="N", help="The number of auto-context layers.")]
TreesToMr = Annotated[int, Option(metavar="N", help="The number of trees per layer for CT-to-MR synthesis.")]
TreesToCt = Annotated[int, Option(metavar="N", help="The number of trees per layer for MR-to-CT synthesis.")]
Depth = Annotated[int, Option(metavar="N", help="The maximum tree depth.")]
Samples = Annotated[int, Option(metavar="N", help="The number of training patches per layer, over all patients.")]
Spacing = Annotated[float, Option(metavar="MM", help="The voxel spacing to which scans are resampled for synthesis.")]
Seed = Annotated[int, Option(metavar="N", help="The random seed for training.")]

_DEFAULT_SETTINGS = ForestSettings()
_MAX_PRINTED_ROWS = 20
_ERROR_HEADINGS = {
    "layer": "Layer",
    "ct_mae_hu": "CT MAE, HU",
    "ct_psnr_db": "CT PSNR, dB",
    "mr_mae": "MR MAE, % of range",
}


def run_train(
    cohort: CohortFile,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The model file to write.")],
    layers: Layers = _DEFAULT_SETTINGS.layers,
    trees_to_mr: TreesToMr = _DEFAULT_SETTINGS.trees_to_mr,
    trees_to_ct: TreesToCt = _DEFAULT_SETTINGS.trees_to_ct,
    depth: Depth = _DEFAULT_SETTINGS.depth,
    samples: Samples = _DEFAULT_SETTINGS.samples,
    spacing_mm: Spacing = _DEFAULT_SETTINGS.spacing_mm,
    seed: Seed = _DEFAULT_SETTINGS.seed,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    allow_different_patients: AllowDifferentPatients = False,
) -> None:
    """Train a site's synthesis model on a cohort."""
    if output.is_dir():
        raise InputError(f"The output {output} is a directory. Pass a file path, such as {output / 'site.model'}.")
    _check_model_output(output, overwrite)
    with show_progress_bar() as progress:
        model = SynthRegLib.train(
            cohort,
            layers=layers,
            trees_to_mr=trees_to_mr,
            trees_to_ct=trees_to_ct,
            depth=depth,
            samples=samples,
            spacing_mm=spacing_mm,
            seed=seed,
            scheduler=scheduler,
            allow_different_patients=allow_different_patients,
            progress=progress,
            on_left_out=print_to_stderr,
        )
    model.save(output)
    rows = [{name: errors[layer] for name, errors in model.held_out.items()} for layer in range(model.layers)]
    rows = [row | {"layer": layer, "mr_mae": 100 * row["mr_mae"]} for layer, row in enumerate(rows, 1)]
    print_table(rows, _ERROR_HEADINGS, "Held-out error")
    print_line(f"Wrote {output}. Training patients: {model.patients}.")


def run_evaluate(
    cohort: CohortFile,
    output: OutputDirectory,
    folds: Annotated[int, Option(metavar="N", help="The number of folds, at most one per patient.")] = 10,
    sweep: Annotated[bool, Option("--sweep", help="Also vary the layers and the fusion iterations.")] = False,
    role: Roles = None,
    layers: Layers = _DEFAULT_SETTINGS.layers,
    trees_to_mr: TreesToMr = _DEFAULT_SETTINGS.trees_to_mr,
    trees_to_ct: TreesToCt = _DEFAULT_SETTINGS.trees_to_ct,
    depth: Depth = _DEFAULT_SETTINGS.depth,
    samples: Samples = _DEFAULT_SETTINGS.samples,
    spacing_mm: Spacing = _DEFAULT_SETTINGS.spacing_mm,
    seed: Seed = _DEFAULT_SETTINGS.seed,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    allow_different_patients: AllowDifferentPatients = False,
) -> None:
    """Cross-validate every method on a cohort."""
    from SynthRegLib.cohort.result_tables import make_method_table, make_synthesis_table

    with show_progress_bar() as progress:
        study = SynthRegLib.evaluate(
            cohort,
            output,
            folds=folds,
            sweep=sweep,
            roles=parse_assignments("--role", role, "1=prostate"),
            layers=layers,
            trees_to_mr=trees_to_mr,
            trees_to_ct=trees_to_ct,
            depth=depth,
            samples=samples,
            spacing_mm=spacing_mm,
            seed=seed,
            scheduler=scheduler,
            overwrite=overwrite,
            allow_different_patients=allow_different_patients,
            progress=progress,
        )
    for patient, reason in study.exclusions.items():
        print_to_stderr(f"{patient.label} was tested, but excluded from training. {reason}")
    for note, names in study.notes.items():
        print_to_stderr(f"{note} ({', '.join(names)})")
    for table in [make_method_table(study)] * bool(study.organs) + [make_synthesis_table(study)]:
        rows = (dict(zip(table.columns, row, strict=True)) for row in table.rows)
        print_table(rows, {heading: heading for heading in table.columns}, table.title)
    print_line(f"Wrote {output / 'results.csv'} and {output / 'report.html'}.")
    _raise_patient_failures(study.failures, "These registrations failed, and are missing from the means:")


@add_option_flags
def run_batch(
    cohort: CohortFile,
    output: OutputDirectory,
    options: dict[str, Any],
    model: ModelFile = None,
    role: Roles = None,
    scheduler: Scheduler = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace results that the register command wrote.")
    ] = False,
    allow_different_patients: AllowDifferentPatients = False,
) -> None:
    """Register every patient, or resume a previous run."""
    with show_progress_bar() as progress:
        result = SynthRegLib.batch(
            cohort,
            output,
            model=model,
            roles=parse_assignments("--role", role, "1=prostate"),
            scheduler=scheduler,
            overwrite=overwrite,
            allow_different_patients=allow_different_patients,
            progress=progress,
            **options,
        )
    headings = {"patient": "Patient", "verdict": "Verdict", "doubt": "Doubt", "mean_dice": "Mean Dice"}
    print_table(result.rows[:_MAX_PRINTED_ROWS], headings, "Patients with the worst verdicts")
    counts = ", ".join(f"{count} {name}" for name, count in Counter(row["verdict"] for row in result.rows).items())
    print_line(
        f"{counts}; {result.reused_count} reused from a previous run. "
        f"Wrote {output / 'summary.csv'} and {output / 'summary.html'}."
    )
    _raise_patient_failures(
        result.failures, "These patients were not registered. Correct the errors and run the same command again:"
    )


def _check_model_output(output: Path, overwrite: bool) -> None:
    """Raise `InputError` if `output` is not writable, or if it exists, unless it is a model and `overwrite` is set."""
    from SynthRegLib.formats.output_directory import OutputSet, check_directory_writable
    from SynthRegLib.synthesis.model import Model

    check_directory_writable(output.parent, OutputSet(()))
    if not output.exists():
        return
    try:
        Model.load(output)
    except InputError:
        raise InputError(
            f"The output {output} exists and is not a SynthReg model, so --overwrite cannot replace it. "
            "Choose another file name."
        ) from None
    if not overwrite:
        raise InputError(f"The output {output} is an existing model. Choose another file name, or pass --overwrite.")


def _raise_patient_failures(failures: list[str], heading: str) -> None:
    if failures:
        raise SynthRegError("\n  ".join([heading, *failures]))
