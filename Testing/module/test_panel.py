import csv
import re
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from SynthRegLib.registration.methods import METHODS
from SynthRegLib.registration.options import OPTION_NAMES, PATHWAYS, PLACEMENTS, parse_options
from Testing.module.harness import checks
from Testing.module.harness import scene as nodes
from Testing.module.harness.checks import get_final_metrics


def get_composite_node(name):
    return slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceCompositeNode")


@pytest.fixture
def panel_result(user, patient):
    user.wait_until_idle()
    user.panel.scans.contours.setCurrentNode(patient.contours)
    user.panel.scans.reference.setCurrentNode(patient.reference)
    user.select_item(user.panel.advanced.combo_boxes["pathways"], "none")
    user.click_button(user.panel.scans.register_button)
    return user.panel.result


def test_panel_workflow_from_demo_to_reopened_scene_preserves_result(user, tmp_path, monkeypatch):
    monkeypatch.setattr(user.logic.load_demo.__wrapped__, "__defaults__", (4,))
    panel = user.panel
    assert not panel.scans.register_button.enabled
    assert "demo patient" in panel.scans.register_button.toolTip

    user.click_button(panel.scans.demo_button)
    assert "Prostate, Bladder, Rectum" in panel.scans.roles_label.text
    user.click_button(panel.scans.register_button, wait=False)
    user.wait_until(
        lambda: (
            "rigid stage"
            in slicer.mrmlScene.GetNodeByID(get_composite_node("Yellow").GetBackgroundVolumeID()).GetName()
        )
    )
    assert panel.result is None
    assert panel.job_runner.progress_row.visible
    user.wait_until_idle()
    result = panel.result
    assert result.trust["reason"] in panel.review.verdict.text
    assert get_composite_node("Yellow").GetBackgroundVolumeID() == result.warped.GetID()

    for button in panel.review.view_buttons.values():
        user.click_button(button)
        assert [other for other in panel.review.view_buttons.values() if other.checked] == [button]
    assert not panel.job_runner.message_label.text

    user.click_button(panel.contour.draw_on_mr_button)
    assert user.application_calls == ["SegmentEditor", result.mr_contours, result.mr]
    user.widget.exit()
    mr, volume_ml = nodes.get_image(result.mr), get_final_metrics(result, "Prostate")["volume_ml"]
    mask = sitk.GetImageFromArray(nodes.get_segment_mask(result.mr_contours, "Prostate", mr).astype(np.uint8))
    mask.CopyInformation(mr)
    nodes.paint_segment(result.mr_contours, "Prostate", sitk.BinaryDilate(mask))
    user.wait_until_idle()
    assert get_final_metrics(result, "Prostate")["volume_ml"] > 1.2 * volume_ml
    user.widget.enter()

    pin_point = checks.compute_centroid(result.contours, "Bladder", nodes.get_image(result.ct))
    original_point = nodes.transform_points(result.transform, [pin_point], inverse=True)
    for button, offset in ((panel.refinement.ct_pin_button, 0), (panel.refinement.mr_pin_button, 2)):
        assert not panel.refinement.refine_button.enabled
        user.click_button(button)
        place_node_id = slicer.mrmlScene.GetNodeByID("vtkMRMLSelectionNodeSingleton").GetActivePlaceNodeID()
        slicer.mrmlScene.GetNodeByID(place_node_id).AddControlPointWorld(*(pin_point + offset) * nodes.RAS)
        user.wait_until_idle()
    user.click_button(panel.refinement.refine_button)
    assert np.linalg.norm(nodes.transform_points(result.transform, [pin_point], inverse=True) - original_point) > 2
    assert panel.review.table.widget.item(1, 0).text().startswith("Bladder *")
    user.click_button(panel.refinement.undo_button)
    assert np.array_equal(nodes.transform_points(result.transform, [pin_point], inverse=True), original_point)

    user.select_item(panel.advanced.combo_boxes["method"], "demons")
    table = panel.review.table.widget.item(0, 2).text()
    nodes.save_and_reopen(tmp_path / "scene.mrb")
    user.wait_until_idle()
    assert panel.advanced.combo_boxes["method"].currentData == "demons"
    assert panel.scans.mr.currentNode().GetName() == "Demo MR"
    assert panel.review.widget.visible
    assert panel.review.table.widget.item(0, 2).text() == table
    assert panel.result.trust["reason"] in panel.review.verdict.text
    user.click_button(panel.review.view_buttons["jacobian"])
    assert not panel.job_runner.message_label.text


