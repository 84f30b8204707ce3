from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import SynthRegLib as synthreg
from SynthRegLib.contours.propagate import compute_fov_mask, propagate_segment
from SynthRegLib.contours.segment import Segment
from SynthRegLib.formats.segmentations import read_segments
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.qa.columns import COLUMNS
from Testing.results import (
    GRID,
    TRANSLATION_MM,
    compute_centroid,
    get_metrics_row,
    get_translated_result,
    make_sphere_segment,
    make_textured_pair,
    make_translation,
)


@pytest.mark.parametrize("segment_count", [40, 400])
def test_save_preserves_count_names_colours_and_terminology_of_edge_case_segments(tmp_path, segment_count):
    rng, moving = np.random.default_rng(0), get_translated_result().moving.volume.grid
    voxel = Volume(np.ones((1, 1, 1), bool), moving.make_subgrid((9, 9, 9), (1, 1, 1)))
    moving_contours = [
        make_sphere_segment("twice"),
        make_sphere_segment("twice", 9),
        make_sphere_segment("Zoë 李"),
        make_sphere_segment("empty", -1),
        Segment(name="dot", mask=voxel),
    ]
    small_mask = make_sphere_segment("", 5).mask
    for index in range(segment_count - len(moving_contours)):
        mask = Volume(small_mask.array, small_mask.grid.apply_affine(make_translation(rng.uniform(-22, 22, 3)).linear))
        moving_contours.append(
            Segment(name=f"node {index}", mask=mask, color=tuple(rng.random(3)), terminology=f"entry {index}")
        )
    result = get_translated_result().with_contours(moving_contours)
    result.save(tmp_path)
    saved = read_segments(tmp_path / "contours.seg.nrrd")
    assert [(item.name, item.terminology) for item in saved] == [
        (item.name, item.terminology) for item in moving_contours
    ]
    assert [item.color for item in saved[5:]] == [item.color for item in moving_contours[5:]]
    assert [item.name for item in saved if not item.mask.array.any()] == ["empty"]
    assert [item.mask.array.sum() for item in saved[:5]] == [item.mask.array.sum() for item in moving_contours[:5]]
    assert list(result.contours)[:2] == ["twice", "twice (2)"]
    assert (len(result.contours), len(result.metrics), len(result.trust.structures)) == (
        segment_count,
        3 * segment_count,
        segment_count,
    )
    assert all(item.keys() == COLUMNS.keys() for item in result.metrics)


@pytest.mark.parametrize("padding_slices", [0, 6])
def test_truncated_rectum_is_flagged_and_measured_in_overlap_region(padding_slices):
    fixed, moving = make_textured_pair()
    slab = sitk.ConstantPad(moving[:, :, :18], (0, 0, 0), (0, 0, padding_slices))
    radial_distance_mm = np.linalg.norm((np.indices(GRID.shape)[1:].T - (24, 28)) * GRID.spacing_mm[1:], axis=-1).T
    tube, wide_tube = (
        np.where(np.indices(GRID.shape)[0] > 3, radial_distance_mm < radius_mm, False) for radius_mm in (10, 14)
    )
    moving_contours = np.pad(tube[:18], [(0, padding_slices), (0, 0), (0, 0)])
    contours, reference = {"rectum": moving_contours, "thin": moving_contours}, {"rectum": tube, "thin": wide_tube}
    result = synthreg.register(fixed, slab, contours=contours, reference=reference, start=make_translation())
    rectum = get_metrics_row(result, "rectum")
    assert (rectum["cut"], rectum["dice"], rectum["hausdorff_mm"]) == (True, 1, pytest.approx(0, abs=1e-6))
    assert "Truncated at the edge" in rectum["note"]
    assert get_metrics_row(result, "thin")["mean_surface_mm"] > 3  # the truncation face, at 0 mm, would lower it


