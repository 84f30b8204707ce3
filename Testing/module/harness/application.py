"""Stubs for the desktop application's API, and a simulated user that operates the panel."""

import sys
import time
import unittest
from importlib import import_module
from types import SimpleNamespace

import slicer

from Testing.module.harness import widgets
from Testing.module.harness.pythonqt import application, qt
from Testing.module.harness.scene import initialize_scene
from Testing.module.harness.segment_editor import SegmentEditor

_TIMEOUT_S = 600


class _ModuleStub:
    def __init__(self, parent):
        self.parent = parent


class _WidgetStub:
    def __init__(self, parent):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        pass


class _LogicStub:
    pass


class _TestStub(unittest.TestCase):
    def delayDisplay(self, message):
        self.message = message


def load_module():
    """Import SynthReg.py as Slicer does."""
    initialize_scene()
    sys.modules["ctk"] = SimpleNamespace(ctkCollapsibleButton=widgets.CollapsibleButton)
    sys.modules["slicer.ScriptedLoadableModule"] = SimpleNamespace(
        ScriptedLoadableModule=_ModuleStub,
        ScriptedLoadableModuleLogic=_LogicStub,
        ScriptedLoadableModuleTest=_TestStub,
        ScriptedLoadableModuleWidget=_WidgetStub,
    )
    slicer.qMRMLNodeComboBox = widgets.NodeComboBox
    qt.QSettings.setPath(qt.QSettings.NativeFormat, qt.QSettings.UserScope, initialize_scene().scratch.name)
    return import_module("SynthReg")


class User:
    """Opens the module. File dialogs return `dialog_paths` in order; `application_calls` records calls to Slicer."""

    def __init__(self, worker=None):
        self.dialog_paths, self.application_calls = [], []
        self.window = qt.QWidget()
        qt.QVBoxLayout(self.window)
        module = load_module()
        self._install_stubs()
        self.widget = module.SynthRegWidget(self.window)
        self.widget.setup()
        self.logic, self.panel = self.widget.logic, self.widget.panel
        self._original_worker = self.logic.worker
        self.logic.worker = worker or self.logic.worker
        self.window.show()
        self.widget.enter()
        self.max_blocking_time_s = 0.0

    def _install_stubs(self):
        editor = SegmentEditor(self.application_calls)

        def select_module(name):
            self.application_calls.append(name)
            if name == "SegmentEditor":
                editor.enter()

        slicer.util.mainWindow = lambda: self.window
        slicer.util.selectModule = select_module
        slicer.util.openAddDataDialog = lambda: self.application_calls.append("Add Data")
        slicer.util.getModuleWidget = lambda name: SimpleNamespace(editor=editor)
        for dialog in ("getExistingDirectory", "getOpenFileName", "getSaveFileName"):
            setattr(qt.QFileDialog, dialog, lambda *_: str(self.dialog_paths.pop(0)))
        qt.QDesktopServices = SimpleNamespace(openUrl=lambda url: self.application_calls.append(url.toLocalFile()))

    def click_button(self, button, wait=True):
        assert button.enabled, button.toolTip
        self._call_timed(button.click)
        if wait:
            self.wait_until_idle()

    def select_item(self, box, value):
        assert box.enabled, box.toolTip
        assert box.findData(value) >= 0, f"{value} is not an item of the combo box"
        box.currentIndex = box.findData(value)
        box.activated.emit(box.currentIndex)
        self.wait_until_idle()

    def wait_until(self, predicate):
        """Run the event loop until `predicate()` is true."""
        deadline = time.monotonic() + _TIMEOUT_S
        while not predicate():
            assert time.monotonic() < deadline, f"Timed out after {_TIMEOUT_S} s."
            self._call_timed(application.processEvents)
            time.sleep(0.004)

    def wait_until_idle(self):
        """Run the event loop until no job has been pending for longer than the panel's debounce delay."""
        idle_count = 0

        def has_stayed_idle():
            nonlocal idle_count
            idle_count = idle_count + 1 if self.panel.job_runner.is_idle else 0
            return idle_count > 8

        self.wait_until(has_stayed_idle)

    def close_module(self):
        self.logic.cancel()
        self.logic.worker = self._original_worker
        self.widget.cleanup()
        self.window.close()

    def _call_timed(self, action):
        start_time = time.perf_counter()
        action()
        self.max_blocking_time_s = max(self.max_blocking_time_s, time.perf_counter() - start_time)
