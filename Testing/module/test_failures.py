import stat
import sys
import tempfile
import time

import psutil
import pytest

from SynthRegLib.errors import Cancelled, SynthRegError
from Testing.module.harness import checks
from Testing.module.harness import scene as nodes

FAST_OPTIONS = {"method": "rigid", "pathways": "none"}


def wait_until_worker_is_busy(user):
    user.wait_until(lambda: user.logic.job and user.logic.job.stage not in ("Starting", "Reading the scene"))
    return user.logic.worker.child


@pytest.mark.parametrize("interruption", ["cancel", "close the scene", "delete an input", "kill the worker"])
def test_interrupted_registration_leaves_no_nodes_or_files_and_next_one_succeeds(
    user, patient, phantom, scene, interruption
):
    user.wait_until_idle()
    expected_contents = checks.list_scene_contents()
    user.click_button(user.panel.scans.register_button, wait=False)
    child = wait_until_worker_is_busy(user)
    assert stat.S_IMODE(child.directory.stat().st_mode) == 0o700

    if interruption == "cancel":
        user.click_button(user.panel.job_runner.cancel_button, wait=False)
        assert user.panel.job_runner.is_idle
    elif interruption == "close the scene":
        scene.Clear(0)
    elif interruption == "delete an input":
        scene.RemoveNode(patient.mr)
    else:
        child.process.kill()
    user.wait_until_idle()

    assert not child.is_running
    assert not child.directory.exists()
    assert user.panel.job_runner.message_label.text
    assert set(checks.list_scene_contents()) <= set(expected_contents)
    if interruption in ("close the scene", "delete an input"):
        assert user.panel.settings.mr is None
        nodes.add_volume(phantom.ct, "CT"), nodes.add_volume(phantom.mr, "MR")
        user.wait_until_idle()
    else:
        assert checks.list_scene_contents() == expected_contents
    user.select_item(user.panel.advanced.combo_boxes["pathways"], "none")
    user.click_button(user.panel.scans.register_button)
    assert checks.compute_error_mm(user.panel.result.transform, phantom).mean() < 8


@pytest.mark.parametrize("exception_type", [Cancelled, KeyboardInterrupt])
def test_cancellation_while_writing_outputs_removes_them(logic, patient, exception_type):
    expected_contents = checks.list_scene_contents()

    def raise_in_last_stage(stage, fraction):
        if stage == "Creating the images":
            raise exception_type

    with pytest.raises(exception_type):
        logic.register(patient.ct, patient.mr, contours=patient.contours, progress=raise_in_last_stage, **FAST_OPTIONS)
    assert checks.list_scene_contents() == expected_contents


def test_panel_completes_refinement_that_was_cancelled_after_writing_the_transform(user, result, phantom):
    user.wait_until_idle()
    user.panel.job_runner.start_job(user.logic.refine, result, pins=(phantom.ct_points[:1], phantom.mr_points[:1]))
    while not result.undo_stack:
        user.logic.job.step()
    user.logic.cancel()
    assert "not yet up to date" in result.staleness_reason
    user.wait_until(lambda: not result.staleness_reason)
    assert checks.get_final_metrics(result, "Pins")["tre_max_mm"] < 0.5


def test_worker_directory_contains_no_message_after_reply_or_error(logic, patient):
    logic.register(patient.ct, patient.mr, **FAST_OPTIONS)
    with pytest.raises(SynthRegError):
        logic.register(patient.ct, patient.mr, method="unknown")
    assert {path.name.split("-")[0] for path in logic.worker.child.directory.iterdir()} == {"log", "pid", "ready"}


@pytest.fixture
def python_launcher(tmp_path, monkeypatch):
    """Replace `sys.executable` with a script that, like PythonSlicer, runs it as a child and forwards no signal."""
    launcher = tmp_path / "PythonSlicer"
    launcher.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    launcher.chmod(0o755)
    monkeypatch.setattr("sys.executable", str(launcher))


@pytest.mark.parametrize("exit_cause", ["stopped", "Slicer crashes"])
def test_interpreter_started_by_launcher_exits_and_deletes_its_directory(logic, python_launcher, exit_cause):
    from SynthRegSlicer.child_process import ChildProcess

    child = ChildProcess("serve")
    while not (pid_files := list(child.directory.glob("pid-*"))):
        time.sleep(0.01)
    interpreter = psutil.Process(int(pid_files[0].name.removeprefix("pid-")))
    assert interpreter.pid != child.process.pid

    child.stop() if exit_cause == "stopped" else child.process.stdin.close()

    interpreter.wait(30)
    assert not child.directory.exists()


def test_register_and_export_support_unicode_directories_and_decimal_comma_locale(
    logic, patient, phantom, tmp_path, monkeypatch, decimal_comma_environment
):
    directory = tmp_path / "Zoë 李"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    for name, value in decimal_comma_environment.items():
        monkeypatch.setenv(name, value)
    logic.worker.stop()
    patient.mr.SetName("Zoë 李")

    result = logic.register(
        patient.ct, patient.mr, contours=patient.contours, reference=patient.reference, **FAST_OPTIONS
    )
    logic.export(result, directory / "Ergebnis ü")
    logic.export_metrics(result, directory / "Maße.csv")

    assert logic.worker.child.directory.parent == directory
    assert psutil.Process(logic.worker.child.process.pid).environ().items() >= decimal_comma_environment.items()
    assert (directory / "Ergebnis ü" / "report.html").stat().st_size
    assert str(checks.get_final_metrics(result, "bladder")["dice"])[:4] in (directory / "Maße.csv").read_text(
        "utf-8-sig"
    )
    logic.worker.stop()
