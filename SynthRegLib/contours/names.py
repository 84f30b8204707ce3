"""Finds and pairs segments by name, ignoring case and whitespace."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError, check_choice


def normalize_name(name: str) -> str:
    """Return `name` casefolded, without whitespace and underscores. Hyphens stay: in TG-263 they mean subtraction."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_matching_indices(name: object, segments: Sequence[Segment]) -> list[int]:
    """Return the indices of the `segments` that match `name`. A number N also matches "Label N"."""
    text = str(name)
    exact_indices = [index for index, segment in enumerate(segments) if segment.name == text]
    keys = (normalize_name(text), normalize_name(f"Label {text}"))
    return exact_indices or [index for index, segment in enumerate(segments) if normalize_name(segment.name) in keys]


def require_matching_indices(name: object, segments: Sequence[Segment], description: str) -> list[int]:
    """Return `find_matching_indices(name, segments)`, or raise if empty. `description` names `segments` in errors."""
    if not segments:
        raise InputError(f"{name!r} names a {description}, but none was given. Pass the contours too.")
    if not (indices := find_matching_indices(name, segments)):
        check_choice(description, str(name), [segment.name for segment in segments])
    return indices


def filter_by_segment_names(
    values_by_name: Mapping[str, str | None], segments: Sequence[Segment]
) -> dict[str, str | None]:
    """Return the entries of `values_by_name` whose key matches one of `segments`."""
    return {name: value for name, value in values_by_name.items() if find_matching_indices(name, segments)}


def pair_segments(
    segments: Sequence[Segment], reference: Sequence[Segment], explicit_pairs: Mapping[str, str | None] | None = None
) -> list[int | None]:
    """Return the index in `reference` that each of `segments` is paired with, or None.

    Duplicate names are paired in order. `explicit_pairs` overrides the pairing by name, and a value of None unpairs a
    segment.
    """
    indices_by_name = defaultdict(list)
    for index, other in enumerate(reference):
        indices_by_name[normalize_name(other.name)].append(index)
    use_counts: Counter[tuple[int, ...]] = Counter()
    reference_indices: list[int | None] = []
    for segment in segments:
        normalized_matches = indices_by_name[normalize_name(segment.name)]
        candidates = tuple(
            [index for index in normalized_matches if reference[index].name == segment.name] or normalized_matches
        )
        reference_indices.append(candidates[min(use_counts[candidates], len(candidates) - 1)] if candidates else None)
        use_counts[candidates] += 1
    for name, reference_name in (explicit_pairs or {}).items():
        for index in require_matching_indices(name, segments, "contour"):
            reference_indices[index] = (
                None
                if reference_name is None
                else require_matching_indices(reference_name, reference, "reference contour")[0]
            )
    return reference_indices


def make_names_unique(names: Iterable[str]) -> list[str]:
    """Return `names` with a numeric suffix appended to each duplicate."""
    original_names = list(names)
    reserved_names, occurrences, unique_names = set(original_names), Counter[str](), []
    for name in original_names:
        occurrences[name] += 1
        while occurrences[name] > 1 and f"{name} ({occurrences[name]})" in reserved_names:
            occurrences[name] += 1
        unique_names.append(name if occurrences[name] == 1 else f"{name} ({occurrences[name]})")
    return unique_names
