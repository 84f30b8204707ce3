import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import ANY, patch

import numpy as np
import pytest
import SimpleITK as sitk

import SynthRegLib
from SynthRegLib import phantom
from SynthRegLib.cli import main
from SynthRegLib.formats import dirlab
from SynthRegLib.formats.segmentations import write_segments
from SynthRegLib.grid.volume import Volume
from Testing.dicom_files import write_series
from Testing.doc_examples import DOCS, extract_examples
from Testing.results import GRID, TRANSLATION_MM, make_sphere_segment, make_textured_pair

COMMAND = [sys.executable, "-m", "SynthRegLib.cli"]
ROOT = Path(SynthRegLib.__file__).parents[1]
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def run_cli(capsys):
    """A function that runs the command in this process, and returns its exit status, stdout and stderr."""

    def call_main(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return exit_info.value.code, *capsys.readouterr()

    return call_main


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("Zoë 李 [red]")
    for name, image in zip(("fixed", "moving"), make_textured_pair(), strict=True):
        sitk.WriteImage(image, directory / f"{name}.nrrd")
    write_segments(
        [make_sphere_segment("[bold]CTV\x1b[2J")],
        Volume.from_sitk(make_textured_pair()[1]).grid,
        directory / "drawn.seg.nrrd",
    )
    write_segments([make_sphere_segment("Gland", moving=False)], GRID, directory / "reference.seg.nrrd")
    for name, points in (
        ("fixed", GRID.get_corner_points() / 3),
        ("moving", GRID.get_corner_points() / 3 + TRANSLATION_MM),
    ):
        np.savetxt(directory / f"{name}.csv", points, delimiter=",")
    return directory


def get_scan_paths(input_directory):
    return input_directory / "fixed.nrrd", input_directory / "moving.nrrd"


def test_documented_commands_succeed(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(phantom, "pelvis", partial(phantom.pelvis, spacing_mm=4))
    command_lines = "".join(extract_examples("command-line.md", "sh")).replace("\\\n", "").split("\n")
    outcomes = [run_cli(*shlex.split(line)[1:]) for line in command_lines if line]
    assert [status for status, *_ in outcomes] == [0, 0, 0]
    assert re.search(r"prostate +after +0\.[89]", outcomes[0][1])
    assert all((tmp_path / name / "contours.seg.nrrd").is_file() for name in ("demo", "results", "on-prostate"))


def test_documentation_lists_every_register_flag(run_cli):
    flags = set(re.findall(r"(?m)(?:^  |^  -o, | / )(--[a-z-]+)", run_cli("register", "--help")[1])) - {"--help"}
    assert {"--output", "--contours", "--no-rigid-prostate", "--subvoxel"} <= flags
    assert flags <= set(re.findall(r"--[a-z-]+\w", (DOCS / "command-line.md").read_text("utf-8")))


def test_register_applies_flags_and_prints_names_literally(run_cli, input_directory, tmp_path):
    name = "[bold]CTV\x1b[2J"
    status, stdout, _ = run_cli(
        *(
            "register",
            *get_scan_paths(input_directory),
            "--output",
            tmp_path,
            "--method",
            "rigid",
            "--no-rigid-prostate",
        ),
        *("--contours", input_directory / "drawn.seg.nrrd", "--reference", input_directory / "reference.seg.nrrd"),
        *("--role", f"{name}=prostate", "--pair", f"{name}=gland", "--ride-along", input_directory / "moving.nrrd"),
        *("--landmarks", input_directory / "fixed.csv", input_directory / "moving.csv"),
    )
    summary = json.loads((tmp_path / "metrics.json").read_text("utf-8"))
    assert status == 0
    assert [summary["settings"][key] for key in ("method", "rigid_prostate", "roles")] == [
        "rigid",
        False,
        {name: "prostate"},
    ]
    assert sitk.ReadTransform(tmp_path / "transform.h5").IsLinear()
    assert summary["metrics"][2]["dice"] > 0.95
    assert re.search(r"Landmarks +before +8\.60", stdout)
    assert re.search(r"\[bold\]CTV \[2J +prostate +pass", stdout)
    assert (tmp_path / "series" / "moving.nrrd").is_file()


def test_register_with_inaccurate_start_exits_0_and_prints_verdict(run_cli, input_directory, tmp_path):
    sitk.WriteTransform(sitk.TranslationTransform(3, TRANSLATION_MM + 9), tmp_path / "wrong.tfm")
    status, stdout, _ = run_cli(
        "register", *get_scan_paths(input_directory), "-o", tmp_path, "--start", tmp_path / "wrong.tfm"
    )
    verdict = json.loads((tmp_path / "metrics.json").read_text("utf-8"))["verdict"]
    assert (status, verdict in ("review", "fail")) == (0, True)
    assert f"Verdict: {verdict.upper()}" in stdout


@pytest.mark.parametrize(
    ("flags", "expected_status", "message"),
    [
        (["--methd", "syn"], 2, "--method"),
        (["--method", "deamons"], 1, "Did you mean 'demons'"),
        (["--search-mm", "1000"], 1, "from 1 to 100"),
        (["--role", "prostate"], 1, "no '='"),
        (["--role", "CTV=prostate", "--role", "CTV=bladder"], 1, "two values"),
        (["--method", "syn", "--method=rigid"], 2, "--method was given 2 times"),
        (["-o", "other"], 2, "--output was given 2 times"),
        (["--rigid-prostate", "--no-rigid-prostate"], 2, "--rigid-prostate was given 2 times"),
        (["--dicom-seg"], 1, "not a DICOM series"),
        (["--contours", "no such.nrrd"], 1, "no such.nrrd does not exist"),
    ],
)
def test_register_with_invalid_flag_prints_error_and_writes_nothing(
    run_cli, input_directory, tmp_path, flags, expected_status, message
):
    status, stdout, stderr = run_cli("register", *get_scan_paths(input_directory), "--output", tmp_path / "out", *flags)
    assert (status, stdout, list(tmp_path.iterdir())) == (expected_status, "", [])
    assert message in stderr


def test_existing_results_are_rejected_before_reading_inputs(run_cli, tmp_path):
    (tmp_path / "warped.nrrd").write_text("previous result")
    for command in (["register", "missing", "missing"], ["demo"]):
        status, _, stderr = run_cli(*command, "--output", tmp_path)
        assert (status, "--overwrite" in stderr) == (1, True)


def test_register_with_different_patient_ids_requires_flag(run_cli, tmp_path):
    directories = [
        write_series(Volume.from_sitk(image), tmp_path / name, "MR", PatientID=f"ID-{name}")
        for name, image in zip("ab", make_textured_pair(), strict=True)
    ]
    command = "register", *directories, "--output", tmp_path / "out", "--method", "rigid"
    status, _, stderr = run_cli(*command)
    assert (status, "different patients" in stderr, "ID-" in stderr) == (1, True, False)
    assert run_cli(*command, "--allow-different-patients")[0] == 0
    assert (tmp_path / "out" / "dicom" / "rigid.dcm").is_file()


def test_dirlab_prints_landmark_errors(run_cli, tmp_path, monkeypatch):
    monkeypatch.setitem(dirlab.GEOMETRY, 1, (48, 28, 2.0))
    voxels = sitk.GetArrayFromImage(make_textured_pair()[0])[:, :, :48].astype("<i2")
    indices = np.random.default_rng(0).integers((12, 12, 8), (36, 36, 20), (300, 3))
    for phase, first_slice in (("T00", 2), ("T50", 0)):
        voxels[first_slice : first_slice + 28].tofile(tmp_path / f"case1_{phase}_s.img")
        np.savetxt(tmp_path / f"Case1_300_{phase}_xyz.txt", indices - (0, 0, first_slice), "%d", "\t")
    status, stdout, _ = run_cli("dirlab", tmp_path)
    assert status == 0
    assert re.search(r"Case 1 +5\.00 \(0\.00\) +0\.[0-2]\d \(0\.\d\d\) +0\.00 \(0\.00\) +0\.83 \(0\.94\)", stdout)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], {"method": "csbp", "similarity": "ncc"}),
        (["--similarity", "go", "--subvoxel", "none"], {"method": "csbp", "similarity": "go", "subvoxel": "none"}),
        (["--method", "demons"], {"method": "demons"}),
    ],
)
def test_dirlab_passes_only_given_flags_and_preset_to_register(run_cli, tmp_path, flags, expected):
    with (
        patch.object(dirlab, "read_case"),
        patch("SynthRegLib.api.register", side_effect=SynthRegLib.Cancelled) as register,
    ):
        run_cli("dirlab", tmp_path, "--case", "1", *flags)
    assert register.call_args.kwargs == {"landmarks": ANY, "progress": ANY, **expected}


