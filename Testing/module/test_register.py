import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from SynthRegLib.errors import InputError
from Testing.module.harness import checks
from Testing.module.harness import scene as nodes
from Testing.module.harness.checks import compute_dice, compute_error_mm, get_final_metrics, to_array

ROOT = Path(__file__).parents[2]


def test_register_handles_mr_under_parent_transform_without_modifying_inputs(logic, phantom, scene):
    parent = nodes.add_linear_transform((40, -25, 300), degrees=12)
    ct = nodes.add_volume(phantom.ct, "CT")
    mr = nodes.set_parent_transform(parent, nodes.add_volume(checks.make_displaced_copy(phantom.mr, parent), "MR"))
    masks = {name: checks.make_displaced_copy(mask, parent) for name, mask in phantom.mr_contours.items()}
    contours = nodes.set_parent_transform(parent, nodes.add_segmentation(masks, "Organs"))
    input_objects = [ct, mr, contours, parent, ct.GetImageData(), mr.GetImageData(), contours.GetSegmentation()]
    before = [item.GetMTime() for item in input_objects]

    result = logic.register(ct, mr, contours=contours)

    initial_error_mm = np.linalg.norm(phantom.mr_points - phantom.ct_points, axis=1).mean()
    assert compute_error_mm(result.transform, phantom).mean() < initial_error_mm / 2
    assert [item.GetMTime() for item in input_objects] == before
    assert np.array_equal(slicer.util.arrayFromVolume(mr), sitk.GetArrayFromImage(phantom.mr))
    for name, expected in phantom.ct_contours.items():
        assert compute_dice(nodes.get_segment_mask(result.contours, name, phantom.ct), to_array(expected)) > 0.75


def test_register_rejects_contours_of_other_scan_and_creates_no_result(logic, phantom, scene):
    ct, mr = nodes.add_volume(phantom.ct, "CT"), nodes.add_volume(phantom.mr, "MR")
    for keyword, masks in (("contours", phantom.ct_contours), ("reference", phantom.mr_contours)):
        with pytest.raises(InputError, match="Give each scan its own contours"):
            logic.register(ct, mr, **{keyword: nodes.add_segmentation(masks, "Organs")})
    assert logic.results() == []


@pytest.mark.parametrize("result", ["auto"], indirect=True)
def test_outputs_share_one_hierarchy_folder_and_second_run_preserves_first(logic, patient, result, phantom, scene):
    first = nodes.transform_points(result.transform, phantom.mr_points)
    second = logic.register(patient.ct, patient.mr, contours=patient.contours, method="rigid")

    hierarchy = scene.GetSubjectHierarchyNode()
    parent_items = [
        {hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node)) for node in outputs}
        for item in (result, second)
        for outputs in [
            (item.transform, item.warped, item.synthetic_ct, item.synthetic_mr, item.contours, item.metrics)
        ]
    ]
    assert len(parent_items[0]) == len(parent_items[1]) == 1
    assert len(parent_items[0] | parent_items[1] | {hierarchy.GetSceneItemID()}) == 3
    assert logic.results() == [result, second]
    assert np.array_equal(nodes.transform_points(result.transform, phantom.mr_points), first)
    assert second.transform.IsLinear()


@pytest.mark.parametrize("result", ["auto"], indirect=True)
def test_metrics_table_and_synthetic_ct_match_ground_truth(result, phantom):
    table = result.metrics.GetTable()
    rows = {
        (
            table.GetValueByName(row_index, "structure").ToString(),
            table.GetValueByName(row_index, "stage").ToString(),
        ): row_index
        for row_index in range(table.GetNumberOfRows())
    }
    for name, expected in phantom.ct_contours.items():
        before, after = (table.GetValueByName(rows[name, stage], "dice").ToDouble() for stage in ("before", "after"))
        assert after == pytest.approx(
            compute_dice(nodes.get_segment_mask(result.contours, name, phantom.ct), to_array(expected)), abs=0.01
        )
        assert before < after
    synthetic = nodes.get_image(result.synthetic_ct)
    expected_hu, actual_hu = map(sitk.GetArrayFromImage, (sitk.Resample(phantom.ct, synthetic), synthetic))
    assert np.abs(expected_hu - actual_hu)[actual_hu > -500].mean() < 100


