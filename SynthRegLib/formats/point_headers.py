"""Parses the columns, coordinate system and unit from the header and metadata of a point table."""

import re
from dataclasses import dataclass

import numpy as np

from SynthRegLib.errors import InputError
from SynthRegLib.formats.units import UNIT_PATTERN, get_mm_per_unit

_INDEX_PATTERN = r"vox(?:els?)?|pix(?:els?)?|px|ijk|ind(?:ex|ices)|idx"
_AXIS_PATTERN = r"left|right|anterior|posterior|superior|inferior|[xyzlpsraijk]"
_FILLER_PATTERN = (
    r"columns|pos(?:ition)?|coord(?:inate)?s?|location|world|physical|patient|dicom|itk|points?|landmarks?|"
    r"fixed|moving|ct|mri?|cent(?:er|re|roid)|axis|in(?![a-z]|\W*$)"
)
_TOKEN_PATTERN = (
    rf"(?P<system>ras|lps)|(?P<index>{_INDEX_PATTERN})|(?P<word>posterior)|{_FILLER_PATTERN}|"
    rf"(?P<unit>{UNIT_PATTERN}|in(?=\W*$))|(?P<axis>{_AXIS_PATTERN})|[\W_\d]"
)
_ANATOMICAL_AXES = ({"l": 1, "r": -1}, {"p": 1, "a": -1}, {"s": 1, "i": -1})
_LPS_SIGNS = {"lps": (1, 1, 1), "1": (1, 1, 1), "ras": (-1, -1, 1), "0": (-1, -1, 1)}


@dataclass(frozen=True)
class Column:
    index: int
    axis: str
    """The first letter of the axis name."""
    system: str
    unit: str
    is_voxel_index: bool


def find_coordinate_columns(header: list[str]) -> list[list[Column]]:
    """Return the candidate columns for each axis in a lower-case `header`, or [] if it names too few axes."""
    columns = [column for index, cell in enumerate(header) if (column := _parse_header_cell(index, cell))]
    for candidates in ([column for column in columns if not column.is_voxel_index], columns):
        for axes in ("xyz", "lps", "ras", ("lr", "pa", "si"), "ijk", "xy"):
            columns_by_axis = [[column for column in candidates if column.axis in letters] for letters in axes]
            if all(columns_by_axis):
                return columns_by_axis
    return []


def select_columns(candidates: list[list[Column]], label: str) -> list[Column]:
    """Return one column for each axis. If the table has both LPS and RAS columns, return the LPS columns."""
    if candidates[0][0].axis == "i" or any(column.is_voxel_index for columns in candidates for column in columns):
        raise _make_voxel_index_error(label)
    for system in (None, "lps", "ras"):
        selected = [[column for column in columns if system in (None, column.system)] for columns in candidates]
        if all(len(columns) == 1 for columns in selected):
            return [columns[0] for columns in selected]
    raise InputError(f"{label} has several columns for one axis. Keep one set of coordinates in each file.")


def compute_lps_factors(columns: list[Column], metadata: str, default_system: str, label: str) -> np.ndarray:
    """Return the factor that converts each coordinate to LPS millimetres.

    `metadata` is the text that describes the table, apart from its header. `columns` is empty without a header.
    """
    metadata = metadata.lower().replace("_", " ")
    column_units = [column.unit for column in columns if column.unit]
    if not column_units and re.search(rf"\b(?:{_INDEX_PATTERN})\b(?!\W*(?:size|spacing|dim|lesion|tumou?r))", metadata):
        raise _make_voxel_index_error(label)
    stated_units = re.findall(rf"(?:\b(?:unit|coordinate)s?\W+|\bin +|[(\[,] *(?!m\b))({UNIT_PATTERN})\b", metadata)
    units = column_units or stated_units or re.findall(r"\bunits? *[:=] *(\w+)", metadata)
    mm_per_unit = [get_mm_per_unit(unit, label) for unit in units] or [1.0]
    has_unit_per_column = len(column_units) == len(columns) > 0
    if not has_unit_per_column and (len(set(mm_per_unit)) > 1 or (column_units and mm_per_unit[0] != 1)):
        raise InputError(f"{label} states the unit {' and '.join(set(units))} ambiguously. State it for each column.")
    signs = _find_lps_signs(columns, metadata, default_system, label)
    return signs[: len(columns) or 3] * (mm_per_unit if has_unit_per_column else mm_per_unit[0])


def get_lps_signs(system: str, label: str) -> np.ndarray:
    if system.lower() not in _LPS_SIGNS:
        raise InputError(f"{label} is in the coordinate system {system.upper()!r}. Save it in LPS or RAS millimetres.")
    return np.array(_LPS_SIGNS[system.lower()])


def _make_voxel_index_error(label: str) -> InputError:
    return InputError(f"{label} contains voxel indices. Convert the points to LPS millimetres.")


def _parse_header_cell(index: int, cell: str) -> Column | None:
    """Return the column for a header `cell` that has exactly one axis name and no unknown token, or else None."""
    tokens = list(re.finditer(_TOKEN_PATTERN, cell[:80]))
    axes = [token[0] for token in tokens if token["axis"] or token["word"]]
    if len(axes) != 1 or sum(len(token[0]) for token in tokens) != len(cell):
        return None
    system, unit, voxel_index = (
        next((token[name] for token in tokens if token[name]), "") for name in ("system", "unit", "index")
    )
    if unit == "m" and not re.search(r"(?<![a-z])m(?![a-z])", cell):  # "xm" and "pm" are not lengths in metres
        return None
    return Column(index, axes[0][0], system, "inch" if unit == "in" else unit, bool(voxel_index))


def _find_lps_signs(columns: list[Column], metadata: str, default_system: str, label: str) -> np.ndarray:
    if columns and columns[0].axis != "x":
        return np.array([signs[column.axis] for column, signs in zip(columns, _ANATOMICAL_AXES, strict=True)])
    systems = (
        [column.system for column in columns if column.system]
        + re.findall(r"coordinate ?system *[=:] *(\w+)", metadata)
        or re.findall(r"\b([lr][ap][si])\b", metadata)
        or [
            "".join(initials) for initials in re.findall(r"(l|r)(?:eft|ight)\W+(a|p)\w+erior\W+(s|i)\w+erior", metadata)
        ]
        or [default_system]
    )
    if len({tuple(get_lps_signs(system, label)) for system in systems}) > 1:
        raise InputError(f"{label} states both RAS and LPS. Keep only the system that its points are in.")
    return get_lps_signs(systems[0], label)
