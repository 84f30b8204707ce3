"""The section that displays the QA verdict, the view buttons and the metrics."""

from functools import partial
from typing import Any

import qt

from SynthRegLib.qa.verdict import COLORS
from SynthRegSlicer import application_api
from SynthRegSlicer.panel import widgets
from SynthRegSlicer.panel.export import describe_sign_off
from SynthRegSlicer.panel.metrics import MetricsTable
from SynthRegSlicer.views import slices, view_modes

_FLICKER_INTERVAL_MS = 500
_BUTTONS_PER_ROW = 3
_HEADLINES = {"pass": "Passed automatic QA", "review": "Review closely", "fail": "Do not use as it is"}
_CONTOUR_LEGEND = "Thick coloured contours were propagated from the MR."


class ReviewSection(widgets.Section):
    def __init__(self, panel: Any) -> None:
        super().__init__(panel, "Result")
        self.result_box = self.create_combo_box((), self._select_result)
        self.verdict, self.notes, self.legend, self.detail = (widgets.create_label() for _ in range(4))
        self.view_buttons, grid = {}, qt.QGridLayout()
        grid.setSpacing(2)
        for index, (view, (title, _)) in enumerate(view_modes.VIEWS.items()):
            self.view_buttons[view] = self.create_button(title, partial(self.show_view, view))
            self.view_buttons[view].checkable = True
            grid.addWidget(self.view_buttons[view], *divmod(index, _BUTTONS_PER_ROW))
        self.table = MetricsTable(lambda row: self.job_runner.run_action(partial(self._jump_to_row, row)))
        self.export_button = self.create_button("Save the table as CSV…", self._export_metrics)
        self.flicker_timer, self._is_mr_visible = qt.QTimer(), True
        self.flicker_timer.connect("timeout()", self._toggle_flicker)
        self.form.addRow("Showing", self.result_box)
        for widget in (self.verdict, self.notes, grid, self.legend, self.table.widget, self.detail, self.export_button):
            self.form.addRow(widget)

    def show_view(self, view: str) -> None:
        result = self.panel.result
        view = "side_by_side" if view_modes.explain_unavailable_view(result, view) else view
        self.flicker_timer.stop()
        self.logic.show(result, view)
        self.panel.settings.view = view
        if view == "flicker":
            self.flicker_timer.start(_FLICKER_INTERVAL_MS)

    def refresh_view(self, _: Any = None) -> None:
        self.show_view(self.panel.settings.view)

    def update(self) -> None:
        result, current_view = self.panel.result, self.panel.settings.view
        widgets.set_items(
            self.result_box,
            [(candidate.node.GetID(), candidate.title) for candidate in self.logic.results()],
            result.node.GetID(),
        )
        if staleness_reason := result.staleness_reason:
            widgets.set_message(self.verdict, staleness_reason, COLORS["not assessed"])
        else:
            status = result.trust["verdict"]
            text = f"{_HEADLINES.get(status, 'Not assessed')}. {result.trust['reason']}"
            if (review := result.sign_off) and not review["void"]:
                decision, review_status = describe_sign_off(review)
                if review_status != "pass":  # the sign-off section is collapsed by default
                    text, status = f"{decision} Automatic QA: {text}", "fail" if status == "fail" else review_status
            widgets.set_message(self.verdict, text, COLORS[status])
        widgets.set_message(self.notes, "\n".join(result.notes))
        for view, button in self.view_buttons.items():
            button.checked = view == current_view
            widgets.set_disabled_reason(
                button, view_modes.explain_unavailable_view(result, view), view_modes.VIEWS[view][1]
            )
        contour_legend = f" {_CONTOUR_LEGEND}{' Thin white ones were drawn on the CT.' * bool(result.reference)}"
        shows_contours = result.contours and current_view in ("side_by_side", "blend", "flicker", "rigid", "original")
        self.legend.text = view_modes.VIEWS[current_view][1] + (contour_legend if shows_contours else "")
        self.table.set_result(result)
        widgets.set_message(self.detail, self.table.describe_selection())
        widgets.set_disabled_reason(
            self.export_button, self.job_runner.busy_reason, "All metrics, for each structure and stage."
        )

    def _select_result(self) -> None:
        self.panel.settings.result = next(
            candidate.node
            for candidate in self.logic.results()
            if candidate.node.GetID() == self.result_box.currentData
        )
        self.refresh_view()

    def _jump_to_row(self, row: dict[str, Any]) -> None:
        view_modes.jump_to_row(self.panel.result, row)

    def _toggle_flicker(self) -> None:
        self._is_mr_visible = not self._is_mr_visible
        slices.set_foreground_opacity(float(self._is_mr_visible))

    def _export_metrics(self) -> None:
        if path := application_api.choose_new_file("Save the table as", "metrics.csv", "CSV (*.csv)"):
            self.job_runner.start_job(
                self.logic.export_metrics,
                self.panel.result,
                path,
                on_success=lambda _: self.job_runner.set_message(f"Saved {path}."),
            )
