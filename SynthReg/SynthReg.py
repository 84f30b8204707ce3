"""The classes that Slicer requires of a scripted module. The implementation is in `SynthRegSlicer`."""

from typing import Any

from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

from SynthRegSlicer.logic import Logic
from SynthRegSlicer.panel import Panel
from SynthRegSlicer.self_test import run_self_test


class SynthReg(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "SynthReg"
        parent.categories = ["Registration"]
        parent.dependencies = ["Markups", "Segmentations", "Tables", "Transforms", "Volumes"]
        parent.contributors = ["The SynthReg contributors"]
        parent.helpText = (
            "Registers an MR to a planning CT, propagates its contours, and runs automatic QA. Choose the two scans, "
            "press Register, and review the result. This is research software, not a certified medical device."
        )
        parent.acknowledgementText = "The methods are those of Cao et al. (2016) and Heinrich et al. (2011)."


class SynthRegLogic(Logic, ScriptedLoadableModuleLogic):
    def __init__(self) -> None:
        ScriptedLoadableModuleLogic.__init__(self)
        Logic.__init__(self)


class SynthRegWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        super().setup()
        self.logic = SynthRegLogic()
        self.panel = Panel(self.logic)
        self.layout.addWidget(self.panel.widget)

    def enter(self) -> None:
        self.panel.enter()

    def exit(self) -> None:
        self.panel.exit()

    def cleanup(self) -> None:
        self.panel.close()


class SynthRegTest(ScriptedLoadableModuleTest):
    def test_register_demo_patient_reduces_error(self) -> None:
        self.delayDisplay(run_self_test())
