"""Resumable batch registration of every patient in a cohort."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import SynthRegLib
from SynthRegLib.api import register
from SynthRegLib.cohort import resume
from SynthRegLib.cohort.manifest import read_cohort
from SynthRegLib.cohort.patient import Patient, Roles
from SynthRegLib.cohort.statistics import SampleStatistics
from SynthRegLib.cohort.workers import TaskFailure, open_worker_pool
from SynthRegLib.export.csv_writer import write_csv
from SynthRegLib.export.html_rendering import render_template
from SynthRegLib.formats.output_directory import (
    RESULT_OUTPUTS,
    OutputSet,
    check_directory_writable,
    compute_output_checksums,
    write_directory_atomically,
)
from SynthRegLib.formats.read_errors import AnyPath
from SynthRegLib.formats.staging import remove_abandoned_staging
from SynthRegLib.progress import Progress, ignore_progress
from SynthRegLib.registration.options import Options, parse_options
from SynthRegLib.synthesis.model import Model

_SUMMARY_OUTPUTS = OutputSet(("summary.html", "summary.csv"))
_SUMMARY_COLUMNS = ("patient", "verdict", "doubt", "reason", "notes", "mean_dice", "folder", "row")
_NOT_REGISTERED = "not registered"
_VERDICT_SORT_ORDER = (_NOT_REGISTERED, "fail", "review", "pass")


@dataclass(frozen=True)
class BatchResult:
    rows: list[dict[str, Any]]
    """The rows of `summary.csv`, one per patient, sorted from the worst verdict to the best."""
    reused_count: int
    """The number of patients whose results were reused from a previous run."""
    failures: list[str]
    """An error message for each patient who was not registered."""


def batch(
    cohort: AnyPath,
    output: AnyPath,
    *,
    model: AnyPath | None = None,
    roles: Roles | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    allow_different_patients: bool = False,
    progress: Progress = ignore_progress,
    **options: Any,
) -> BatchResult:
    """Register every patient in a cohort, reusing the up-to-date results of a previous run.

    Parameters
    ----------
    cohort : path-like
        The cohort CSV file.
    output : path-like
        The directory that receives one subdirectory per patient, `summary.csv` and `summary.html`.
    model : path-like, optional
        A site's synthesis model file. By default, synthesis is trained on each image pair.
    roles : mapping, optional
        The organ role of a contour, by contour name or label value, such as ``{"1": "prostate"}``.
    scheduler : str, optional
        The address of a Dask scheduler. By default, all patients are registered in this process.
    overwrite : bool
        Whether to also replace results that `register` wrote. A batch always replaces its outdated results.
    allow_different_patients : bool
        Whether to register a row whose inputs have different DICOM patient attributes.
    progress : callable, optional
        Called with the stage name and the completed fraction. It may raise `Cancelled`.
    **options
        The method options of `register`, such as `method` and `pathways`.

    Returns
    -------
    BatchResult
        The summary rows, and the errors of the patients who failed. One patient's failure does not stop the batch.

    Raises
    ------
    InputError
        If an option, the cohort file or the model is invalid, or `output` cannot be written.
    SynthRegError
        If the Dask cluster is unreachable or fails.
    """
    parse_options(options, model=model)
    patients, output_directory = read_cohort(cohort), Path(output).absolute()
    check_directory_writable(output_directory, _SUMMARY_OUTPUTS, overwrite=True)
    model_path = None if model is None else Path(model).absolute()
    if model_path:
        # Validate the model once, so that an invalid model does not raise one error per patient.
        Model.load(model_path)
    job = _BatchJob(
        output_directory=output_directory,
        options=options,
        roles=dict(roles or {}),
        model_path=model_path,
        model_checksum=resume.compute_input_checksum(model_path) if model_path else "",
        overwrite=overwrite,
        allow_different_patients=allow_different_patients,
    )
    with open_worker_pool(scheduler) as pool:
        result = _summarize_outcomes(
            patients, output_directory, pool.map_items_ordered(job.register_patient, patients, "Registering", progress)
        )
    with write_directory_atomically(output_directory, _SUMMARY_OUTPUTS, overwrite=True) as staging:
        html = render_template(Path(__file__).with_name("templates") / "batch.html", rows=result.rows)
        (staging / "summary.html").write_text(html, "utf-8")
        write_csv(staging / "summary.csv", result.rows, _SUMMARY_COLUMNS)
    return result


def _summarize_outcomes(
    patients: Sequence[Patient], output_directory: Path, outcomes: Sequence[tuple[dict[str, Any], bool] | TaskFailure]
) -> BatchResult:
    rows: list[dict[str, Any]] = []
    failures, reused_count = [], 0
    for patient, outcome in zip(patients, outcomes, strict=True):
        row = dict.fromkeys(_SUMMARY_COLUMNS) | {"patient": patient.name, "row": patient.row_number}
        if isinstance(outcome, TaskFailure):
            failures.append(f"{patient.label}: {outcome.message}")
            reason = patient.redact_paths(outcome.message, output_directory / resume.make_directory_name(patient.name))
            rows.append(row | {"verdict": _NOT_REGISTERED, "reason": reason})
        else:
            summary, is_reused = outcome
            rows.append(row | summary | {"folder": resume.make_directory_name(patient.name)})
            reused_count += is_reused
    rows.sort(key=lambda row: (_VERDICT_SORT_ORDER.index(row["verdict"]), -(row["doubt"] or 0)))
    return BatchResult(rows, reused_count, failures)


@dataclass(frozen=True, kw_only=True)
class _BatchJob:
    output_directory: Path
    options: dict[str, Any]
    """The options that the caller passed explicitly, without default values."""
    roles: Roles
    model_path: Path | None
    model_checksum: str
    overwrite: bool
    allow_different_patients: bool

    def register_patient(self, patient: Patient) -> tuple[dict[str, Any], bool]:
        """Return the summary of `patient`, and whether it was reused from a previous run."""
        directory = self.output_directory / resume.make_directory_name(patient.name)
        settings = {
            **resume.select_fingerprint_options(Options(**self.options)),
            "roles": self.roles,
            "model": self.model_checksum,
            "version": SynthRegLib.__version__,
        }
        fingerprint, record = resume.compute_fingerprint(patient, settings), resume.BatchRecord.read(directory)
        remove_abandoned_staging(directory)
        if record and record.is_up_to_date(directory, fingerprint):
            return record.summary, True
        # The results of a previous batch, and incomplete results, are replaced even without `self.overwrite`.
        overwrite = self.overwrite or record is not None or not (directory / RESULT_OUTPUTS.required[-1]).exists()
        check_directory_writable(directory, RESULT_OUTPUTS, overwrite)

        inputs = patient.read_inputs(self.allow_different_patients)
        result = register(
            inputs.ct,
            inputs.mr,
            contours=inputs.mr_contours,
            reference=inputs.ct_contours,
            allow_different_patients=self.allow_different_patients,
            model=self.model_path,
            roles=inputs.select_roles(self.roles),
            **self.options,
        )
        summary = {
            "verdict": result.trust.verdict,
            "doubt": result.trust.doubt,
            "reason": result.trust.reason,
            "notes": " ".join(result.notes),
            "mean_dice": SampleStatistics.from_values(
                row["dice"] for row in result.metrics if row["stage"] == "after"
            ).mean,
        }
        with write_directory_atomically(directory, RESULT_OUTPUTS, overwrite, result.input_files) as staging:
            result.save(staging)
            checksums = compute_output_checksums(staging)
            resume.BatchRecord(fingerprint=fingerprint, output_checksums=checksums, summary=summary).write(staging)
        return summary, False