def test_scan_selector_after_node_deletion_does_not_select_adjacent_node(user, patient, phantom, scene):
    user.wait_until_idle()
    nodes.add_volume(phantom.mr, "Another patient's T2")
    user.wait_until_idle()
    assert (user.panel.scans.ct.currentNode(), user.panel.scans.mr.currentNode()) == (patient.ct, patient.mr)
    scene.RemoveNode(patient.mr)
    user.wait_until_idle()
    assert user.panel.scans.mr.currentNode() is None
    assert user.panel.scans.register_button.toolTip == "Choose the MR."


def test_patient_override_resets_when_scan_selection_changes(user, patient, phantom):
    scans, other = user.panel.scans, nodes.add_volume(phantom.mr, "Third")
    for number, volume in enumerate((patient.ct, patient.mr, other)):
        checks.tag_patient(volume, f"SIM-{number}")
    user.wait_until_idle()
    assert "patient IDs differ" in scans.register_button.toolTip
    user.click_button(scans.patient_override_box)
    assert scans.register_button.enabled
    scans.mr.setCurrentNode(patient.mr)
    user.wait_until_idle()
    assert not scans.register_button.enabled


def test_advanced_settings_are_passed_to_register(user, patient, phantom):
    advanced = user.panel.advanced
    user.panel.scans.contours.setCurrentNode(patient.contours)
    advanced.ct_landmarks.setCurrentNode(nodes.add_points(phantom.ct_points[:9], "On CT"))
    user.wait_until_idle()
    assert "both lists" in user.panel.scans.register_button.toolTip
    advanced.mr_landmarks.setCurrentNode(nodes.add_points(phantom.mr_points[:9], "On MR"))
    for name, value in {"placement": "near", "pathways": "none"}.items():
        user.select_item(advanced.combo_boxes[name], value)
    user.select_item(advanced.role_boxes["prostate"], "rectum")
    user.click_button(advanced.check_boxes["rigid_prostate"])
    user.click_button(advanced.check_boxes["inverse_consistency"])
    assert "rectum as prostate" in user.panel.scans.roles_label.text

    user.click_button(user.panel.scans.register_button)

    result = user.panel.result
    expected_options = {"method": "auto", "placement": "near", "pathways": "none", "rigid_prostate": False}
    assert expected_options.items() <= result.settings["options"].items()
    assert get_final_metrics(result, "bladder")["inverse_consistency_mm"] > 0
    assert [get_final_metrics(result, name)["role"] for name in phantom.mr_contours] == [None, "bladder", "prostate"]
    assert get_final_metrics(result, "Landmarks")["tre_mean_mm"] > 0
    assert not user.panel.review.view_buttons["synthesis"].enabled


def test_advanced_combo_boxes_list_all_library_values(user):
    for name, expected_values in {
        "method": METHODS,
        "placement": PLACEMENTS,
        "pathways": PATHWAYS,
    }.items():
        box = user.panel.advanced.combo_boxes[name]
        assert {box.itemData(index) for index in range(box.count)} == set(expected_values)


