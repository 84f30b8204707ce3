"""Trains a site-specific synthesis model on a cohort."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from warnings import warn

from SynthRegLib.cohort.input_validation import validate_inputs
from SynthRegLib.cohort.manifest import read_cohort
from SynthRegLib.cohort.prealignment import StoredExamples, prealign_patients
from SynthRegLib.cohort.workers import open_worker_pool
from SynthRegLib.errors import InputError, check_choice
from SynthRegLib.formats.read_errors import AnyPath
from SynthRegLib.progress import Progress, ignore_progress, scale_progress
from SynthRegLib.synthesis.model import Model
from SynthRegLib.synthesis.settings import ForestSettings
from SynthRegLib.synthesis.training import train_model


def train(
    cohort: AnyPath,
    *,
    scheduler: str | None = None,
    allow_different_patients: bool = False,
    progress: Progress = ignore_progress,
    on_left_out: Callable[[str], None] = warn,
    **settings: Any,
) -> Model:
    """Train CT-to-MR and MR-to-CT synthesis on the patients in a cohort.

    Parameters
    ----------
    cohort : path-like
        The cohort CSV file.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers read and pre-align the patients. The forests are always
        trained in this process.
    allow_different_patients : bool
        Whether to accept a row whose inputs have different DICOM patient attributes.
    progress : callable, optional
        Called with the stage name and the completed fraction. It may raise `Cancelled`.
    on_left_out : callable, optional
        Called with a message for each patient who is excluded because the pre-alignment failed. The default issues
        a warning.
    **settings
        The fields of `ForestSettings`, such as `layers`, `trees_to_mr`, `trees_to_ct`, `depth`, `samples`,
        `spacing_mm` and `seed`.

    Returns
    -------
    Model
        The trained model. Call its `save` method to write it to a file.

    Raises
    ------
    InputError
        If a setting, the cohort file or one of its inputs is invalid, or every patient is excluded.
    SynthRegError
        If the Dask cluster is unreachable or fails.
    """
    forest_settings = make_forest_settings(settings)
    patients = read_cohort(cohort)
    with TemporaryDirectory(prefix="synthreg-") as scratch:
        with open_worker_pool(scheduler) as pool:
            validate_inputs(cohort, patients, pool, allow_different_patients, {}, scale_progress(progress, 0, 0.05))
            example_paths, exclusions = prealign_patients(
                patients, Path(scratch), forest_settings.spacing_mm, pool, scale_progress(progress, 0.05, 0.7)
            )
        messages = [f"{patient.label} is excluded from training. {reason}" for patient, reason in exclusions.items()]
        if not example_paths:
            raise InputError(
                "\n  ".join([f"No patient in the cohort {cohort} aligns accurately enough for training.", *messages])
            )
        for message in messages:
            on_left_out(message)
        return train_model(
            StoredExamples(list(example_paths.values())), forest_settings, scale_progress(progress, 0.7, 1)
        )


def make_forest_settings(keywords: dict[str, Any]) -> ForestSettings:
    """Return `ForestSettings(**keywords)`, or raise `InputError` for an unknown keyword."""
    for name in keywords:
        check_choice("training setting", name, (field.name for field in fields(ForestSettings)))
    return ForestSettings(**keywords)
