"""Parses the length units in file headers and table headers."""

import re

from SynthRegLib.errors import InputError

_MM_PER_UNIT = {
    "mm|millimet(?:er|re)s?": 1.0,
    "cm|centimet(?:er|re)s?": 10.0,
    "[uµμ]m|microns?|micromet(?:er|re)s?": 0.001,
    "m|met(?:er|re)s?": 1000.0,
    "inch(?:es)?": 25.4,
}
UNIT_PATTERN = "|".join(_MM_PER_UNIT)


def get_mm_per_unit(unit: str, label: str) -> float:
    """Return the length of `unit` in millimetres. An empty or placeholder unit means millimetres."""
    for pattern, mm_per_unit in _MM_PER_UNIT.items():
        if re.fullmatch(pattern, unit.strip("? ") or "mm", re.IGNORECASE):
            return mm_per_unit
    raise InputError(f"{label} states the unknown length unit {unit!r:.40}. Save it in millimetres.")
