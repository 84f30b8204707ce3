"""The DICOM attributes that identify a patient, and the check that all inputs belong to one patient."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

from SynthRegLib.errors import InputError


@dataclass(frozen=True, kw_only=True, repr=False)
class PatientIdentity:
    """The DICOM attributes that identify a patient.

    An empty attribute is unknown, and never conflicts. `repr` is disabled to keep the values out of logs.
    """

    patient_id: str = ""
    name: str = ""
    birth_date: str = ""
    sex: str = ""

    def find_conflicts(self, other: "PatientIdentity") -> list[str]:
        """Return the plural names of the attributes that both identities state, with different values."""
        names = [_tokenize_name(identity.name) for identity in (self, other)]
        birth_dates = {re.sub(r"\D", "", identity.birth_date) for identity in (self, other)}
        conflicts = {
            "patient IDs": len({self.patient_id.strip(), other.patient_id.strip()} - {""}) == 2,
            "patient names": not (names[0] <= names[1] or names[1] <= names[0]),  # a middle name may be omitted
            "birth dates": len(birth_dates - {""}) == 2,
            "sexes": {self.sex.strip().upper(), other.sex.strip().upper()} == {"M", "F"},
        }
        return [attribute for attribute, differs in conflicts.items() if differs]


type LabelledIdentity = tuple[str, PatientIdentity]
"""An input's capitalized label, such as "The fixed scan", and its patient identity."""


def describe_patient_conflicts(inputs: Iterable[LabelledIdentity]) -> list[str]:
    """Return one sentence for each pair of `inputs` that belong to different patients. It quotes no attribute value."""
    return [
        f"{label} and {other_label[:1].lower()}{other_label[1:]} are of different patients: "
        f"their DICOM {' and '.join(attributes)} differ."
        for (label, identity), (other_label, other_identity) in combinations(dict.fromkeys(inputs), 2)
        if (attributes := identity.find_conflicts(other_identity))
    ]


def check_same_patient(inputs: Iterable[LabelledIdentity]) -> None:
    """Raise `InputError` if two of `inputs` belong to different patients."""
    if conflicts := describe_patient_conflicts(inputs):
        raise InputError(
            f"{conflicts[0]} If that is intended, pass --allow-different-patients "
            "(allow_different_patients=True in Python)."
        )


def _tokenize_name(name: str) -> set[str]:
    """Return the words of a person name without case, accents, order or punctuation."""
    decomposed = unicodedata.normalize("NFKD", name.casefold())
    return set(re.findall(r"[^\W_]+", "".join(char for char in decomposed if unicodedata.category(char) != "Mn")))
