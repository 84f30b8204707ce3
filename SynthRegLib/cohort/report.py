"""Writes the results of a cross-validation as CSV files and an HTML report."""

from pathlib import Path

from SynthRegLib.cohort import result_tables
from SynthRegLib.cohort.statistics import compute_patient_means, filter_rows
from SynthRegLib.cohort.study import Study
from SynthRegLib.cohort.trial import METRIC_KEYS
from SynthRegLib.export.csv_writer import write_csv
from SynthRegLib.export.html_rendering import render_template
from SynthRegLib.export.provenance import get_package_versions
from SynthRegLib.formats.output_directory import OutputSet
from SynthRegLib.stored_keys import to_stored

_WORST_PATIENT_COUNT = 3
_SYNTHESIS_COLUMNS = ("patient", "fold", "synthesis", "ct_mae_hu", "ct_psnr_db", "mr_mae")


def get_study_outputs(has_sweep: bool) -> OutputSet:
    required = "synthesis.csv", "report.html", "results.csv"
    return OutputSet(("sweep.csv", *required)) if has_sweep else OutputSet(required, ("sweep.csv",))


def write_study(study: Study, directory: Path) -> None:
    write_csv(
        directory / "results.csv",
        study.results,
        ("patient", "method", "organ", "fold", *METRIC_KEYS, "verdict", "note"),
    )
    write_csv(directory / "synthesis.csv", study.synthesis_errors, _SYNTHESIS_COLUMNS)
    if study.has_sweep:
        columns = ("patient", "method", "layers", "iterations", "organ", "fold", *METRIC_KEYS, "note")
        write_csv(directory / "sweep.csv", study.sweep_results, columns)
    (directory / "report.html").write_text(_render_report(study), "utf-8")


def _render_report(study: Study) -> str:
    from SynthRegLib.cohort import charts

    mean_dice = compute_patient_means(filter_rows(study.results, method="default"), "dice")
    image_uris = {patient.name: trial.image_uri for patient, trial in study.trials.items()}
    worst_patients = [
        (name, filter_rows(study.results, method="default", patient=name), image_uris[name])
        for name in sorted(mean_dice, key=mean_dice.__getitem__)[:_WORST_PATIENT_COUNT]
    ]
    return render_template(
        Path(__file__).with_name("templates") / "study.html",
        study=study,
        tables=result_tables,
        charts=charts,
        scored_count=len(compute_patient_means(study.results, "dice")),
        worst_patients=worst_patients,
        settings=to_stored(study.settings) | get_package_versions(),
    )
