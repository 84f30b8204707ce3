import json

import numpy as np
import pytest
import slicer

from SynthRegLib.errors import InputError
from SynthRegLib.worker.messages import ResumeRequest
from Testing.module.harness import scene as nodes
from Testing.module.harness.checks import compute_centroid, compute_error_mm, get_final_metrics


def test_refine_matches_pins_and_undo_restores_transform_and_contours(logic, result, phantom):
    errors, original_rows = compute_error_mm(result.transform, phantom), result.rows
    bladder = nodes.get_segment_mask(result.contours, "bladder", phantom.ct)
    worst_indices = [organ_index * 100 + errors[organ_index * 100 :][:100].argmax() for organ_index in range(3)]

    logic.refine(result, pins=(phantom.ct_points[worst_indices], phantom.mr_points[worst_indices]))

    refined = compute_error_mm(result.transform, phantom)
    assert refined[worst_indices].max() < 0.5
    assert refined.mean() <= errors.mean()
    assert np.nanmin(slicer.util.arrayFromVolume(result.jacobian)) > 0
    assert not get_final_metrics(result, "bladder")["independent"]

    logic.undo(result)

    assert np.array_equal(compute_error_mm(result.transform, phantom), errors)
    assert np.array_equal(nodes.get_segment_mask(result.contours, "bladder", phantom.ct), bladder)
    assert [row["dice"] for row in result.rows] == [row["dice"] for row in original_rows]
    with pytest.raises(InputError, match="no refinement to undo"):
        logic.undo(result)


def test_refine_matches_pin_placed_on_warped_mr_and_rejects_its_reuse(logic, result, phantom):
    ct_pins, mr_pins = logic.pins(result)
    ct_pins.AddControlPointWorld(*phantom.ct_points[0] * nodes.RAS)
    with pytest.raises(InputError):
        logic.refine(result)
    mr_pins.AddControlPointWorld(*(phantom.ct_points[0] + (3, 0, -2)) * nodes.RAS)

    logic.refine(result)

    positions = [slicer.util.arrayFromMarkupsControlPoints(node, world=True) for node in (ct_pins, mr_pins)]
    assert np.linalg.norm(positions[0] - positions[1]) < 0.5
    assert mr_pins.GetNthControlPointLocked(0)
    with pytest.raises(InputError, match="nothing new"):
        logic.refine(result)
    logic.undo(result)
    assert not mr_pins.GetNthControlPointLocked(0)


def test_guiding_contour_reduces_surface_distance_and_stays_dependent_after_worker_restart(logic, result):
    before = get_final_metrics(result, "prostate")["mean_surface_mm"]
    logic.refine(result, guides=["prostate"])
    logic.worker.stop()
    logic.follow(result)
    assert get_final_metrics(result, "prostate")["mean_surface_mm"] < before
    assert [get_final_metrics(result, name)["independent"] for name in ("prostate", "bladder")] == [False, True]


def modify_one_grid_node(logic, result, phantom):
    composite = result.transform.GetTransformFromParent()
    grid = next(
        component
        for index in range(2)
        if (component := composite.GetConcatenatedTransform(index)).IsA("vtkGridTransform")
    ).GetDisplacementGrid()
    grid.SetScalarComponentFromDouble(9, 9, 9, 0, grid.GetScalarComponentAsDouble(9, 9, 9, 0) + 0.5)


def refine_and_undo(logic, result, phantom):
    logic.undo(logic.refine(result, pins=(phantom.ct_points[:1], phantom.mr_points[:1])))


@pytest.mark.parametrize(
    "apply_change",
    [
        modify_one_grid_node,
        refine_and_undo,
        lambda logic, result, phantom: result.transform.Inverse(),
        lambda logic, result, phantom: nodes.set_parent_transform(
            nodes.add_linear_transform((0, 0.5, 0)), result.transform
        ),
        lambda logic, result, phantom: nodes.set_parent_transform(nodes.add_linear_transform((0, 0.5, 0)), result.mr),
    ],
    ids=["grid node modified", "refined and undone", "inverted", "parent added", "MR translated"],
)
def test_sign_off_is_voided_by_any_transform_change(logic, result, phantom, apply_change):
    logic.sign_off(result, "Reviewer", accepted=True, level=1)
    assert not result.sign_off["void"]
    apply_change(logic, result, phantom)
    assert result.sign_off["void"]


def test_follow_after_manual_translation_updates_contours(logic, result, phantom):
    before = compute_centroid(result.contours, "prostate", phantom.ct)
    nodes.set_parent_transform(nodes.add_linear_transform((0, 0, 8)), result.transform)
    with pytest.raises(InputError, match="not yet up to date"):
        logic.sign_off(result, "Reviewer", accepted=True, level=1)
    assert len(logic.follow(result)) == 3
    assert compute_centroid(result.contours, "prostate", phantom.ct) - before == pytest.approx((0, 0, 8), abs=0.5)


