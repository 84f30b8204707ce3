import os
import shutil
from pathlib import PurePosixPath, PureWindowsPath

import pytest
import SimpleITK as sitk

from SynthRegLib.cohort.patient import Patient
from SynthRegLib.cohort.resume import compute_fingerprint, make_directory_name

UNSAFE_NAMES = [
    "..",
    ".",
    "../up",
    "/root",
    "C:\\x",
    "a/b",
    "a\\b",
    "a_b",
    "a:b",
    "NUL",
    "com1.txt",
    "end.",
    "-rf",
    "x" * 300,
]


def test_make_directory_name_preserves_portable_name():
    assert [make_directory_name(name) for name in ("STS_007", "Zoë 李", "1.2-3")] == ["STS_007", "Zoë 李", "1.2-3"]


def test_make_directory_name_returns_unique_portable_path_component():
    names = [*UNSAFE_NAMES, "x" * 301, "李" * 200, "summary.csv", "=SUM(A1)", "a\nb"]
    directory_names = [make_directory_name(name) for name in names]
    assert len({directory_name.casefold() for directory_name in directory_names}) == len(names)
    for directory_name in directory_names:
        assert PureWindowsPath(directory_name).parts == PurePosixPath(directory_name).parts == (directory_name,)
        assert not set(directory_name) & set('<>:"|?*\n=.')
        assert directory_name.upper() != "NUL"
        assert len(directory_name.encode()) < 255


@pytest.fixture
def patient(tmp_path):
    (tmp_path / "a/ct").mkdir(parents=True)
    (tmp_path / "a/ct/1").write_bytes(bytes(128) + b"DICM one")
    (tmp_path / "a/ct/2").write_bytes(bytes(128) + b"DICM two")
    sitk.WriteImage(sitk.Image((4, 4, 4), sitk.sitkUInt8), tmp_path / "a/mr.mhd")
    return Patient(2, "a", tmp_path / "a/ct", tmp_path / "a/mr.mhd")


def test_fingerprint_ignores_location_timestamps_and_hidden_files(patient, tmp_path):
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    os.utime(tmp_path / "b/ct/1", (0, 0))
    (tmp_path / "b/ct/.DS_Store").write_text("icons")
    assert compute_fingerprint(Patient(9, "a", tmp_path / "b/ct", tmp_path / "b/mr.mhd"), {}) == compute_fingerprint(
        patient, {}
    )


@pytest.mark.parametrize(("ct", "changed_file"), [("a/ct", "a/ct/2"), ("a/ct/1", "a/ct/2"), ("a/ct", "a/mr.raw")])
def test_fingerprint_changes_with_implicitly_referenced_file(patient, tmp_path, ct, changed_file):
    patient = Patient(2, "a", tmp_path / ct, patient.mr)
    original_fingerprint = compute_fingerprint(patient, {})
    (tmp_path / changed_file).write_bytes((tmp_path / changed_file).read_bytes()[:-1] + b"!")
    assert compute_fingerprint(patient, {}) != original_fingerprint
