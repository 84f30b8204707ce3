import subprocess
import sys

from SynthRegLib.synthesis.model import Model
from Testing.benchmarks import peers
from Testing.cohorts import write_cohort

FAST_TRAINING_FLAGS = [
    "--layers",
    "1",
    "--trees-to-mr",
    "3",
    "--trees-to-ct",
    "4",
    "--depth",
    "4",
    "--samples",
    "500",
    "--spacing-mm",
    "5",
]


def run_command(*arguments):
    process = subprocess.run([sys.executable, "-m", "SynthRegLib.cli", *arguments], capture_output=True, text=True)
    assert "Traceback" not in process.stderr
    return process


def test_train_command_applies_settings_and_requires_overwrite_to_replace_model(cohort_rows, tmp_path):
    arguments = [
        "train",
        write_cohort(tmp_path / "cohort.csv", [cohort_rows[0][:3]]),
        "--output",
        tmp_path / "site.model",
    ]
    assert "Held-out error" in run_command(*arguments, *FAST_TRAINING_FLAGS).stdout
    settings = Model.load(tmp_path / "site.model").settings
    assert (settings.layers, settings.trees_to_mr, settings.trees_to_ct, settings.spacing_mm) == (1, 3, 4, 5)
    assert (settings.depth, settings.samples) == (4, 500)
    second_process = run_command(*arguments)
    assert (second_process.returncode, "--overwrite" in second_process.stderr) == (1, True)


def test_evaluate_command_without_contours_reports_synthesis_errors_and_note(cohort_rows, tmp_path):
    cohort_path = write_cohort(tmp_path / "cohort.csv", [row[:3] for row in cohort_rows])
    process = run_command("evaluate", cohort_path, "--output", tmp_path / "study", "--folds", "3", *FAST_TRAINING_FLAGS)
    assert (process.returncode, "intensity lookup" in process.stdout, "nothing to measure" in process.stderr) == (
        0,
        True,
        True,
    )
    assert (tmp_path / "study/report.html").is_file()


def test_batch_command_with_invalid_scan_exits_1_and_names_row(cohort_rows, tmp_path):
    (tmp_path / "ct.nrrd").write_text("not a scan")
    cohort_path = write_cohort(tmp_path / "cohort.csv", [["broken", "ct.nrrd", cohort_rows[0][2]]])
    process = run_command("batch", cohort_path, "--output", tmp_path / "out")
    assert (process.returncode, "Row 2 ('broken')" in process.stderr) == (1, True)


def test_peers_benchmark_prints_one_row_per_method(capsys):
    peers.main(["--patients", "1", "--spacing-mm", "4", "--only", "unregistered", "SynthReg-no-synthesis"])
    before, after = (
        [float(cell) for cell in line.split("|")[2:5]] for line in capsys.readouterr().out.splitlines()[2:4]
    )
    assert after[0] < before[0] / 3
    assert after[1] > 0.85 > before[1]
    assert after[2] == before[2] == 0
