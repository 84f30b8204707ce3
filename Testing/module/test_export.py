import json

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer

from SynthRegLib.errors import Cancelled, InputError
from SynthRegLib.formats.scans import read_scan
from SynthRegLib.formats.segmentations import read_segments
from SynthRegLib.grid.volume import Volume
from Testing.dicom_files import write_series
from Testing.doc_examples import run_examples
from Testing.module.harness import scene as nodes
from Testing.module.harness.checks import compute_dice, to_array

RIGID_OPTIONS = {"method": "rigid", "pathways": "none"}


@pytest.fixture
def dicom_patient(patient, phantom, tmp_path, database):
    """Return `patient` with the CT indexed in the DICOM database, and the MR loaded from files as by Add Data."""
    for name, image in (("CT", phantom.ct), ("MR", sitk.Cast(phantom.mr, sitk.sitkInt16))):
        write_series(Volume.from_sitk(image), tmp_path / name, name, PatientName="Simulated^Pelvis")
    files = {pydicom.dcmread(path).SOPInstanceUID: str(path) for path in (tmp_path / "CT").iterdir()}
    patient.ct.SetAttribute("DICOM.instanceUIDs", " ".join(files))
    database.insert(files.values())
    patient.mr = (
        nodes.initialize_scene().logics["Volumes"].AddArchetypeVolume(str(min((tmp_path / "MR").iterdir())), "T2")
    )
    return patient


@pytest.mark.parametrize("transform_state", ["as loaded", "under parents", "hardened"])
def test_export_writes_edited_contours_in_original_dicom_frames(
    logic, dicom_patient, phantom, tmp_path, transform_state
):
    inputs, to_world = dicom_patient, nodes.add_linear_transform()
    if transform_state != "as loaded":
        to_world, mr_to_world = (
            nodes.add_linear_transform((20, -10, 30), 5),
            nodes.add_linear_transform((28, -14, 33), 8),
        )
        for parent, node in ((to_world, inputs.ct), (mr_to_world, inputs.mr), (mr_to_world, inputs.contours)):
            nodes.set_parent_transform(parent, node)
            assert transform_state != "hardened" or node.HardenTransform()
    result = logic.register(inputs.ct, inputs.mr, contours=inputs.contours, **RIGID_OPTIONS)
    edit = sitk.GetArrayFromImage(phantom.ct_contours["prostate"])
    ijk_to_world = slicer.util.arrayFromTransformMatrix(to_world) @ nodes.get_ijk_to_ras(phantom.ct)
    nodes.paint_segment(result.contours, "prostate", nodes.make_image(edit, ijk_to_world))

    assert logic.export(result, tmp_path / "out", show_patient=True, dicom_seg=True) == []

    scan = read_scan(tmp_path / "CT")
    for name in ("rtstruct.dcm", "seg.dcm"):
        written = read_segments(tmp_path / "out" / "dicom" / name, scan)
        masks = {segment.name.split()[0]: segment.mask.pad_or_crop(scan.volume.grid).array for segment in written}
        assert compute_dice(masks["prostate"], edit > 0) > 0.97
        assert compute_dice(masks["bladder"], to_array(phantom.ct_contours["bladder"])) > 0.7
    registrations = pydicom.dcmread(tmp_path / "out" / "dicom" / "rigid.dcm").RegistrationSequence
    (mr_registration,) = (
        item for item in registrations if item.FrameOfReferenceUID != scan.dicom.header.FrameOfReferenceUID
    )
    matrix = np.reshape(
        mr_registration.MatrixRegistrationSequence[0].MatrixSequence[0].FrameOfReferenceTransformationMatrix, (4, 4)
    )
    assert np.abs(matrix - phantom.mr_to_ct.linear)[:3, 3].max() < 4
    assert np.abs(matrix - phantom.mr_to_ct.linear)[:3, :3].max() < 0.05
    summary = (tmp_path / "out" / "metrics.json").read_text("utf-8")
    assert json.loads(summary)["trust"]["verdict"] == result.trust["verdict"]
    assert "Simulated^Pelvis" in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "Simulated^Pelvis" not in summary


def test_export_marks_dicom_of_rejected_result(logic, dicom_patient, tmp_path):
    result = logic.register(dicom_patient.ct, dicom_patient.mr, contours=dicom_patient.contours, **RIGID_OPTIONS)
    logic.sign_off(result, "Reviewer", accepted=False, level=4)
    logic.export(result, tmp_path / "out")
    for name in ("rtstruct.dcm", "rigid.dcm", "registration.dcm"):
        assert b"Verdict: rejected" in (tmp_path / "out" / "dicom" / name).read_bytes()


@pytest.mark.parametrize(("scan", "written"), [("ct", []), ("mr", ["rtstruct.dcm"])])
def test_export_writes_no_dicom_reference_to_deformed_scan(logic, dicom_patient, tmp_path, scan, written):
    nodes.set_parent_transform(nodes.add_sinusoidal_transform(3), getattr(dicom_patient, scan))
    result = logic.register(dicom_patient.ct, dicom_patient.mr, contours=dicom_patient.contours, **RIGID_OPTIONS)
    (note,) = logic.export(result, tmp_path / "out")
    assert "no longer matches its DICOM files" in note
    assert [path.name for path in (tmp_path / "out").glob("dicom/*")] == written


def test_export_requires_overwrite_and_cancellation_leaves_directory_unchanged(logic, result, tmp_path):
    logic.export(result, tmp_path)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    with pytest.raises(InputError, match="already contains results"):
        logic.export(result, tmp_path)

    job = logic.start(logic.export, result, tmp_path, overwrite=True)
    while not job.stage.startswith("Writing") and not job.finished:
        job.step()
    logic.cancel()

    assert isinstance(job.error, Cancelled)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_console_page_examples_run(logic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(slicer.util, "getModuleLogic", {"SynthReg": logic}.get)
    namespace = run_examples("console.md", slicer=slicer)
    assert len(namespace["result"].undo_stack) == 1
    assert (tmp_path / "export" / "report.html").is_file()
