"""The section that selects the inputs and starts the registration."""

from typing import Any

import qt
import slicer

from SynthRegSlicer import application_api, input_selection, ownership
from SynthRegSlicer.demo import Demo
from SynthRegSlicer.panel import widgets
from SynthRegSlicer.result import Result
from SynthRegSlicer.scene import nodes
from SynthRegSlicer.views import view_modes


class ScansSection(widgets.Section):
    def __init__(self, panel: Any) -> None:
        super().__init__(panel, "Scans")
        self._known_volumes: list[Any] = []
        self._override_scope: object = None
        self.demo_button = self.create_button(
            "Demo patient", lambda: self.job_runner.start_job(self.logic.load_demo, on_success=self._select_demo_nodes)
        )
        load_buttons = (
            self.create_button("Load DICOM…", application_api.load_dicom),
            self.create_button("Load files…", application_api.load_data),
        )
        self.patient_override_box = qt.QCheckBox("These are two different patients: register them anyway")
        self.patient_override_box.connect("clicked()", panel.update)
        self.ct = panel.create_node_selector("ct", nodes.VOLUME, "Choose the planning CT")
        self.mr = panel.create_node_selector("mr", nodes.VOLUME, "Choose the MR")
        self.contours = panel.create_node_selector(
            "contours", nodes.SEGMENTATION, "None: draw them later", self._on_contours_changed
        )
        self.reference = panel.create_node_selector("reference", nodes.SEGMENTATION, "None")
        self.reference.toolTip = "Contours drawn on the CT, if there are any. They affect only the metrics."
        self.roles_label, self.disabled_reason_label = widgets.create_label(), widgets.create_label()
        self.register_button = self.create_button("Register", self._start_registration)
        self.register_button.styleSheet = "font-weight: bold; padding: 7px;"
        self.form.addRow(widgets.create_row(*load_buttons, self.demo_button))
        self.form.addRow("CT", self.ct)
        self.form.addRow("MR", self.mr)
        self.form.addRow("MR contours", self.contours)
        self.form.addRow("CT contours, to compare", self.reference)
        self.form.addRow(self.roles_label)
        self.form.addRow(self.patient_override_box)

    def select_default_scans(self) -> None:
        """Fill an empty CT or MR selection when a volume is added, but not merely because the user cleared it."""
        volume_nodes, settings = slicer.util.getNodesByClass(nodes.VOLUME), self.panel.settings
        new_volumes = [
            node for node in volume_nodes if node not in self._known_volumes and not node.GetHideFromEditors()
        ]
        self._known_volumes = [node for node in volume_nodes if node.GetImageData()]
        if new_volumes and not (settings.ct and settings.mr):
            ct, mr = self.logic.guess_scans()
            settings.ct = settings.ct or (ct if ct is not settings.mr else None)
            settings.mr = settings.mr or (mr if mr is not settings.ct else None)

    def update(self) -> None:
        settings = self.panel.settings
        conflicts = self._update_patient_override()
        reasons = {
            "Press Set up first.": self.panel.setup.is_required,
            "Load a CT and an MR and choose them above, or try the demo patient.": not (settings.ct or settings.mr),
            "Choose the CT.": not settings.ct,
            "Choose the MR.": not settings.mr,
            "The CT and the MR are the same volume. Choose two scans.": settings.ct is settings.mr,
            " ".join(conflicts[:1]): conflicts and not self.patient_override_box.checked,
            "The MR and the CT contours are the same.": settings.contours and settings.contours is settings.reference,
            "Choose both lists of landmarks, or neither.": bool(settings.ct_landmarks) != bool(settings.mr_landmarks),
        }
        disabled_reason = next((text for text, applies in reasons.items() if applies), "")
        disabled_reason = disabled_reason or ownership.describe_ownership_conflict(*settings.input_nodes)
        widgets.set_disabled_reason(
            self.register_button,
            self.job_runner.busy_reason or disabled_reason,
            "Register the MR to the CT, and propagate its contours.",
        )
        widgets.set_message(self.disabled_reason_label, disabled_reason)
        widgets.set_disabled_reason(
            self.demo_button,
            self.job_runner.busy_reason or "Press Set up first." * self.panel.setup.is_required,
            "A simulated pelvis.",
        )
        roles = self.logic.roles(settings.contours, self.panel.advanced.get_role_overrides())
        role_summary = ", ".join(f"{name} as {role}" if name.lower() != role else name for name, role in roles.items())
        text = f"Recognised organs: {role_summary or 'none'}. Change them under Advanced."
        widgets.set_message(self.roles_label, text if settings.contours else "")

    def _update_patient_override(self) -> list[str]:
        """Return the patient conflicts among the input nodes.

        Clear the override check box if the nodes or the conflict count changed.
        """
        inputs = self.panel.settings.input_nodes
        conflicts = input_selection.find_patient_conflicts(*inputs)
        if (scope := (inputs, len(conflicts))) != self._override_scope:
            self._override_scope, self.patient_override_box.checked = scope, False
        self.patient_override_box.visible = bool(conflicts)
        return conflicts

    def _on_contours_changed(self) -> None:
        self.panel.settings.roles, self.panel.settings.match_on = {}, ""

    def _select_demo_nodes(self, demo: Demo) -> None:
        settings = self.panel.settings
        settings.ct, settings.mr = demo.ct, demo.mr
        settings.contours, settings.reference = demo.mr_contours, demo.ct_contours
        settings.ct_landmarks = settings.mr_landmarks = settings.region = None
        self._on_contours_changed()
        view_modes.show_scans(demo.ct, demo.mr, demo.ct_contours, demo.mr_contours)

    def _start_registration(self) -> None:
        settings = self.panel.settings
        ct, mr = settings.ct, settings.mr
        self._update_patient_override()
        self.panel.review.flicker_timer.stop()
        self.job_runner.start_job(
            self.logic.register,
            ct,
            mr,
            contours=settings.contours,
            reference=settings.reference,
            allow_different_patients=self.patient_override_box.checked,
            on_rigid=lambda rigid: view_modes.show_rigid_stage(ct, mr, rigid),
            on_success=self._on_registered,
            **self.panel.advanced.get_register_keywords(),
        )

    def _on_registered(self, result: Result) -> None:
        self.panel.settings.result = result.node
        self.panel.review.show_view("side_by_side")
