"""The module's self-test, which Slicer runs from Reload and Test and from ctest."""

import numpy as np

from SynthRegLib.worker.protocol import run_to_completion
from SynthRegSlicer.logic import Logic
from SynthRegSlicer.scene import markups, transforms


def run_self_test() -> str:
    """Register the demo patient, check the error through Slicer's transform node, and return a summary.

    Nodes are added to the scene, and no existing node is removed.
    """
    logic = Logic()
    try:
        demo = logic.load_demo(spacing_mm=3)
        result = logic.register(demo.ct, demo.mr, contours=demo.mr_contours, reference=demo.ct_contours)
    finally:
        logic.close()
    ct_points, mr_points = markups.read_points(demo.ct_points), markups.read_points(demo.mr_points)
    registered_points = run_to_completion(
        transforms.apply_transform(transforms.get_transform_between(result.transform, None), mr_points)
    )
    initial_error_mm, final_error_mm = (
        np.linalg.norm(points - ct_points, axis=1).mean() for points in (mr_points, registered_points)
    )
    summary = f"The mean target registration error changed from {initial_error_mm:.1f} to {final_error_mm:.1f} mm."
    assert final_error_mm < initial_error_mm / 2, summary
    assert result.contours.GetSegmentation().GetNumberOfSegments() == 3
    return summary
