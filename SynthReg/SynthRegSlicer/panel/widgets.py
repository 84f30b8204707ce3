"""Widget helpers, and the base class of the panel's sections."""

from collections.abc import Callable, Iterable
from typing import Any

import qt

from SynthRegSlicer import application_api


def create_label(text: str = "") -> Any:
    """Return a word-wrapped label in plain text, so that user-supplied names are never parsed as markup."""
    widget = qt.QLabel(text)
    widget.textFormat = qt.Qt.PlainText
    widget.wordWrap = True
    return widget


def set_message(widget: Any, text: str, color: str = "") -> None:
    """Set the `text` and background `color` of the label `widget`, and hide it if `text` is empty."""
    widget.text = text
    widget.visible = bool(text)
    widget.styleSheet = color and f"color: white; background: {color}; padding: 5px; border-radius: 3px;"


def create_row(*widgets: Any) -> Any:
    container = qt.QWidget()
    layout = qt.QHBoxLayout(container)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return container


def create_combo_box(items: Iterable[tuple[str, str]] = (), on_activated: Callable[[], None] | None = None) -> Any:
    """Return a combo box of (value, text) `items`. Only an interactive selection calls `on_activated`."""
    box = qt.QComboBox()
    box.sizeAdjustPolicy = qt.QComboBox.AdjustToMinimumContentsLengthWithIcon
    set_items(box, items)
    if on_activated:
        box.connect("activated(int)", lambda: on_activated())
    return box


def set_items(box: Any, items: Iterable[tuple[str, str]], selected_value: str | None = None) -> None:
    """Set the (value, text) `items` of `box` and select `selected_value`, by default the current value.

    An unchanged list is not rebuilt, because its popup may be open.
    """
    new_items, selected_value = list(items), box.currentData if selected_value is None else selected_value
    if new_items != [(box.itemData(index), box.itemText(index)) for index in range(box.count)]:
        box.clear()
        for value, text in new_items:
            box.addItem(text, value)
    box.currentIndex = max(box.findData(selected_value), 0) if new_items else -1


def set_disabled_reason(widget: Any, reason: str, tooltip: str = "") -> None:
    """Disable `widget` with `reason` as its tooltip. If `reason` is empty, enable it with `tooltip`."""
    widget.enabled = not reason
    widget.toolTip = reason or tooltip


class Section:
    """A collapsible section of the panel."""

    def __init__(self, panel: Any, title: str, collapsed: bool = False) -> None:
        self.panel, self.logic, self.job_runner = panel, panel.logic, panel.job_runner
        self.widget = application_api.create_collapsible_section(title, collapsed)
        self.form = qt.QFormLayout(self.widget)
        # This growth policy is not the default on macOS.
        self.form.fieldGrowthPolicy = qt.QFormLayout.AllNonFixedFieldsGrow

    def create_button(self, text: str, action: Callable[[], Any]) -> Any:
        widget = qt.QPushButton(text)
        widget.connect("clicked()", lambda: self.job_runner.run_action(action))
        return widget

    def create_combo_box(self, items: Iterable[tuple[str, str]], action: Callable[[], Any]) -> Any:
        return create_combo_box(items, lambda: self.job_runner.run_action(action))

    def update(self) -> None:
        """Synchronize the widgets with the scene."""
        raise NotImplementedError
