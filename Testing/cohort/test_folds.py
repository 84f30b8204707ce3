import shutil
from pathlib import Path

import numpy as np
import pytest

from SynthRegLib import InputError
from SynthRegLib.cohort.folds import compute_lookup_tables, split_into_folds
from SynthRegLib.cohort.input_validation import assign_subject_ids, validate_inputs
from SynthRegLib.cohort.patient import Patient
from SynthRegLib.cohort.workers import WorkerPool
from SynthRegLib.preprocessing.quantization import TrainingExample
from SynthRegLib.progress import ignore_progress


def make_patients(patient_count):
    return [Patient(number, str(number), Path("ct"), Path("mr")) for number in range(patient_count)]


@pytest.mark.parametrize(
    ("patient_count", "fold_count", "expected_fold_count"), [(20, 10, 10), (18, 10, 10), (3, 10, 3), (4, 2, 2)]
)
def test_split_into_folds_tests_each_patient_once_and_trains_on_the_rest(
    patient_count, fold_count, expected_fold_count
):
    patients = make_patients(patient_count)
    folds = split_into_folds(patients, np.arange(patient_count), fold_count)
    assert len(folds) == expected_fold_count
    assert sorted(patient.row_number for fold in folds for patient in fold.test) == list(range(patient_count))
    assert all(set(fold.training) == set(patients) - set(fold.test) for fold in folds)


@pytest.mark.parametrize(("patient_count", "fold_count", "message"), [(2, 10, "at least 3"), (3, 2, "more folds")])
def test_split_into_folds_rejects_fold_with_one_training_patient(patient_count, fold_count, message):
    with pytest.raises(InputError, match=message):
        split_into_folds(make_patients(patient_count), np.arange(patient_count), fold_count)


def test_split_into_folds_keeps_rows_of_one_subject_together():
    subject_ids = assign_subject_ids([{"a", "b"}, {"c"}, {"d", "ID 7"}, {"e"}, {"b", "ID 7"}, {"f"}])
    assert subject_ids.tolist() == [0, 1, 0, 2, 0, 3]
    for fold in split_into_folds(make_patients(6), subject_ids, 10):
        assert {patient.row_number for patient in fold.test} in ({0, 2, 4}, {1}, {3}, {5})


def test_assign_subject_ids_groups_rows_with_copied_scan(cohort_rows, tmp_path):
    copied_ct = Path(shutil.copy(cohort_rows[0][1], tmp_path))
    patients = [
        Patient(2, *cohort_rows[0]),
        Patient(3, *cohort_rows[1]),
        Patient(4, "duplicate", copied_ct, cohort_rows[2][2]),
    ]
    assert assign_subject_ids(
        validate_inputs("cohort", patients, WorkerPool(), False, {}, ignore_progress)
    ).tolist() == [0, 1, 0]


def test_lookup_tables_use_median_of_valid_voxels_and_interpolate_missing_intensities():
    ct, mr = np.array([[10, 12, 200, 50, 99], [0, 0, 0, 2, 2]], np.uint8)
    to_ct, to_mr = compute_lookup_tables([TrainingExample(ct, mr, ct != 99)])
    assert to_ct[[0, 1, 2, 255]].tolist() == [12, 31, 50, 50]
    assert to_mr[[12, 50]].tolist() == [0, 2]
