"""Polls the logic's jobs from a timer, and displays their progress and errors."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import qt
import slicer

from SynthRegLib.errors import Cancelled, SynthRegError
from SynthRegLib.qa.verdict import COLORS
from SynthRegSlicer.jobs import Job
from SynthRegSlicer.logic import Logic
from SynthRegSlicer.packages import SetupRequiredError
from SynthRegSlicer.panel import widgets

_POLL_INTERVAL_MS = 10


class JobRunner:
    def __init__(self, logic: Logic, on_change: Callable[[], None]) -> None:
        self.logic, self.on_change = logic, on_change
        self.is_setup_required = False
        self._pending_jobs: list[tuple[Job, Callable[[Any], Any] | None, bool]] = []
        self.progress_bar, self.stage_label, self.message_label = (
            qt.QProgressBar(),
            widgets.create_label(),
            widgets.create_label(),
        )
        self.message_label.textInteractionFlags = qt.Qt.TextSelectableByMouse
        self.cancel_button = qt.QPushButton("Cancel")
        self.cancel_button.connect("clicked()", self._cancel_jobs)
        self.progress_row = widgets.create_row(self.stage_label, self.progress_bar, self.cancel_button)
        self.progress_row.visible = self.message_label.visible = False
        self.timer = qt.QTimer()
        self.timer.connect("timeout()", self._poll_jobs)

    @property
    def busy_reason(self) -> str:
        """The reason why no other job can start, or an empty string. Background jobs disable no control."""
        return (
            "SynthReg is working. Wait, or press Cancel."
            if any(not is_background for *_, is_background in self._pending_jobs)
            else ""
        )

    @property
    def is_idle(self) -> bool:
        return not self._pending_jobs

    def start_job(
        self, call: Any, *arguments: Any, on_success: Any = None, is_background: bool = False, **keywords: Any
    ) -> None:
        """Queue the blocking logic method `call`. `on_success` receives its return value."""
        self._pending_jobs.append((self.logic.start(call, *arguments, **keywords), on_success, is_background))
        self.timer.start(0)

    def run_action(self, action: Callable[[], Any], keep_message: bool = False) -> None:
        """Call `action`, display any exception, and update the panel."""
        if not keep_message:
            self.set_message("")
        with self.show_errors():
            action()
        self.on_change()

    @contextmanager
    def show_errors(self) -> Iterator[None]:
        """Show any exception in the panel. PythonQt would only print one that escapes from a slot."""
        try:
            yield
        except SynthRegError as error:
            self.is_setup_required |= isinstance(error, SetupRequiredError)
            self.set_message(str(error), COLORS["not assessed" if isinstance(error, Cancelled) else "fail"])
        except Exception as error:
            logging.getLogger("SynthReg").exception("Unexpected error in SynthReg")
            text = f"Unexpected {type(error).__name__}: {error}\nSlicer's error log has the traceback."
            self.set_message(text, COLORS["fail"])

    def set_message(self, text: str, color: str = "") -> None:
        widgets.set_message(self.message_label, text, color)

    def _cancel_jobs(self) -> None:
        with self.show_errors():
            self.logic.cancel()
        self._poll_jobs()

    def _poll_jobs(self) -> None:
        if slicer.mrmlScene.IsBatchProcessing():  # closing and importing run the event loop
            return
        has_more_work = self.logic.poll()
        while self._pending_jobs and self._pending_jobs[0][0].finished:
            job, on_success, _ = self._pending_jobs.pop(0)
            self.run_action(partial(_finish_job, job, on_success), keep_message=True)
        if not self._pending_jobs:
            self.progress_row.visible = False
            self.timer.stop()
            return
        job = self._pending_jobs[0][0]
        self.progress_row.visible = bool(self.busy_reason) or job.seconds > 1
        self.stage_label.text, self.progress_bar.value = job.stage, round(100 * job.done)
        self.timer.start(0 if has_more_work else _POLL_INTERVAL_MS)


def _finish_job(job: Job, on_success: Callable[[Any], Any] | None) -> None:
    if job.error:
        raise job.error
    if on_success:
        on_success(job.answer)
