import json
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import SimpleITK as sitk

import SynthRegLib
from SynthRegLib.formats.staging import STAGING_PREFIX
from Testing.cohorts import read_csv_rows, write_cohort
from Testing.dicom_files import make_slices, save_datasets
from Testing.formats.samples import make_noise_volume
from Testing.oblique import make_oblique_grid

FAST_OPTIONS = {"method": "rigid", "pathways": "none"}


@pytest.fixture(scope="module")
def completed_batch(cohort_rows, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    shutil.copy(cohort_rows[0][4], directory / "labels.nrrd")
    cohort_path = write_cohort(directory / "cohort.csv", [[*cohort_rows[0][:4], "labels.nrrd"], cohort_rows[1][:3]])
    SynthRegLib.batch(cohort_path, directory / "out", **FAST_OPTIONS)
    return directory


@pytest.fixture
def rerun_batch(completed_batch, tmp_path):
    """A function that reruns a copy of `completed_batch` in `tmp_path`."""
    shutil.copytree(completed_batch, tmp_path, dirs_exist_ok=True)
    return lambda **overrides: SynthRegLib.batch(tmp_path / "cohort.csv", tmp_path / "out", **FAST_OPTIONS | overrides)


def test_batch_rerun_reuses_all_results_and_writes_same_summary(rerun_batch, completed_batch, tmp_path):
    assert rerun_batch().reused_count == 2
    assert read_csv_rows(tmp_path / "out/summary.csv") == read_csv_rows(completed_batch / "out/summary.csv")


def test_batch_rerun_registers_only_patient_with_changed_input(rerun_batch, tmp_path):
    sitk.WriteImage(sitk.ReadImage(tmp_path / "labels.nrrd") == 1, tmp_path / "labels.nrrd")
    assert rerun_batch().reused_count == 1
    assert "Label 3" not in (tmp_path / "out/p0/contours.seg.nrrd").read_text("latin-1")


@pytest.mark.parametrize("missing_name", ["transform.h5", "metrics.json"])
def test_batch_rerun_registers_patient_with_missing_output(rerun_batch, tmp_path, missing_name):
    (tmp_path / "out/p1" / missing_name).unlink()
    assert rerun_batch().reused_count == 1
    assert (tmp_path / "out/p1" / missing_name).is_file()


def test_batch_rerun_with_changed_option_registers_all_but_preserves_edited_contours(rerun_batch, tmp_path):
    edited_path = tmp_path / "out/p0/contours.seg.nrrd"
    edited_path.write_text("manual edit")
    result = rerun_batch(placement="near")
    assert (result.reused_count, len(result.failures), edited_path.read_text()) == (0, 1, "manual edit")
    assert "contours.seg.nrrd" in result.failures[0]
    assert len(rerun_batch(placement="near", overwrite=True).failures) == 1
    assert edited_path.read_text() == "manual edit"
    edited_path.unlink()
    result = rerun_batch(placement="near")
    assert (result.reused_count, result.failures) == (1, [])


def test_batch_does_not_replace_unrelated_summary_file(cohort_path, tmp_path):
    (tmp_path / "summary.csv").write_text("patient,dose\n")
    with pytest.raises(SynthRegLib.InputError, match="already contains"):
        SynthRegLib.batch(cohort_path, tmp_path)


def test_batch_summary_lists_failure_first_and_escapes_unsafe_names(cohort_rows, tmp_path):
    (tmp_path / "partial.nrrd").write_bytes(cohort_rows[0][1].read_bytes()[:5000])
    rows = [
        ["../../up", *cohort_rows[0][1:3]],
        ["broken", "partial.nrrd", cohort_rows[0][2]],
        ["=<i>", *cohort_rows[1][1:]],
    ]
    result = SynthRegLib.batch(write_cohort(tmp_path / "cohort.csv", rows), tmp_path / "a/b/out", **FAST_OPTIONS)
    failed_row, *registered_rows = read_csv_rows(tmp_path / "a/b/out/summary.csv")
    assert len(result.failures) == 1
    assert (failed_row["patient"], failed_row["verdict"], failed_row["doubt"]) == ("broken", "not registered", "")
    assert "partial.nrrd is truncated" in result.failures[0]
    assert (failed_row["row"], "in the column ct is truncated" in failed_row["reason"]) == ("3", True)
    assert {row["patient"] for row in registered_rows} == {"../../up", "'=<i>"}
    assert float(registered_rows[0]["doubt"]) > float(registered_rows[1]["doubt"])
    assert set(tmp_path.rglob("metrics.json")) == {
        tmp_path / "a/b/out" / row["folder"] / "metrics.json" for row in registered_rows
    }
    assert "<i>" not in (tmp_path / "a/b/out/summary.html").read_text("utf-8")


def test_batch_resumes_after_kill_and_reuses_completed_results(cohort_rows, tmp_path):
    cohort_path, output = write_cohort(tmp_path / "cohort.csv", cohort_rows), tmp_path / "out"
    flags = ["--output", output, "--method", "rigid", "--pathways", "none"]
    with subprocess.Popen([sys.executable, "-m", "SynthRegLib.cli", "batch", cohort_path, *flags]) as process:
        while process.poll() is None and not any(output.glob(f"p1/{STAGING_PREFIX}*")):
            time.sleep(0.002)
        process.kill()
    modification_times = {path: path.stat().st_mtime_ns for path in (output / "p0").iterdir()}
    assert not (output / "p2/metrics.json").exists()

    result = SynthRegLib.batch(cohort_path, output, **FAST_OPTIONS)
    assert (result.reused_count >= 1, result.failures) == (True, [])
    assert {path: path.stat().st_mtime_ns for path in (output / "p0").iterdir()} == modification_times
    assert all(json.loads((output / row[0] / "metrics.json").read_bytes()) for row in cohort_rows)
    assert not any(output.rglob(f"{STAGING_PREFIX}*"))


def test_batch_fingerprint_depends_on_model_contents_not_path(cohort_rows, model, tmp_path):
    cohort_path, path = write_cohort(tmp_path / "cohort.csv", [cohort_rows[0][:3]]), tmp_path / "site.model"
    model.save(path)
    SynthRegLib.batch(cohort_path, tmp_path / "out", model=path, method="rigid")
    assert (
        SynthRegLib.batch(
            cohort_path, tmp_path / "out", model=shutil.copy(path, tmp_path / "copy"), method="rigid"
        ).reused_count
        == 1
    )
    replace(model, patients=4).save(path)
    assert SynthRegLib.batch(cohort_path, tmp_path / "out", model=path, method="rigid").reused_count == 0


@pytest.mark.parametrize("defect", ["truncated file", "missing slices", "two series"])
def test_batch_summary_of_failed_row_contains_no_path(cohort_rows, tmp_path, defect):
    directory = tmp_path / "Surname Given 31415"
    for prefix in ["Surname Given a", "Surname Given b"][: 1 + (defect == "two series")]:
        save_datasets(
            make_slices(make_noise_volume(make_oblique_grid((8, 8, 30))), SeriesDescription="Surname"),
            directory,
            prefix,
        )
    files = sorted(directory.iterdir())
    if defect == "truncated file":
        files[3].write_bytes(files[3].read_bytes()[:-50])
    for path in files[5:20] if defect == "missing slices" else ():
        path.unlink()
    result = SynthRegLib.batch(
        write_cohort(tmp_path / "cohort.csv", [["p", cohort_rows[0][1], directory]]), tmp_path / "out"
    )
    assert "Surname" in result.failures[0]
    assert "in the column mr" in result.rows[0]["reason"]
    for path in (tmp_path / "out").iterdir():
        assert not re.search(rb"Surname|31415", path.read_bytes())
