"""The module's Qt panel. Each button makes one call to `Logic`."""

from SynthRegSlicer.panel.main_panel import Panel

__all__ = ["Panel"]
