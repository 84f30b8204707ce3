"""Assigns each segment its organ role in the registration."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from SynthRegLib.contours.names import normalize_name, require_matching_indices
from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import check_choice

ROLES = ("prostate", "bladder", "rectum")

_NAMES_BY_ROLE = {
    "prostate": ("prostate", "prostategland", "wholeprostate", "prostata", "próstata", "prostaat"),
    "bladder": ("bladder", "urinarybladder", "blase", "harnblase", "vessie", "vejiga", "vescica", "blaas"),
    "rectum": ("rectum", "rektum", "recto", "retto"),
}
_SNOMED_CODES = {"41216001": "prostate", "89837001": "bladder", "34402009": "rectum"}
_MODALITY_AFFIX_PATTERN = re.compile(r"^(mri?|ct|t[12]w?)[\s_.-]+|[\s_.(-]+(mri?|ct|t[12]w?)\)?\s*$", re.IGNORECASE)


def guess_role(name: str, terminology: str = "") -> str | None:
    """Return the role from the type code in `terminology`, else from the complete `name`, or None.

    A partial match does not count: "Bladder wall" and "PTV prostate" are not the organ.
    """
    parts = terminology.split("~")
    _, code, meaning = [*parts[2].split("^"), "", ""][:3] if len(parts) > 2 else ("", "", "")
    return _SNOMED_CODES.get(code) or _find_role_by_name(meaning) or _find_role_by_name(name)


def assign_roles(segments: Sequence[Segment], explicit_roles: Mapping[str, str | None] | None = None) -> list[Segment]:
    """Return `segments` with their roles set.

    Each role is assigned to one nonempty segment: the segment in `explicit_roles`, else the first candidate.
    """
    candidate_roles: dict[int, str | None] = {}
    for name, role in (explicit_roles or {}).items():
        normalized_role = "none" if role is None else normalize_name(str(role))
        check_choice(f"role for {name!r}:", normalized_role, (*ROLES, "none"))
        candidate_roles |= dict.fromkeys(
            require_matching_indices(name, segments, "contour"), None if normalized_role == "none" else normalized_role
        )
    for index in sorted(range(len(segments)), key=lambda index: segments[index].role is None):
        segment = segments[index]
        candidate_roles.setdefault(index, segment.role or guess_role(segment.name, segment.terminology))
    index_by_role: dict[str, int] = {}
    for index, role in candidate_roles.items():
        if role and segments[index].mask.array.any():
            index_by_role.setdefault(role, index)
    roles = {index: role for role, index in index_by_role.items()}
    return [replace(segment, role=roles.get(index)) for index, segment in enumerate(segments)]


def _find_role_by_name(name: str) -> str | None:
    normalized_name = normalize_name(_MODALITY_AFFIX_PATTERN.sub("", name[:100]))
    return next((role for role, names in _NAMES_BY_ROLE.items() if normalized_name in names), None)
