"""The section for advanced settings. A control is disabled if its option has no effect with the selected method."""

from functools import partial
from pathlib import Path
from typing import Any

import qt

from SynthRegLib.contours.roles import ROLES
from SynthRegLib.registration.methods import METHODS
from SynthRegLib.synthetic_label import SYNTHETIC_KEY
from SynthRegSlicer import application_api, input_selection
from SynthRegSlicer.panel import widgets
from SynthRegSlicer.scene import nodes
from SynthRegSlicer.views import view_modes

_CHOICES = {
    "method": {
        "auto": "Automatic (recommended)",
        "rigid": "Rigid only",
        "affine": "Affine only",
        "demons": "Demons",
        "syn": "SyN",
        "csbp": "Belief propagation (CSBP)",
    },
    "placement": {
        "search": "Search the entire CT",
        "near": "Refine my alignment",
        "keep": "Keep my alignment",
    },
    "pathways": {
        "auto": "Automatic",
        "both": "Both synthetic images",
        "ct": "Synthetic CT only",
        "mr": "Synthetic MR only",
        "none": "No synthesis",
    },
}
_MODELS_KEY, _MODEL_FILE_FILTER, _MAX_RECENT_MODELS = "SynthReg/Models", "SynthReg models (*.model);;All files (*)", 8