@pytest.mark.parametrize("padding_slices", [0, 6])
@pytest.mark.parametrize("first_slice", [0, 4], ids=["both ends truncated", "one end truncated"])
@pytest.mark.parametrize("slice_offset", [0.2, 0.5, 0.8])
def test_surface_distance_excludes_truncation_face_at_any_slice_offset(padding_slices, first_slice, slice_offset):
    fixed, moving = make_textured_pair()
    slab = Volume.from_sitk(sitk.ConstantPad(moving[:, :, :18], (0, 0, 0), (0, 0, padding_slices)))
    slab = Volume(slab.array, slab.grid.make_subgrid((slice_offset, 0, 0), slab.grid.shape))
    z, y, x = np.indices(GRID.shape)
    tube = (np.hypot(y - 24, x - 28) < 14) & (z >= first_slice)
    moving_contours = np.pad(tube[:18], [(0, padding_slices), (0, 0), (0, 0)])
    result = synthreg.register(
        fixed, slab, contours={"rectum": moving_contours}, reference={"rectum": tube}, start=make_translation()
    )
    assert get_metrics_row(result, "rectum")["cut"]
    # The end that is not truncated may differ by one slice.
    assert get_metrics_row(result, "rectum")["hausdorff_mm"] < GRID.spacing_mm[0] + 0.01


def test_propagate_segment_fills_fov_despite_rounding_at_slab_boundary():
    vectors = np.zeros((*GRID.shape, 3), np.float32)
    vectors[..., 0] = GRID.spacing_mm[0] * np.random.default_rng(0).normal(0.5, 1e-5, GRID.shape)
    warp = Warp(field=Field(vectors, GRID))
    for slice_count in range(10, 25):
        slab = GRID.make_subgrid((3, 0, 0), (slice_count, *GRID.shape[1:]))
        filled = Segment(name="all", mask=Volume(np.ones(slab.shape, bool), slab))
        assert (
            propagate_segment(filled, warp, GRID).mask.pad_or_crop(GRID).array[compute_fov_mask(slab, warp, GRID)].all()
        )


def test_metrics_before_registration_include_offset_between_frames():
    fixed, moving = make_textured_pair()
    offset, moving_volume = make_translation((0, 0, 800)).linear, Volume.from_sitk(moving)
    moving_contours = make_sphere_segment("organ").mask
    result = synthreg.register(
        fixed,
        Volume(moving_volume.array, moving_volume.grid.apply_affine(offset)),
        contours={"organ": Volume(moving_contours.array, moving_contours.grid.apply_affine(offset))},
        reference=[make_sphere_segment("organ", moving=False)],
        start=make_translation(TRANSLATION_MM + offset[:3, 3]),
    )
    before = get_metrics_row(result, "organ", "before")
    assert (before["dice"], get_metrics_row(result, "organ")["dice"], before["cut"]) == (0, 1, False)
    assert before["hausdorff_mm"] == pytest.approx(803, abs=3)


def test_segment_propagated_outside_fixed_scan_gives_review_verdict():
    outside = make_sphere_segment("lost").mask
    outside_segment = Segment(
        name="lost", mask=Volume(outside.array, outside.grid.apply_affine(make_translation((300, 0, 0)).linear))
    )
    result = get_translated_result().with_contours([make_sphere_segment("found"), outside_segment])
    assert result.trust.verdict == "review"
    assert "outside" in result.trust.reason


def test_unpaired_names_are_listed_and_can_be_paired_explicitly():
    reference = [make_sphere_segment("prostate ", moving=False), make_sphere_segment("CTV", moving=False)]
    result = get_translated_result().with_contours(
        [make_sphere_segment("PROSTATE"), make_sphere_segment("Target")], reference
    )
    assert (result.unpaired, get_metrics_row(result, "PROSTATE")["dice"]) == ((["Target"], ["CTV"]), 1)
    assert get_metrics_row(result, "Target")["dice"] is None
    assert "no reference" in get_metrics_row(result, "Target")["note"]
    assert "Target" in result.notes[0]
    paired = result.with_contours(pairs={"target": "ctv"})
    assert (paired.unpaired, get_metrics_row(paired, "Target")["dice"]) == (([], []), 1)
    assert get_metrics_row(paired.with_contours([make_sphere_segment("Target", 9)]), "Target")["reference"] == "CTV"


def test_with_contours_recomputes_only_changed_segment():
    first = get_translated_result().with_contours([make_sphere_segment("kept"), make_sphere_segment("changed")])
    second = first.with_contours(
        [first.drawn[0], replace(first.drawn[1], mask=make_sphere_segment("", 6, (9, 0, 0)).mask)]
    )
    assert second.segments[0] is first.segments[0]
    assert second.trust.structures[0] is first.trust.structures[0]
    assert compute_centroid(second.segments[1].mask) - GRID.centre == pytest.approx((9, 0, 0), abs=0.5)