def test_metrics_table_jumps_to_worst_point_and_exports_escaped_csv(user, panel_result, patient, tmp_path):
    user.panel.review.table.widget.cellClicked.emit(1, 0)
    for name in ("Red", "Yellow"):
        centre = slicer.util.arrayFromVTKMatrix(
            slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode").GetSliceToRAS()
        )
        assert centre[:3, 3] * nodes.RAS == pytest.approx(get_final_metrics(panel_result, "bladder")["worst_point"])

    patient.contours.GetSegmentation().GetNthSegment(2).SetName("=SUM(A1)")
    user.dialog_paths.append(tmp_path / "table.csv")
    user.click_button(user.panel.review.export_button)
    with (tmp_path / "table.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 9
    assert rows[-1]["structure"] == "'=SUM(A1)"

    user.select_item(user.panel.contour.contour_box, "=SUM(A1)")
    user.select_item(user.panel.contour.reference_box, "rectum")
    assert get_final_metrics(panel_result, "=SUM(A1)")["dice"] > 0.7


def test_export_after_transform_change_reports_void_sign_off_in_new_directory(user, panel_result, tmp_path):
    export = user.panel.export
    export.reviewer.text = "Reviewer"
    user.click_button(export.accept_button)
    assert "accuracy level" in user.panel.job_runner.message_label.text
    user.select_item(export.level, "1")
    user.click_button(export.accept_button)
    assert export.sign_off_label.text.startswith("Accepted by Reviewer")
    user.dialog_paths += [tmp_path, tmp_path]
    user.click_button(export.export_button)
    assert "No DICOM was written" in user.panel.job_runner.message_label.text

    nodes.set_parent_transform(nodes.add_linear_transform((1, 0, 0)), panel_result.transform)
    user.wait_until_idle()
    assert "void" in export.sign_off_label.text
    user.click_button(export.export_button)

    pages = (path.read_text("utf-8").split("</style>")[1] for path in sorted(tmp_path.glob("*/report.html")))
    page_texts = (re.sub("<[^>]*>", " ", page) for page in pages)  # base64 image data can contain any word
    assert [bool(re.search(r"\bvoid\b", text, re.IGNORECASE)) for text in page_texts] == [False, True]
    assert user.application_calls[-1] == str(tmp_path / "SynthReg export 2" / "report.html")


def test_train_button_selects_model_and_adds_it_to_recent_models(user, patient, tmp_path, monkeypatch):
    from SynthRegLib.phantom import pelvis

    lines = ["patient,ct,mr"]
    for seed in (1, 2):
        scans = pelvis(seed, spacing_mm=6)
        for name in ("ct", "mr"):
            sitk.WriteImage(getattr(scans, name), tmp_path / f"{name}{seed}.nrrd")
        lines.append(f"p{seed},ct{seed}.nrrd,mr{seed}.nrrd")
    (tmp_path / "cohort.csv").write_text("\n".join(lines))
    small_model_settings = {"layers": 1, "trees_to_ct": 3, "trees_to_mr": 3, "depth": 6, "spacing_mm": 5}
    start = user.logic.start
    monkeypatch.setattr(user.logic, "start", lambda *arguments: start(*arguments, **small_model_settings))
    user.dialog_paths += [tmp_path / "cohort.csv", tmp_path / "site.model"]
    user.click_button(user.panel.advanced.train_button)
    monkeypatch.undo()

    assert user.panel.advanced.combo_boxes["model"].currentText == "site.model", (
        user.panel.job_runner.message_label.text
    )
    user.click_button(user.panel.scans.register_button)
    assert user.panel.result.settings["record"]["model"]
    slicer.mrmlScene.Clear(0)
    user.wait_until_idle()
    assert user.panel.advanced.combo_boxes["model"].findData(str(tmp_path / "site.model")) > 0


def test_module_sets_metadata_and_passes_self_test(logic):
    from Testing.module.harness.application import load_module

    module, parent = load_module(), SimpleNamespace()
    module.SynthReg(parent)
    assert parent.categories == ["Registration"]
    test = module.SynthRegTest()
    test.test_register_demo_patient_reduces_error()
    assert "registration error changed from" in test.message


@pytest.mark.parametrize("button", ["draw_on_mr_button", "edit_on_ct_button"])
def test_segment_editor_shows_the_scans_of_the_result_after_the_demo_was_loaded(user, phantom, button):
    demo = user.logic.load_demo(spacing_mm=6)
    ct, mr = nodes.add_volume(phantom.ct, "CT"), nodes.add_volume(phantom.mr, "MR")
    contours = nodes.add_segmentation(phantom.mr_contours, "Organs")
    result = user.logic.register(ct, mr, contours=contours, method="rigid", pathways="none")
    user.wait_until_idle()
    user.click_button(user.panel.review.view_buttons["blend"])
    demo.ct_contours.GetDisplayNode().RemoveAllViewNodeIDs()

    user.click_button(getattr(user.panel.contour, button))

    expected = [ct, mr if button == "draw_on_mr_button" else result.warped, ct]
    actual = [get_composite_node(name).GetBackgroundVolumeID() for name in ("Red", "Yellow", "Green")]
    assert actual == [volume.GetID() for volume in expected]


def test_segment_editor_with_non_linear_parent_transform_does_not_open(user, panel_result, patient):
    for node, parent, message in (
        (patient.contours, nodes.add_sinusoidal_transform(2), "Paint effect ignores"),
        (patient.mr, panel_result.transform, "as scanned"),
    ):
        nodes.set_parent_transform(parent, node)
        user.wait_until_idle()
        user.click_button(user.panel.contour.draw_on_mr_button)
        assert message in user.panel.job_runner.message_label.text
        nodes.set_parent_transform(None, node)
    assert user.application_calls == []


@pytest.mark.parametrize("change", ["delete", "rename", "import"])
def test_unrelated_scene_change_keeps_roles_match_on_and_the_patient_override(user, patient, scene, change):
    unrelated = nodes.add_segmentation({}, "Unrelated")
    checks.tag_patient(patient.ct, "SIM-1")
    checks.tag_patient(patient.mr, "SIM-2")
    user.panel.scans.contours.setCurrentNode(patient.contours)
    user.wait_until_idle()
    user.select_item(user.panel.advanced.role_boxes["prostate"], "rectum")
    user.select_item(user.panel.advanced.combo_boxes["method"], "rigid")
    user.select_item(user.panel.advanced.combo_boxes["match_on"], "bladder")
    user.click_button(user.panel.scans.patient_override_box)

    if change == "delete":
        scene.RemoveNode(unrelated)
    elif change == "rename":
        unrelated.SetName("Renamed")
    else:
        scene.StartState(scene.ImportState)
        scene.EndState(scene.ImportState)
    user.wait_until_idle()

    assert (user.panel.settings.roles, user.panel.settings.match_on) == ({"prostate": "rectum"}, "bladder")
    assert user.panel.scans.patient_override_box.checked


def test_cleanup_detaches_the_node_selectors_and_keeps_the_settings(user, patient, scene, monkeypatch):
    from Testing.module.harness.widgets import NodeComboBox

    user.wait_until_idle()
    user.widget.cleanup()
    updates = []
    monkeypatch.setattr(user.panel, "_update_sections", lambda: updates.append(None))
    scene.RemoveNode(patient.mr)
    user.wait_until_idle()
    assert {selector.mrmlScene() for selector in user.window.findChildren(NodeComboBox)} == {None}
    assert (updates, user.panel.settings.ct) == ([], patient.ct)


@pytest.mark.parametrize("source", ["button", "job", "update"])
def test_unexpected_exception_shows_in_the_panel_and_the_log(user, monkeypatch, caplog, source):
    def raise_error(*_, **__):
        raise PermissionError("Access is denied")

    owner, name = {
        "button": (user.panel.job_runner, "start_job"),
        "job": (user.logic.worker, "send_request"),
        "update": (user.panel.advanced, "update"),
    }[source]
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, raise_error)
        if source == "update":
            user.panel.update()
        else:
            user.click_button(user.panel.scans.demo_button)
    assert "PermissionError: Access is denied" in user.panel.job_runner.message_label.text
    assert caplog.records[-1].exc_info[0] is PermissionError
    caplog.clear()


