import os
import sys
import tomllib
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

from SynthRegLib.errors import InputError, SynthRegError
from SynthRegSlicer import packages
from SynthRegSlicer.client import Worker


@pytest.fixture
def user_without_packages(user, tmp_path, monkeypatch):
    """Yield `user` with a separate SYNTHREG_HOME and worker, and the unsatisfied requirement numba>=999."""
    monkeypatch.setenv("SYNTHREG_HOME", str(tmp_path / "Zoë 李"))
    monkeypatch.setattr(packages, "REQUIREMENTS", tmp_path / "requirements.txt")
    packages.REQUIREMENTS.write_text("numba>=999\n")
    user.logic.worker = Worker()
    yield user
    user.logic.worker.stop()


@pytest.fixture
def wheel_directory(tmp_path):
    """Return a directory with a numba wheel that raises `OSError` on import."""
    directory = tmp_path / "wheels"
    directory.mkdir()
    with zipfile.ZipFile(directory / "numba-999-py3-none-any.whl", "w") as wheel:
        wheel.writestr("numba/__init__.py", "raise OSError('the private numba is broken')")
        wheel.writestr("numba-999.dist-info/METADATA", "Metadata-Version: 2.1\nName: numba\nVersion: 999\n")
        wheel.writestr("numba-999.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("numba-999.dist-info/RECORD", "")
    return directory


def test_set_up_installs_into_private_directory_and_is_offered_again_after_import_failure(
    user_without_packages, patient, wheel_directory
):
    from Testing.module.harness.application import User

    pytest.importorskip("pip", reason="needs pip")
    installed_versions = {name: version(name) for name in ("numba", "numpy", "scipy", "SimpleITK")}
    user = User(user_without_packages.logic.worker)
    setup_section, register_button = user.panel.setup, user.panel.scans.register_button
    assert setup_section.widget.visible
    assert (register_button.enabled, register_button.toolTip) == (False, "Press Set up first.")
    with pytest.raises(packages.SetupRequiredError, match="missing: numba"):
        user.logic.register(patient.ct, patient.mr)

    user.dialog_paths.append(wheel_directory)
    user.click_button(setup_section.offline_button)

    assert not setup_section.widget.visible
    assert [path.name for path in packages.get_package_directory().parent.iterdir()] == [
        packages.get_package_directory().name
    ]
    assert {name: version(name) for name in installed_versions} == installed_versions
    assert str(packages.get_package_directory()) not in sys.path

    user.click_button(register_button)
    assert setup_section.widget.visible
    assert "the private numba is broken" in user.panel.job_runner.message_label.text
    user.close_module()


def test_failed_set_up_reports_cause_and_leaves_no_partial_directory(user_without_packages, wheel_directory, tmp_path):
    pytest.importorskip("pip", reason="needs pip")
    with pytest.raises(InputError, match=r"no \.whl files"):
        user_without_packages.logic.set_up(tmp_path)
    packages.REQUIREMENTS.write_text("numba>=1000\n")
    with pytest.raises(SynthRegError, match="numba>=1000"):
        user_without_packages.logic.set_up(wheel_directory)
    assert not list(packages.get_package_directory().parent.iterdir())


def deny_renames(monkeypatch, failure_count):
    """Fail the first `failure_count` renames of the newly installed directory, as Windows does while it is open."""
    failures = iter(range(failure_count))

    def wrap_rename(rename):
        def rename_or_fail(source, destination, **keywords):
            if Path(source).name == "new" and next(failures, None) is not None:
                raise PermissionError(13, "Access is denied")
            rename(source, destination, **keywords)

        return rename_or_fail

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, wrap_rename(getattr(os, name)))


@pytest.mark.parametrize(("failure_count", "expected"), [(2, "numba"), (10_000, "previous")])
def test_set_up_retries_denied_rename_and_keeps_previous_packages_on_failure(
    user_without_packages, wheel_directory, monkeypatch, failure_count, expected
):
    pytest.importorskip("pip", reason="needs pip")
    directory = packages.get_package_directory()
    (directory / "previous").mkdir(parents=True)
    deny_renames(monkeypatch, failure_count)

    user_without_packages.panel.job_runner.start_job(user_without_packages.logic.set_up, wheel_directory)
    user_without_packages.wait_until_idle()

    assert ("Cannot move the packages" in user_without_packages.panel.job_runner.message_label.text) == (
        expected == "previous"
    )
    assert [path.name for path in directory.iterdir() if not path.suffix] == [expected]
    assert list(directory.parent.iterdir()) == [directory]


def test_worker_requirements_match_project_dependencies():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    assert sorted(packages.REQUIREMENTS.read_text("utf-8").split()) == sorted(project["dependencies"])