def test_segments_edited_on_fixed_scan_are_measured_and_saved_unchanged(tmp_path):
    result = get_translated_result().with_contours(
        [make_sphere_segment("organ"), make_sphere_segment("gone")], [make_sphere_segment("organ", 9, moving=False)]
    )
    edits = [make_sphere_segment("new", 5, moving=False), make_sphere_segment("organ", 9, moving=False)]
    edited = result.with_contours(segments=edits).with_contours(pairs={})
    edited.save(tmp_path)
    assert get_metrics_row(edited, "organ")["dice"] == 1
    saved = read_segments(tmp_path / "contours.seg.nrrd")
    assert [(item.name, item.mask.array.sum()) for item in saved] == [
        (edit.name, edit.mask.array.sum()) for edit in edits
    ]


def test_refine_accumulates_pins_and_marks_nearby_structures_not_independent():
    first = get_translated_result().with_contours(
        [make_sphere_segment("near", 8), make_sphere_segment("far", 6, (28, 0, 0))]
    )
    points = GRID.centre + np.array([[0, 0, 0], [-20, 10, 0]])
    targets = points + TRANSLATION_MM + (3, 0, 0)
    refined = first.refine(pins=(points[:1], targets[:1] + 1)).refine(pins=(points[1:], targets[1:]))
    refined = refined.refine(pins=(points[:1], targets[:1]))
    assert [refined.transform.TransformPoint(point) for point in points] == pytest.approx(targets, abs=0.5)
    assert [get_metrics_row(refined, name)["independent"] for name in ("near", "far", "Pins")] == [False, True, False]
    assert refined.digest != first.digest
    assert first.transform.TransformPoint(points[0]) == pytest.approx(points[0] + TRANSLATION_MM)


def test_landmarks_used_as_pins_are_not_independent():
    points = GRID.centre[None], GRID.centre[None] + TRANSLATION_MM
    result = synthreg.register(*make_textured_pair(), start=make_translation(), pins=points, landmarks=points)
    assert not get_metrics_row(result, "Landmarks")["independent"]


def test_refine_with_guide_improves_dice_and_marks_structure_not_independent():
    first = get_translated_result().with_contours(
        [make_sphere_segment("organ", 15)], [make_sphere_segment("organ", 15, (4, 0, 0), moving=False)]
    )
    guided = get_metrics_row(first.refine(guides=["Organ"]), "organ")
    assert guided["dice"] > max(0.9, get_metrics_row(first, "organ")["dice"])
    assert not guided["independent"]
    assert "Not independent" in guided["note"]


@pytest.mark.parametrize("border_mm", [0, 9])
def test_summary_reports_inverse_residual_of_20_mm_expansion(border_mm):
    offsets = GRID.get_voxel_centres() - GRID.centre
    vectors = offsets * np.exp(0.5 - (offsets**2).sum(axis=-1, keepdims=True) / (2 * 20**2))
    start = Warp(make_translation().linear, Field.from_lps(vectors + border_mm / 3**0.5, GRID))
    deformation = synthreg.register(*make_textured_pair(), start=start).summary()["deformation"]
    assert 0 < deformation["inverse_residual"]["mean_mm"] <= deformation["inverse_residual"]["max_mm"] < 0.05
    assert deformation["jacobian_max"] == pytest.approx((1 + np.e**0.5) ** 3, rel=0.1)


def test_warp_image_resamples_series_with_different_grid(tmp_path):
    series = sitk.Cast(sitk.BinShrink(make_textured_pair()[1], (2, 2, 1)), sitk.sitkFloat32) / 1000
    result = get_translated_result()
    expected = sitk.GetArrayFromImage(sitk.Resample(series, make_textured_pair()[0], result.transform))
    result.save(tmp_path, series={"../ADC": series})
    for image in (result.warp_image(series), sitk.ReadImage(tmp_path / "series" / "_adc.nrrd")):
        assert sitk.GetArrayFromImage(image) == pytest.approx(expected, abs=1e-4)
    series.SetOrigin((900, 0, 0))
    with pytest.raises(synthreg.InputError, match="does not overlap"):
        result.warp_image(series)
