"""Validates every input file of a cohort before the long computation starts, and groups the rows by subject."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from SynthRegLib.cohort.patient import Patient, Roles, raise_validation_errors
from SynthRegLib.cohort.workers import TaskFailure, WorkerPool
from SynthRegLib.contours.roles import assign_roles
from SynthRegLib.errors import InputError
from SynthRegLib.export.provenance import describe_scan
from SynthRegLib.formats.read_errors import AnyPath
from SynthRegLib.preprocessing.modality import detect_modality
from SynthRegLib.progress import Progress


def validate_inputs(
    cohort_path: AnyPath,
    patients: Sequence[Patient],
    pool: WorkerPool,
    allow_different_patients: bool,
    roles: Roles,
    progress: Progress,
) -> list[set[str]]:
    """Return the scan identifiers of each row, or raise one `InputError` that lists every invalid row."""
    task = partial(_validate_patient, allow_different_patients=allow_different_patients, roles=roles)
    outcomes = pool.map_items_ordered(task, patients, "Checking the files", progress)
    problems = (
        f"{patient.label}: {outcome.message}"
        for patient, outcome in zip(patients, outcomes, strict=True)
        if isinstance(outcome, TaskFailure)
    )
    raise_validation_errors(cohort_path, problems)
    return [outcome for outcome in outcomes if not isinstance(outcome, TaskFailure)]


def assign_subject_ids(row_identifiers: Sequence[set[str]]) -> np.ndarray:
    """Return a subject ID per row. Rows that share a scan or a DICOM patient ID, also transitively, get the same ID."""
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(range(len(row_identifiers)))
    first_row_indices: dict[str, int] = {}
    for row_index, identifiers in enumerate(row_identifiers):
        for identifier in identifiers:
            groups.merge(row_index, first_row_indices.setdefault(identifier, row_index))
    subject_ids = np.empty(len(row_identifiers), int)
    for subject_id, row_indices in enumerate(sorted(groups.subsets(), key=min)):
        subject_ids[list(row_indices)] = subject_id
    return subject_ids


def _validate_patient(patient: Patient, allow_different_patients: bool, roles: Roles) -> set[str]:
    """Validate the inputs of `patient`, and return the voxel checksums and DICOM patient IDs of the scans."""
    inputs = patient.read_inputs(allow_different_patients)
    assign_roles(inputs.mr_contours, inputs.select_roles(roles))
    scans = (inputs.ct, inputs.mr)
    if any(scan.volume.grid.dimension != 3 for scan in scans):
        raise InputError(
            "The ct or mr scan is a single slice, and a site model needs 3D images. List the full volumes."
        )
    modalities = [detect_modality(scan.volume) if scan.modality == "auto" else scan.modality for scan in scans]
    if modalities[0] != "ct" and modalities[1] == "ct":
        raise InputError("The CT is in the mr column. Swap the ct and mr cells, and also the two contour cells.")
    checksums = {describe_scan(scan, scan.modality)["sha256"] for scan in scans}
    return checksums | {f"ID {scan.patient.patient_id}" for scan in scans if scan.patient.patient_id}
