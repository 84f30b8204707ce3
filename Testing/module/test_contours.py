import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk

from SynthRegLib import register
from SynthRegLib.errors import InputError
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from Testing.module.harness import checks
from Testing.module.harness import scene as nodes
from Testing.module.harness.checks import compute_dice, get_final_metrics, make_sphere, to_array
from Testing.oblique import make_oblique_grid

PROSTATE_TERM = "Category list~SCT^123037004^Anatomical Structure~SCT^41216001^Prostate~^^~Region list~^^~^^"


def make_blank_image(grid):
    return Volume(np.zeros(grid.shape, np.uint8), grid).to_sitk()


@pytest.fixture
def scans(scene):
    """Return an empty CT node, its image, and the image of an oblique MR."""
    ct = make_blank_image(make_oblique_grid((90, 84, 50), (1.2, 1.3, 2.0), (0.05, 0.1, -0.1)))
    return nodes.add_volume(ct, "CT"), ct, make_blank_image(make_oblique_grid((70, 60, 30), (1.0, 1.1, 2.5)))


def test_propagation_preserves_names_colours_and_terminology_of_edge_case_segments(logic, patient, phantom):
    centroid, grid = phantom.mr_points[:100].mean(axis=0), Grid.from_sitk(phantom.mr)
    masks = [(f"Zoë 李 {index}", make_sphere(phantom.mr, centroid + index / 4, 9 + index / 4)) for index in range(36)]
    masks += [("Twice", make_sphere(phantom.mr, centroid + offset, 12)) for offset in (-15, 15)]
    masks += [
        ("Empty", make_blank_image(grid)),
        (
            "One voxel",
            make_sphere(phantom.mr, grid.get_physical_points(np.rint(grid.get_continuous_indices(centroid))), 1),
        ),
    ]
    segmentation_node = nodes.add_segmentation(masks, "Many")
    segmentation_node.GetSegmentation().GetNthSegment(3).SetTag("TerminologyEntry", PROSTATE_TERM)
    segmentation_node.GetSegmentation().CollapseBinaryLabelmaps(False)

    result = logic.register(patient.ct, patient.mr, contours=segmentation_node, method="rigid", pathways="none")

    assert logic.roles(segmentation_node) == {"Zoë 李 3": "prostate"}
    for propagated in (result.contours, logic.propagate(segmentation_node, result.transform, patient.ct)):
        assert checks.list_segment_names(propagated) == [name for name, _ in masks]
        for index, (_, mask) in enumerate(masks):
            source, target = (node.GetSegmentation().GetNthSegment(index) for node in (segmentation_node, propagated))
            assert (target.GetColor(), target.GetTerminology()) == (source.GetColor(), source.GetTerminology())
            voxel_count = nodes.get_segment_mask(
                propagated, propagated.GetSegmentation().GetNthSegmentID(index), phantom.ct
            ).sum()
            assert voxel_count == pytest.approx(to_array(mask).sum(), rel=0.3)
    assert len([row for row in result.rows if row["stage"] == "after"]) == 40


@pytest.mark.parametrize("is_nonlinear", [False, True], ids=["linear", "grid"])
def test_propagate_does_not_clip_cropped_segment_under_nested_transforms(logic, scans, is_nonlinear):
    ct, ct_image, mr_image = scans
    cropped_mask = Volume.from_sitk(make_sphere(mr_image, (5, -8, 11), 14)).crop_to_nonzero().to_sitk()
    parents = nodes.add_linear_transform(
        (2, 1, -3), 10, parent=nodes.add_sinusoidal_transform(2) if is_nonlinear else None
    )
    segmentation_node = nodes.set_parent_transform(parents, nodes.add_segmentation({"Ball": cropped_mask}, "Drawn"))
    transform = nodes.add_linear_transform(
        (15, 20, 0), parent=nodes.add_sinusoidal_transform(3, 1) if is_nonlinear else None
    )

    propagated = nodes.get_segment_mask(logic.propagate(segmentation_node, transform, ct), "Ball", ct_image)

    grid = Grid.from_sitk(ct_image)
    is_near = (
        np.linalg.norm(
            grid.get_voxel_centres()
            - nodes.transform_points(transform, nodes.transform_points(parents, [(5, -8, 11)])),
            axis=-1,
        )
        < 18
    )
    source_points = nodes.transform_points(
        parents, nodes.transform_points(transform, grid.get_voxel_centres()[is_near], inverse=True), inverse=True
    )
    expected = np.zeros(grid.shape, bool)
    expected[is_near] = np.linalg.norm(source_points - (5, -8, 11), axis=1) <= 14
    assert compute_dice(propagated, expected) > 0.96  # the sphere was rasterized on 2.5 mm slices
    assert propagated.sum() == pytest.approx(expected.sum(), rel=0.03)


