"""Reads point lists from coordinate tables and Slicer markups files."""

import json
import re
from collections.abc import Sequence
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from SynthRegLib import limits
from SynthRegLib.errors import InputError
from SynthRegLib.formats.delimited_text import read_text, split_rows
from SynthRegLib.formats.point_headers import (
    compute_lps_factors,
    find_coordinate_columns,
    get_lps_signs,
    select_columns,
)
from SynthRegLib.formats.read_errors import AnyPath, require_existing_path, translate_read_errors
from SynthRegLib.formats.units import get_mm_per_unit

type Rows = list[tuple[int, list[str]]]

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_GENERIC_COLUMN_NAME = re.compile(r"((col|column|v|var|dim|axis|coord|coordinate|pos|position)[ _.]?\d?)?")
_SLICER_HEADER = re.compile(r"markups fiducial|fiducial list", re.IGNORECASE)


def read_points(source: AnyPath, description: str = "point list", dimension: int = 2) -> np.ndarray:
    """Return the points in `source` with shape (n, 3), in LPS millimetres.

    A table is assumed to be in LPS millimetres unless its header states otherwise. `dimension` is the dimension of the
    scan, and therefore the minimum number of coordinates per point.
    """
    path, label = require_existing_path(source, description)
    text = read_text(path, label, errors="replace")  # only point names can be non-ASCII, and they are unused
    with translate_read_errors(label):
        is_fcsv = path.suffix.lower() == ".fcsv" or bool(_SLICER_HEADER.search(text[:1000]))
        points = _parse_markups(text, label) if text.lstrip().startswith("{") else _parse_table(text, label, is_fcsv)
    return _validate_points(points, label, dimension)


