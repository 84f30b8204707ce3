"""Inputs from Slicer's DICOM module and SlicerRT: their series, patients, types and acquisition transforms."""

import html
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
import slicer

from SynthRegLib.errors import InputError
from Testing.module.harness import checks
from Testing.module.harness import scene as nodes
from Testing.module.harness.dicom import add_acquisition_transform
from Testing.module.harness.segment_editor import paint_stroke

RIGID_OPTIONS = {"method": "rigid", "pathways": "none"}
ROI_TYPES = {"Target": "CTV", "Lesion": "GTV", "Wall": "AVOIDANCE"}


@pytest.fixture
def centre(phantom):
    return phantom.mr_points[:100].mean(axis=0)


@pytest.fixture
def series(database, patient):
    return SimpleNamespace(ct=database.add_series(patient.ct, "CT"), mr=database.add_series(patient.mr, "MR"))


@pytest.mark.parametrize("evidence", ["series UID", "instance UIDs", "geometry volume"])
@pytest.mark.parametrize(("keyword", "source"), [("contours", "ct"), ("reference", "mr")])
def test_register_rejects_structure_set_of_other_scan(
    logic, patient, database, series, centre, scene, keyword, source, evidence
):
    node = database.add_structure_set(getattr(series, source), centre, ROI_TYPES)
    hierarchy = scene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    if evidence != "series UID":
        hierarchy.RemoveItemAttribute(item, "DicomRtImport.RoiReferencedSeriesUid")
    if evidence != "geometry volume":
        node.SetNodeReferenceID(node.GetReferenceImageGeometryReferenceRole(), None)
    if evidence == "instance UIDs":
        hierarchy.SetItemAttribute(item, "DICOM.ReferencedInstanceUIDs", getattr(series, source).SOPInstanceUID)
    with pytest.raises(InputError, match=f"was drawn on '{getattr(patient, source).GetName()}'"):
        logic.register(patient.ct, patient.mr, **{keyword: node}, **RIGID_OPTIONS)
    assert logic.results() == []


@pytest.mark.parametrize("is_loaded", [True, False])
@pytest.mark.parametrize(
    ("modality", "is_same_frame", "message"),
    [("MR", True, ""), ("MR", False, "frame of reference"), ("CT", True, "CT")],
)
def test_structure_set_of_third_series_requires_matching_frame_and_modality(
    logic, patient, phantom, database, series, centre, scene, is_loaded, modality, is_same_frame, message
):
    volume = nodes.add_volume(getattr(phantom, modality.lower()), "Third")
    tags = {"FrameOfReferenceUID": series.mr.FrameOfReferenceUID} if is_same_frame else {}
    node = database.add_structure_set(database.add_series(volume, modality, **tags), centre, ROI_TYPES)
    if not is_loaded:
        scene.RemoveNode(volume)
    if message:
        with pytest.raises(InputError, match=f"was drawn on .*{message}"):
            logic.register(patient.ct, patient.mr, contours=node, **RIGID_OPTIONS)
    else:
        assert checks.list_segment_names(
            logic.register(patient.ct, patient.mr, contours=node, **RIGID_OPTIONS).contours
        ) == list(ROI_TYPES)


def test_panel_disables_register_for_the_structure_set_of_the_ct(user, database, series, centre):
    user.wait_until_idle()
    user.panel.scans.contours.setCurrentNode(database.add_structure_set(series.ct, centre, ROI_TYPES))
    user.wait_until_idle()
    assert not user.panel.scans.register_button.enabled
    assert "was drawn on 'Planning CT'" in user.panel.scans.disabled_reason_label.text


def test_roi_types_from_rtstruct_persist_after_rename_edit_and_file_deletion(
    logic, patient, phantom, database, series, centre, tmp_path
):
    node = database.add_structure_set(series.mr, centre, ROI_TYPES)
    node.GetSegmentation().GetNthSegment(1).SetName("Boost")
    result = logic.register(patient.ct, patient.mr, contours=node, **RIGID_OPTIONS)
    nodes.paint_segment(result.contours, "Target", phantom.ct_contours["prostate"])
    for path in (tmp_path / "database").glob("*.dcm"):
        path.unlink()

    logic.export(result, tmp_path / "export")

    observations = pydicom.dcmread(tmp_path / "export/dicom/rtstruct.dcm").RTROIObservationsSequence
    assert [item.RTROIInterpretedType for item in observations] == list(ROI_TYPES.values())
    assert not any("types" in note for note in result.notes)
    second_result = logic.register(patient.ct, patient.mr, contours=node, **RIGID_OPTIONS)
    assert "The structure types of Target, Boost, Wall are unknown" in second_result.notes[-1]


def test_segment_copied_from_another_structure_set_gets_no_type_by_roi_number(logic, patient, database, series, centre):
    node = database.add_structure_set(series.mr, centre, {"Target": "CTV"})
    other = database.add_structure_set(series.mr, centre, {"Bowel": "ORGAN"}).GetSegmentation()
    assert node.GetSegmentation().CopySegmentFromSegmentation(other, other.GetNthSegmentID(0))
    segmentation = logic.propagate(node, nodes.add_linear_transform(), patient.ct).GetSegmentation()
    has_type = [segmentation.GetNthSegment(index).HasTag("SynthReg.RTROIInterpretedType") for index in range(2)]
    assert has_type == [True, False]


