"""Writes metrics to table nodes."""

from math import nan
from typing import Any

import slicer
import vtk

from SynthRegLib.qa.columns import COLUMNS
from SynthRegSlicer.scene.transforms import Node

_STRING_COLUMNS = ("structure", "stage", "kind", "role", "reference", "cut", "independent", "note")
_EXCLUDED_COLUMNS = ("segment", "worst_point")


def write_rows(node: Node, rows: list[dict[str, Any]]) -> None:
    """Replace the contents of `node` with `rows`. A missing metric is NaN, with the reason in the `note` column."""
    with slicer.util.NodeModify(node):
        node.RemoveAllColumns()
        node.GetTable().Initialize()
        for key in (key for key in COLUMNS if key not in _EXCLUDED_COLUMNS):
            column = vtk.vtkStringArray() if key in _STRING_COLUMNS else vtk.vtkDoubleArray()
            column.SetName(key)
            for row in rows:
                if key in _STRING_COLUMNS:
                    column.InsertNextValue("" if row[key] is None else str(row[key]))
                else:
                    column.InsertNextValue(nan if row[key] is None else row[key])
            node.GetTable().AddColumn(column)
            node.SetColumnTitle(key, COLUMNS[key])
        node.SetUseColumnTitleAsColumnHeader(True)
        node.SetLocked(True)