class AdvancedSection(widgets.Section):
    def __init__(self, panel: Any) -> None:
        super().__init__(panel, "Advanced", collapsed=True)
        self.combo_boxes = {
            name: self.create_combo_box(_CHOICES.get(name, {}).items(), partial(self._store_selection, name))
            for name in (*_CHOICES, "model", "match_on")
        }
        self.role_boxes = {role: self.create_combo_box((), partial(self._assign_role, role)) for role in ROLES}
        self.check_boxes = {
            "rigid_prostate": qt.QCheckBox("Keep the prostate's shape and volume"),
            "inverse_consistency": qt.QCheckBox("Compute inverse consistency"),
        }
        for name, check_box in self.check_boxes.items():
            check_box.connect("clicked(bool)", lambda checked, name=name: self._set_setting(name, checked))
        self.margin_box = margin = qt.QDoubleSpinBox()
        margin.prefix, margin.suffix, margin.decimals, margin.maximum = "+ ", " mm", 0, 100
        self.margin_box.connect("valueChanged(double)", lambda value: self._set_setting("match_margin_mm", value))
        self.region = panel.create_node_selector("region", nodes.REGION, "None")
        self.ct_landmarks = panel.create_node_selector("ct_landmarks", nodes.POINTS, "None")
        self.mr_landmarks = panel.create_node_selector("mr_landmarks", nodes.POINTS, "None")
        self.browse_button, self.train_button = (
            self.create_button("Open…", self._browse_model),
            self.create_button("Train…", self._train_model),
        )
        self.synthesize_button = self.create_button("Synthesize", self._synthesize_image)
        for title, widget in (
            ("Method", self.combo_boxes["method"]),
            ("Start", self.combo_boxes["placement"]),
            ("Match rigidly on", widgets.create_row(self.combo_boxes["match_on"], self.margin_box)),
            ("or on a box on the CT", self.region),
            *((f"{role.title()} is", box) for role, box in self.role_boxes.items()),
            ("Synthesis", self.combo_boxes["pathways"]),
            ("Site model", self.combo_boxes["model"]),
            ("", widgets.create_row(self.browse_button, self.train_button, self.synthesize_button)),
            ("CT landmarks", self.ct_landmarks),
            ("MR landmarks", self.mr_landmarks),
        ):
            self.form.addRow(title, widget)
        for check_box in self.check_boxes.values():
            self.form.addRow(check_box)

    def get_register_keywords(self) -> dict[str, Any]:
        """Return the keywords for `register`. Unsupported options are omitted, and keep their stored values."""
        settings = self.panel.settings
        options = {name: getattr(settings, name) for name in ("placement", "rigid_prostate", "match_margin_mm")}
        options |= {"model": settings.model or None, "match_on": self._get_match_region()}
        return {
            **{name: value for name, value in options.items() if not self._describe_unsupported_option(name)},
            **{name: getattr(settings, name) for name in ("method", "pathways", "inverse_consistency")},
            "roles": self.get_role_overrides(),
            "landmarks": (settings.ct_landmarks, settings.mr_landmarks) if settings.ct_landmarks else None,
        }

    def get_role_overrides(self) -> dict[str, str | None]:
        """Return the user's role assignments as the `roles` keyword of `register`, keyed by segment name."""
        settings = self.panel.settings
        names, overrides = input_selection.list_segment_names(settings.contours), dict[str, str | None]()
        assignments = {role: name for role, name in settings.roles.items() if name is None or name in names}
        while overridden_names := [
            name for name, role in self.logic.roles(settings.contours, overrides).items() if role in assignments
        ]:
            overrides |= dict.fromkeys(overridden_names)
        return overrides | {name: role for role, name in assignments.items() if name is not None}

    def update(self) -> None:
        settings = self.panel.settings
        names = [(name, name) for name in dict.fromkeys(input_selection.list_segment_names(settings.contours))]
        models = dict.fromkeys(filter(None, [settings.model, *self._read_recent_models()]))
        items_by_setting = {name: list(texts.items()) for name, texts in _CHOICES.items()} | {
            "model": [("", "None: train on this pair"), *((path, Path(path).name) for path in models)],
            "match_on": [("", "The overlap region"), *names],
        }
        for name, box in self.combo_boxes.items():
            widgets.set_items(box, items_by_setting[name], getattr(settings, name))
        names_by_role = {
            role: name for name, role in self.logic.roles(settings.contours, self.get_role_overrides()).items()
        }
        for role, box in self.role_boxes.items():
            widgets.set_items(box, [("", "None"), *names], names_by_role.get(role, ""))
            widgets.set_disabled_reason(
                box, "" if names else "Choose the MR contours first.", f"The MR contour that is the {role}."
            )
        for name, control, tooltip in (
            ("placement", self.combo_boxes["placement"], ""),
            ("model", self.combo_boxes["model"], ""),
            ("model", self.browse_button, ""),
            ("match_on", self.region, ""),
            ("match_margin_mm", self.margin_box, "The margin around the contour or box."),
            (
                "rigid_prostate",
                self.check_boxes["rigid_prostate"],
                "Clear this if hormone therapy has shrunk the gland.",
            ),
        ):
            widgets.set_disabled_reason(control, self._describe_unsupported_option(name), tooltip)
        widgets.set_disabled_reason(
            self.combo_boxes["match_on"],
            self._describe_unsupported_option("match_on") or ("A box is chosen below." if settings.region else ""),
        )
        for name, check_box in self.check_boxes.items():
            check_box.checked = check_box.enabled and getattr(settings, name)
        if self.margin_box.value != settings.match_margin_mm:
            self.margin_box.value = settings.match_margin_mm
        widgets.set_disabled_reason(
            self.train_button, self.job_runner.busy_reason, "Train a model from a cohort file of your site's patients."
        )
        widgets.set_disabled_reason(
            self.synthesize_button,
            self.job_runner.busy_reason
            or ("" if settings.model else "Choose a site model first.")
            or ("" if settings.mr or settings.ct else "Choose an MR or a CT first."),
            f"Predict a synthetic {'CT from the MR' if settings.mr else 'MR from the CT'} alone. "
            "It is not for dose calculation.",
        )

    def _get_match_region(self) -> Any:
        """Return the `match_on` value: the region node, or else the selected segment name, or None."""
        return self.panel.settings.region or self.combo_boxes["match_on"].currentData or None

    def _describe_unsupported_option(self, option: str) -> str:
        """Return why `option` has no effect with the current settings, or an empty string if it is supported."""
        settings = self.panel.settings
        methods = {
            name: text for name, text in _CHOICES["method"].items() if option in METHODS[name].get_supported_options()
        }
        if settings.method not in methods:
            return f"The selected method does not support this. Supported by: {', '.join(methods.values())}."
        if option not in METHODS[settings.method].get_supported_options(settings.pathways):
            return "This has no effect without synthesis. Change the Synthesis setting."
        if option == "match_margin_mm" and not self._get_match_region():
            return "Choose a contour or a box to match on first."
        return ""

    def _set_setting(self, name: str, value: object) -> None:
        with self.job_runner.show_errors():
            setattr(self.panel.settings, name, value)

    def _store_selection(self, name: str) -> None:
        setattr(self.panel.settings, name, self.combo_boxes[name].currentData)

    def _assign_role(self, role: str) -> None:
        settings, name = self.panel.settings, self.role_boxes[role].currentData or None
        other_assignments = {
            other: None if assigned_name == name else assigned_name for other, assigned_name in settings.roles.items()
        }
        settings.roles = other_assignments | {role: name}

    def _browse_model(self) -> None:
        if path := application_api.choose_file("A site model", _MODEL_FILE_FILTER):
            self._select_model(path)

    def _train_model(self) -> None:
        cohort = application_api.choose_file("The cohort file", "Cohorts (*.csv *.tsv *.txt);;All files (*)")
        if cohort and (path := application_api.choose_new_file("Save the model as", "site.model", _MODEL_FILE_FILTER)):

            def on_trained(exclusion_notes: list[str]) -> None:
                self._select_model(path)
                self.job_runner.set_message(
                    "\n".join([f"The model is saved as {path}, and is now selected.", *exclusion_notes])
                )

            self.job_runner.start_job(self.logic.train, cohort, path, on_success=on_trained)

    def _synthesize_image(self) -> None:
        settings = self.panel.settings
        source = settings.mr or settings.ct

        def on_synthesized(node: Any) -> None:
            view_modes.show_scans(*((node, source) if node.GetAttribute(SYNTHETIC_KEY) == "CT" else (source, node)))
            self.job_runner.set_message(f"Added '{node.GetName()}'.")

        self.job_runner.start_job(self.logic.synthesize_image, source, settings.model, on_success=on_synthesized)

    def _select_model(self, path: str) -> None:
        self.panel.settings.model = path
        qt.QSettings().setValue(
            _MODELS_KEY, "\n".join(list(dict.fromkeys([path, *self._read_recent_models()]))[:_MAX_RECENT_MODELS])
        )

    def _read_recent_models(self) -> list[str]:
        return (qt.QSettings().value(_MODELS_KEY) or "").splitlines()
