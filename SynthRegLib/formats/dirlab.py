"""Reads the unpacked DIR-Lab 4DCT lung cases (Castillo et al. 2009): raw voxels and landmark indices."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from SynthRegLib.errors import InputError
from SynthRegLib.formats.landmarks import read_point_pairs
from SynthRegLib.formats.read_errors import AnyPath, make_truncation_error, require_existing_path, translate_read_errors
from SynthRegLib.grid.geometry import PATIENT_AXES, Grid
from SynthRegLib.grid.volume import Volume

GEOMETRY = {
    1: (256, 94, 0.97),
    2: (256, 112, 1.16),
    3: (256, 104, 1.15),
    4: (256, 99, 1.13),
    5: (256, 106, 1.10),
    6: (512, 128, 0.97),
    7: (512, 136, 0.97),
    8: (512, 128, 0.97),
    9: (512, 128, 0.97),
    10: (512, 120, 0.97),
}
"""Width in pixels, slice count and pixel spacing in millimetres, by case number. The files have no header."""

_SLICE_SPACING_MM = 2.5
_HU_OFFSET = 1000


@dataclass(frozen=True, eq=False)
class Case:
    """One DIR-Lab 4DCT case.

    Attributes
    ----------
    inhale, exhale : Volume
        Phases T00 and T50, in Hounsfield units.
    inhale_points, exhale_points : numpy.ndarray
        The corresponding landmarks of the two phases, with shape (n, 3), in LPS millimetres.
    """

    inhale: Volume
    exhale: Volume
    inhale_points: np.ndarray
    exhale_points: np.ndarray


def list_cases(directory: AnyPath) -> list[int]:
    """Return the sorted numbers of the cases that have an image in `directory` or its subdirectories."""
    path, label = require_existing_path(directory, "DIR-Lab directory")
    matches = (re.fullmatch(r"case(\d+)_t00.*\.img", file.name.lower()) for file in path.rglob("*"))
    if not (numbers := sorted({int(match[1]) for match in matches if match} & set(GEOMETRY))):
        raise InputError(f"{label} contains no image such as case1_T00_s.img. Unpack the case archives into it.")
    return numbers


def read_case(folder: AnyPath, number: int) -> Case:
    """Read the inhale and exhale phases of one DIR-Lab 4DCT case.

    Parameters
    ----------
    folder : str or os.PathLike
        The directory into which the case's archive was unpacked. It is searched recursively.
    number : int
        The case number, from 1 to 10.

    Returns
    -------
    Case
        The two images and their landmarks.

    Raises
    ------
    InputError
        If `folder` does not exist, `number` is out of range, or a file of the case is missing or truncated.
    """
    path, label = require_existing_path(folder, "DIR-Lab directory")
    if number not in GEOMETRY:
        raise InputError(f"DIR-Lab has no 4DCT case {number!r}. Choose from 1 to {len(GEOMETRY)}.")
    width, slice_count, pixel_spacing_mm = GEOMETRY[number]
    matrix = (
        np.diag([pixel_spacing_mm, pixel_spacing_mm, -_SLICE_SPACING_MM, 1]) @ PATIENT_AXES
    )  # the negative z spacing orders the slices from superior to inferior
    grid = Grid((slice_count, width, width), matrix)
    files = sorted(path.rglob("*"))

    def find_case_file(pattern: str, example: str) -> Path:
        for file in files:
            if re.fullmatch(f"case{number}_{pattern}", file.name, re.IGNORECASE):
                return file
        raise InputError(
            f"{label} contains no file such as case{number}_{example}. Unpack the complete archive of that case."
        )

    phases = ("T00", "T50")
    landmark_paths = [find_case_file(rf"(dirlab)?300_{phase}_xyz\.txt", f"300_{phase}_xyz.txt") for phase in phases]
    inhale_points, exhale_points = (
        grid.get_physical_points(indices[:, ::-1] - 1) for indices in read_point_pairs(landmark_paths, dimension=3)
    )
    inhale, exhale = (_read_raw_image(find_case_file(rf"{phase}.*\.img", f"{phase}.img"), grid) for phase in phases)
    return Case(inhale, exhale, inhale_points, exhale_points)


def _read_raw_image(path: Path, grid: Grid) -> Volume:
    label = f"The DIR-Lab image {path}"
    with translate_read_errors(label):
        if (byte_count := path.stat().st_size) != 2 * grid.size:
            raise make_truncation_error(label, f"it has {byte_count:,} bytes, but this case needs {2 * grid.size:,}")
        return Volume(np.fromfile(path, "<i2").reshape(grid.shape) - np.int16(_HU_OFFSET), grid)