def test_table_prints_volumes_with_two_decimals(user, panel_result):
    table = user.panel.review.table.widget
    assert (
        table.item(0, table.columnCount - 1)
        .text()
        .endswith(f"→ {get_final_metrics(panel_result, 'prostate')['volume_ml']:.2f}")
    )


def select_mr_contours(user, patient):
    user.wait_until_idle()
    user.panel.scans.contours.setCurrentNode(patient.contours)
    user.wait_until_idle()


@pytest.mark.parametrize("pathways", ["auto", "none"])
@pytest.mark.parametrize("method", METHODS)
def test_advanced_section_disables_and_omits_unsupported_options(user, patient, method, pathways):
    select_mr_contours(user, patient)
    advanced, settings = user.panel.advanced, user.panel.settings
    settings.match_on, settings.match_margin_mm, settings.model = "bladder", 25, "site.model"
    user.select_item(advanced.combo_boxes["method"], method)
    user.select_item(advanced.combo_boxes["pathways"], pathways)

    keywords = advanced.get_register_keywords()

    for option, control, is_supported, reason in (
        ("match_on", advanced.combo_boxes["match_on"], method == "rigid", "Rigid only"),
        ("match_on", advanced.region, method == "rigid", "Rigid only"),
        ("match_margin_mm", advanced.margin_box, method == "rigid", "Rigid only"),
        ("rigid_prostate", advanced.check_boxes["rigid_prostate"], method == "auto", "Automatic"),
        ("model", advanced.combo_boxes["model"], pathways != "none", "without synthesis"),
        ("model", advanced.browse_button, pathways != "none", "without synthesis"),
    ):
        assert (control.enabled, option in keywords, reason not in control.toolTip) == (is_supported,) * 3, option
    assert advanced.check_boxes["rigid_prostate"].checked == (method == "auto")
    options = {name: value for name, value in keywords.items() if name in OPTION_NAMES}
    assert parse_options(options, model=keywords.get("model"), match_on=keywords.get("match_on")).method == method


