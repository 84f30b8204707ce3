"""The section for sign-off and export."""

from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import qt

from SynthRegLib.errors import InputError
from SynthRegLib.qa.signoff import DIAGNOSIS_ONLY_LEVEL, LEVEL_DEFINITIONS, LEVELS, get_sign_off_status
from SynthRegLib.qa.verdict import COLORS
from SynthRegSlicer import application_api
from SynthRegSlicer.panel import widgets


def describe_sign_off(review: dict[str, Any]) -> tuple[str, str]:
    """Return the sentence and the key of `COLORS` for a valid sign-off."""
    accepted, level = review["accepted"], review["level"]
    decision = "Accepted" if accepted else "Rejected"
    if accepted and level == DIAGNOSIS_ONLY_LEVEL:
        decision += " for diagnosis only, not for planning,"
    text = f"{decision} by {review['reviewer']} on {review['date']}, at level {level}."
    return text, get_sign_off_status(accepted, level)


class ExportSection(widgets.Section):
    def __init__(self, panel: Any) -> None:
        super().__init__(panel, "Sign off and export", collapsed=True)
        self.reviewer, self.comment, self.sign_off_label = qt.QLineEdit(), qt.QLineEdit(), widgets.create_label()
        levels = [("", "Choose"), *((str(number), f"{number}: {text}") for number, text in enumerate(LEVELS))]
        self.level, self.level_definition = self.create_combo_box(levels, lambda: None), widgets.create_label()
        for index, definition in enumerate(LEVEL_DEFINITIONS, start=1):
            self.level.setItemData(index, definition, qt.Qt.ToolTipRole)
        self.accept_button = self.create_button("Accept", partial(self._record_sign_off, True))
        self.reject_button = self.create_button("Reject", partial(self._record_sign_off, False))
        self.option_boxes = {
            "dicom_seg": qt.QCheckBox("Also DICOM SEG"),
            "dicom_synthetic_ct": qt.QCheckBox("Also the synthetic CT as DICOM (never for dose)"),
            "show_patient": qt.QCheckBox("Name the patient in the report"),
        }
        self.export_button = self.create_button("Export contours, DICOM and report…", self._export_result)
        self.form.addRow("Reviewer", self.reviewer)
        self.form.addRow("Accuracy (TG-132)", self.level)
        self.form.addRow(self.level_definition)
        self.form.addRow("Comment", self.comment)
        for widget in (
            widgets.create_row(self.accept_button, self.reject_button),
            self.sign_off_label,
            *self.option_boxes.values(),
            self.export_button,
        ):
            self.form.addRow(widget)

    def update(self) -> None:
        result = self.panel.result
        level = self.level.currentData
        widgets.set_message(self.level_definition, LEVEL_DEFINITIONS[int(level)] if level else "")
        if not (review := result.sign_off):
            widgets.set_message(self.sign_off_label, "Not signed off.")
        elif review["void"]:
            text = f"The sign-off by {review['reviewer']} is void: the transform or a contour has changed since."
            widgets.set_message(self.sign_off_label, text, COLORS["review"])
        else:
            text, status = describe_sign_off(review)
            widgets.set_message(self.sign_off_label, f"{text} {LEVEL_DEFINITIONS[review['level']]}", COLORS[status])
        for button in (self.accept_button, self.reject_button):
            widgets.set_disabled_reason(
                button, self.job_runner.busy_reason, "Any later change of the transform or of a contour voids it."
            )
        widgets.set_disabled_reason(
            self.export_button, self.job_runner.busy_reason, "Writes a new directory that includes your contour edits."
        )

    def _record_sign_off(self, accepted: bool) -> None:
        if not self.level.currentData:
            raise InputError("A sign-off needs an accuracy level. Choose one.")
        level = int(self.level.currentData)
        self.logic.sign_off(self.panel.result, self.reviewer.text, accepted, level, self.comment.text)
        self.level.currentIndex, self.comment.text = 0, ""

    def _export_result(self) -> None:
        if not (parent_directory := application_api.choose_directory("The parent directory of the export")):
            return
        output_directory = next(
            path for number in count(1) if not (path := Path(parent_directory, f"SynthReg export {number}")).exists()
        )

        def on_exported(notes: list[str]) -> None:
            self.job_runner.set_message(
                " ".join([f"Exported to {output_directory}.", *notes]), COLORS["review" if notes else "pass"]
            )
            application_api.open_file(str(output_directory / "report.html"))

        options = {name: box.checked for name, box in self.option_boxes.items()}
        self.job_runner.start_job(
            self.logic.export, self.panel.result, output_directory, on_success=on_exported, **options
        )
