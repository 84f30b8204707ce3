"""The content of a saved result's DICOM objects, as a treatment planning system reads it."""

import json
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import SynthRegLib as synthreg
from SynthRegLib.grid.volume import Volume
from Testing.dicom_files import make_dataset, make_slices, make_structure_set, save_dataset, save_datasets, write_series
from Testing.oblique import make_ball
from Testing.results import (
    GRID,
    TRANSLATION_MM,
    get_translated_result,
    make_sphere_segment,
    make_textured_pair,
    make_translation,
)

MOVING_GRID = Volume.from_sitk(make_textured_pair()[1]).grid
MOVING_FRAME_UID = "2.25.7"


def register_dicom(directory, contours, fixed_tags=None, moving_tags=None, **keywords):
    fixed, moving = map(Volume.from_sitk, make_textured_pair())
    moving_tags = {"FrameOfReferenceUID": MOVING_FRAME_UID, "PatientName": ""} | (moving_tags or {})
    return synthreg.register(
        write_series(fixed, directory / "fixed", "MR", **fixed_tags or {}),
        write_series(moving, directory / "moving", "MR", **moving_tags),
        contours=contours,
        **{"start": make_translation()} | keywords,
    )


def export_structure_set(result, directory, **keywords):
    result.save(directory / "output", **keywords)
    return pydicom.dcmread(directory / "output/dicom/rtstruct.dcm")


def list_roi_names(dataset):
    return [roi.ROIName for roi in dataset.StructureSetROISequence]


def test_truncated_structure_is_marked_in_name_and_description(tmp_path):
    truncated = replace(
        make_sphere_segment("Bladder"),
        mask=make_ball(MOVING_GRID, MOVING_GRID.get_physical_points((31, 24, 28)), 14).crop_to_nonzero(),
    )
    dataset = export_structure_set(
        register_dicom(tmp_path, [truncated, make_sphere_segment("CTV")]), tmp_path, dicom_seg=True
    )
    assert list_roi_names(dataset) == ["Bladder (partial, incomplete)", "CTV"]
    descriptions = [roi.ROIDescription for roi in dataset.StructureSetROISequence]
    assert (descriptions[0].startswith("Verdict: partial."), "incomplete" in descriptions[0]) == (True, True)
    assert descriptions[1].startswith("Verdict: pass.")
    assert "incomplete: Bladder" in dataset.StructureSetDescription
    assert (
        pydicom.dcmread(tmp_path / "output/dicom/seg.dcm").SegmentSequence[0].SegmentLabel == list_roi_names(dataset)[0]
    )


def test_roi_names_are_unique_and_types_do_not_affect_dose_calculation(tmp_path):
    segments = [
        make_sphere_segment("x" * 64 + "a"),
        make_sphere_segment("x" * 64 + "b"),
        make_sphere_segment("ptv 1"),
        make_sphere_segment("PTV 1"),
    ]
    segments += [
        make_sphere_segment("BODY", rt_type="EXTERNAL"),
        make_sphere_segment("Couch", rt_type="SUPPORT"),
        make_sphere_segment("a", rt_type="CTV"),
    ]
    dataset = export_structure_set(register_dicom(tmp_path, segments), tmp_path)
    assert list_roi_names(dataset)[:4] == ["x" * 64, "x" * 60 + " (2)", "ptv 1", "PTV 1 (2)"]
    assert "x" * 64 + "b" in dataset.StructureSetROISequence[1].ROIDescription
    types = [observation.RTROIInterpretedType for observation in dataset.RTROIObservationsSequence]
    assert types == ["ORGAN", "ORGAN", "PTV", "PTV", "ORGAN", "ORGAN", "CTV"]


@pytest.mark.parametrize(
    ("character_set", "patient_name", "expected_names"),
    [
        ("ISO_IR 100", "Müller^Jörg", ["PTV-Réctum", "?", "? (2)"]),
        ("ISO_IR 144", "Фантом^Таз", ["PTV-Rectum", "?", "? (2)"]),
        (["", "ISO 2022 IR 87"], "Phantom=模型", ["PTV-Rectum", "?", "? (2)"]),
        ("ISO_IR 192", "Müller^Jörg", ["PTV\N{EN DASH}Réctum", "肝", "肺"]),
        ("ISO_IR 100", "Phantom", ["PTV\N{EN DASH}Réctum", "肝", "肺"]),
    ],
)
def test_patient_attributes_are_copied_byte_for_byte(tmp_path, character_set, patient_name, expected_names):
    tags = {"SpecificCharacterSet": character_set, "PatientName": patient_name, "PatientID": patient_name[:4]}
    segments = [make_sphere_segment(name) for name in ("PTV\N{EN DASH}Réctum", "肝", "肺")]
    result = register_dicom(tmp_path, segments, tags, {"PatientID": ""})
    dataset = export_structure_set(result, tmp_path, show_patient=True)
    assert list_roi_names(dataset) == expected_names
    assert expected_names[1] == "肝" or "<U+809D>" in dataset.StructureSetROISequence[1].ROIDescription
    original = pydicom.dcmread(tmp_path / "fixed/000.dcm")
    for path in (tmp_path / "output/dicom").rglob("*.dcm"):
        written = pydicom.dcmread(path)
        for keyword in ("PatientName", "PatientID"):
            assert written.get_item(keyword).value == original.get_item(keyword).value
        assert written.PatientName == patient_name