def test_contours_under_result_transform_are_not_transformed_twice(logic, patient, result, phantom):
    before = nodes.get_segment_mask(result.contours, "bladder", phantom.ct)
    nodes.set_parent_transform(result.transform, patient.mr)
    nodes.set_parent_transform(result.transform, patient.contours)

    assert logic.follow(result) == []
    repropagated = logic.propagate(patient.contours, result.transform, patient.ct)
    assert compute_dice(nodes.get_segment_mask(repropagated, "bladder", phantom.ct), before) > 0.98

    patient.contours.HardenTransform()
    with pytest.raises(InputError, match="hardened"):
        logic.follow(result)
    assert np.array_equal(nodes.get_segment_mask(result.contours, "bladder", phantom.ct), before)


def test_follow_rejects_result_whose_scan_was_moved(logic, patient, result):
    nodes.set_parent_transform(nodes.add_linear_transform((0, 0, 2)), patient.mr)
    with pytest.raises(InputError, match="moved or changed"):
        logic.follow(result)
    nodes.set_parent_transform(None, patient.mr)
    assert logic.follow(result) == []


def test_truncated_rectum_is_flagged_and_measured_in_overlap_region(logic, patient, phantom):
    first_slice = int(np.argwhere(to_array(phantom.mr_contours["rectum"]))[:, 0].mean())
    slab, rectum = (image[:, :, first_slice:] for image in (phantom.mr, phantom.mr_contours["rectum"]))
    segmentation_node = nodes.add_segmentation({"rectum": rectum}, "Cut")

    result = logic.register(
        patient.ct, nodes.add_volume(slab, "Slab"), contours=segmentation_node, reference=patient.reference
    )

    row = get_final_metrics(result, "rectum")
    full_extent_dice = compute_dice(
        nodes.get_segment_mask(result.contours, "rectum", phantom.ct), to_array(phantom.ct_contours["rectum"])
    )
    assert row["cut"]
    assert full_extent_dice < 0.7 < row["dice"]


def make_sphere_surface(centre_lps, radius_mm):
    source = vtk.vtkSphereSource()
    source.SetCenter(centre_lps * nodes.RAS)
    source.SetRadius(radius_mm)
    source.SetThetaResolution(60)
    source.SetPhiResolution(60)
    source.Update()
    return source.GetOutput()


def make_sphere_planar_contours(centre_lps, radius_mm):
    """Return circles on tilted planes 2 mm apart, in SlicerRT's representation of an RTSTRUCT."""
    axes, append_filter = make_oblique_grid().axes.T, vtk.vtkAppendPolyData()
    for height in np.arange(1 - radius_mm, radius_mm, 2):
        circle = vtk.vtkRegularPolygonSource()
        circle.SetCenter((centre_lps + height * axes[0]) * nodes.RAS)
        circle.SetNormal(axes[0] * nodes.RAS)
        circle.SetRadius(np.sqrt(radius_mm**2 - height**2))
        circle.SetNumberOfSides(60)
        circle.GeneratePolygonOff()
        circle.Update()
        append_filter.AddInputData(circle.GetOutput())
    append_filter.Update()
    return append_filter.GetOutput()


def add_segmentation_with_representation(representation, shape):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", representation)
    node.GetSegmentation().SetSourceRepresentationName(representation)
    segment = slicer.vtkSegment()
    segment.SetName("Ball")
    segment.AddRepresentation(representation, shape)
    assert node.GetSegmentation().AddSegment(segment)
    return node


@pytest.mark.parametrize(
    ("representation", "make_shape"),
    [("Closed surface", make_sphere_surface), ("Planar contour", make_sphere_planar_contours)],
)
def test_segmentation_without_labelmap_is_propagated_and_not_converted(
    logic, scans, patient, phantom, representation, make_shape
):
    ct, ct_image, _ = scans
    segmentation_node = nodes.set_parent_transform(
        nodes.add_linear_transform((0, 0, 4)),
        add_segmentation_with_representation(representation, make_shape(np.array([5.0, -8, 11]), 20)),
    )
    propagated = logic.propagate(segmentation_node, nodes.add_linear_transform((-7, 4, 3)), ct)
    assert (
        compute_dice(
            nodes.get_segment_mask(propagated, "Ball", ct_image), to_array(make_sphere(ct_image, (12, -12, 18), 20))
        )
        > 0.97
    )

    centre = phantom.mr_points[:100].mean(axis=0)
    mr_segmentation = add_segmentation_with_representation(representation, make_shape(centre, 20))
    result = logic.register(patient.ct, patient.mr, contours=mr_segmentation, method="rigid", pathways="none")
    expected = make_sphere(phantom.ct, nodes.transform_points(result.transform, [centre])[0], 20)
    assert compute_dice(nodes.get_segment_mask(result.contours, "Ball", phantom.ct), to_array(expected)) > 0.95
    assert not any(
        node.GetSegmentation().ContainsRepresentation("Binary labelmap")
        for node in (segmentation_node, mr_segmentation)
    )