def read_point_pairs(
    pair: Sequence[ArrayLike | AnyPath], description: str = "landmarks", dimension: int = 2
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fixed and moving points from a `pair` of arrays or files, which must have equal lengths."""
    if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
        raise InputError(f"The {description} must be two point lists: the fixed points, and then the moving points.")
    fixed, moving = (
        read_points(source, f"list of {role} {description}", dimension)
        if isinstance(source, str | PathLike)
        else _validate_points(source, f"The list of {role} {description}", dimension)
        for role, source in zip(("fixed", "moving"), pair, strict=True)
    )
    if len(fixed) != len(moving):
        raise InputError(
            f"The {description} are lists of unequal length: {len(fixed)} fixed points and {len(moving)} moving "
            "points. Provide the same number of each, in the same order."
        )
    return fixed, moving


def _validate_points(values: ArrayLike, label: str, dimension: int) -> np.ndarray:
    """Return `values` as a float array of shape (n, 3). 2D points get z = 0."""
    try:
        points = np.array(values, float, ndmin=2)
    except (TypeError, ValueError):
        points = np.zeros((1, 1))
    if not points.size:
        raise InputError(f"{label} contains no points. Provide x, y and z in millimetres, one point per row.")
    if points.ndim != 2 or points.shape[1] not in (dimension, 3):
        raise InputError(
            f"{label} is not a list of {dimension}D points. Provide x, y and z in millimetres, one point per row."
        )
    limits.check_count(label, len(points), "points", limits.MAX_POINTS)
    limits.check_positions(label, points)
    return np.pad(points, [(0, 0), (0, 3 - points.shape[1])])


def _parse_markups(text: str, label: str) -> list[np.ndarray]:
    points = []
    for markup in json.loads(text)["markups"]:
        unit = markup.get("coordinateUnits", "mm")
        mm_per_unit = get_mm_per_unit(unit if isinstance(unit, str) else unit[0], label)
        lps_factors = mm_per_unit * get_lps_signs(markup.get("coordinateSystem", "LPS"), label)
        for number, point in enumerate(markup.get("controlPoints", []), 1):
            if point.get("positionStatus", "defined") != "defined":
                raise _make_unplaced_point_error(label, f"point {number}")
            points.append(np.array(point["position"], float).reshape(3) * lps_factors)
    return points


def _make_unplaced_point_error(label: str, location: str) -> InputError:
    return InputError(f"{label} has a point that is not placed, at {location}. Place it, or delete it from both lists.")


def _parse_table(text: str, label: str, is_fcsv: bool) -> np.ndarray:
    text = text.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")
    limits.check_count(label, text.count("\n") // 2, "pairs of lines", limits.MAX_POINTS)
    whitespace_rows = [(number, line.split()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    rows = max(
        [split_rows(text, "\t"), split_rows(text, ";"), whitespace_rows, split_rows(text, ",")], key=_count_points
    )
    header, body = _split_header_and_body(rows)
    if not body:
        return np.zeros((0, 3))
    # A lone "#" is a comment marker here, not the name of a row number column.
    if header[:1] == ["#"] and len(body[0][1]) <= 3:
        body = [(line_number, ["", *cells]) for line_number, cells in body]
    named_columns = select_columns(find_coordinate_columns(header), label) if header else []
    if named_columns:
        columns = [column.index for column in named_columns]
    elif is_fcsv and len(body[0][1]) > 3:
        # The coordinates follow the label or ID in column 0.
        columns = [1, 2, 3]
    else:
        columns = _infer_coordinate_columns(body, label)
    metadata = _collect_metadata(text.split("\n"), rows, header, body)
    lps_factors = compute_lps_factors(named_columns, "\n".join(metadata), "RAS" if is_fcsv else "LPS", label)
    if not named_columns:
        _check_unknown_header(rows, body, columns, label)
    points = []
    for line_number, cells in body:
        if "defined" in header and cells[header.index("defined") :][:1] == ["0"]:
            raise _make_unplaced_point_error(label, f"line {line_number}")
        values = [cells[column] if column < len(cells) else "" for column in columns]
        has_extra_number = len(cells) > len(header) >= len(columns) and _NUMBER.fullmatch(cells[len(header)])
        if not all(map(_NUMBER.fullmatch, values)) or (has_extra_number and max(columns) == len(header) - 1):
            raise InputError(
                f"{label} has {' '.join(cells)!r:.80} on line {line_number}, where {len(columns)} coordinates are "
                "expected. Correct that line, or comment it out with #."
            )
        points.append([float(value.replace(",", ".")) for value in values])
    return np.array(points) * lps_factors[: len(columns)]


def _collect_metadata(lines: list[str], rows: Rows, header: list[str], body: Rows) -> list[str]:
    """Return the title lines, the comments, and the values of any column that states a unit or coordinate system."""
    body_line_numbers = {line_number for line_number, _ in body}
    metadata = [
        lines[line_number - 1]
        for line_number, cells in rows
        if line_number not in body_line_numbers
        and [cell.lower() for cell in cells] != header
        # Exclude the lines that contain user-defined names.
        and not re.match(r"# *(fiducial list file|name *=)", " ".join(cells), re.IGNORECASE)
    ]
    column_count = max(len(cells) for _, cells in body)
    for index, column_name in enumerate(header):
        # This header cell is a trailing note, not a column name.
        if index >= column_count or re.fullmatch(r"\W*(ras|lps)\W*", column_name):
            metadata.append(f"({column_name})")
        elif match := re.fullmatch(r"(units?)|(coord\w*[ _]?)?(system|space)|coords?|orientation", column_name):
            key = "unit" if match[1] else "coordinate system"
            metadata += {f"{key}: {cell}" for _, cells in body for cell in cells[index : index + 1] if cell}
    return metadata


def _check_unknown_header(rows: Rows, body: Rows, columns: list[int], label: str) -> None:
    """Reject an unrecognized header above `columns`, since it may specify another coordinate system or axis order."""
    line_number, cells = next((row for row in reversed(rows) if row[0] < body[0][0]), (0, [""]))
    column_names = [cells[column] for column in columns if column < len(cells)]
    is_header = len(cells) == len(body[0][1]) and all(column_names) and cells[0] != "#"
    # The row is a comment sentence that contains commas, not a header.
    if cells[0].startswith("#") and any(" " in name.lstrip("# ") for name in column_names):
        return
    if is_header and not all(_GENERIC_COLUMN_NAME.fullmatch(name.lower()) for name in column_names):
        raise InputError(
            f"{label} has the header {', '.join(column_names)!r:.80} on line {line_number}, which names no known "
            "coordinates. Name the columns x, y and z for LPS, or r, a and s for RAS."
        )


def _is_comment_or_summary(cells: list[str]) -> bool:
    """Return whether a row is a comment or a spreadsheet summary row. Error values such as #DIV/0! are neither."""
    return bool(re.fullmatch(r"#(?!n/a$|\S+[!?]$).*|(total|sum|mean|average):?", cells[0], re.IGNORECASE))


def _is_point(cells: list[str]) -> bool:
    return not _is_comment_or_summary(cells) and sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > 1


def _count_points(rows: Rows) -> int:
    return sum(_is_point(cells) and not any(cell.endswith(",") for cell in cells[:3]) for _, cells in rows)


def _split_header_and_body(rows: Rows) -> tuple[list[str], Rows]:
    """Return the header row, which is empty if absent, and the data rows, without title lines and comments."""
    lowercase_rows = [(line_number, [cell.lower() for cell in cells]) for line_number, cells in rows]
    numeric_indices = (
        index for index, (_, cells) in enumerate(rows) if cells[1:] and all(map(_NUMBER.fullmatch, filter(None, cells)))
    )
    first_numeric_index = next(numeric_indices, len(rows))
    header_index = next(
        (index for index in range(first_numeric_index) if find_coordinate_columns(lowercase_rows[index][1])), None
    )
    if header_index is None:
        header, start = (
            [],
            next((index for index in range(first_numeric_index) if _is_point(rows[index][1])), first_numeric_index),
        )
    else:
        header, start = lowercase_rows[header_index][1], header_index
    return header, [
        (line_number, cells)
        for line_number, cells in lowercase_rows[start:]
        if cells != header and not _is_comment_or_summary(cells)
    ]


def _infer_coordinate_columns(body: Rows, label: str) -> list[int]:
    """Return the indices of the coordinate columns of a table without a header."""
    numeric_columns = [[index for index, cell in enumerate(cells) if _NUMBER.fullmatch(cell)] for _, cells in body]
    columns = max(numeric_columns, key=len)
    has_row_numbers = [cells[0] for _, cells in body] in (
        [str(index + start) for index in range(len(body))] for start in (0, 1)
    )
    if len(columns) == 4 and has_row_numbers:
        return columns[1:]
    if len(columns) == 2 and len(body[0][1]) > columns[1] + 1:
        return [*columns, columns[1] + 1]  # a missing or malformed z must not make the points 2D
    if len(columns) > 3:
        line_number = body[numeric_columns.index(columns)][0]
        raise InputError(
            f"{label} has {len(columns)} numbers on line {line_number}, and no header identifies the coordinates. Add "
            "a header that names those columns x, y and z."
        )
    return columns
