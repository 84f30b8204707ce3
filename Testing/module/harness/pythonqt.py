"""A `qt` module, built on PyQt5, with the restrictions of Slicer's PythonQt.

Properties are attributes and cannot be called, widgets take no new attributes, and signals connect by signature.
PythonQt prints a slot's exception and continues. This module appends it to `slot_errors`, so that the test fails.
"""

import inspect
import os
import sys
from functools import cache
from types import ModuleType

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

from PyQt5 import QtCore, QtGui, QtWidgets

slot_errors = []
_METHOD_NAMES = {"minimumSizeHint", "singleShot", "sizeHint"}
_OVERLOADS = {"int": int, "bool": bool, "double": float, "QString": str}


def wrap_slot(slot, signal_argument_count):
    """Return `slot` wrapped to record exceptions and, as in PythonQt, to drop surplus signal arguments."""
    parameter_count = len(inspect.signature(slot).parameters)

    def call_slot(*arguments):
        try:
            slot(*arguments[: min(parameter_count, signal_argument_count)])
        except Exception as error:
            slot_errors.append(error)
            sys.excepthook(type(error), error, error.__traceback__)

    return call_slot


def _connect(self, signature, slot):
    assert self.metaObject().indexOfSignal(signature) >= 0, f"{type(self).__name__} has no signal {signature}"
    name, parameters = signature.rstrip(")").split("(")
    signal = getattr(self, name)
    if parameters in _OVERLOADS:
        signal = signal[_OVERLOADS[parameters]]
    signal.connect(wrap_slot(slot, len(parameters.split(",")) if parameters else 0))
    return True


def _make_property(name):
    def set_property(self, value):
        if not QtCore.QObject.setProperty(self, name, value):
            raise AttributeError(f"The property {name} does not accept {value!r}")

    return property(lambda self: QtCore.QObject.property(self, name), set_property)


def _set_known_attribute(self, name, value):
    if not name.startswith("_") and not hasattr(type(self), name):
        raise AttributeError(f"{type(self).__name__} has no property {name}")
    object.__setattr__(self, name, value)


def _make_strict_class(qt_class):
    """Return a subclass, so that objects that Qt creates, such as a table's header, keep PyQt's methods."""

    def initialize_object(self, *arguments):
        qt_class.__init__(self, *arguments)

    meta_object = qt_class.staticMetaObject
    names = {meta_object.property(index).name() for index in range(meta_object.propertyCount())} - _METHOD_NAMES
    if qt_class is QtWidgets.QProgressBar:
        names.remove("text")  # Qt calls this virtual method to paint
    members = {"__init__": initialize_object, "__setattr__": _set_known_attribute, "connect": _connect}
    return type(qt_class.__name__, (qt_class,), {name: _make_property(name) for name in names} | members)


@cache
def _get_qt_attribute(name):
    for module in (QtCore, QtGui, QtWidgets):
        if name.startswith("Q") and (attribute := getattr(module, name, None)):
            return (
                _make_strict_class(attribute)
                if isinstance(attribute, type) and issubclass(attribute, QtCore.QObject)
                else attribute
            )
    raise AttributeError(name)


application = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
qt = sys.modules["qt"] = ModuleType("qt")
qt.__getattr__ = _get_qt_attribute
