"""Terminal output. Results go to standard output, and progress and notes go to standard error."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from SynthRegLib.progress import Progress
from SynthRegLib.qa.verdict import COLORS

# Markup is disabled, so that a structure name such as "[bold]" is printed literally.
_stdout = Console(markup=False, highlight=False, emoji=False)
_stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)
_REDIRECTED_OUTPUT_WIDTH = 200


def print_line(text: str) -> None:
    _stdout.print(_sanitize_text(text, _stdout), soft_wrap=True)


def print_to_stderr(text: str) -> None:
    _stderr.print(_sanitize_text(text, _stderr), soft_wrap=True)


@contextmanager
def show_progress_bar() -> Iterator[Progress]:
    """Yield a progress callback. It draws a bar only if standard error is a terminal."""
    from rich import progress

    stage_column = progress.TextColumn("{task.description:<24}", markup=False)
    columns = stage_column, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=_stderr, transient=True, disable=not _stderr.is_terminal) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda stage, fraction: bar.update(task, description=_sanitize_text(stage, _stderr), completed=fraction)


def print_table(rows: Iterable[Mapping[str, object]], headings: Mapping[str, str], title: str = "") -> None:
    """Print `rows` with one column for each item of `headings`, which maps row keys to column headings."""
    from rich import box
    from rich.table import Table

    rows = list(rows)
    table = Table(title=title or None, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for key, heading in headings.items():
        is_numeric = any(isinstance(row.get(key), float) for row in rows)
        table.add_column(heading, justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_format_cell(key, row.get(key)) for key in headings))
    (_stdout if _stdout.is_terminal else Console(width=_REDIRECTED_OUTPUT_WIDTH, markup=False, emoji=False)).print(
        table
    )


def _format_cell(key: str, value: object) -> Text:
    if isinstance(value, float):
        return Text(f"{value:z.{3 if 'dice' in key else 2}f}")
    style = f"bold {COLORS[str(value)]}" if key == "verdict" and value in COLORS else ""
    return Text("n/a" if value is None else _sanitize_text(str(value), _stdout), style)


def _sanitize_text(text: str, console: Console) -> str:
    """Replace the terminal control characters in `text`, and the characters that `console` cannot encode."""
    return (
        re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text).encode(console.encoding, "replace").decode(console.encoding)
    )