def test_points_and_open_contours_keep_geometric_type_and_are_transformed_exactly(tmp_path):
    offsets = {"POINT": [(1.3, 2.1, 0.4)], "OPEN_PLANAR": [(0, 0, 1), (9, 2, 1), (9, 9, 1)]}
    offsets["OPEN_NONPLANAR"] = [(0, 0, -20), (3, 0, 0), (3, 4, 9), (0, 9, 20)]
    moving_points = {
        geometric_type: np.round(MOVING_GRID.centre + points, 3) for geometric_type, points in offsets.items()
    }
    contours = make_structure_set(
        {geometric_type: [points] for geometric_type, points in moving_points.items()}, MOVING_FRAME_UID
    )
    for geometric_type, roi in zip(moving_points, contours.ROIContourSequence, strict=True):
        roi.ContourSequence[0].ContourGeometricType = geometric_type
    contours.RTROIObservationsSequence = [make_dataset(ReferencedROINumber=1, RTROIInterpretedType="ISOCENTER")]
    dataset = export_structure_set(
        register_dicom(tmp_path, save_dataset(contours, tmp_path / "contours.dcm")), tmp_path
    )
    for (geometric_type, points), roi in zip(moving_points.items(), dataset.ROIContourSequence, strict=True):
        (contour,) = roi.ContourSequence
        assert contour.ContourGeometricType == geometric_type
        np.testing.assert_allclose(
            np.reshape(contour.ContourData, (-1, 3)).astype(float), points - TRANSLATION_MM, atol=1e-3
        )
    assert [observation.RTROIInterpretedType for observation in dataset.RTROIObservationsSequence] == [
        "ISOCENTER",
        "MARKER",
        "MARKER",
    ]


def test_shared_frame_of_reference_gets_a_note_and_no_registration_object(tmp_path):
    result = register_dicom(tmp_path, [make_sphere_segment("a")], {"FrameOfReferenceUID": MOVING_FRAME_UID})
    result.save(tmp_path / "output")
    assert sorted(path.name for path in (tmp_path / "output/dicom").iterdir()) == ["rtstruct.dcm", "warped"]
    assert "Import the warped series" in result.notes[0]


def test_missing_frame_of_reference_is_reported_and_not_generated(tmp_path):
    result = register_dicom(tmp_path, [make_sphere_segment("a")], {"FrameOfReferenceUID": ""})
    result.save(tmp_path / "output")
    assert not (tmp_path / "output/dicom").exists()
    assert "has no Frame of Reference UID" in result.notes[0]
    with pytest.raises(synthreg.InputError, match="has no Frame of Reference UID"):
        result.save(tmp_path / "seg", dicom_seg=True)


@pytest.mark.parametrize(("level", "expected"), [(1, "pass"), (3, "diagnosis only")])
def test_sign_off_level_is_in_every_object_and_level_3_overrides_pass(tmp_path, level, expected):
    result = register_dicom(tmp_path, [make_sphere_segment("a")])
    result.save(tmp_path / "output", sign_off=synthreg.SignOff("Reviewer", "2027-01-08", True, level, result.digest))
    for path in (tmp_path / "output/dicom").rglob("*.dcm"):
        assert f"Verdict: {expected}. TG-132 level {level}".encode() in path.read_bytes()
        assert level == 1 or b"Verdict: pass" not in path.read_bytes()
    report = (tmp_path / "output/report.html").read_text("utf-8")
    assert ('<div class="banner pass">' in report) == (level == 1)
    assert "not for planning" in report
    assert sitk.ReadImage(tmp_path / "output/warped.nrrd").GetMetaData("SynthReg_Verdict") == expected