@pytest.mark.parametrize("spelling", ["Prostate", "prostate ", "PROSTATE"])
def test_pairing_ignores_case_and_whitespace_and_accepts_explicit_pairs(logic, patient, result, spelling):
    reference = patient.reference.GetSegmentation()
    reference.GetSegment(nodes.get_segment_id(patient.reference, "prostate")).SetName(spelling)
    reference.GetSegment(nodes.get_segment_id(patient.reference, "bladder")).SetName("OAR 1")
    expected_dice = get_final_metrics(result, "bladder")["dice"]

    logic.follow(result)
    assert get_final_metrics(result, "prostate")["reference"] == spelling
    assert result.unpaired == [["bladder"], ["OAR 1"]]
    assert get_final_metrics(result, "bladder")["dice"] is None

    logic.pair(result, {"bladder": "OAR 1"})
    assert get_final_metrics(result, "bladder")["dice"] == expected_dice
    with pytest.raises(InputError, match=r"choices are.*OAR 1"):
        logic.pair(result, {"bladder": "OAR 2"})


def test_follow_propagates_only_edited_segment_and_matches_simpleitk(logic, patient, result, phantom, tmp_path):
    dilated = sitk.BinaryDilate(phantom.mr_contours["prostate"], (2, 1, 1))
    bladder = result.contours.GetBinaryLabelmapInternalRepresentation(nodes.get_segment_id(result.contours, "bladder"))
    modified_time, volume_ml = bladder.GetMTime(), get_final_metrics(result, "prostate")["volume_ml"]
    nodes.paint_segment(patient.contours, "prostate", dilated)

    assert logic.follow(result) == ["prostate"]

    logic.export(result, tmp_path)
    transform = sitk.ReadTransform(str(tmp_path / "transform.h5"))
    actual = nodes.get_segment_mask(result.contours, "prostate", phantom.ct)
    library_mask = register(phantom.ct, phantom.mr, contours={"prostate": dilated}, start=transform).contours[
        "prostate"
    ]
    assert compute_dice(actual, to_array(library_mask)) > 0.99
    # SimpleITK's thresholded mask has staircase artifacts from the MR's slices, which the propagated surface lacks.
    assert (
        compute_dice(
            actual, to_array(sitk.Resample(sitk.Cast(dilated, sitk.sitkFloat32), phantom.ct, transform) >= 0.5)
        )
        > 0.96
    )
    assert bladder.GetMTime() == modified_time
    assert get_final_metrics(result, "prostate")["volume_ml"] > 1.3 * volume_ml


def test_follow_syncs_added_renamed_and_deleted_segments(logic, patient, phantom):
    result = logic.register(patient.ct, patient.mr, method="rigid", pathways="none")
    segmentation_node = logic.contours_on_mr(result)
    segmentation = segmentation_node.GetSegmentation()
    first, second = (segmentation.AddEmptySegment("", name) for name in ("First", "Second"))
    logic.follow(result)
    nodes.paint_segment(segmentation_node, "First", phantom.mr_contours["prostate"])
    segmentation.GetSegment(first).SetName("Lesion")
    segmentation.GetSegment(first).SetColor(0.1, 0.2, 0.3)
    segmentation.RemoveSegment(second)

    logic.follow(result)

    assert checks.list_segment_names(result.contours) == ["Lesion"]
    assert result.contours.GetSegmentation().GetNthSegment(0).GetColor() == (0.1, 0.2, 0.3)
    assert nodes.get_segment_mask(result.contours, "Lesion", phantom.ct).sum() > 100


def test_contour_edited_on_ct_is_measured_and_never_overwritten(logic, patient, result, phantom):
    nodes.paint_segment(result.contours, "prostate", phantom.ct_contours["prostate"])
    result.contours.RemoveSegment(nodes.get_segment_id(result.contours, "rectum"))
    nodes.paint_segment(patient.contours, "prostate", sitk.BinaryErode(phantom.mr_contours["prostate"]))

    assert logic.follow(result) == []
    logic.refine(result, pins=(phantom.ct_points[:1], phantom.mr_points[:1]))
    patient.contours.RemoveSegment(nodes.get_segment_id(patient.contours, "prostate"))
    assert result.edited == ["prostate"]
    logic.follow(result)

    assert checks.list_segment_names(result.contours) == ["prostate", "bladder"]
    assert np.array_equal(
        nodes.get_segment_mask(result.contours, "prostate", phantom.ct), to_array(phantom.ct_contours["prostate"])
    )
    assert get_final_metrics(result, "prostate")["dice"] == 1


def test_carry_warps_series_and_updates_it_after_refinement(logic, patient, result, phantom):
    series = nodes.add_volume(sitk.Cast(phantom.mr, sitk.sitkFloat32) / 4, "ADC")
    propagated = logic.carry(result, series)
    logic.refine(result, pins=(phantom.ct_points[:1], phantom.mr_points[:1] + 3))
    assert np.allclose(
        4 * slicer.util.arrayFromVolume(propagated), slicer.util.arrayFromVolume(result.warped), atol=0.6
    )

    checks.tag_patient(patient.mr, "SIM-1", frame="1.2.3")
    checks.tag_patient(series, "SIM-1", frame="1.2.4")
    with pytest.raises(InputError, match="frame of reference"):
        logic.carry(result, series)