@pytest.mark.parametrize("result", ["auto"], indirect=True)
def test_reopened_scene_preserves_sign_off_edits_and_undo_stack(logic, patient, result, phantom, tmp_path):
    errors = compute_error_mm(result.transform, phantom)
    logic.refine(result, pins=(phantom.ct_points[:1], phantom.mr_points[:1]))
    nodes.paint_segment(result.contours, "rectum", phantom.ct_contours["rectum"])
    logic.follow(result)
    logic.sign_off(result, 'Zoë "李" <&>', accepted=True, level=2)
    rows, verdict = result.rows, result.trust["verdict"]

    nodes.save_and_reopen(tmp_path / "scene.mrb")
    logic.worker.stop()

    (result,) = logic.results()
    assert (result.rows, result.sign_off["reviewer"], result.sign_off["void"]) == (rows, 'Zoë "李" <&>', False)
    assert logic.follow(result) == []
    assert (result.edited, result.trust["verdict"]) == (["rectum"], verdict)
    assert [row["dice"] for row in result.rows] == pytest.approx([row["dice"] for row in rows])
    logic.export(result, tmp_path / "out")
    assert json.loads((tmp_path / "out" / "metrics.json").read_text("utf-8"))["sign_off"]["void"] is False
    logic.undo(result)
    assert compute_error_mm(result.transform, phantom) == pytest.approx(errors, abs=0.1)
    assert get_final_metrics(result, "rectum")["dice"] == 1


def test_resumed_result_reproduces_qa_criteria(logic, patient, tmp_path):
    def export_qa_values(result, directory_name):
        logic.export(result, tmp_path / directory_name)
        summary = json.loads((tmp_path / directory_name / "metrics.json").read_text("utf-8"))
        criteria = [value for verdict in summary["trust"]["structures"] for value in verdict["signs"].values()]
        return [summary["deformation"]["inverse_consistency"]["mean_mm"], *criteria]

    result = logic.register(
        patient.ct, patient.mr, contours=patient.contours, inverse_consistency=True, pathways="none"
    )
    expected = export_qa_values(result, "original")
    nodes.save_and_reopen(tmp_path / "scene.mrb")
    logic.worker.stop()
    assert export_qa_values(*logic.results(), "resumed") == pytest.approx(expected, rel=0.1, abs=0.01)


def test_results_rejects_scene_with_newer_format_version(logic, result):
    result.node.SetParameter("version", "2")
    with pytest.raises(InputError, match=r"scene format 2.*Update SynthReg"):
        logic.results()


def test_refine_starts_from_manually_translated_transform_and_undo_restores_it(logic, result, phantom):
    nodes.set_parent_transform(nodes.add_linear_transform((0, 0, 3)), result.transform)
    expected = compute_error_mm(result.transform, phantom)
    for organ_index in range(3):
        logic.refine(result, pins=(phantom.ct_points[[100 * organ_index]], phantom.mr_points[[100 * organ_index]]))
    assert compute_error_mm(result.transform, phantom)[::100].max() < 0.5
    for _ in range(3):
        logic.undo(result)
    assert np.array_equal(compute_error_mm(result.transform, phantom), expected)
    assert get_final_metrics(result, "prostate")["independent"]


def test_undo_is_served_from_cache_for_two_steps_and_then_resumes(logic, result, phantom, monkeypatch):
    request_types, send_request = [], logic.worker.send_request

    def record_request(request, *arguments):
        request_types.append(type(request))
        return send_request(request, *arguments)

    monkeypatch.setattr(logic.worker, "send_request", record_request)
    for index in (0, 100, 200):
        logic.refine(result, pins=(phantom.ct_points[[index]], phantom.mr_points[[index]]))
    logic.undo(logic.undo(result))
    assert ResumeRequest not in request_types
    logic.undo(result)
    assert request_types.count(ResumeRequest) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"method": "rigid", "pathways": "none", "layers": 3, "fusion_iterations": 2, "subvoxel": "spline"},
        {
            "method": "csbp",
            "pathways": "mr",
            "layers": 1,
            "similarity": "go",
            "placement": "keep",
            "match_margin_mm": 5,
        },
    ],
)
def test_stored_result_with_ineffective_options_resumes_and_records_them(logic, result, tmp_path, options):
    expected = result.settings["options"] | options
    result.settings |= {"options": expected, "model": str(tmp_path / "deleted.model")}
    logic.export(result, tmp_path / "export")
    summary = json.loads((tmp_path / "export/metrics.json").read_bytes())
    assert summary["settings"].items() >= expected.items()
    assert any("model's file was not found" in note for note in result.notes) == (options["pathways"] != "none")
