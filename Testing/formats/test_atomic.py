import errno
import importlib.util
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from SynthRegLib import InputError, SynthRegError
from SynthRegLib.formats.atomic import write_file_atomically
from SynthRegLib.formats.output_directory import (
    MANIFEST_FILE,
    OutputSet,
    check_directory_writable,
    write_directory_atomically,
)
from SynthRegLib.formats.staging import STAGING_PREFIX

OUTPUT_SET = OutputSet(("metrics.json",), ("warped.nrrd", "dicom", "series"))
OLD_OUTPUTS = {"warped.nrrd": "old", "dicom/warped/9.dcm": "old", "metrics.json": "old"}
USER_FILES = dict.fromkeys(["dicom/user.dcm", "series/CT/1.dcm", "series/adc.nrrd"], "user")


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def write_outputs(directory, files, **options):
    with write_directory_atomically(directory, OUTPUT_SET, **{"overwrite": True} | options) as staging:
        write_files(staging, files)


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST_FILE)
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}


def test_write_directory_publishes_files_only_on_exit(tmp_path):
    with write_directory_atomically(tmp_path / "out", OUTPUT_SET) as staging:
        write_files(staging, {"metrics.json": "new"})
        assert not list((tmp_path / "out").glob("[!.]*"))
    assert read_files(tmp_path) == {"out/metrics.json": "new"}


def test_write_directory_without_overwrite_rejects_concurrently_written_results(tmp_path):
    with (
        pytest.raises(InputError, match="already contains results"),
        write_directory_atomically(tmp_path, OUTPUT_SET) as staging,
    ):
        write_files(staging, {"metrics.json": "new"})
        write_outputs(tmp_path, OLD_OUTPUTS)
    with pytest.raises(InputError, match="--overwrite"):
        check_directory_writable(tmp_path, OUTPUT_SET)
    assert read_files(tmp_path) == OLD_OUTPUTS


def test_overwrite_removes_stale_outputs_and_preserves_user_files(tmp_path):
    write_files(tmp_path, USER_FILES)
    write_outputs(tmp_path, OLD_OUTPUTS, overwrite=False)
    write_outputs(tmp_path, {"metrics.json": "new"})
    assert read_files(tmp_path) == USER_FILES | {"metrics.json": "new"}
    assert not (tmp_path / "dicom/warped").exists()


@pytest.mark.parametrize("name", ["warped.nrrd", "series/adc.nrrd", "metrics.json", MANIFEST_FILE])
def test_overwrite_rejects_edited_or_unrecorded_file(tmp_path, name):
    write_outputs(tmp_path, OLD_OUTPUTS)
    write_files(tmp_path, {name: "edited"})
    with pytest.raises(InputError, match="SynthReg did not write or which was edited"):
        write_outputs(tmp_path, OLD_OUTPUTS | {"series/adc.nrrd": "new"})
    assert (tmp_path / name).read_text() == "edited"
    assert read_files(tmp_path).items() >= {key: "old" for key in OLD_OUTPUTS if key != name}.items()


def test_overwrite_preserves_earlier_output_used_as_input(tmp_path):
    write_outputs(tmp_path, OLD_OUTPUTS)
    inputs = [tmp_path / "dicom/../warped.nrrd"]
    with pytest.raises(InputError, match=r"warped\.nrrd, which is an input"):
        write_outputs(tmp_path, {"warped.nrrd": "new", "metrics.json": "new"}, input_files=inputs)
    write_outputs(tmp_path, {"metrics.json": "new"}, input_files=inputs)
    assert read_files(tmp_path) == {"warped.nrrd": "old", "metrics.json": "new"}
    write_outputs(tmp_path, {"metrics.json": "newer"})
    assert read_files(tmp_path) == {"metrics.json": "newer"}


def test_overwrite_ignores_manifest_entries_outside_output_set(tmp_path):
    write_outputs(tmp_path / "out", OLD_OUTPUTS)
    write_files(tmp_path, {"scan.nrrd": "old", "out/notes.txt": "old"})
    manifest = json.loads((tmp_path / "out" / MANIFEST_FILE).read_text())
    manifest["sha256"] |= dict.fromkeys(["../scan.nrrd", "notes.txt"], manifest["sha256"]["warped.nrrd"])
    (tmp_path / "out" / MANIFEST_FILE).write_text(json.dumps(manifest))
    write_outputs(tmp_path / "out", {"metrics.json": "new"})
    assert read_files(tmp_path) == {"scan.nrrd": "old", "out/notes.txt": "old", "out/metrics.json": "new"}


def test_write_directory_with_concurrent_writers_keeps_files_of_one_run(tmp_path, monkeypatch):
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (time.sleep(0.003), replace(*paths)))
    runs = [dict.fromkeys([*OLD_OUTPUTS, f"series/{index}.nrrd"], str(index)) for index in range(4)]
    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(lambda files: write_outputs(tmp_path / "out", files), runs))
    assert read_files(tmp_path / "out") in runs


KILLED_WRITER_SCRIPT = """
import os, sys
from pathlib import Path
from Testing.formats.test_atomic import OLD_OUTPUTS, write_outputs

replace, counter = Path.replace, iter(range(99))
Path.replace = lambda *paths: os._exit(9) if next(counter) == int(sys.argv[2]) else replace(*paths)
write_outputs(Path(sys.argv[1]), dict.fromkeys(OLD_OUTPUTS, "killed"))
"""


