import json

import pytest
import SimpleITK as sitk

from SynthRegLib.qa.signoff import LEVEL_DEFINITIONS
from SynthRegLib.qa.verdict import COLORS
from Testing.module.harness import scene as nodes
from Testing.module.harness.pythonqt import qt


def get_segment(node, name):
    return node.GetSegmentation().GetSegment(nodes.get_segment_id(node, name))


EDITS = {
    "painted": lambda node, mask: nodes.paint_segment(node, "prostate", mask),
    "renamed": lambda node, mask: get_segment(node, "prostate").SetName("CTV"),
    "added": lambda node, mask: node.AddSegmentFromBinaryLabelmapRepresentation(nodes.make_labelmap(mask), "New"),
    "deleted": lambda node, mask: node.RemoveSegment(nodes.get_segment_id(node, "prostate")),
    "transformed": lambda node, mask: nodes.set_parent_transform(nodes.add_linear_transform((0, 0, 4)), node),
}


@pytest.fixture
def result(logic, patient):
    return logic.register(patient.ct, patient.mr, contours=patient.contours, method="rigid", pathways="none")


@pytest.mark.parametrize("edit", EDITS)
def test_edit_on_ct_voids_sign_off_immediately(logic, result, phantom, edit):
    logic.sign_off(result, "Reviewer", accepted=True, level=1)
    EDITS[edit](result.contours, phantom.ct_contours["prostate"])
    assert result.sign_off["void"]
    logic.follow(result)
    logic.sign_off(result, "Reviewer", accepted=True, level=1)
    assert not result.sign_off["void"]


@pytest.mark.parametrize("edit", EDITS)
def test_edit_on_mr_voids_exported_sign_off(logic, result, phantom, tmp_path, edit):
    logic.sign_off(result, "Reviewer", accepted=True, level=1)
    EDITS[edit](result.mr_contours, sitk.BinaryDilate(phantom.mr_contours["prostate"]))
    logic.export(result, tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_bytes())["sign_off"]["void"] is True


def test_sign_off_persists_after_color_change_and_scene_reload_until_edit(logic, result, phantom, tmp_path):
    result.contours.GetSegmentation().AddEmptySegment("", " Zoë 李: empty ")
    logic.follow(result)
    logic.sign_off(result, "Reviewer", accepted=True, level=1)
    get_segment(result.contours, "bladder").SetColor(0.1, 0.2, 0.3)
    nodes.save_and_reopen(tmp_path / "scene.mrb")
    (result,) = logic.results()
    logic.follow(result)
    assert not result.sign_off["void"]
    EDITS["painted"](result.contours, phantom.ct_contours["prostate"])
    assert result.sign_off["void"]


def test_panel_shows_level_definitions_and_no_pass_color_for_level_3(result, user, phantom):
    export_section, verdict = user.panel.export, user.panel.review.verdict
    assert [export_section.level.itemData(index + 1, qt.Qt.ToolTipRole) for index in range(5)] == list(
        LEVEL_DEFINITIONS
    )
    export_section.reviewer.text = "Reviewer"
    for level in (1, 3):
        user.select_item(export_section.level, str(level))
        assert export_section.level_definition.text == LEVEL_DEFINITIONS[level]
        user.click_button(export_section.accept_button)
        assert (COLORS["pass"] in export_section.sign_off_label.styleSheet) == (level == 1)
    for label in (export_section.sign_off_label, verdict):
        assert "diagnosis only, not for planning" in label.text
        assert COLORS["pass"] not in label.styleSheet

    EDITS["painted"](result.contours, phantom.ct_contours["prostate"])
    user.wait_until_idle()
    assert "void" in export_section.sign_off_label.text
