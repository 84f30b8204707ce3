"""Times the Slicer module on one pair: `python -m Testing.benchmarks.slicer_logic [CT MR MR_LABELS [POINTS POINTS]]`.

With no paths it uses the simulated pelvis as scanned. MR_LABELS is a label map in which 1 is the prostate, 2 the
bladder and 3 the rectum. POINTS are files of matching landmarks, on the CT and then on the MR.
"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk
import slicer

from SynthRegLib.formats.landmarks import read_points
from SynthRegLib.phantom import pelvis
from Testing.benchmarks.timing import print_timing
from Testing.module.harness import checks
from Testing.module.harness import scene as nodes
from Testing.module.harness.application import User

ORGANS = ("prostate", "bladder", "rectum")


def read_pair(paths):
    if not paths:
        patient = pelvis(as_scanned=True)
        return patient.ct, patient.mr, patient.mr_contours, [patient.ct_points, patient.mr_points]
    ct, mr, labels = map(sitk.ReadImage, paths[:3])
    return (
        ct,
        mr,
        {name: labels == value for value, name in enumerate(ORGANS, 1)},
        [read_points(path) for path in paths[3:]],
    )


def time_contour_edit(user, result, ct, mask, output_directory):
    """Time the update of the CT's contour after an edit of the MR's, including the panel's timers."""
    print_timing("logic.export", lambda: user.logic.export(result, output_directory))
    transform, edited = (
        sitk.ReadTransform(str(Path(output_directory, "transform.h5"))),
        sitk.BinaryDilate(mask, (3, 3, 0)),
    )
    links = result.segment_links
    nodes.paint_segment(result.mr_contours, "prostate", edited)
    print_timing(
        "The CT's contour is updated after an edit", lambda: user.wait_until(lambda: result.segment_links != links)
    )
    print_timing("  and then its metrics", lambda: user.wait_until(lambda: user.panel.job_runner.is_idle))
    resampled = print_timing(
        "SimpleITK resamples the mask onto the full CT grid",
        lambda: sitk.Resample(edited, ct, transform, sitk.sitkNearestNeighbor),
    )
    dice = checks.compute_dice(nodes.get_segment_mask(result.contours, "prostate", ct), checks.to_array(resampled))
    print(f"  Dice of the two: {dice:.3f}")


def time_refinement(logic, result, ct_points, mr_points):
    def compute_errors_mm():
        return np.linalg.norm(nodes.transform_points(result.transform, mr_points) - ct_points, axis=1)

    initial_errors_mm = compute_errors_mm()
    worst_indices = np.argsort(initial_errors_mm)[-3:]
    print_timing(
        "logic.refine with 3 pins",
        lambda: logic.refine(result, pins=(ct_points[worst_indices], mr_points[worst_indices])),
    )
    errors_mm = compute_errors_mm()
    print(
        f"  pins within {errors_mm[worst_indices].max():.2f} mm, "
        f"mean error {initial_errors_mm.mean():.2f} to {errors_mm.mean():.2f} mm, "
        f"minimum Jacobian {np.nanmin(slicer.util.arrayFromVolume(result.jacobian)):.2f}"
    )
    print_timing("logic.undo", lambda: logic.undo(result))


def main(*paths):
    ct, mr, masks, points = read_pair(paths)
    user = User()
    logic, panel = user.logic, user.panel
    scans, contours = [nodes.add_volume(ct, "CT"), nodes.add_volume(mr, "MR")], nodes.add_segmentation(masks, "Organs")
    print_timing("logic.register, as the module opens", lambda: logic.register(*scans, contours=contours)).remove()
    print_timing("logic.register, warm", lambda: logic.register(*scans, contours=contours)).remove()
    panel.settings.ct, panel.settings.mr, panel.settings.contours = *scans, contours
    user.wait_until_idle()
    user.max_blocking_time_s = 0
    print_timing("Register in the panel", lambda: user.click_button(panel.scans.register_button))
    print(f"  longest block of the event loop: {user.max_blocking_time_s:.3f} s")
    result = panel.result
    with TemporaryDirectory() as output_directory:
        time_contour_edit(user, result, ct, masks["prostate"], output_directory)
    print_timing("logic.propagate, 3 organs", lambda: logic.propagate(contours, result.transform, result.ct))
    for view in panel.review.view_buttons:
        print_timing(f"logic.show {view}", partial(logic.show, result, view))
    if points:
        time_refinement(logic, result, *points)
    user.click_button(panel.scans.register_button, wait=False)
    user.wait_until(lambda: logic.job.done > 0.2)
    print_timing("Cancel", lambda: user.click_button(panel.job_runner.cancel_button, wait=False))
    user.close_module()


if __name__ == "__main__":
    main(*sys.argv[1:])
