"""Patient-level cross-validation of every method on a cohort, following the experiments of Cao et al. 2016."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from SynthRegLib.cohort.folds import Fold, split_into_folds, train_fold
from SynthRegLib.cohort.input_validation import assign_subject_ids, validate_inputs
from SynthRegLib.cohort.manifest import MAX_ROW_COUNT, read_cohort
from SynthRegLib.cohort.methods import SWEEP_LAYERS, make_sweep_methods, make_table_methods
from SynthRegLib.cohort.patient import Patient, Roles
from SynthRegLib.cohort.prealignment import prealign_patients
from SynthRegLib.cohort.report import get_study_outputs, write_study
from SynthRegLib.cohort.study import Study
from SynthRegLib.cohort.training import make_forest_settings
from SynthRegLib.cohort.trial import Trial, make_unscored_row, run_trial
from SynthRegLib.cohort.workers import TaskFailure, WorkerPool, open_worker_pool
from SynthRegLib.errors import SynthRegError, check_number
from SynthRegLib.formats.output_directory import write_directory_atomically
from SynthRegLib.formats.read_errors import AnyPath
from SynthRegLib.formats.staging import create_staging_directory
from SynthRegLib.progress import Progress, ignore_progress, scale_progress
from SynthRegLib.synthesis.settings import ForestSettings


def evaluate(
    cohort: AnyPath,
    output: AnyPath,
    *,
    folds: int = 10,
    sweep: bool = False,
    roles: Roles | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    allow_different_patients: bool = False,
    progress: Progress = ignore_progress,
    **settings: Any,
) -> Study:
    """Cross-validate every method: register each patient with a model that was trained on the other folds.

    Parameters
    ----------
    cohort : path-like
        The cohort CSV file. It must list at least three different patients.
    output : path-like
        The directory that receives `results.csv`, `synthesis.csv`, `report.html` and, with `sweep`, `sweep.csv`.
    folds : int
        The number of folds. It is reduced to the number of patients if that is smaller.
    sweep : bool
        Whether to also measure the accuracy by auto-context layers and by fusion iterations (Cao et al., Figure 5).
    roles : mapping, optional
        The organ role of a contour, by contour name or label value, such as ``{"1": "prostate"}``.
    scheduler : str, optional
        The address of a Dask scheduler. By default, all tasks run in this process.
    overwrite : bool
        Whether to replace the results of a previous evaluation in `output`.
    allow_different_patients : bool
        Whether to accept a row whose inputs have different DICOM patient attributes.
    progress : callable, optional
        Called with the stage name and the completed fraction. It may raise `Cancelled`.
    **settings
        The training settings, as for `train`.

    Returns
    -------
    Study
        The scores and the synthesis errors. A failed registration is listed in `failures`, and raises no error.

    Raises
    ------
    InputError
        If a setting, the cohort file or one of its inputs is invalid, there are too few patients for `folds`, or
        `output` cannot be written.
    SynthRegError
        If the model of a fold cannot be trained, or the Dask cluster is unreachable or fails.
    """
    check_number("folds", folds, 2, MAX_ROW_COUNT, is_integer=True)
    forest_settings = make_forest_settings(settings)
    layers = forest_settings.layers
    fold_settings = make_forest_settings({**settings, "layers": max(layers, *SWEEP_LAYERS) if sweep else layers})
    methods = list(
        dict.fromkeys([*make_table_methods(layers).values(), *(make_sweep_methods(layers) if sweep else [])])
    )
    patients, roles = read_cohort(cohort), dict(roles or {})
    with (
        write_directory_atomically(Path(output).absolute(), get_study_outputs(sweep), overwrite) as staging,
        # The scratch directory is inside `output`, which cluster workers can access.
        create_staging_directory(staging.parent) as scratch,
        open_worker_pool(scheduler) as pool,
    ):
        identifiers = validate_inputs(
            cohort, patients, pool, allow_different_patients, roles, scale_progress(progress, 0, 0.01)
        )
        splits = split_into_folds(patients, assign_subject_ids(identifiers), folds)
        example_paths, exclusions = prealign_patients(
            patients, scratch, forest_settings.spacing_mm, pool, scale_progress(progress, 0.01, 0.1)
        )
        synthesis_errors = _train_folds(
            splits, example_paths, exclusions, fold_settings, scratch, pool, scale_progress(progress, 0.1, 0.3)
        )

        model_paths = {patient: fold.get_model_path(scratch) for fold in splits for patient in fold.test}
        task = partial(run_trial, methods=methods, model_paths=model_paths, roles=roles)
        trials = {}
        for patient, trial in zip(
            patients, pool.map_items_ordered(task, patients, "Testing", scale_progress(progress, 0.3, 1)), strict=True
        ):
            if isinstance(trial, TaskFailure):
                message = patient.redact_paths(trial.message)
                trial = Trial({method: [make_unscored_row(message)] for method in methods}, failures=[message])
            trials[patient] = trial
        study = Study(
            settings=forest_settings,
            has_sweep=sweep,
            folds=splits,
            exclusions={patient: patient.redact_paths(reason) for patient, reason in exclusions.items()},
            synthesis_errors=synthesis_errors,
            trials=trials,
        )
        write_study(study, staging)
    return study


def _train_folds(
    folds: Sequence[Fold],
    example_paths: Mapping[Patient, Path],
    exclusions: Mapping[Patient, str],
    settings: ForestSettings,
    model_directory: Path,
    pool: WorkerPool,
    progress: Progress,
) -> list[dict[str, Any]]:
    """Save the model of each fold in `model_directory`, and return the synthesis errors on the test patients."""
    task = partial(train_fold, example_paths=example_paths, settings=settings, model_directory=model_directory)
    rows = []
    for fold, outcome in zip(folds, pool.map_items_ordered(task, folds, "Training the folds", progress), strict=True):
        if isinstance(outcome, TaskFailure):
            details = [
                f"{patient.label} was excluded from training. {reason}" for patient, reason in exclusions.items()
            ]
            raise SynthRegError("\n  ".join([f"Fold {fold.number} could not be trained. {outcome.message}", *details]))
        rows += outcome
    return rows
