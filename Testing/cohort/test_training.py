import tempfile
from zipfile import ZipFile

import numpy as np
import pytest
import SimpleITK as sitk

import SynthRegLib
from SynthRegLib.cohort import prealignment
from SynthRegLib.cohort.patient import Patient
from SynthRegLib.cohort.workers import WorkerPool
from SynthRegLib.grid.volume import Volume
from SynthRegLib.phantom import pelvis
from SynthRegLib.progress import ignore_progress
from SynthRegLib.registration.training_data import compute_synthesis_errors, make_training_example
from Testing.cohorts import FAST_FOREST_SETTINGS, write_cohort


def test_model_predicts_unseen_ct_better_than_constant_median(model):
    patient = pelvis(50, spacing_mm=4)
    warp = SynthRegLib.register(patient.ct, patient.mr, pathways="none").solution.warp
    errors = compute_synthesis_errors(
        model, make_training_example(Volume.from_sitk(patient.ct), Volume.from_sitk(patient.mr), warp, 3)
    )
    hu = sitk.GetArrayFromImage(sitk.Resample(patient.ct, patient.mr, patient.mr_to_ct.to_sitk()))
    assert model.patients == 3
    assert errors[-1]["ct_mae_hu"] < 0.75 * np.abs(hu - np.median(hu)).mean()


def test_model_file_contains_no_patient_name_or_path(model, cohort_rows, tmp_path):
    model.save(tmp_path / "site.model")
    with ZipFile(tmp_path / "site.model") as archive:
        contents = b"".join(name.encode() + archive.read(name) for name in archive.namelist())
    assert not any(text.encode() in contents for text in ("<b>Zo", ".nrrd", cohort_rows[0][1].parent.parent.name))


def test_prealignment_with_organ_labels_improves_dice(cohort_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(prealignment, "make_training_example", lambda ct, mr, warp, spacing_mm: warp)
    patients = [Patient(1, *cohort_rows[0]), Patient(2, *cohort_rows[0][:3])]
    example_paths, _ = prealignment.prealign_patients(patients, tmp_path, 3, WorkerPool(), ignore_progress)
    ct_labels, mr_labels = (sitk.ReadImage(path) for path in cohort_rows[0][3:])

    def compute_dice(warp):
        overlap = sitk.LabelOverlapMeasuresImageFilter()
        overlap.Execute(sitk.Resample(mr_labels, ct_labels, warp.to_sitk(), sitk.sitkNearestNeighbor), ct_labels)
        return overlap.GetDiceCoefficient(1)

    dice_with_labels, dice_without_labels = map(compute_dice, prealignment.StoredExamples(list(example_paths.values())))
    assert dice_with_labels > max(dice_without_labels, 0.9)


def test_train_excludes_and_reports_patient_with_inconsistent_labels(cohort_rows, tmp_path):
    sitk.WriteImage(sitk.ChangeLabel(sitk.ReadImage(cohort_rows[0][4]), {1: 2, 2: 1}), tmp_path / "swapped.nrrd")
    cohort_path = write_cohort(tmp_path / "cohort.csv", [[*cohort_rows[0][:4], "swapped.nrrd"], cohort_rows[1][:3]])
    with pytest.warns(
        UserWarning, match=r"Row 2 \('p0'\) is excluded from training. The CT and MR contours of 'Label 1'"
    ):
        assert SynthRegLib.train(cohort_path, **FAST_FOREST_SETTINGS).patients == 1


def test_train_reports_all_invalid_files_before_registering(cohort_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(prealignment, "register", lambda *arguments, **keywords: pytest.fail("register was called"))
    (tmp_path / "partial.nrrd").write_bytes(cohort_rows[0][1].read_bytes()[:5000])
    sitk.WriteImage(sitk.Image((9, 9, 9), sitk.sitkInt16), tmp_path / "blank.nrrd")
    ct, mr = cohort_rows[0][1:3]
    rows = [cohort_rows[0], ["a", "partial.nrrd", mr], ["b", ct, "blank.nrrd"], ["c", mr, ct]]
    expected_pattern = (
        r"(?s)3 problems.*Row 3.*partial.nrrd is truncated"
        r".*Row 4.*blank.nrrd is constant.*Row 5.*CT is in the mr column"
    )
    with pytest.raises(SynthRegLib.InputError, match=expected_pattern):
        SynthRegLib.train(write_cohort(tmp_path / "cohort.csv", rows))


def test_train_cancellation_removes_temporary_patient_data(cohort_path, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def cancel_once_data_is_stored(stage, fraction):
        if any(tmp_path.rglob("*.example")):
            raise SynthRegLib.Cancelled

    with pytest.raises(SynthRegLib.Cancelled):
        SynthRegLib.train(cohort_path, progress=cancel_once_data_is_stored, **FAST_FOREST_SETTINGS)
    assert not any(tmp_path.iterdir())


def test_train_with_misspelt_setting_suggests_closest_name(cohort_path):
    with pytest.raises(SynthRegLib.InputError, match="Did you mean 'layers'"):
        SynthRegLib.train(cohort_path, layer=1)
