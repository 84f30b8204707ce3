"""The section for contour editing, manual contour pairing and additional MR series."""

from typing import Any

from SynthRegSlicer import application_api, contour_editing, input_selection
from SynthRegSlicer.panel import widgets
from SynthRegSlicer.scene import nodes
from SynthRegSlicer.scene.transforms import Node
from SynthRegSlicer.views import view_modes


class ContourSection(widgets.Section):
    def __init__(self, panel: Any) -> None:
        super().__init__(panel, "Contour", collapsed=True)
        self.draw_on_mr_button, self.edit_on_ct_button = (
            self.create_button("Draw on the MR", self._edit_mr_contours),
            self.create_button("Edit on the CT", self._edit_ct_contours),
        )
        self.edited_label = widgets.create_label()
        self.contour_box, self.reference_box = (
            self.create_combo_box((), lambda: None),
            self.create_combo_box((), self._pair_contours),
        )
        self.series = panel.create_node_selector("series", nodes.VOLUME, "ADC, diffusion…")
        self.warp_button = self.create_button("Warp onto the CT", self._warp_series)
        self.form.addRow(widgets.create_row(self.draw_on_mr_button, self.edit_on_ct_button))
        self.form.addRow(self.edited_label)
        self.form.addRow(
            "Compare", widgets.create_row(self.contour_box, widgets.create_label("with the CT's"), self.reference_box)
        )
        self.form.addRow("Other MR series", widgets.create_row(self.series, self.warp_button))

    def update(self) -> None:
        result, busy_reason = self.panel.result, self.job_runner.busy_reason
        unavailable_reason = view_modes.explain_unavailable_view(result, "original")
        widgets.set_disabled_reason(
            self.draw_on_mr_button,
            busy_reason or unavailable_reason,
            "Opens the Segment Editor. Edits propagate to the CT.",
        )
        no_contours_reason = "" if result.contours else "There is no contour on the CT yet."
        widgets.set_disabled_reason(
            self.edit_on_ct_button,
            busy_reason or unavailable_reason or no_contours_reason,
            "A contour that you edit on the CT is never overwritten.",
        )
        text = f"Edited on the CT, and no longer propagated from the MR: {', '.join(result.edited)}."
        widgets.set_message(self.edited_label, text if result.edited else "")
        reference_names = {row["structure"]: row["reference"] for row in result.rows if row["kind"] == "contour"}
        widgets.set_items(self.contour_box, [(name, name) for name in reference_names])
        reference_items = [
            ("", "None"),
            *((name, name) for name in dict.fromkeys(input_selection.list_segment_names(result.reference))),
        ]
        widgets.set_items(self.reference_box, reference_items, reference_names.get(self.contour_box.currentData) or "")
        for box in (self.contour_box, self.reference_box):
            widgets.set_disabled_reason(
                box, busy_reason or no_contours_reason or ("" if result.reference else "No CT contours were chosen.")
            )
        series = self.panel.settings.series
        no_series_reason = "" if series and series is not result.ct else "Choose a series from the MR's session."
        widgets.set_disabled_reason(
            self.warp_button, busy_reason or no_series_reason, "Applies the MR's transform, with no new registration."
        )

    def _edit_mr_contours(self) -> None:
        result = self.panel.result
        self._open_editor(self.logic.contours_on_mr(result), result.mr, "original")

    def _edit_ct_contours(self) -> None:
        result = self.panel.result
        self._open_editor(result.contours, result.ct, "side_by_side")

    def _open_editor(self, segmentation: Node, volume: Node, view: str) -> None:
        """Open the Segment Editor, then set `view`: on entry, the editor displays the first segmentation's volume."""
        contour_editing.check_segmentation_paintable(self.panel.result, segmentation, volume)
        application_api.edit_segments(segmentation, volume)
        self.panel.review.show_view(view)

    def _pair_contours(self) -> None:
        self.job_runner.start_job(
            self.logic.pair, self.panel.result, {self.contour_box.currentData: self.reference_box.currentData or None}
        )

    def _warp_series(self) -> None:
        result = self.panel.result
        self.job_runner.start_job(
            self.logic.carry,
            result,
            self.panel.settings.series,
            on_success=lambda node: view_modes.show_series(result, node),
        )
