"""The table of writers. Each writer creates one output type in a staging directory."""

import json
import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path

from SynthRegLib.contours.names import make_names_unique
from SynthRegLib.export.job import ExportJob, check_dicom_request
from SynthRegLib.formats.images import write_image, write_transform
from SynthRegLib.formats.output_directory import RESULT_OUTPUTS, write_directory_atomically
from SynthRegLib.formats.segmentations import write_segments
from SynthRegLib.progress import Progress

type Writer = Callable[[ExportJob, Path], None]


def save_outputs(job: ExportJob, output_directory: str | PathLike[str], overwrite: bool, progress: Progress) -> None:
    check_dicom_request(job.fixed.scan, job.dicom_seg or job.dicom_synthetic_ct)
    input_files = [*job.result.input_files, *(file for scan in job.series.values() for file in scan.files)]
    with write_directory_atomically(output_directory, RESULT_OUTPUTS, overwrite, input_files) as staging:
        for index, (stage, write) in enumerate(WRITERS.items()):
            progress(stage, index / len(WRITERS))
            write(job, staging)
        progress(stage, 1.0)


def write_summary(job: ExportJob, directory: Path) -> None:
    text = json.dumps(job.summary, indent=1, ensure_ascii=False, allow_nan=False)
    (directory / "metrics.json").write_text(text + "\n", "utf-8", errors="replace")


def write_images(job: ExportJob, directory: Path) -> None:
    result, grid = job.result, job.result.fixed.volume.grid
    fields = {"SynthReg_Verdict": job.status.verdict, "SynthReg_Reason": job.status.reason}
    write_transform(result.transform, directory / "transform.h5")
    for name in ("warped", "synthetic_ct", "synthetic_mr"):
        if volume := result.volume(name):
            write_image(volume, directory / f"{name}.nrrd", grid, result.record.get_fill_value(name), fields)
    if result.segments:
        write_segments(result.segments, grid, directory / "contours.seg.nrrd", fields)
    stems = make_names_unique(re.sub(r"[^\w -]+", "_", name).lower()[:50] or "series" for name in job.series)
    for stem, scan in zip(stems, job.series.values(), strict=True):
        write_image(result.resample_series(scan), directory / "series" / f"{stem}.nrrd", grid, fields=fields)


def write_dicom(job: ExportJob, directory: Path) -> None:
    result, fixed, moving = job.result, job.fixed, job.moving
    if fixed.scan.dicom is None:
        return
    from SynthRegLib.export.dicom.objects import export_dicom

    synthetic = result.record.synthetic_ct if job.dicom_synthetic_ct else None
    export_dicom(
        directory / "dicom",
        fixed.scan,
        moving.scan,
        [fixed.transform_segment(segment) for segment in result.segments],
        fixed.transform_warp(moving, result.solution.rigid),
        fixed.transform_warp(moving, result.solution.warp),
        fixed.transform_volume(result.record.warped),
        synthetic and fixed.transform_volume(synthetic),
        seg=job.dicom_seg,
        status=job.status,
    )


def write_report(job: ExportJob, directory: Path) -> None:
    from SynthRegLib.export.report import render_report

    (directory / "report.html").write_text(render_report(job), "utf-8", errors="replace")


WRITERS: dict[str, Writer] = {
    "Measuring": write_summary,
    "Writing images": write_images,
    "Writing DICOM": write_dicom,
    "Writing the report": write_report,
}
"""The writer functions, keyed by the stage name that the progress callback receives."""
