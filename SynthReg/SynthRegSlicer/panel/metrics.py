"""The metrics table: one row per structure, with its values before and after registration."""

from collections.abc import Callable
from typing import Any

import qt

from SynthRegLib.qa.verdict import COLORS
from SynthRegSlicer.result import Result

# Maps each metric key to (column heading, decimal places).
_METRIC_COLUMNS = {
    "dice": ("Dice", 2),
    # MSD is the mean surface distance.
    "mean_surface_mm": ("MSD\n(mm)", 1),
    "hd95_mm": ("HD95\n(mm)", 1),
    "tre_mean_mm": ("TRE\n(mm)", 1),
    "volume_ml": ("Volume\n(mL)", 2),
}
_MAX_VISIBLE_ROWS = 8


class MetricsTable:
    def __init__(self, on_row_clicked: Callable[[dict[str, Any]], None]) -> None:
        self._rows: list[dict[str, Any]] = []
        self._verdicts: list[dict[str, Any] | None] = []
        self._displayed_data: Any = None
        self.widget = table = qt.QTableWidget()
        # QFormLayout clips the table unless it adjusts to its contents.
        table.sizeAdjustPolicy = qt.QAbstractScrollArea.AdjustToContents
        table.editTriggers = qt.QAbstractItemView.NoEditTriggers
        table.selectionBehavior = qt.QAbstractItemView.SelectRows
        table.selectionMode = qt.QAbstractItemView.SingleSelection
        table.verticalHeader().hide()
        table.connect("cellClicked(int,int)", lambda row, _: on_row_clicked(self._rows[row]))

    def set_result(self, result: Result) -> None:
        rows, trust, table = result.rows, result.trust, self.widget
        if self._displayed_data == (rows, trust):
            return
        self._displayed_data = rows, trust
        before, self._rows = ([row for row in rows if row["stage"] == stage] for stage in ("before", "after"))
        self._verdicts = [None if row["segment"] is None else trust["structures"][row["segment"]] for row in self._rows]
        keys = [key for key in _METRIC_COLUMNS if any(row[key] is not None for row in self._rows)]
        table.rowCount, table.columnCount = len(self._rows), 2 + len(keys)
        table.setHorizontalHeaderLabels(["Structure", "Verdict", *(_METRIC_COLUMNS[key][0] for key in keys)])
        for row_index, (before_row, after_row, verdict) in enumerate(
            zip(before, self._rows, self._verdicts, strict=True)
        ):
            name = after_row["structure"] + " *" * (not after_row["independent"]) + " (cut)" * after_row["cut"]
            texts = [
                name,
                verdict["verdict"] if verdict else "",
                *(_format_change(before_row, after_row, key) for key in keys),
            ]
            for column, text in enumerate(texts):
                item = qt.QTableWidgetItem(text)
                if column == 1 and verdict:
                    item.setBackground(qt.QBrush(qt.QColor(COLORS[verdict["verdict"]])))
                    item.setForeground(qt.QBrush(qt.QColor("white")))
                table.setItem(row_index, column, item)
        table.resizeColumnsToContents()
        table.resizeRowsToContents()
        # The header needs two extra rows, and the scroll bar needs one.
        height_in_rows = min(len(self._rows), _MAX_VISIBLE_ROWS) + 3
        table.setFixedHeight(height_in_rows * table.rowHeight(0))
        table.visible = bool(self._rows)

    def describe_selection(self) -> str:
        """Return the QA reason and note of the selected row, or else the table's legend."""
        row_index = self.widget.currentRow()
        footnotes = " A cut contour is truncated by the edge of a scan." * any(row["cut"] for row in self._rows) + (
            " * Not independent: it constrained the registration." * any(not row["independent"] for row in self._rows)
        )
        if not 0 <= row_index < len(self._rows):
            return (
                f"Before → after registration. Click a row to go to its worst point.{footnotes}" if self._rows else ""
            )
        row, verdict = self._rows[row_index], self._verdicts[row_index]
        reasons = [verdict and verdict["reason"], row["reference"] and row["note"]]
        text = " ".join([f"{row['structure']}:", *filter(None, reasons)]) if any(reasons) else ""
        return (text + footnotes).strip()


def _format_change(before: dict[str, Any], after: dict[str, Any], key: str) -> str:
    if after[key] is None:
        return ""
    return " → ".join(
        "n/a" if row[key] is None else f"{row[key]:.{_METRIC_COLUMNS[key][1]}f}" for row in (before, after)
    )
