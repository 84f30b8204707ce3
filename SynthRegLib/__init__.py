"""SynthReg registers an MR to a CT and propagates its contours. Each public name is imported on first use."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_MODULES = {
    "Cancelled": "errors",
    "InputError": "errors",
    "Result": "result",
    "SignOff": "qa.signoff",
    "SynthRegError": "errors",
    "batch": "cohort.batch",
    "evaluate": "cohort.evaluation",
    "register": "api",
    "synthesize_image": "synthesize",
    "train": "cohort.training",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
