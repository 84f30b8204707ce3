import numpy as np
import pytest
import SimpleITK as sitk

import SynthRegLib as synthreg
from SynthRegLib.formats.segmentations import write_segments
from SynthRegLib.grid.volume import Volume
from Testing.doc_examples import run_examples
from Testing.results import (
    GRID,
    TRANSLATION_MM,
    compute_centroid,
    get_metrics_row,
    get_pelvis_result,
    get_phantom,
    get_translated_result,
    make_sphere_segment,
    make_textured_pair,
    make_translation,
)


def test_register_recovers_translation_in_image_segment_landmarks_and_saved_files(tmp_path):
    (fixed, moving), moving_contours, points = (
        make_textured_pair(),
        make_sphere_segment("organ"),
        GRID.get_corner_points() / 3,
    )
    result = synthreg.register(fixed, moving, contours=[moving_contours], landmarks=(points, points + TRANSLATION_MM))
    result.save(tmp_path / "Zoë 李")
    saved = sitk.ReadTransform(str(tmp_path / "Zoë 李" / "transform.h5"))
    for transform in (result.transform, result.rigid_transform, saved):
        assert transform.TransformPoint(GRID.centre) - GRID.centre == pytest.approx(TRANSLATION_MM, abs=0.25)
    assert compute_centroid(result.contours["organ"]) == pytest.approx(
        compute_centroid(moving_contours.mask) - TRANSLATION_MM, abs=0.25
    )
    assert get_metrics_row(result, "Landmarks", "before")["tre_mean_mm"] == pytest.approx(
        np.linalg.norm(TRANSLATION_MM)
    )
    assert get_metrics_row(result, "Landmarks")["tre_mean_mm"] < 0.25
    expected = sitk.GetArrayFromImage(sitk.Resample(moving, fixed, saved, outputPixelType=sitk.sitkFloat32))
    for image in (result.warped, sitk.ReadImage(tmp_path / "Zoë 李" / "warped.nrrd")):
        assert Volume.from_sitk(image).grid.matches(GRID)
        assert np.abs(sitk.GetArrayFromImage(image) - expected)[1:-1, 1:-1, 1:-1].max() <= 0.6


def test_metrics_have_row_per_organ_and_stage_and_every_organ_improves():
    result = get_pelvis_result()
    assert [(row["role"], row["stage"]) for row in result.metrics] == [
        (organ, stage) for organ in ("prostate", "bladder", "rectum") for stage in ("before", "rigid", "after")
    ]
    for organ in result.contours:
        before, after = get_metrics_row(result, organ, "before"), get_metrics_row(result, organ)
        assert after["dice"] > max(before["dice"], 0.8)
        assert after["mean_surface_mm"] < before["mean_surface_mm"] / 2
        assert after["independent"]


def test_reference_contours_do_not_affect_transform():
    phantom = get_phantom()
    assert synthreg.register(phantom.ct, phantom.mr, contours=phantom.mr_contours).digest == get_pelvis_result().digest


@pytest.mark.parametrize("swapped", [False, True])
def test_synthetic_images_use_fixed_grid_and_units_of_their_modality(swapped):
    phantom = get_phantom()
    result = synthreg.register(phantom.mr, phantom.ct) if swapped else get_pelvis_result()
    ct, mr = (Volume.from_sitk(image) for image in (result.synthetic_ct, result.synthetic_mr))
    assert ct.grid.matches(result.fixed.volume.grid)
    assert mr.grid.matches(result.fixed.volume.grid)
    bladder = Volume.from_sitk((phantom.mr_contours if swapped else phantom.ct_contours)["bladder"]).array > 0
    assert abs(np.median(ct.array[bladder])) < 60
    assert np.median(mr.array[bladder]) > 2 * np.median(Volume.from_sitk(phantom.mr).array) / 3
    assert ct.array.min() < -900


def test_register_2d_pair_gives_2d_outputs_and_report(tmp_path):
    fixed = sitk.GetImageFromArray(sitk.GetArrayFromImage(make_textured_pair()[0])[9])
    moving, mask = sitk.Image(fixed), np.zeros(GRID.shape[1:], bool)
    moving.SetOrigin((3, -2))
    mask[15:30, 20:40] = True
    result = synthreg.register(fixed, moving, contours={"a": mask}, reference={"a": mask})
    assert result.transform.TransformPoint((25, 25)) == pytest.approx((28, 23), abs=0.3)
    assert (get_metrics_row(result, "a")["dice"], get_metrics_row(result, "a")["volume_ml"]) == (1, None)
    assert result.contours["a"].GetSize() == result.warped.GetSize() == fixed.GetSize()
    result.save(tmp_path)
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text("utf-8")


def test_start_from_saved_transform_reproduces_it(tmp_path):
    phantom, first = get_phantom(), get_pelvis_result()
    sitk.WriteTransform(first.transform, str(tmp_path / "saved.h5"))
    restarted = synthreg.register(phantom.ct, phantom.mr, start=tmp_path / "saved.h5", pathways="none")
    expected = first.solution.warp.to_moving(phantom.ct_points)
    assert restarted.solution.warp.to_moving(phantom.ct_points) == pytest.approx(expected, abs=1e-3)


def test_landmarks_as_true_transform_give_tre_and_angular_error():
    result = synthreg.register(
        *make_textured_pair(), start=make_translation(), landmarks=sitk.TranslationTransform(3, TRANSLATION_MM)
    )
    before, after = get_metrics_row(result, "Landmarks", "before"), get_metrics_row(result, "Landmarks")
    assert before["angular_error_deg"] == pytest.approx(np.degrees(np.arctan(np.linalg.norm(TRANSLATION_MM) / 1.8)))
    assert (after["tre_max_mm"], after["angular_error_deg"]) == pytest.approx((0, 0), abs=1e-3)