@requires_linux
@pytest.mark.parametrize("defect", ["truncated", "huge", "constant", "empty", "missing"])
def test_register_with_invalid_scan_under_memory_limit_prints_one_line_error(input_directory, tmp_path, defect):
    invalid_path = tmp_path / ("a long name with spaces " * 5) / "Zoë 李.nrrd"
    invalid_path.parent.mkdir()
    valid_bytes = (input_directory / "moving.nrrd").read_bytes()
    {
        "truncated": lambda: invalid_path.write_bytes(valid_bytes[: len(valid_bytes) // 2]),
        "huge": lambda: invalid_path.write_bytes(
            valid_bytes.replace(b"sizes: 56 48 32", b"sizes: 100000 100000 100000")
        ),
        "constant": lambda: sitk.WriteImage(make_textured_pair()[1] * 0, invalid_path),
        "empty": invalid_path.mkdir,
        "missing": lambda: None,
    }[defect]()
    memory_limit_prefix = ["sh", "-c", 'ulimit -v 8388608 && exec "$@"', "sh"]
    command = [
        *memory_limit_prefix,
        *COMMAND,
        "register",
        input_directory / "fixed.nrrd",
        invalid_path,
        "--output",
        tmp_path / "out",
    ]
    process = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=ROOT, timeout=120)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (1, "", 1)
    assert str(invalid_path) in process.stderr
    assert not (tmp_path / "out").exists()


@requires_linux
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"])
def test_signal_during_export_leaves_no_files_and_no_traceback(run_cli, input_directory, tmp_path, monkeypatch, name):
    monkeypatch.setattr("SynthRegLib.export.report.render_report", lambda *_: signal.raise_signal(signal.Signals[name]))
    # A background job inherits some of these signals as ignored, so restore the default handler.
    previous_handler = signal.signal(
        signal.Signals[name], signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL
    )
    try:
        status, _, stderr = run_cli(
            "register", *get_scan_paths(input_directory), "--output", tmp_path / "out", "--method", "rigid"
        )
    finally:
        signal.signal(signal.Signals[name], previous_handler)
    assert (status, list(tmp_path.iterdir()), "Traceback" in stderr) == (130, [], False)


@requires_linux
def test_register_succeeds_with_read_only_home_ascii_output_and_decimal_comma(
    input_directory, tmp_path, decimal_comma_environment
):
    home = tmp_path / "home"
    shutil.copytree(ROOT / "SynthRegLib", home / "SynthRegLib", ignore=shutil.ignore_patterns("__pycache__"))
    installed_paths = [home, *home.rglob("*")]
    for path in installed_paths:
        path.chmod(0o555)
    unprivileged_prefix = (
        ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    )
    cache_variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "NUMBA_CACHE_DIR"), home)
    environment = os.environ | cache_variables | decimal_comma_environment | {"PYTHONIOENCODING": "ascii"}
    # Python ignores the environment's LC_NUMERIC until the program calls `setlocale`.
    script = "import locale; locale.setlocale(locale.LC_ALL, ''); from SynthRegLib.cli import main; main()"
    arguments = "register", *get_scan_paths(input_directory), "--output", tmp_path / "Zoë 李", "--method", "rigid"
    command = [*unprivileged_prefix, sys.executable, "-c", script, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, cwd=home, env=environment, timeout=600)
    assert (process.returncode, process.stderr) == (0, "")
    assert {home, *home.rglob("*")} == set(installed_paths)
    translation = sitk.ReadTransform(tmp_path / "Zoë 李" / "transform.h5").TransformPoint(GRID.centre) - GRID.centre
    assert translation == pytest.approx(TRANSLATION_MM, abs=0.25)
    warped, fixed = sitk.ReadImage(tmp_path / "Zoë 李" / "warped.nrrd"), make_textured_pair()[0]
    assert warped.GetSpacing() + warped.GetDirection() == pytest.approx(fixed.GetSpacing() + fixed.GetDirection())


