import numpy as np
import pytest

import SynthRegLib as synthreg
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.qa.criteria import CRITERIA
from Testing.benchmarks.trust import FLAGGED_VERDICTS, add_local_displacement, add_translation
from Testing.doc_examples import DOCS
from Testing.oblique import make_ball
from Testing.results import (
    GRID,
    TRANSLATION_MM,
    get_pelvis_result,
    get_phantom,
    get_translated_result,
    make_sphere_segment,
    make_textured_pair,
    make_translation,
)


@pytest.mark.parametrize("perturb", [add_local_displacement, add_translation])
def test_misregistered_prostate_is_flagged_without_reference(perturb):
    phantom, baseline = get_phantom(), get_pelvis_result().with_contours(reference=[])
    start = perturb(baseline.solution.warp, phantom.ct_points[:100], np.random.default_rng(0))
    trust = synthreg.register(phantom.ct, phantom.mr, contours=phantom.mr_contours, start=start).trust
    assert trust.verdict in FLAGGED_VERDICTS
    assert trust.structures[0].verdict in FLAGGED_VERDICTS
    assert trust.structures[0].doubt > 1.5 * baseline.trust.structures[0].doubt
    assert "residual displacement" in trust.structures[0].tolerance


def test_exact_result_with_empty_segment_passes():
    trust = (
        get_translated_result().with_contours([make_sphere_segment("organ"), make_sphere_segment("empty", -1)]).trust
    )
    assert [entry.verdict for entry in (trust, trust.region, *trust.structures)] == [*["pass"] * 3, "not assessed"]
    assert trust.reason == "Every QA criterion is within its tolerance."


def test_distant_reference_fails_result_and_reports_worst_point():
    trust = (
        get_translated_result()
        .with_contours([make_sphere_segment("organ")], [make_sphere_segment("organ", 21, moving=False)])
        .trust
    )
    assert trust.verdict == "fail"
    assert trust.reason.startswith("organ: ")
    assert np.linalg.norm(trust.structures[0].worst_point - GRID.centre) == pytest.approx(21, abs=2)


def test_truncated_organ_is_partial_and_truncated_prostate_needs_review():
    edge_offset = GRID.axes[:, 0] * 38
    organ, prostate = (
        get_translated_result().with_contours([make_sphere_segment(name, 12, edge_offset)]).trust
        for name in ("Rectum", "Prostate")
    )
    assert (organ.structures[0].verdict, organ.verdict, prostate.verdict) == ("partial", "pass", "review")
    assert "incomplete: Rectum" in organ.reason


def test_locally_matching_organ_is_flagged_by_overall_dissimilarity():
    fixed, moving = (Volume.from_sitk(image) for image in make_textured_pair())
    mismatched = np.where(make_ball(GRID, GRID.centre, 24).array, moving.array, moving.array[::-1, ::-1, ::-1])
    result = synthreg.register(
        fixed, moving.with_array(mismatched), contours=[make_sphere_segment("organ", 8)], start=make_translation()
    )
    (organ,) = result.trust.structures
    assert organ.criteria["mismatch"] < CRITERIA["mismatch"].tolerance
    assert organ.verdict in FLAGGED_VERDICTS
    assert "overall image dissimilarity" in organ.reason


def test_folded_transform_fails():
    offsets = GRID.get_voxel_centres() - GRID.centre
    vectors = -2 * offsets * (1, 0, 0) * np.exp(-(offsets**2).sum(axis=-1, keepdims=True) / 200)
    result = synthreg.register(
        *make_textured_pair(), start=Warp(make_translation().linear, Field.from_lps(vectors, GRID))
    )
    assert result.trust.verdict == "fail"
    assert "folds" in result.trust.reason
    assert result.summary()["deformation"]["inverse_residual"]["max_mm"] > 1


def test_landmark_error_above_tolerance_needs_review():
    points = GRID.get_corner_points() / 2
    trust = synthreg.register(
        *make_textured_pair(), start=make_translation(), landmarks=(points, points + TRANSLATION_MM + 2)
    ).trust
    assert (trust.verdict, trust.region.criteria["tre_mean_mm"]) == ("review", pytest.approx(12**0.5))


def test_manual_lists_thresholds_of_every_criterion():
    page = (DOCS / "trust.md").read_text("utf-8").lower()
    for criterion in CRITERIA.values():
        tolerance, failure = (
            f"{value:g}{criterion.unit}" for value in (criterion.tolerance, criterion.failure_threshold)
        )
        assert f"| {criterion.name} | {tolerance} | {failure} |" in page
