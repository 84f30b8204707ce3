"""The names, descriptions and types under which a planning system lists exported structures."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from SynthRegLib.contours.segment import Segment
from SynthRegLib.export.dicom.encoding import sanitize_text
from SynthRegLib.export.dicom.text_encoding import transliterate_text
from SynthRegLib.export.status import ExportStatus

_MAX_NAME_BYTES, _MAX_DESCRIPTION_BYTES = 64, 1024
# These types affect the dose calculation, which must use the planning scan and never a propagated contour.
_DOSE_CALCULATION_TYPES = ("EXTERNAL", "BOLUS", "SUPPORT", "FIXATION")


@dataclass(frozen=True)
class StructureLabel:
    name: str
    description: str
    interpreted_type: str
    algorithm: str


def make_structure_labels(
    segments: Sequence[Segment], status: ExportStatus, character_set: str | None
) -> list[StructureLabel]:
    """Return a label for each of `segments`. Names are unique, ignoring case, after encoding in `character_set`."""
    labels, used_names = [], set[str]()
    for index, segment in enumerate(segments):
        structure_status = status.get_structure_status(index)
        stem = transliterate_text(segment.name, character_set).strip() or f"Segment {index + 1}"
        suffixes = (f" ({number})" * (number > 1) + structure_status.name_suffix for number in count(1))
        candidates = (sanitize_text(stem, _MAX_NAME_BYTES - len(suffix)).strip() + suffix for suffix in suffixes)
        name = next(candidate for candidate in candidates if candidate.casefold() not in used_names)
        used_names.add(name.casefold())
        declared_type = re.sub("[^A-Z0-9_ ]", "", segment.rt_type.upper()).strip()[:16]
        sentences = [structure_status.description]
        if name != segment.name + structure_status.name_suffix:
            escaped = (
                char if transliterate_text(char, character_set) == char else f"<U+{ord(char):04X}>"
                for char in segment.name
            )
            sentences.append(f"Original name: {''.join(escaped)}.")
        if declared_type in _DOSE_CALCULATION_TYPES:
            sentences.append(f"It was of type {declared_type} on the other scan. Do not calculate dose with it.")
            declared_type = ""
        labels.append(
            StructureLabel(
                name,
                sanitize_text(" ".join(filter(None, sentences)), _MAX_DESCRIPTION_BYTES),
                declared_type or _infer_interpreted_type(segment),
                "SEMIAUTOMATIC" if structure_status.is_edited else "AUTOMATIC",
            )
        )
    return labels


def _infer_interpreted_type(segment: Segment) -> str:
    if segment.is_marker_only:
        return "MARKER"
    return target[0] if (target := re.match("[GCP]TV", segment.name.upper())) else "ORGAN"
