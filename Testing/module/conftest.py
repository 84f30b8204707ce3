from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from Testing.interpreters import SLICER_PYTHON_REASON

if HAS_SLICER := find_spec("slicer") is not None:
    from Testing.module.harness import scene as nodes


class SkippedModule(pytest.Module):
    def collect(self):
        pytest.skip(SLICER_PYTHON_REASON)


def pytest_pycollect_makemodule(module_path, parent):
    """Mark every module in this directory, and skip its import where Slicer's libraries are missing."""
    module = (pytest.Module if HAS_SLICER else SkippedModule).from_parent(parent, path=module_path)
    module.add_marker("slicer_python")
    return module


@pytest.fixture
def scene():
    mrml_scene = nodes.initialize_scene().scene
    yield mrml_scene
    mrml_scene.Clear(0)


@pytest.fixture(scope="session")
def shared_logic(tmp_path_factory):
    """Share one worker process between tests, as a Slicer session does between registrations."""
    nodes.initialize_scene()
    from SynthRegSlicer.logic import Logic

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYNTHREG_HOME", str(tmp_path_factory.mktemp("home")))
        logic = Logic()
        yield logic
        logic.close()


@pytest.fixture
def logic(scene, shared_logic):
    yield shared_logic
    shared_logic.cancel()


@pytest.fixture(scope="session")
def phantom():
    from SynthRegLib.phantom import pelvis

    return pelvis(seed=0, spacing_mm=4)


@pytest.fixture
def patient(scene, phantom):
    return SimpleNamespace(
        ct=nodes.add_volume(phantom.ct, "Planning CT"),
        mr=nodes.add_volume(phantom.mr, "T2"),
        contours=nodes.add_segmentation(phantom.mr_contours, "MR organs"),
        reference=nodes.add_segmentation(phantom.ct_contours, "CT organs"),
    )


@pytest.fixture
def database(scene, tmp_path, monkeypatch):
    from Testing.module.harness.dicom import DicomDatabase

    database = DicomDatabase(tmp_path / "database")
    monkeypatch.setattr("slicer.dicomDatabase", database, raising=False)
    return database


@pytest.fixture
def result(logic, patient, request):
    """Register without synthesis, the slowest stage, unless indirect parametrization sets `pathways`."""
    segmentations = {"contours": patient.contours, "reference": patient.reference}
    return logic.register(patient.ct, patient.mr, **segmentations, pathways=getattr(request, "param", "none"))


@pytest.fixture
def user(logic, caplog):
    """Fail the test on an exception that escaped from a slot, or that the panel logged as unexpected."""
    from Testing.module.harness.application import User
    from Testing.module.harness.pythonqt import slot_errors

    user = User(logic.worker)
    yield user
    user.close_module()
    errors, slot_errors[:] = list(slot_errors), []
    assert not errors
    assert not [record for phase in ("setup", "call") for record in caplog.get_records(phase) if record.exc_info]