@pytest.mark.parametrize("arguments", [["-c", "import SynthRegLib"], ["-m", "SynthRegLib.cli", "--help"]])
def test_package_import_and_help_do_not_import_slow_dependencies(arguments):
    process = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, cwd=ROOT)
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert (process.returncode, "SynthRegLib" in imported_modules) == (0, True)
    assert not imported_modules & {
        "numpy",
        "numba",
        "scipy",
        "SimpleITK",
        "sklearn",
        "pydicom",
        "matplotlib",
        "jinja2",
        "dask",
    }


def test_register_with_repeated_contours_and_reference_flags_reads_every_file(run_cli, input_directory, tmp_path):
    flags = []
    for name in ("a", "b"):
        for flag, is_moving in (("--contours", True), ("--reference", False)):
            segment, path = make_sphere_segment(name, moving=is_moving), tmp_path / f"{name}{flag}.seg.nrrd"
            write_segments([segment], segment.mask.grid, path)
            flags += [flag, path]
    assert (
        run_cli("register", *get_scan_paths(input_directory), "--output", tmp_path, "--method", "rigid", *flags)[0] == 0
    )
    rows = json.loads((tmp_path / "metrics.json").read_bytes())["metrics"]
    assert [(row["structure"], row["reference"]) for row in rows if row["stage"] == "after"] == [("a", "a"), ("b", "b")]


def test_train_with_overwrite_rejects_output_that_is_not_a_model(run_cli, tmp_path):
    (tmp_path / "cohort.csv").write_text("patient,ct,mr")
    status, _, stderr = run_cli("train", tmp_path / "cohort.csv", "--output", tmp_path / "cohort.csv", "--overwrite")
    assert (status, "is not a SynthReg model" in stderr) == (1, True)