def test_inverse_consistency_uses_independent_reverse_registration():
    invalid = make_translation(TRANSLATION_MM + np.array((0, 4, 0)))
    result = synthreg.register(
        *make_textured_pair(), contours=[make_sphere_segment("a")], start=invalid, inverse_consistency=True
    )
    assert get_metrics_row(result, "a")["inverse_consistency_mm"] == pytest.approx(4, abs=0.3)
    assert result.summary()["deformation"]["inverse_consistency"]["mean_mm"] == pytest.approx(4, abs=0.3)
    assert get_translated_result().summary()["deformation"]["inverse_consistency"] is None


def test_match_on_moving_contour_keeps_metrics_independent_but_reference_mask_does_not():
    moving_contours, reference = [make_sphere_segment("organ", 20)], [make_sphere_segment("organ", 20, moving=False)]
    for match_on, independent in (("ORGAN", True), (reference[0].mask, False)):
        result = synthreg.register(
            *make_textured_pair(), contours=moving_contours, reference=reference, match_on=match_on, method="rigid"
        )
        assert (result.record.constraints.moving_match_mask is not None) == independent
        assert get_metrics_row(result, "organ")["independent"] == independent
        assert get_metrics_row(result, "organ")["dice"] > 0.97


def test_register_reports_rigid_warp_and_monotonic_progress():
    fractions, rigid_warps = [], []
    result = synthreg.register(
        *make_textured_pair(), progress=lambda _, fraction: fractions.append(fraction), on_rigid=rigid_warps.append
    )
    assert fractions == sorted(fractions)
    assert 0 == fractions[0] < fractions[-1] <= 1
    assert rigid_warps == [result.solution.rigid]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"methd": "syn"}, "Did you mean 'method'"),
        ({"contour": {}}, "Did you mean 'contours'"),
        ({"method": "deamons"}, "Did you mean 'demons'"),
        ({"pathways": "Both"}, "Did you mean 'both'"),
        ({"search_mm": 1e4}, "from 1 to 100"),
        ({"contours": [make_sphere_segment("organ")], "match_on": "orgna", "method": "rigid"}, "Did you mean 'organ'"),
        ({"contours": [make_sphere_segment("organ")], "roles": {"orgna": "rectum"}}, "Did you mean 'organ'"),
        ({"contours": [make_sphere_segment("organ")], "roles": ["organ"]}, "Give a mapping"),
        ({"contours": [make_sphere_segment("organ")], "guides": "organ"}, "no reference"),
        ({"contours": [make_sphere_segment("organ", -1)], "match_on": "organ", "method": "rigid"}, "is empty"),
        ({"contours": make_textured_pair()[1] * 0}, "holds no structure"),
        ({"match_on": "organ", "method": "rigid"}, "none was given"),
        ({"landmarks": (np.zeros((3, 2)), np.zeros((3, 2)))}, "fixed landmarks"),
        ({"landmarks": (np.zeros((3, 3)), np.zeros((2, 3)))}, "3.*2"),
        ({"pins": (np.zeros((1, 3)), np.full((1, 3), 900))}, "outside the moving scan"),
        ({"start": sitk.TranslationTransform(2)}, "is 2D"),
        ({"start": sitk.ScaleTransform(3, (-1, 1, 1))}, "mirrors"),
        ({"model": "no such.model"}, "no such.model"),
    ],
)
def test_register_rejects_invalid_keyword_before_preprocessing(keywords, message):
    stages = set()
    with pytest.raises(synthreg.InputError, match=message):
        synthreg.register(*make_textured_pair(), progress=lambda stage, _: stages.add(stage), **keywords)
    assert stages <= {"Reading"}


@pytest.mark.parametrize("orientation", ["LPS", "ASR"])
def test_register_rejects_contours_of_other_scan_despite_overlap(orientation):
    phantom = get_phantom()
    for keyword, masks in (("contours", phantom.ct_contours), ("reference", phantom.mr_contours)):
        with pytest.raises(synthreg.InputError, match="Give each scan its own contours"):
            synthreg.register(phantom.ct, phantom.mr, **{keyword: sitk.DICOMOrient(masks["prostate"], orientation)})


def test_with_contours_rejects_result_segments_on_wrong_scan():
    phantom = get_phantom()
    result = synthreg.register(phantom.ct, phantom.mr, contours=phantom.mr_contours, method="rigid", pathways="none")
    for invalid in ({"contours": result.segments}, {"reference": result.drawn}, {"segments": result.drawn}):
        with pytest.raises(synthreg.InputError, match="Give each scan its own contours"):
            result.with_contours(**invalid)
    rows = result.with_contours(result.drawn, reference=result.segments).metrics
    assert [row["dice"] for row in rows if row["stage"] == "after"] == [1, 1, 1]


def test_readme_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ct, mr = make_textured_pair()
    sitk.WriteImage(ct, "ct.nrrd")
    sitk.WriteImage(mr, "mr.nrrd")
    write_segments([make_sphere_segment("organ")], Volume.from_sitk(mr).grid, "mr.seg.nrrd")
    result = run_examples("../README.md")["result"]
    assert compute_centroid(result.contours["organ"]) == pytest.approx(GRID.centre, abs=0.5)


def test_library_page_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = run_examples("library.md")
    assert get_metrics_row(namespace["refined"], "Pins")["tre_max_mm"] < 0.5
    assert "Accepted" in (tmp_path / "signed" / "report.html").read_text("utf-8")
