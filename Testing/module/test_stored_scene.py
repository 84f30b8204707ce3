import json
from pathlib import Path

import numpy as np
import pytest

from Testing.module.harness import scene as nodes

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "stored" / "version_1"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "scene_values.json").read_bytes())


@pytest.fixture
def stored_result(scene, logic):
    assert scene.ReadFromMRB(str(FIXTURE_DIRECTORY / "scene.mrb"))
    (result,) = logic.results()
    return result


def test_version_1_scene_opens_with_its_transform_metrics_and_sign_off(stored_result):
    np.testing.assert_allclose(
        nodes.transform_points(stored_result.transform, EXPECTED["mr_points"]), EXPECTED["ct_points"], atol=0.01
    )
    assert {row["structure"]: row["dice"] for row in stored_result.rows if row["stage"] == "after"} == EXPECTED[
        "dice"
    ] | {"Pins": None}
    assert (stored_result.trust["verdict"], stored_result.edited) == (EXPECTED["verdict"], ["rectum"])
    expected = {"reviewer": "Reviewer", "accepted": True, "level": 1, "comment": "Checked at the prostate"}
    assert stored_result.sign_off.items() >= (expected | {"date": "2027-01-08", "void": False}).items()


def test_version_1_scene_exports_with_its_sign_off_and_undoes_its_refinement(logic, stored_result, tmp_path):
    assert logic.follow(stored_result) == []
    logic.export(stored_result, tmp_path / "export")
    assert json.loads((tmp_path / "export/metrics.json").read_bytes())["sign_off"]["void"] is False
    logic.undo(stored_result)
    actual = nodes.transform_points(stored_result.transform, EXPECTED["mr_points"])
    np.testing.assert_allclose(actual, EXPECTED["ct_points_before_refinement"], atol=0.1)
    assert (stored_result.edited, stored_result.sign_off["void"]) == (["rectum"], True)


def test_version_1_scene_restores_the_panel_settings(stored_result, user):
    settings = user.panel.settings
    assert (settings.ct, settings.mr, settings.result) == (stored_result.ct, stored_result.mr, stored_result.node)
    assert (settings.contours, settings.reference) == (stored_result.mr_contours, stored_result.reference)
    assert (settings.method, settings.pathways, settings.placement) == ("demons", "mr", "near")
    assert (settings.match_on, settings.match_margin_mm, settings.view) == ("prostate", 15, "blend")
    assert (settings.rigid_prostate, settings.inverse_consistency, settings.roles) == (False, True, {"rectum": None})


@pytest.mark.parametrize("edit", ["prostate", "rectum", "rename", "delete"])
def test_version_1_sign_off_is_voided_by_an_edit_before_the_module_reads_the_scene(scene, logic, edit):
    assert scene.ReadFromMRB(str(FIXTURE_DIRECTORY / "scene.mrb"))
    contours, ct = (scene.GetFirstNodeByName("SynthReg 1").GetNodeReference(role) for role in ("contours", "ct"))
    if edit == "rename":
        contours.GetSegmentation().GetNthSegment(0).SetName("CTV")
    elif edit == "delete":
        contours.RemoveSegment(nodes.get_segment_id(contours, "rectum"))
    else:
        mask = nodes.get_segment_mask(contours, edit, nodes.get_image(ct))
        mask[tuple(np.argwhere(mask)[0])] = False
        nodes.paint_segment(
            contours, edit, nodes.make_image(mask.astype(np.uint8), nodes.get_ijk_to_ras(nodes.get_image(ct)))
        )
    assert logic.results()[0].sign_off["void"]


def test_version_1_sign_off_is_voided_by_an_edit_that_preserves_the_volume(stored_result):
    ct = nodes.get_image(stored_result.ct)
    translated = np.roll(nodes.get_segment_mask(stored_result.contours, "rectum", ct), 1, axis=2).astype(np.uint8)
    nodes.paint_segment(stored_result.contours, "rectum", nodes.make_image(translated, nodes.get_ijk_to_ras(ct)))
    assert stored_result.sign_off["void"]


def test_refine_writes_the_nested_keys_of_version_1(logic, stored_result):
    def list_keys():
        records = [stored_result.constraints, stored_result.undo_stack[-1], stored_result.digests]
        return [
            set(record) for record in (*records, *stored_result.segment_links.values(), stored_result.stored_sign_off)
        ]

    expected = list_keys()
    logic.undo(stored_result)
    logic.refine(stored_result, guides=["prostate"])
    logic.sign_off(stored_result, "Reviewer", accepted=True, level=1)
    assert list_keys() == expected
