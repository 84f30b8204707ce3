"""`synthreg synthesize`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from SynthRegLib.cli.console import print_line, print_to_stderr, show_progress_bar
from SynthRegLib.errors import InputError
from SynthRegLib.synthetic_label import DESCRIPTION_KEY

# Single-file formats with a header field for the warning. A separate data file could replace that of the input.
_OUTPUT_SUFFIXES = (".nrrd", ".nii", ".nii.gz", ".mha")


def run_synthesize(
    scan: Annotated[Path, Argument(metavar="SCAN", help="An MR or a CT: an image file or a DICOM directory.")],
    model: Annotated[Path, Option("--model", metavar="FILE", help="A site's synthesis model.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help=f"The image to write: {', '.join(_OUTPUT_SUFFIXES)}.")
    ],
    modality: Annotated[str, Option(metavar="auto|ct|mr", help="The modality of SCAN.")] = "auto",
    series: Annotated[
        str | None, Option("--series", metavar="SERIES", help="The number, description or UID of the DICOM series.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing output file.")] = False,
) -> None:
    """Predict a synthetic CT from an MR, or an MR from a CT.

    The image is not a scan, and not for dose calculation.
    """
    _check_output(output, (scan, model), overwrite)

    from SynthRegLib.formats.images import write_image
    from SynthRegLib.formats.scans import read_scan
    from SynthRegLib.grid.volume import Volume
    from SynthRegLib.synthesize import synthesize_image

    with show_progress_bar() as progress:
        progress("Reading", 0.0)
        source = read_scan(scan, "scan", series)
        image = synthesize_image(source, model, modality=modality, progress=progress)
        _check_output(output, (*source.files, model), overwrite)
        fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
        write_image(Volume.from_sitk(image), output, fields=fields)
    for note in source.notes:
        print_to_stderr(note)
    print_line(f"Wrote {output}.")
    print_line(fields[DESCRIPTION_KEY])


def _check_output(output: Path, input_paths: Iterable[Path], overwrite: bool) -> None:
    if output.is_dir():
        raise InputError(f"The output {output} is a directory. Pass a file path, such as {output / 'synthetic.nrrd'}.")
    if output.exists() and any(path.exists() and output.samefile(path) for path in input_paths):
        raise InputError(f"The output {output} is an input, which is never replaced. Choose another --output.")
    if not output.name.endswith(_OUTPUT_SUFFIXES):
        raise InputError(f"The output {output} has an unsupported suffix. Use one of {', '.join(_OUTPUT_SUFFIXES)}.")
    if output.exists() and not overwrite:
        raise InputError(f"The output {output} already exists. Pass --overwrite, or choose another --output.")
