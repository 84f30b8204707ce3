"""The section that refines a result with point constraints (pins) or contour constraints (guides)."""

from functools import partial
from typing import Any

from SynthRegSlicer.panel import widgets
from SynthRegSlicer.scene import markups


class RefinementSection(widgets.Section):
    def __init__(self, panel: Any) -> None:
        super().__init__(panel, "Correct", collapsed=True)
        self.ct_pin_button = self.create_button("1. Pin on the CT (left)", partial(self._place_pin, 0))
        self.mr_pin_button = self.create_button("2. Pin on the MR (right)", partial(self._place_pin, 1))
        self.guide_box = self.create_combo_box((), lambda: None)
        self.refine_button, self.undo_button = (
            self.create_button("Refine", self._refine_result),
            self.create_button("Undo", self._undo_refinement),
        )
        self.pin_count_label = widgets.create_label()
        self.form.addRow(
            widgets.create_label(
                "To correct a local error, pin the same anatomical point on both scans and press Refine."
            )
        )
        self.form.addRow(widgets.create_row(self.ct_pin_button, self.mr_pin_button))
        self.form.addRow(self.pin_count_label)
        self.form.addRow("Or match a contour to the CT's", self.guide_box)
        self.form.addRow(widgets.create_row(self.refine_button, self.undo_button))

    def update(self) -> None:
        result, busy_reason = self.panel.result, self.job_runner.busy_reason
        ct_pin_count, mr_pin_count = (
            node.GetNumberOfDefinedControlPoints() if node else 0 for node in (result.ct_pins, result.mr_pins)
        )
        applied_pin_count = len(result.constraints["pins"][0])
        widgets.set_message(
            self.pin_count_label,
            f"Pins: {ct_pin_count} on the CT, {mr_pin_count} on the MR. In use: {applied_pin_count}."
            * bool(ct_pin_count + mr_pin_count + applied_pin_count),
        )
        paired_names = dict.fromkeys(row["structure"] for row in result.rows if row["reference"])
        widgets.set_items(self.guide_box, [("", "None"), *((name, name) for name in paired_names)])
        widgets.set_disabled_reason(
            self.guide_box, "" if paired_names else "No contour is paired with one that was drawn on the CT."
        )
        widgets.set_disabled_reason(
            self.ct_pin_button,
            busy_reason or "Pin the corresponding point on the MR first." * (ct_pin_count > mr_pin_count),
        )
        widgets.set_disabled_reason(
            self.mr_pin_button,
            busy_reason or "Pin the corresponding point on the CT first." * (mr_pin_count > ct_pin_count),
        )
        unpaired_reason = "Each pin on the CT needs a corresponding pin on the MR." * (ct_pin_count != mr_pin_count)
        no_constraint_reason = (
            "" if ct_pin_count or self.guide_box.currentData else "Place a pair of pins, or choose a contour."
        )
        widgets.set_disabled_reason(
            self.refine_button,
            busy_reason or unpaired_reason or no_constraint_reason,
            "Starts from the current result.",
        )
        widgets.set_disabled_reason(
            self.undo_button, busy_reason or ("" if result.undo_stack else "There is no refinement to undo.")
        )

    def _place_pin(self, list_index: int) -> None:
        points = self.logic.pins(self.panel.result)[list_index]
        self.panel.review.show_view("side_by_side")
        markups.start_point_placement(points)

    def _refine_result(self) -> None:
        guides = [self.guide_box.currentData] if self.guide_box.currentData else []
        self.guide_box.currentIndex = 0
        self.job_runner.start_job(
            self.logic.refine, self.panel.result, guides=guides, on_success=self.panel.review.refresh_view
        )

    def _undo_refinement(self) -> None:
        self.job_runner.start_job(self.logic.undo, self.panel.result, on_success=self.panel.review.refresh_view)