def test_edit_voids_sign_off_and_is_listed_in_report_and_structure_set(tmp_path):
    result = register_dicom(tmp_path, [make_sphere_segment("a"), make_sphere_segment("b")])
    sign_off = synthreg.SignOff("Reviewer", "2027-01-08", True, 1, result.digest)
    assert sign_off.is_valid_for(result.with_contours(segments=result.segments).digest)
    assert not sign_off.is_valid_for(
        result.with_contours([make_sphere_segment("a"), make_sphere_segment("b", 9)]).digest
    )
    edited = result.with_contours(segments=[result.segments[0], make_sphere_segment("b", 9, moving=False)])
    dataset = export_structure_set(edited, tmp_path, sign_off=sign_off)
    summary = json.loads((tmp_path / "output/metrics.json").read_bytes())
    assert (summary["sign_off"]["void"], summary["edited"]) == (True, ["b"])
    assert [roi.ROIGenerationAlgorithm for roi in dataset.StructureSetROISequence] == ["AUTOMATIC", "SEMIAUTOMATIC"]
    assert "Edited by hand" in dataset.StructureSetROISequence[1].ROIDescription
    assert "b (edited by hand)" in (tmp_path / "output/report.html").read_text("utf-8")


def test_warped_ct_is_marked_as_not_for_dose_and_keeps_the_lossy_flag(tmp_path):
    tags = {"Modality": "CT", "LossyImageCompression": "01", "LossyImageCompressionRatio": "7.5"}
    register_dicom(tmp_path, None, moving_tags=tags, pathways="none").save(tmp_path / "output")
    dataset = pydicom.dcmread(tmp_path / "output/dicom/warped/0001.dcm")
    assert (dataset.SeriesDescription, dataset.RescaleType) == (
        "WARPED CT - NOT A SCAN - NOT FOR DOSE CALCULATION",
        "US",
    )
    assert (dataset.LossyImageCompression, dataset.LossyImageCompressionRatio) == ("01", 7.5)


def test_deformable_registration_of_feet_first_scan_lists_it_first_on_an_lps_grid(tmp_path):
    fixed, moving = (Volume.from_sitk(image) for image in make_textured_pair())
    grid = replace(GRID, index_to_lps=np.array([[0, 0, -1.8, 50], [0, 2, 0, -50], [-2.7, 0, 0, 50], [0, 0, 0, 1]]))
    directories = save_datasets(make_slices(Volume(fixed.array, grid), "MR"), tmp_path / "fixed"), tmp_path / "moving"
    write_series(moving, directories[1], "MR", FrameOfReferenceUID=MOVING_FRAME_UID)
    synthreg.register(*directories, start=make_translation()).save(tmp_path / "output")
    dataset = pydicom.dcmread(tmp_path / "output/dicom/registration.dcm")
    registered, source = dataset.DeformableRegistrationSequence
    assert registered.SourceFrameOfReferenceUID == dataset.FrameOfReferenceUID
    assert "DeformableRegistrationGridSequence" not in registered
    assert source.DeformableRegistrationGridSequence[0].ImageOrientationPatient == [1, 0, 0, 0, 1, 0]


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
@pytest.mark.parametrize("label_count", [2, 200])
def test_warp_image_keeps_the_labels_of_a_label_map(dtype, label_count):
    z, y, x = np.indices(MOVING_GRID.shape) // 8
    values = np.array([0, 3, 10] if label_count == 2 else range(0, 250, 2))
    labels = Volume(values[(z * 42 + y * 7 + x) % len(values)].astype(dtype), MOVING_GRID).to_sitk()
    result = synthreg.register(*make_textured_pair(), start=make_translation(TRANSLATION_MM + 0.6))
    actual = sitk.GetArrayFromImage(result.warp_image(labels))
    expected = sitk.Resample(labels, make_textured_pair()[0], result.transform, sitk.sitkNearestNeighbor)
    assert (actual.dtype, set(np.unique(actual))) == (dtype, set(values))
    assert np.mean(actual == sitk.GetArrayFromImage(expected)) > 0.98


def test_warp_image_interpolates_an_eight_bit_scan():
    scan = sitk.Cast(make_textured_pair()[1] // 4, sitk.sitkUInt8)
    result = synthreg.register(*make_textured_pair(), start=make_translation(TRANSLATION_MM + 0.6))
    expected = sitk.Resample(
        scan, get_translated_result().warped, result.transform, sitk.sitkLinear, 0, sitk.sitkFloat32
    )
    np.testing.assert_allclose(
        sitk.GetArrayFromImage(result.warp_image(scan)), sitk.GetArrayFromImage(expected), atol=0.51
    )
