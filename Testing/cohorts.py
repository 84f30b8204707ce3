"""Writes cohorts of simulated patients to disk."""

import csv

import SimpleITK as sitk

from SynthRegLib.phantom import pelvis

COLUMNS = ("patient", "ct", "mr", "ct_contours", "mr_contours")
FAST_FOREST_SETTINGS = {
    "trees_to_mr": 4,
    "trees_to_ct": 4,
    "depth": 8,
    "samples": 8000,
    "features": 64,
    "spacing_mm": 3,
}


def write_patient(directory, seed, spacing_mm):
    """Write a phantom and return its cohort row. The label values are 1: prostate, 2: bladder and 3: rectum."""
    patient, name = pelvis(seed, spacing_mm), f"p{seed}"
    label_maps = [
        sum(mask * value for value, mask in enumerate(contours.values(), 1))
        for contours in (patient.ct_contours, patient.mr_contours)
    ]
    (directory / name).mkdir(parents=True)
    for column, image in zip(COLUMNS[1:], (patient.ct, patient.mr, *label_maps), strict=True):
        sitk.WriteImage(image, directory / name / f"{column}.nrrd", column.endswith("contours"))
    return [name, *(directory / name / f"{column}.nrrd" for column in COLUMNS[1:])]


def write_cohort(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *rows])
    return path


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
