from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from SynthRegLib import InputError, synthesize_image
from SynthRegLib.grid.geometry import Grid
from Testing.module.harness import scene as nodes

MODEL = Path(__file__).parents[1] / "stored" / "version_1" / "site.model"


def test_synthetic_ct_is_marked_and_follows_source_transform(logic, phantom):
    mr, transform = nodes.add_volume(phantom.mr, "T2"), nodes.add_sinusoidal_transform(3)
    mr.SetAndObserveTransformNodeID(transform.GetID())
    node = logic.synthesize_image(mr, MODEL)
    assert node.GetName() == "Synthetic CT of T2 (not for dose calculation)"
    assert node.GetAttribute("SynthReg.Synthetic") == "CT"
    assert "NOT FOR DOSE CALCULATION" in node.GetDescription()
    assert node.GetParentTransformNode() is transform
    actual, expected = nodes.get_image(node), synthesize_image(phantom.mr, MODEL)
    assert Grid.from_sitk(actual).matches(Grid.from_sitk(phantom.mr))
    assert np.abs(sitk.GetArrayFromImage(actual) - sitk.GetArrayFromImage(expected)).mean() < 1
    assert logic.guess_scans() == (None, mr)


def test_rejected_scan_adds_no_node(logic):
    noise = sitk.GetImageFromArray(np.random.default_rng(0).uniform(0, 1000, (30, 40, 50)))
    noise.SetSpacing((5, 5, 5))
    volume = nodes.add_volume(noise, "Noise")
    node_count = slicer.mrmlScene.GetNumberOfNodes()
    with pytest.raises(InputError, match="scan 'Noise' is unlike the model's training data"):
        logic.synthesize_image(volume, MODEL)
    assert slicer.mrmlScene.GetNumberOfNodes() == node_count


@pytest.mark.parametrize(("source", "target"), [("mr", "ct"), ("ct", "mr")])
def test_button_needs_model_and_does_not_select_its_output(user, phantom, source, target):
    nodes.add_volume(getattr(phantom, source), "Scan")
    user.wait_until_idle()
    button = user.panel.advanced.synthesize_button
    assert (button.enabled, button.toolTip) == (False, "Choose a site model first.")
    user.dialog_paths.append(MODEL)
    user.click_button(user.panel.advanced.browse_button)
    user.click_button(button)
    assert f"Synthetic {target.upper()} of Scan" in user.panel.job_runner.message_label.text
    assert getattr(user.panel.settings, target) is None
