"""Reads the cohort file: a CSV table with one row per patient."""

import os
import re
import unicodedata
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from SynthRegLib import limits
from SynthRegLib.cohort.patient import Patient, format_row_label, raise_validation_errors
from SynthRegLib.errors import InputError
from SynthRegLib.formats.delimited_text import read_rows
from SynthRegLib.formats.read_errors import AnyPath, require_existing_path

MAX_ROW_COUNT = 100_000

_REQUIRED_COLUMNS = ("patient", "ct", "mr")
_PATH_COLUMN_LABELS = {"ct": "CT", "mr": "MR", "ct_contours": "CT's contour file", "mr_contours": "MR's contour file"}
_COLUMNS = ("patient", *_PATH_COLUMN_LABELS)
_CONTOUR_WORD = (
    r"contours?|(?:rt)?struct(?:ure)?s?(?:sets?)?|rtss|rs|seg(?:ment(?:ation)?)?s?|masks?|label(?:map)?s?|rois?|"
    r"outlines?|delineations?|annotations?"
)
_CONTOUR_ALIAS = re.compile(rf"(?:(ct|mr)(?:{_CONTOUR_WORD})|(?:{_CONTOUR_WORD})(?:on|of)?(ct|mr))(?:file|path)?s?")
_NULL_VALUES = {"", "-", "na", "n/a", "#n/a", "none", "null"}


def read_cohort(path: AnyPath) -> list[Patient]:
    """Return the patients listed in `path` without opening their files. One `InputError` lists all invalid rows."""
    rows = read_rows(path, "cohort")
    limits.check_count(f"The cohort {path}", len(rows), "rows", MAX_ROW_COUNT)
    header_index = _find_header_index(rows, path)
    (header_number, titles), data_rows = rows[header_index], rows[header_index + 1 :]
    columns = [_normalize_column_name(title) for title in titles]
    directory = Path(path).absolute().parent
    for header_problems in (
        _find_header_problems(titles, columns),
        _find_ignored_contour_columns(titles, columns, [cells for _, cells in data_rows], directory),
    ):
        raise_validation_errors(path, (f"Row {header_number}: {problem}" for problem in header_problems))

    patients, problems = [], []
    first_row_numbers: dict[str, int] = {}
    for number, cells in data_rows:
        if [_normalize_column_name(cell) for cell in cells] == columns:
            # Skip a header row that is repeated because two tables were concatenated.
            continue
        values = dict(zip(columns, cells, strict=False))
        name = values.get("patient", "")
        paths = {column: _resolve_path(values.get(column, ""), directory) for column in _PATH_COLUMN_LABELS}
        row_problems = list(_find_path_problems(paths))
        if not name:
            row_problems.insert(0, "The patient name is missing. Fill in the patient column.")
        elif (first := first_row_numbers.setdefault(unicodedata.normalize("NFC", name).casefold(), number)) != number:
            row_problems.insert(0, f"Row {first} has the same name. Give each row a unique patient name.")
        if any(cells[len(columns) :]):
            row_problems = ["The row has more cells than the header. Quote any cell that contains the delimiter."]
        problems += [f"{format_row_label(number, name)}: {problem}" for problem in row_problems]
        if (ct := paths["ct"]) and (mr := paths["mr"]):
            patients.append(Patient(number, name, ct, mr, paths["ct_contours"], paths["mr_contours"]))
    raise_validation_errors(path, problems)
    if not patients:
        raise InputError(f"The cohort {path} lists no patient. Add one row per patient below the header.")
    return patients


def _normalize_column_name(title: str) -> str:
    """Return `title` in snake case, with `mri` mapped to `mr` and aliases such as `MR mask` to `mr_contours`."""
    column = "_".join(re.findall(r"[^\W_]+", title[:100].casefold())).replace("mri", "mr")
    alias = _CONTOUR_ALIAS.fullmatch(column.replace("_", ""))
    return f"{alias[1] or alias[2]}_contours" if alias else column


def _find_header_index(rows: list[tuple[int, list[str]]], path: AnyPath) -> int:
    """Return the index of the first row with the most known column names. Title and comment rows may precede it."""
    match_counts = [len(set(map(_normalize_column_name, cells)).intersection(_COLUMNS)) for _, cells in rows]
    if max(match_counts, default=0) < 2:
        raise InputError(
            f"The cohort {path} has no header row. Add one above the patients, with the columns "
            f"{', '.join(_COLUMNS)}. The last two are optional."
        )
    return match_counts.index(max(match_counts))


def _find_header_problems(titles: list[str], columns: list[str]) -> Iterator[str]:
    """Yield a message for each duplicate, missing or misspelt column. A misspelt column's data would be lost."""
    extra_titles = {column: title for column, title in zip(columns, titles, strict=True) if column not in _COLUMNS}
    for column in _COLUMNS:
        if columns.count(column) > 1:
            duplicates = ", ".join(repr(title) for title in titles if _normalize_column_name(title) == column)
            yield f"The column {column!r} appears {columns.count(column)} times, as {duplicates:.200}. Keep one."
        elif column not in columns:
            if matches := get_close_matches(column, extra_titles, n=1, cutoff=0.7):
                yield f"There is no column {column!r}. If {extra_titles[matches[0]][:80]!r} is misspelt, rename it."
            elif column in _REQUIRED_COLUMNS:
                yield f"There is no column {column!r}. Add it."


def _find_ignored_contour_columns(
    titles: list[str], columns: list[str], rows: list[list[str]], directory: Path
) -> Iterator[str]:
    """Yield a message for each extra column that appears to list contour files while a contour column is missing."""
    missing = [column for column in ("ct_contours", "mr_contours") if column not in columns]
    for index, (title, column) in enumerate(zip(titles, columns, strict=True)):
        if column in _COLUMNS or not missing:
            continue
        cells = [cell for row in rows[:100] for cell in row[index : index + 1] if cell.casefold() not in _NULL_VALUES]
        file_names = [
            Path(cell.replace("\\", "/")).name
            for cell in cells
            if re.search(r"\.(dcm|nii|gz|nrrd|mh[ad])$", cell, re.IGNORECASE)
            or os.path.exists(directory / cell.replace("\\", "/"))  # noqa: PTH110, as it never raises on invalid paths
        ]
        words = re.findall(r"[a-z]+", " ".join([re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title), *file_names]).lower())
        if file_names and any(re.fullmatch(rf"(?:ct|mri?)?(?:{_CONTOUR_WORD}|[cgp]tv)", word) for word in words):
            yield (
                f"The column {title[:80]!r} appears to list contour files, and would be ignored. "
                f"Rename it to {' or '.join(missing)}, or remove it."
            )


def _resolve_path(cell: str, directory: Path) -> Path | None:
    """Return the path in `cell`, if any. A backslash is always a separator, so that Windows paths work on Linux."""
    return None if cell.casefold() in _NULL_VALUES else directory / cell.replace("\\", "/")


def _find_path_problems(paths: dict[str, Path | None]) -> Iterator[str]:
    for column, path in paths.items():
        if path:
            try:
                require_existing_path(path, _PATH_COLUMN_LABELS[column])
            except InputError as error:
                yield "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(error))
        elif column in _REQUIRED_COLUMNS:
            yield f"The row has no {_PATH_COLUMN_LABELS[column]}. Fill in the {column} column."
    if paths["ct"] and paths["ct"] == paths["mr"]:
        yield "The ct and mr cells have the same path. List separate files or directories, or one file of each series."
