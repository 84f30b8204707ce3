import numpy as np
import pytest
import slicer

from Testing.module.harness import checks
from Testing.module.harness.slices import CAN_RENDER, SliceView

pytestmark = pytest.mark.skipif(not CAN_RENDER, reason="needs OSMesa")


@pytest.fixture
def views(result):
    slice_views = {name: SliceView(name, (160, 140)) for name in ("Red", "Yellow")}
    yield slice_views
    for view in slice_views.values():
        view.close()


def has_color(image, color):
    return bool((np.abs(image - 255 * np.array(color)).max(axis=-1) < 12).any())


@pytest.mark.parametrize("result", ["auto"], indirect=True)
def test_show_renders_each_view_mode_without_adding_persistent_nodes(logic, patient, result, views):
    def render_view(view, name="Red"):
        logic.show(result, view)
        return views[name].render()[25:-25, 25:-25].astype(int)  # crop the border, which the MR does not cover

    prostate_color = result.contours.GetSegmentation().GetNthSegment(0).GetColor()
    assert has_color(render_view("side_by_side"), prostate_color)
    assert has_color(render_view("original", "Yellow"), prostate_color)
    assert has_color(render_view("rigid"), prostate_color)
    for node in (result.contours, result.reference):
        node.GetDisplayNode().SetVisibility2D(False)
    ct, mr = (render_view("side_by_side", name)[..., 0] for name in views)
    initial_contents = checks.list_scene_contents()
    assert np.abs(ct - mr).mean() > 20

    assert np.abs(render_view("blend")[..., 0] - (ct + mr) / 2).mean() < 2
    assert np.abs(render_view("flicker")[..., 0] - mr).mean() < 2
    overlay = render_view("green_magenta")
    assert max(np.abs(overlay[..., 0] - ct).mean(), np.abs(overlay[..., 1] - mr).mean()) < 2
    assert 0.35 < np.mean(render_view("checkerboard")[..., 0] == ct) < 0.65
    assert 0.05 < np.mean(np.ptp(render_view("grid"), axis=-1) > 50) < 0.5
    logic.show(result, "side_by_side")
    assert checks.list_scene_contents() == initial_contents
    for view, value, expected_red_minus_blue in (
        ("jacobian", 1.5, 138),
        ("jacobian", 0.5, -138),
        ("disagreement", 0.5, 0),
    ):
        slicer.util.arrayFromVolume(getattr(result, view))[:] = value
        slicer.util.arrayFromVolumeModified(getattr(result, view))
        image = render_view(view)
        assert np.median(image[..., 0] - image[..., 2]) == pytest.approx(expected_red_minus_blue, abs=3)


@pytest.mark.parametrize("result", ["auto"], indirect=True)
def test_show_with_different_view_preserves_position_and_manual_window(logic, patient, result, views):
    logic.show(result)
    point = logic.jump_to(result, "rectum")
    patient.ct.GetDisplayNode().SetWindowLevel(1800, 400)

    logic.show(result, "synthesis")

    assert slicer.util.arrayFromVTKMatrix(views["Red"].node.GetSliceToRAS())[:3, 3] == pytest.approx(point, abs=0.01)
    assert [node.GetDisplayNode().GetWindow() for node in (patient.ct, result.synthetic_ct)] == [1800, 1800]
