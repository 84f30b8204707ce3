"""Reads delimited text, as exported from a spreadsheet or typed by hand."""

import csv
import io
from pathlib import Path

from SynthRegLib import limits
from SynthRegLib.errors import InputError
from SynthRegLib.formats.read_errors import AnyPath, require_existing_path, translate_read_errors


def read_text(path: Path, label: str, errors: str = "strict") -> str:
    """Return the contents of a UTF-8 file without its byte order mark. `errors` is the codec's error handler."""
    with translate_read_errors(label):
        limits.check_count(label, path.stat().st_size, "bytes", limits.MAX_TEXT_BYTES)
        try:
            text = path.read_text("utf-8-sig", errors)
        except UnicodeDecodeError:
            text = "\0"
    if "\0" in text:
        raise InputError(f"{label} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    return text


def split_rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Return the line number and the stripped cells of each non-empty row of `text`."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    return [(line_number, cells) for line_number, cells in rows if any(cells)]


def read_rows(source: AnyPath, description: str = "table") -> list[tuple[int, list[str]]]:
    """Return the rows of `source`, split at whichever of tab, semicolon and comma splits the most rows."""
    path, label = require_existing_path(source, description)
    text = read_text(path, label)
    with translate_read_errors(label):
        return max(
            (split_rows(text, delimiter) for delimiter in "\t;,"), key=lambda rows: sum(len(row) > 1 for _, row in rows)
        )
