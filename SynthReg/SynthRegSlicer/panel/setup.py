"""The section that installs the worker's packages."""

from typing import Any

from SynthRegSlicer import application_api, packages
from SynthRegSlicer.panel import widgets


class SetupSection(widgets.Section):
    def __init__(self, panel: Any) -> None:
        super().__init__(panel, "First use")
        self.job_runner.is_setup_required = bool(packages.list_missing_packages())
        self.online_button = self.create_button("Set up", lambda: self._install_packages(None))
        self.offline_button = self.create_button("Set up from a directory…", self._install_offline_packages)
        self.form.addRow(
            widgets.create_label(
                "SynthReg needs about 1 GB of Python packages. Set up downloads them into "
                f"{packages.get_package_directory()}. Slicer's packages are not modified, and no patient data is sent."
            )
        )
        self.form.addRow(widgets.create_row(self.online_button, self.offline_button))

    @property
    def is_required(self) -> bool:
        return self.job_runner.is_setup_required

    def update(self) -> None:
        self.widget.visible = self.is_required
        widgets.set_disabled_reason(self.online_button, self.job_runner.busy_reason)
        widgets.set_disabled_reason(
            self.offline_button,
            self.job_runner.busy_reason,
            "Installs from downloaded wheels, without internet access.",
        )

    def _install_offline_packages(self) -> None:
        if directory := application_api.choose_directory("The directory of wheels"):
            self._install_packages(directory)

    def _install_packages(self, wheels: str | None) -> None:
        self.job_runner.start_job(self.logic.set_up, wheels, on_success=self._on_installed)

    def _on_installed(self, _: None) -> None:
        self.job_runner.is_setup_required = False
        self.logic.warm_up()
