"""`synthreg demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from SynthRegLib.cli.console import print_line, print_to_stderr, show_progress_bar
from SynthRegLib.cli.options import Overwrite
from SynthRegLib.cli.results import print_result
from SynthRegLib.progress import scale_progress


def run_demo(
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="The directory for the results and the simulated scans."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Register a simulated pelvis, and compare the result with the ground-truth deformation."""
    from SynthRegLib.api import register
    from SynthRegLib.formats.images import write_image
    from SynthRegLib.formats.output_directory import (
        RESULT_OUTPUTS,
        OutputSet,
        check_directory_writable,
        write_directory_atomically,
    )
    from SynthRegLib.formats.segmentations import write_segments
    from SynthRegLib.phantom import pelvis

    input_files = "inputs/ct.nrrd", "inputs/mr.nrrd", "inputs/ct.seg.nrrd", "inputs/mr.seg.nrrd"
    outputs = OutputSet((*input_files, *RESULT_OUTPUTS.required), RESULT_OUTPUTS.optional)
    if output:
        check_directory_writable(output, outputs, overwrite)
    print_to_stderr("The first run on a computer also compiles the kernels.")
    with show_progress_bar() as progress:
        progress("Simulating a patient", 0.0)
        patient = pelvis()
        result = register(
            patient.ct,
            patient.mr,
            contours=patient.mr_contours,
            reference=patient.ct_contours,
            landmarks=(patient.ct_points, patient.mr_points),
            progress=scale_progress(progress, 0.1, 0.7),
        )
        if output:
            with write_directory_atomically(output, outputs, overwrite) as staging:
                result.save(staging, progress=scale_progress(progress, 0.7, 1))
                for name, scan, segments in (
                    ("ct", result.fixed, result.reference),
                    ("mr", result.moving, result.drawn),
                ):
                    write_image(scan.volume, staging / "inputs" / f"{name}.nrrd")
                    write_segments(segments, scan.volume.grid, staging / "inputs" / f"{name}.seg.nrrd")
    print_result(result, output)
    print_line("The patient is simulated." + ("" if output else " Add --output DIR to save the images and the report."))
