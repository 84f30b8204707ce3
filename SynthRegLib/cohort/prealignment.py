"""Creates training examples by linear, deformable and label-driven registration (Cao et al. 2016, section 3)."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from SynthRegLib.api import register
from SynthRegLib.cohort.patient import Patient
from SynthRegLib.cohort.workers import TaskFailure, WorkerPool
from SynthRegLib.errors import InputError
from SynthRegLib.formats.atomic import write_file_atomically
from SynthRegLib.preprocessing.quantization import TrainingExample
from SynthRegLib.progress import Progress
from SynthRegLib.registration.training_data import make_training_example
from SynthRegLib.result import Result

_MAX_MEAN_SURFACE_DISTANCE_MM = 4.0
_VERDICT_SORT_ORDER = ("pass", "review", "fail")


@dataclass(frozen=True)
class StoredExamples(Sequence[TrainingExample]):
    """Examples pickled in this run's private directory. Each is loaded on access, to bound the memory usage."""

    paths: Sequence[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> TrainingExample:  # type: ignore[override]  # slices are not supported
        return pickle.loads(self.paths[index].read_bytes())


def prealign_patients(
    patients: Sequence[Patient], directory: Path, spacing_mm: float, pool: WorkerPool, progress: Progress
) -> tuple[dict[Patient, Path], dict[Patient, str]]:
    """Write one training example per patient to `directory`.

    Return the example paths of the usable patients and the exclusion reasons of the others, both in cohort order.
    """
    # Initializing the keys keeps the outcomes in cohort order.
    outcomes: dict[Patient, Path | str] = dict.fromkeys(patients, "")
    task = partial(_prealign_patient, spacing_mm=spacing_mm)
    for patient, example in pool.map_items_unordered(task, patients, "Pre-aligning", progress):
        if isinstance(example, TaskFailure):
            outcomes[patient] = example.message
            continue
        outcomes[patient] = path = directory / f"{patient.row_number}.example"
        with write_file_atomically(path) as temporary_path:
            temporary_path.write_bytes(pickle.dumps(example))
    return (
        {patient: path for patient, path in outcomes.items() if isinstance(path, Path)},
        {patient: reason for patient, reason in outcomes.items() if isinstance(reason, str)},
    )


def _prealign_patient(patient: Patient, spacing_mm: float) -> TrainingExample:
    inputs = patient.read_inputs(allow_different_patients=True)  # `validate_inputs` has compared the patient IDs
    result = register(
        inputs.ct,
        inputs.mr,
        contours=inputs.mr_contours,
        reference=inputs.ct_contours,
        pathways="none",  # an alignment driven by synthesis would bias the synthesis model that is trained on it
        fixed_modality="ct",
        moving_modality="mr",
        allow_different_patients=True,
    )
    organs = _select_guide_organs(result)
    candidates = [result.refine(guides=organs), result] if organs else [result]
    # Contours that contradict the images distort the adjacent tissue, so the image-based verdict takes precedence.
    candidates.sort(key=lambda candidate: _VERDICT_SORT_ORDER.index(candidate.trust.region.verdict))
    reasons = [_find_exclusion_reason(candidate, organs) for candidate in candidates]
    if all(reasons):
        raise InputError(reasons[0])
    warp = candidates[reasons.index("")].solution.warp
    return make_training_example(inputs.ct.volume, inputs.mr.volume, warp, spacing_mm)


def _select_guide_organs(result: Result) -> list[str]:
    """Return the names of the structures that are contoured on both scans.

    If any has an organ role, return only those, since a tumour's contour differs between modalities.
    """
    paired = [row for row in result.metrics if row["stage"] == "after" and row["dice"] is not None]
    return list(dict.fromkeys(row["structure"] for row in [row for row in paired if row["role"]] or paired))


def _find_exclusion_reason(result: Result, organs: Sequence[str]) -> str:
    """Return the reason why `result` is too inaccurate for training, or an empty string if it is usable."""
    for row in result.metrics:
        if (
            row["stage"] == "after"
            and row["structure"] in organs
            and (distance_mm := row["mean_surface_mm"] or 0) > _MAX_MEAN_SURFACE_DISTANCE_MM
        ):
            return (
                f"The CT and MR contours of {row['structure']!r} have a mean surface distance of {distance_mm:.1f} mm "
                f"after registration, and the maximum is {_MAX_MEAN_SURFACE_DISTANCE_MM:g} mm. "
                "Check that both delineate the same organ."
            )
    return f"The scans do not align. {result.trust.region.reason}" if result.trust.region.verdict == "fail" else ""
