"""A method runs only the stages that its transform needs, and the others on first use."""

import numpy as np
import pytest
import SimpleITK as sitk

import SynthRegLib as synthreg
from SynthRegLib.grid.warp import Warp
from SynthRegLib.registration import pipeline


@pytest.fixture
def executed_stages(monkeypatch):
    names = []
    for name, (run_stage, duration) in pipeline.STAGES.items():

        def record_stage(state, progress, name=name, run_stage=run_stage):
            names.append(name)
            return run_stage(state, progress)

        monkeypatch.setitem(pipeline.STAGES, name, (record_stage, duration))
    return names


@pytest.mark.parametrize("first_use", ["synthetic_ct", "trust"])
@pytest.mark.parametrize("stage", ["rigid", "given_transform"])
def test_rigid_method_and_start_defer_discrete_search_and_synthesis(small_phantom, executed_stages, stage, first_use):
    start = Warp(np.linalg.inv(small_phantom.mr_to_ct.linear))
    keywords = {"method": "rigid"} if stage == "rigid" else {"start": start}
    result = synthreg.register(small_phantom.ct, small_phantom.mr, contours=small_phantom.mr_contours, **keywords)
    expected_point = result.transform.TransformPoint(small_phantom.ct_points[0])
    assert executed_stages == [stage]

    getattr(result, first_use)
    assert "synthesis" in executed_stages

    assert result.trust.verdict in ("pass", "review", "fail")
    assert result.synthetic_mr.GetSize() == small_phantom.ct.GetSize()
    actual, expected = map(sitk.GetArrayFromImage, (result.synthetic_ct, small_phantom.ct))
    assert np.median(np.abs(actual - expected)[actual > -500]) < 50
    assert executed_stages.count("discrete_search") == executed_stages.count("synthesis") == 1
    assert result.solution.warp.to_moving(small_phantom.ct_points[0]) == pytest.approx(expected_point)