@pytest.mark.parametrize("is_nonlinear", [False, True], ids=["linear", "grid"])
def test_register_with_nested_parent_transforms_matches_hardened_copies(logic, phantom, scene, is_nonlinear):
    def add_transform_chain(translation, degrees, phase):
        outer = nodes.add_sinusoidal_transform(2, phase) if is_nonlinear else nodes.add_linear_transform((1, -2, phase))
        return nodes.add_linear_transform(translation, degrees, parent=outer)

    ct = nodes.set_parent_transform(add_transform_chain((3, -5, 4), 3, 0), nodes.add_volume(phantom.ct, "CT"))
    mr = nodes.set_parent_transform(add_transform_chain((-6, 2, 5), -4, 1), nodes.add_volume(phantom.mr, "MR"))
    contours = nodes.set_parent_transform(
        add_transform_chain((-6, 2, 5), -4, 1), nodes.add_segmentation(phantom.mr_contours, "Organs")
    )
    points = nodes.transform_points(mr.GetParentTransformNode(), phantom.mr_points)

    nested = logic.register(ct, mr, contours=contours)
    reference_image = nodes.get_image(nested.warped)
    mapped_points = nodes.transform_points(nested.transform, points)
    centres = [checks.compute_centroid(nested.contours, name, reference_image) for name in phantom.mr_contours]
    for node in (ct, mr, contours):
        assert node.HardenTransform()
    hardened = logic.register(ct, mr, contours=contours)

    assert np.linalg.norm(mapped_points - nodes.transform_points(hardened.transform, points), axis=1).mean() < 0.5
    for name, centre in zip(phantom.mr_contours, centres, strict=True):
        # Slicer hardens a label map to the nearest voxel, which is 4 mm here.
        assert np.linalg.norm(checks.compute_centroid(hardened.contours, name, reference_image) - centre) < (
            1.5 if is_nonlinear else 0.1
        )


def test_known_translation_is_recovered_in_image_segment_markups_files_and_hardened_volume(
    logic, phantom, scene, tmp_path
):
    translation = np.array([7.0, -4.0, 3.0])
    moving = sitk.Image(phantom.ct)
    moving.SetOrigin((phantom.ct.GetOrigin() + translation).tolist())
    organ = sitk.Image(phantom.ct_contours["bladder"])
    organ.CopyInformation(moving)
    ct, mr = nodes.add_volume(phantom.ct, "CT"), nodes.add_volume(moving, "Shifted")

    result = logic.register(ct, mr, contours=nodes.add_segmentation({"Organ": organ}, "Organs"))

    markup = nodes.set_parent_transform(result.transform, nodes.add_points(phantom.ct_points + translation, "Points"))
    in_world = slicer.util.arrayFromMarkupsControlPoints(markup, world=True) * nodes.RAS
    assert np.abs(in_world - phantom.ct_points).max() < 0.5
    assert (
        compute_dice(
            nodes.get_segment_mask(result.contours, "Organ", phantom.ct), to_array(phantom.ct_contours["bladder"])
        )
        > 0.99
    )
    storage = result.transform.CreateDefaultStorageNode()
    storage.SetFileName(str(tmp_path / "saved.h5"))
    assert storage.WriteData(result.transform)
    logic.export(result, tmp_path / "out")
    for path in (tmp_path / "saved.h5", tmp_path / "out" / "transform.h5"):
        saved = sitk.ReadTransform(str(path))
        assert np.abs([saved.TransformPoint(point) - point - translation for point in phantom.ct_points]).max() < 0.5
    nodes.set_parent_transform(result.transform, mr).HardenTransform()
    inner = (slice(3, -3),) * 3
    expected = sitk.GetArrayFromImage(phantom.ct)[inner].astype(float)
    for node in (result.warped, mr):
        resampled = sitk.GetArrayFromImage(sitk.Resample(nodes.get_image(node), phantom.ct))[inner]
        assert np.abs(resampled - expected).mean() < 10


def test_placement_keep_preserves_manual_alignment(logic, patient):
    nodes.set_parent_transform(nodes.add_linear_transform((3, -2, 1)), patient.mr)
    result = logic.register(patient.ct, patient.mr, method="rigid", placement="keep", pathways="none")
    assert np.allclose(slicer.util.arrayFromTransformMatrix(result.transform), np.eye(4))


def test_register_accepts_point_lists_as_landmarks_and_pins_and_transform_node_as_start(logic, patient, phantom):
    landmarks = nodes.add_points(phantom.ct_points[1:], "On CT"), nodes.add_points(phantom.mr_points[1:], "On MR")
    pins = nodes.add_points(phantom.ct_points[:1], "Pin on CT"), nodes.add_points(phantom.mr_points[:1], "Pin on MR")
    start = nodes.add_linear_transform((phantom.ct_points - phantom.mr_points).mean(axis=0) * nodes.RAS)

    result = logic.register(patient.ct, patient.mr, landmarks=landmarks, pins=pins, start=start, pathways="none")

    assert compute_error_mm(result.transform, phantom)[0] < 0.5
    errors_mm = np.linalg.norm(
        nodes.transform_points(result.transform, phantom.ct_points, inverse=True) - phantom.mr_points, axis=1
    )
    assert get_final_metrics(result, "Landmarks")["tre_mean_mm"] == pytest.approx(errors_mm[1:].mean(), abs=0.05)


