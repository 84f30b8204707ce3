"""CSV output for spreadsheets: UTF-8 with a byte order mark, and with formula-like text escaped."""

import csv
import unicodedata
from collections.abc import Iterable, Mapping
from os import PathLike

from SynthRegLib.formats.atomic import write_file_atomically


def write_csv(
    path: str | PathLike[str], rows: Iterable[Mapping[str, object]], columns: Iterable[str] | None = None
) -> None:
    """Write `rows` to `path`. `columns` selects the keys, by default all keys of all rows. None is an empty cell."""
    table = list(rows)
    keys = list(columns or dict.fromkeys(key for row in table for key in row))
    with (
        write_file_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        # Quoting keeps a string in one cell in locales where the spreadsheet also splits at semicolons.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(
            [[_format_cell(key) for key in keys], *([_format_cell(row.get(key)) for key in keys] for row in table)]
        )


def _format_cell(value: object) -> object:
    if isinstance(value, list | tuple):
        return f"({', '.join(f'{element:.6g}' if isinstance(element, float) else str(element) for element in value)})"
    if isinstance(value, str) and unicodedata.normalize("NFKC", value).lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
