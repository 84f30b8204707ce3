"""Prints a registration result to the terminal."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from SynthRegLib.cli.console import print_line, print_table, print_to_stderr
from SynthRegLib.qa.columns import get_headings

if TYPE_CHECKING:
    from SynthRegLib.result import Result


def print_result(result: Result, output_directory: Path | None) -> None:
    contour_rows = [row for row in result.metrics if row["reference"] is not None]
    point_rows = [row for row in result.metrics if row["kind"] != "contour"]
    for rows, keys in (
        (contour_rows, ("dice", "mean_surface_mm", "hd95_mm", "hausdorff_mm")),
        (point_rows, ("tre_mean_mm", "tre_sd_mm", "tre_max_mm", "angular_error_deg")),
    ):
        annotated_rows = [
            row | {"structure": row["structure"] + " (not independent)" * (not row["independent"])} for row in rows
        ]
        if rows:
            print_table(annotated_rows, get_headings("structure", "stage", *keys))
    trust = result.trust
    roles = [*(segment.role or "none" for segment in result.drawn), ""]
    verdict_rows = [
        vars(verdict) | {"role": role} for verdict, role in zip([*trust.structures, trust.region], roles, strict=True)
    ]
    print_table(verdict_rows, get_headings("structure", "role") | {"verdict": "Verdict", "reason": "Reason"})
    notes = [f"{row['structure']}: {row['note']}" for row in contour_rows if row["stage"] == "after" and row["note"]]
    for note in (*notes, *result.notes):
        print_to_stderr(f"Note: {note}")
    print_line(f"Verdict: {trust.verdict.upper()}. Registered in {result.record.seconds:.1f} s.")
    if output_directory:
        print_line(f"Report: {output_directory / 'report.html'}")
