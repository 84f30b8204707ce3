"""Saves a result in Slicer's world coordinates, which can differ from the patient coordinates of its DICOM files."""

import numpy as np

from SynthRegLib.errors import InputError
from SynthRegLib.export import writers
from SynthRegLib.export.dicom_frames import SourceScan
from SynthRegLib.export.job import ExportJob
from SynthRegLib.formats.scans import Scan, read_scan
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.progress import Progress, scale_progress
from SynthRegLib.qa.assessment import list_dicom_notes
from SynthRegLib.qa.signoff import SignOff
from SynthRegLib.result import Result
from SynthRegLib.stored_keys import from_stored
from SynthRegLib.worker import decode, messages

_SAMPLES_PER_AXIS = 24
_MAX_RELATIVE_ERROR = 0.05  # of the intensities' standard deviation: two interpolations of one scan differ by less


def export_result(result: Result, request: messages.ExportRequest, progress: Progress) -> list[str]:
    """Write the outputs, and return notes for the user. Files other than DICOM are in world coordinates."""
    progress("Reading the DICOM files", 0)
    (ct, ct_note), (mr, mr_note) = map(_read_source_scan, (result.fixed, result.moving), request.dicom_sources)
    if stored := dict(request.sign_off or {}):
        is_void, signed_digest = stored.pop("void"), stored.pop("of")
        stored["transform_digest"] = signed_digest if is_void else result.digest
    job = ExportJob(
        result=result,
        fixed=ct or SourceScan(result.fixed),
        moving=mr or SourceScan(result.moving),
        sign_off=from_stored(SignOff, stored) if stored else None,
        dicom_seg=request.dicom_seg and ct is not None,
        dicom_synthetic_ct=request.dicom_synthetic_ct and ct is not None,
        show_patient=request.show_patient,
        series={name: decode.decode_scan(scan) for name, scan in request.series.items()},
    )
    writers.save_outputs(job, request.output_directory, False, scale_progress(progress, 0.2, 1))
    if ct is None:
        return [f"No DICOM was written. {ct_note}"]
    return list_dicom_notes(job.fixed.scan, job.moving.scan) or (
        [] if mr else [f"Of the DICOM objects, only the contours were written. {mr_note}"]
    )


def _read_source_scan(scan: Scan, source: tuple[list[str], np.ndarray | None]) -> tuple[SourceScan | None, str]:
    """Return `scan` as read from its DICOM files, or None and the reason.

    Its position is found by comparing voxel values, since the scene keeps no record of a hardened transform.
    """
    files, world_to_local = source
    if not files:
        return None, f"{scan.label} was not loaded from DICOM, or its files are no longer in Slicer's database."
    try:
        original = read_scan(files, "DICOM series")
    except InputError as error:
        return None, str(error)
    if original.dicom is None:
        return None, f"{scan.label} is a single slice."
    world_grid, dicom_grid = scan.volume.grid, original.volume.grid
    candidates = [np.eye(4), *([] if world_to_local is None else [world_to_local])]
    if dicom_grid.shape == world_grid.shape:  # Slicer may reverse the order of the slices
        reversed_grid = dicom_grid.make_subgrid((dicom_grid.shape[0] - 1, 0, 0), dicom_grid.shape, (-1, 1, 1))
        candidates += [grid.index_to_lps @ world_grid.lps_to_index for grid in (dicom_grid, reversed_grid)]
    steps = np.maximum(np.array(world_grid.shape) // _SAMPLES_PER_AXIS, 1)
    expected = np.nan_to_num(
        scan.volume.array[tuple(slice(step // 2 + 1, -1, step) for step in steps)].astype(np.float32)
    )
    sample_grid = world_grid.make_subgrid(steps // 2 + 1, expected.shape, steps)
    volume = original.volume.with_array(original.volume.array.astype(np.float32))
    rigid_matrices = [
        matrix
        for matrix in candidates
        if np.allclose(matrix[:3, :3].T @ matrix[:3, :3], np.eye(3), atol=1e-4) and np.linalg.det(matrix) > 0
    ]
    errors = [
        np.sqrt(np.mean((resample_volume(volume, sample_grid, Warp(matrix)).array - expected) ** 2))
        for matrix in rigid_matrices
    ]
    if min(errors) > _MAX_RELATIVE_ERROR * expected.std():
        return None, (
            f"{scan.label} has been deformed or changed since it was loaded, so it no longer matches its DICOM files. "
            "Load it again, and register again."
        )
    best_index = next(index for index, error in enumerate(errors) if error <= min(errors) + 1e-3 * expected.std())
    return SourceScan(original, rigid_matrices[best_index]), ""