def test_unsupported_settings_are_restored_when_method_changes_back(user, patient):
    select_mr_contours(user, patient)
    advanced = user.panel.advanced
    user.select_item(advanced.combo_boxes["method"], "rigid")
    assert not advanced.margin_box.enabled
    assert "to match on first" in advanced.margin_box.toolTip
    assert "match_margin_mm" not in advanced.get_register_keywords()
    user.select_item(advanced.combo_boxes["match_on"], "bladder")
    advanced.margin_box.value = 25

    user.select_item(advanced.combo_boxes["method"], "auto")
    assert advanced.check_boxes["rigid_prostate"].checked
    assert advanced.get_register_keywords()["rigid_prostate"] is True
    user.select_item(advanced.combo_boxes["method"], "rigid")
    assert {"match_on": "bladder", "match_margin_mm": 25}.items() <= advanced.get_register_keywords().items()


def test_match_on_and_margin_change_rigid_transform(user, patient, phantom):
    select_mr_contours(user, patient)
    advanced = user.panel.advanced
    user.select_item(advanced.combo_boxes["method"], "rigid")
    user.select_item(advanced.combo_boxes["pathways"], "none")

    def map_points(result):
        return nodes.transform_points(result.transform, phantom.mr_points)

    def register_from_panel():
        user.click_button(user.panel.scans.register_button)
        assert not user.panel.job_runner.message_label.text
        return map_points(user.panel.result)

    global_points = register_from_panel()
    user.select_item(advanced.combo_boxes["match_on"], "prostate")
    default_margin_points = register_from_panel()
    advanced.margin_box.value = 25
    wide_margin_points = register_from_panel()

    assert np.linalg.norm(default_margin_points - global_points, axis=1).mean() > 1
    assert np.linalg.norm(wide_margin_points - default_margin_points, axis=1).mean() > 0.2
    options = {"method": "rigid", "pathways": "none", "match_on": "prostate", "match_margin_mm": 25}
    expected = user.logic.register(patient.ct, patient.mr, contours=patient.contours, **options)
    assert wide_margin_points == pytest.approx(map_points(expected), abs=1e-3)