def test_match_on_roi_node_is_converted_to_mask(logic, patient, phantom, scene):
    from SynthRegSlicer.scene.markups import read_region

    box = scene.AddNewNodeByClass("vtkMRMLMarkupsROINode")
    box.SetSize(60, 80, 100)
    parent = nodes.add_linear_transform(phantom.ct_points[:100].mean(axis=0) * nodes.RAS, degrees=20)
    region = read_region(nodes.set_parent_transform(parent, box)).grid

    assert region.contains(nodes.transform_points(parent, [(29, 39, 49), (-29, 39, -49)])).all()
    assert not region.contains(nodes.transform_points(parent, [(31, 0, 0), (0, -41, 0), (0, 0, 51)])).any()
    result = logic.register(patient.ct, patient.mr, match_on=box, method="rigid", pathways="none")
    assert result.settings["record"]["match_on"] == "a mask"
    assert compute_error_mm(result.transform, phantom)[:100].mean() < 6


def test_register_accepts_labelmap_and_named_masks_as_contours(logic, patient, phantom, scene):
    labels = slicer.util.addVolumeFromArray(
        to_array(phantom.ct_contours["bladder"]).astype(np.uint8),
        nodes.get_ijk_to_ras(phantom.ct),
        "Bladder",
        "vtkMRMLLabelMapVolumeNode",
    )
    masks = {"bladder": nodes.add_volume(phantom.mr_contours["bladder"], "Mask")}
    result = logic.register(patient.ct, patient.mr, contours=masks, reference=labels, pathways="none")
    logic.pair(result, {"bladder": checks.list_segment_names(result.reference)[0]})
    assert get_final_metrics(result, "bladder")["dice"] > 0.75


def test_register_rejects_different_patients_unless_allowed(logic, patient):
    checks.tag_patient(patient.ct, "SIM-1", "CT")
    checks.tag_patient(patient.mr, "SIM-2", "MR")
    with pytest.raises(InputError, match="different patients") as error:
        logic.register(patient.ct, patient.mr)
    assert "SIM-" not in str(error.value)
    assert logic.register(patient.ct, patient.mr, allow_different_patients=True, method="rigid").transform


@pytest.mark.parametrize(
    ("make_overrides", "message"),
    [
        (lambda inputs, scene: {"mr": None}, "The MR must be a volume node"),
        (lambda inputs, scene: {"ct": inputs.contours}, "The CT must be a volume node.*MR organs"),
        (lambda inputs, scene: {"mr": scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "Bare")}, "Bare.*no image"),
        (lambda inputs, scene: {"mr": nodes.add_volume(sitk.Image(9, 9, 9, sitk.sitkInt16), "Flat")}, "Flat.*constant"),
        (lambda inputs, scene: {"contours": inputs.mr}, "must be a segmentation"),
        (lambda inputs, scene: {"metod": "rigid"}, "Did you mean 'method'"),
        (lambda inputs, scene: {"method": inputs.ct}, "method"),
        (lambda inputs, scene: {"model": "nowhere.model", "contours": {"a": inputs.mr}}, "nowhere.model"),
        (
            lambda inputs, scene: {"pins": [nodes.add_points(np.ones((row_index, 3)), "P") for row_index in (1, 2)]},
            "1.*2",
        ),
    ],
)
def test_register_names_invalid_input_and_leaves_scene_unchanged(logic, patient, scene, make_overrides, message):
    arguments = {"ct": patient.ct, "mr": patient.mr} | make_overrides(patient, scene)
    before = checks.list_scene_contents()
    with pytest.raises(InputError, match=message):
        logic.register(**arguments)
    assert checks.list_scene_contents() == before


def test_guess_scans_uses_modality_tag_before_intensities(logic, patient, result, phantom):
    assert logic.guess_scans() == (patient.ct, patient.mr)
    offset_ct = nodes.add_volume(phantom.ct + 2000, "Stored with an offset")
    checks.tag_patient(offset_ct, "SIM-1", "CT")
    assert logic.guess_scans() == (offset_ct, patient.mr)


def test_logic_imports_neither_qt_nor_numba():
    script = (
        "import sys; sys.path.insert(0, sys.argv[1]); import slicer; slicer.mrmlScene = slicer.vtkMRMLScene();"
        "from SynthRegSlicer.logic import Logic; Logic();"
        "print(sorted({'numba', 'qt', 'PyQt5', 'pydicom', 'platformdirs', 'sklearn'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, ROOT / "SynthReg"], text=True).strip() == "[]"


def test_register_propagates_contour_between_single_slices(logic, phantom, scene):
    slice_index = int(np.argwhere(to_array(phantom.ct_contours["bladder"]))[:, 0].mean())
    fixed, moving, mask = (
        image[:, :, slice_index : slice_index + 1] for image in (phantom.ct, phantom.ct, phantom.ct_contours["bladder"])
    )
    for image, origin in ((fixed, (0, 0, 0)), (moving, (8, -4, 0)), (mask, (8, -4, 0))):
        image.SetOrigin(origin)
    contours = nodes.add_segmentation({"Organ": mask}, "Drawn")

    result = logic.register(nodes.add_volume(fixed, "A"), nodes.add_volume(moving, "B"), contours=contours)

    assert nodes.transform_points(result.transform, [(188, 116, 0)])[0] == pytest.approx((180, 120, 0), abs=0.5)
    assert compute_dice(nodes.get_segment_mask(result.contours, "Organ", fixed), to_array(mask)) > 0.97
