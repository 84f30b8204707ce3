import json

import pytest

import SynthRegLib as synthreg
from SynthRegLib.grid.volume import Volume
from SynthRegLib.patient_identity import PatientIdentity
from Testing.dicom_files import make_sphere_contours, make_structure_set, save_dataset, write_series
from Testing.results import make_textured_pair, make_translation

PATIENT = {"PatientName": "Phantom^Pelvis", "PatientID": "P1", "PatientBirthDate": "19500102", "PatientSex": "M"}


def write_inputs(directory, moving_tags=None, contour_tags=None):
    fixed, moving = map(Volume.from_sitk, make_textured_pair())
    contours = make_structure_set({"organ": make_sphere_contours(moving.grid, 12)}, "2.25.7")
    contours.update(PATIENT | (contour_tags or {}))
    scans = (
        write_series(fixed, directory / "fixed", "MR", **PATIENT),
        write_series(moving, directory / "moving", "MR", FrameOfReferenceUID="2.25.7", **PATIENT | (moving_tags or {})),
    )
    return scans, save_dataset(contours, directory / "contours.dcm")


@pytest.mark.parametrize("name", ["PHANTOM^PELVIS^^^", "pelvis phantom", "Phantöm^Pelvis^A", "Phantom^Pelvis=模型", ""])
def test_spellings_of_one_name_do_not_conflict(name):
    assert PatientIdentity(name="Phantom^Pelvis").find_conflicts(PatientIdentity(name=name)) == []


def test_unknown_attributes_and_date_punctuation_do_not_conflict():
    identity = PatientIdentity(patient_id="P1", birth_date="19500102", sex="M")
    assert identity.find_conflicts(PatientIdentity(birth_date="1950.01.02", sex="O")) == []


@pytest.mark.parametrize("patient_id", ["P1", ""])
@pytest.mark.parametrize("source", ["moving_tags", "contour_tags"])
@pytest.mark.parametrize(
    ("keyword", "value", "expected"),
    [
        ("PatientID", "P2", "patient IDs"),
        ("PatientName", "Phantom^Thorax", "patient names"),
        ("PatientBirthDate", "19510102", "birth dates"),
        ("PatientSex", "F", "sexes"),
    ],
)
def test_register_rejects_conflicting_attribute_without_revealing_its_value(
    tmp_path, patient_id, source, keyword, value, expected
):
    scans, contours = write_inputs(tmp_path, **{source: {"PatientID": patient_id} | {keyword: value}})
    with pytest.raises(synthreg.InputError, match=f"different patients: their DICOM {expected} differ") as error:
        synthreg.register(*scans, contours=contours, start=make_translation())
    assert value not in str(error.value).replace(str(tmp_path), "").split()


def test_with_contours_rejects_structure_set_of_another_patient(tmp_path):
    scans, contours = write_inputs(tmp_path, contour_tags={"PatientID": "P2"})
    with pytest.raises(synthreg.InputError, match="the contours are of different patients"):
        synthreg.register(*scans, start=make_translation()).with_contours(contours)


def test_report_shows_patient_override_before_verdict(tmp_path):
    scans, _ = write_inputs(tmp_path, moving_tags={"PatientSex": "F"})
    result = synthreg.register(*scans, start=make_translation(), allow_different_patients=True)
    result.save(tmp_path / "output")
    expected = "The fixed scan and the moving scan are of different patients: their DICOM sexes differ."
    report = (tmp_path / "output/report.html").read_text("utf-8")
    assert report.index(expected) < report.index(result.trust.reason)
    assert json.loads((tmp_path / "output/metrics.json").read_bytes())["patient_conflicts"] == [expected]
    assert result.notes[0] == expected
