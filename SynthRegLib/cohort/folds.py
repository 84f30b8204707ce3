"""Cross-validation folds: the split by subject, and the training and synthesis errors of each fold's model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from SynthRegLib.cohort.patient import Patient
from SynthRegLib.cohort.prealignment import StoredExamples
from SynthRegLib.errors import InputError
from SynthRegLib.preprocessing.quantization import TrainingExample
from SynthRegLib.registration.training_data import compute_synthesis_errors
from SynthRegLib.synthesis.model import Model
from SynthRegLib.synthesis.settings import ForestSettings
from SynthRegLib.synthesis.training import compute_layer_errors, train_model

_MIN_TRAINING_PATIENTS = 2


@dataclass(frozen=True)
class Fold:
    number: int
    training: tuple[Patient, ...]
    test: tuple[Patient, ...]

    def get_model_path(self, directory: Path) -> Path:
        return directory / f"{self.number}.model"


def split_into_folds(patients: Sequence[Patient], subject_ids: np.ndarray, fold_count: int) -> list[Fold]:
    """Return folds that keep the rows of a subject together. With too few subjects, the split is leave-one-out."""
    from sklearn.model_selection import KFold

    subjects = np.unique(subject_ids)
    if len(subjects) <= _MIN_TRAINING_PATIENTS:
        raise InputError(
            f"Cross-validation needs at least {_MIN_TRAINING_PATIENTS + 1} different patients, and the cohort has "
            f"{len(subjects)}. Rows that share a scan or a DICOM patient ID count as one patient. Add more patients."
        )
    folds = []
    for number, (_, test_indices) in enumerate(
        KFold(min(fold_count, len(subjects)), shuffle=True, random_state=0).split(subjects), 1
    ):
        is_test = np.isin(subject_ids, subjects[test_indices])
        training, test = (tuple(compress(patients, mask)) for mask in (~is_test, is_test))
        if len(training) < _MIN_TRAINING_PATIENTS:
            raise InputError(f"With folds={fold_count}, fold {number} has a single training patient. Use more folds.")
        folds.append(Fold(number, training, test))
    return folds


def train_fold(
    fold: Fold, example_paths: Mapping[Patient, Path], settings: ForestSettings, model_directory: Path
) -> list[dict[str, Any]]:
    """Save the model of `fold` in `model_directory`, and return its test errors and those of a lookup table."""
    training = StoredExamples([example_paths[patient] for patient in fold.training if patient in example_paths])
    model = train_model(training, settings)
    model.save(fold.get_model_path(model_directory))
    to_ct, to_mr = compute_lookup_tables(training)
    test_paths = {patient: example_paths[patient] for patient in fold.test if patient in example_paths}
    rows = []
    for patient, example in zip(test_paths, StoredExamples(list(test_paths.values())), strict=True):
        errors = {"intensity lookup": compute_layer_errors(example, [to_ct[example.mr]], [to_mr[example.ct]])[0]}
        errors |= {
            f"forest layer {layer}": row for layer, row in enumerate(compute_synthesis_errors(model, example), 1)
        }
        rows += [{"patient": patient.name, "fold": fold.number, "synthesis": name, **errors[name]} for name in errors]
    return rows


def compute_lookup_tables(examples: Sequence[TrainingExample]) -> tuple[np.ndarray, np.ndarray]:
    """Return the median quantized CT intensity for each quantized MR intensity, and the reverse table.

    The median minimizes the absolute error on `examples`.
    """
    counts = np.zeros(256 * 256, np.int64)
    for example in examples:
        counts += np.bincount(
            example.mr[example.valid_mask].astype(int) * 256 + example.ct[example.valid_mask], minlength=256**2
        )
    joint_histogram = counts.reshape(256, 256)
    return _compute_histogram_medians(joint_histogram), _compute_histogram_medians(joint_histogram.T)


def truncate_model(model: Model, layer_count: int) -> Model:
    """Return the model of the first `layer_count` layers, which is valid since no layer depends on a later one."""
    return replace(
        model,
        to_ct=model.to_ct[:layer_count],
        to_mr=model.to_mr[:layer_count],
        settings=replace(model.settings, layers=layer_count),
        held_out={name: errors[:layer_count] for name, errors in model.held_out.items()},
    )


def _compute_histogram_medians(histograms: np.ndarray) -> np.ndarray:
    """Return the median bin of each row of `histograms`. Empty rows are interpolated from their neighbours."""
    cumulative = histograms.cumsum(axis=1)
    nonempty = np.flatnonzero(cumulative[:, -1])
    medians = (2 * cumulative >= cumulative[:, -1:]).argmax(axis=1)
    return np.rint(np.interp(np.arange(len(histograms)), nonempty, medians[nonempty])).astype(np.uint8)