@pytest.mark.parametrize(("patient_id", "has_database"), [("P1", True), ("", True), ("", False)])
@pytest.mark.parametrize(
    ("tag", "values", "message"),
    [
        ("PatientName", ("Phantom^One", "Phantom^Two"), "patient names differ"),
        ("PatientBirthDate", ("19500101", "19600101"), "birth dates differ"),
        ("PatientSex", ("M", "F"), "sexes differ"),
    ],
)
def test_register_rejects_scans_with_conflicting_patient_attributes(
    logic, patient, database, monkeypatch, patient_id, has_database, tag, values, message
):
    for volume, modality, value in zip((patient.ct, patient.mr), ("CT", "MR"), values, strict=True):
        database.add_series(volume, modality, PatientID=patient_id, **{tag: value})
    if not has_database:
        monkeypatch.delattr(slicer, "dicomDatabase")
    with pytest.raises(InputError, match=message):
        logic.register(patient.ct, patient.mr, **RIGID_OPTIONS)


def test_placeholder_patient_id_and_name_do_not_conflict(logic, patient, database, monkeypatch):
    database.add_series(patient.ct, "CT")
    database.add_series(patient.mr, "MR", PatientID="", PatientName="")
    monkeypatch.delattr(slicer, "dicomDatabase")
    assert not any(
        "different patients" in note for note in logic.register(patient.ct, patient.mr, **RIGID_OPTIONS).notes
    )


def test_carry_rejects_series_of_another_patient(logic, patient, phantom, database, series):
    adc = nodes.add_volume(phantom.mr, "ADC")
    database.add_series(adc, "MR", PatientName="Other^Name", FrameOfReferenceUID=series.mr.FrameOfReferenceUID)
    with pytest.raises(InputError, match=r"'ADC'.*patient names differ"):
        logic.carry(logic.register(patient.ct, patient.mr, **RIGID_OPTIONS), adc)


def test_structure_set_of_another_patient_requires_override_recorded_in_notes_and_report(
    user, patient, database, series, centre, tmp_path
):
    scans = user.panel.scans
    first, second = (
        database.add_structure_set(series.mr, centre, ROI_TYPES, PatientName=name) for name in ("A^B", "C^D")
    )
    with pytest.raises(InputError, match="the contours are of different patients"):
        user.logic.register(patient.ct, patient.mr, contours=first, **RIGID_OPTIONS)
    for node in (first, second):
        scans.contours.setCurrentNode(node)
        user.wait_until_idle()
        assert "patient names differ" in scans.register_button.toolTip
        user.click_button(scans.patient_override_box)
    for name, value in RIGID_OPTIONS.items():
        user.select_item(user.panel.advanced.combo_boxes[name], value)
    user.click_button(scans.register_button)

    user.logic.export(user.panel.result, tmp_path / "export")

    expected = "The moving scan and the contours are of different patients"
    assert expected in user.panel.review.notes.text
    assert expected in html.unescape(Path(tmp_path, "export/report.html").read_text("utf-8"))


@pytest.mark.parametrize("nonuniform_series", [["mr"], ["adc"], ["mr", "adc"]], ids="+".join)
def test_carry_accepts_series_under_acquisition_transforms(logic, patient, phantom, tmp_path, nonuniform_series):
    volumes = {"mr": patient.mr, "adc": nodes.add_volume(phantom.mr, "ADC")}
    for name in nonuniform_series:
        add_acquisition_transform(volumes[name], 0.0015).SetName("Renamed")
    nodes.save_and_reopen(tmp_path / "scene.mrb")
    ct, mr, adc = map(slicer.mrmlScene.GetFirstNodeByName, ("Planning CT", "T2", "ADC"))
    result = logic.register(ct, mr, **RIGID_OPTIONS)

    actual, expected = map(slicer.util.arrayFromVolume, (logic.carry(result, adc), result.warped))

    assert np.abs(actual.astype(float) - expected).mean() < 0.01 * expected.mean()
    nodes.set_parent_transform(nodes.add_sinusoidal_transform(2), adc.GetParentTransformNode() or adc)
    with pytest.raises(InputError, match="different transforms"):
        logic.carry(result, adc)


@pytest.mark.parametrize("has_linear_parent", [False, True])
def test_stroke_on_mr_with_acquisition_transform_is_propagated_from_brush_position(
    logic, patient, phantom, centre, has_linear_parent
):
    add_acquisition_transform(patient.mr, 4, nodes.add_linear_transform((8, 0, 0)) if has_linear_parent else None)
    result = logic.register(patient.ct, patient.mr, **RIGID_OPTIONS)
    stroke = checks.make_sphere(phantom.mr, centre, 15)

    paint_stroke(logic.contours_on_mr(result), "Stroke", stroke)
    logic.follow(result)

    expected = nodes.transform_points(result.transform, [centre])[0]
    assert np.linalg.norm(checks.compute_centroid(result.contours, "Stroke", phantom.ct) - expected) < 1