@pytest.mark.parametrize("rename_count", [0, 2, 4, 6])
def test_write_directory_after_killed_process_removes_partial_outputs(tmp_path, rename_count):
    write_outputs(tmp_path / "out", OLD_OUTPUTS)
    write_files(tmp_path, {f"{STAGING_PREFIX}sibling/new/warped.nrrd": "killed"})
    command = [sys.executable, "-c", KILLED_WRITER_SCRIPT, tmp_path / "out", str(rename_count)]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == 9
    assert list((tmp_path / "out").glob(f"{STAGING_PREFIX}*"))
    write_outputs(tmp_path / "out", {"metrics.json": "new"})
    assert read_files(tmp_path) == {"out/metrics.json": "new"}


@pytest.mark.parametrize(
    ("failure", "expected_type"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), SynthRegError)],
)
def test_write_directory_on_exception_preserves_old_outputs_and_removes_staging(tmp_path, failure, expected_type):
    write_outputs(tmp_path, OLD_OUTPUTS)
    with pytest.raises(expected_type), write_directory_atomically(tmp_path, OUTPUT_SET, overwrite=True) as staging:
        write_files(staging, {"warped.nrrd": "partial"})
        raise failure
    assert read_files(tmp_path) == OLD_OUTPUTS
    assert not list(tmp_path.glob(".*"))


def inject_rename_failure(monkeypatch, index, error):
    replace, counter = Path.replace, iter(range(99))

    def replace_or_fail(source, destination):
        if next(counter) == index:
            raise error
        return replace(source, destination)

    monkeypatch.setattr(Path, "replace", replace_or_fail)


@pytest.mark.parametrize("failing_rename_index", range(7))
def test_write_directory_on_rename_failure_rolls_back(tmp_path, monkeypatch, failing_rename_index):
    write_outputs(tmp_path, OLD_OUTPUTS)
    inject_rename_failure(monkeypatch, failing_rename_index, OSError(errno.EIO, "Disk error"))
    with pytest.raises(SynthRegError, match="Disk error"):
        write_outputs(tmp_path, {"warped.nrrd": "new", "metrics.json": "new"})
    assert read_files(tmp_path) == OLD_OUTPUTS
    check_directory_writable(tmp_path, OUTPUT_SET, overwrite=True)


def test_write_directory_retries_rename_after_permission_error(tmp_path, monkeypatch):
    inject_rename_failure(monkeypatch, 1, PermissionError(errno.EACCES, "In use"))
    write_outputs(tmp_path, OLD_OUTPUTS)
    assert read_files(tmp_path) == OLD_OUTPUTS


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")
def test_write_directory_outputs_inherit_default_mode_and_group(tmp_path):
    os.chown(tmp_path, -1, max([*os.getgroups(), 4321 * (os.geteuid() == 0), os.getgid()]))
    tmp_path.chmod(0o2775)
    write_outputs(tmp_path, OLD_OUTPUTS)
    write_files(tmp_path, {"expected/file": ""})
    for actual, expected in (("dicom/warped", "expected"), ("dicom/warped/9.dcm", "expected/file")):
        actual_stat, expected_stat = (tmp_path / actual).stat(), (tmp_path / expected).stat()
        assert (actual_stat.st_mode, actual_stat.st_gid) == (expected_stat.st_mode, expected_stat.st_gid)


def test_create_staging_directory_on_windows_uses_mode_that_inherits_access_list(tmp_path, monkeypatch):
    """On Windows, Python replaces the inherited access control list only for mode 0o700."""
    spec = importlib.util.find_spec("SynthRegLib.formats.staging")
    windows_staging = importlib.util.module_from_spec(spec)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        spec.loader.exec_module(windows_staging)
    mkdir, modes = os.mkdir, []
    monkeypatch.setattr(os, "mkdir", lambda path, mode: (modes.append(mode), mkdir(path, mode)))
    with windows_staging.create_staging_directory(tmp_path):
        assert modes == [0o777]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")
def test_write_file_stages_in_owner_only_directory(tmp_path):
    with write_file_atomically(tmp_path / "a.txt") as temporary_path:
        temporary_path.write_text("patient data")
        assert temporary_path.parents[1].stat().st_mode & 0o077 == 0


def test_check_writable_rejects_file_as_parent_directory(tmp_path):
    (tmp_path / "a").touch()
    with pytest.raises(InputError, match="is a file"):
        check_directory_writable(tmp_path / "a" / "b", OUTPUT_SET)


FULL_DISK_SCRIPT = """
import resource, signal, sys
import SimpleITK as sitk
from SynthRegLib import SynthRegError
from SynthRegLib.formats.images import write_image, write_transform
from Testing.formats.samples import make_noise_volume
from Testing.oblique import make_oblique_grid

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
scan = make_noise_volume(make_oblique_grid())
try:
    if sys.argv[1].endswith(".h5"):
        field = sitk.Compose([sitk.Cast(scan.to_sitk(), sitk.sitkFloat64)] * 3)
        write_transform(sitk.DisplacementFieldTransform(field), sys.argv[1])
    else:
        write_image(scan, sys.argv[1])
except SynthRegError as error:
    print(error, flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no RLIMIT_FSIZE to simulate a full disk")
@pytest.mark.parametrize("name", ["a.nrrd", "a.nii", "a.h5"])
def test_write_on_full_disk_raises_and_leaves_no_file(tmp_path, name):
    root = Path(__file__).parents[2]
    process = subprocess.run(
        [sys.executable, "-B", "-c", FULL_DISK_SCRIPT, tmp_path / name], capture_output=True, text=True, cwd=root
    )
    assert f"Cannot write {tmp_path}" in process.stdout
    assert process.returncode == 0
    assert not list(tmp_path.iterdir())
