"""One row of a cohort file, and the scans and contours that it refers to."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from SynthRegLib.contours.names import find_matching_indices
from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError
from SynthRegLib.formats.read_errors import AnyPath
from SynthRegLib.formats.scans import Scan, read_scan
from SynthRegLib.formats.segmentations import read_segments
from SynthRegLib.patient_identity import check_same_patient
from SynthRegLib.registration.contour_set import ContourSet

type Roles = Mapping[str, str | None]


@dataclass(frozen=True, eq=False)
class PatientInputs:
    ct: Scan
    mr: Scan
    ct_contours: list[Segment]
    mr_contours: list[Segment]

    def select_roles(self, roles: Roles) -> Roles:
        """Return the `roles` that match an MR contour, or all `roles` if none matches, so that `register` raises."""
        matching = {name: role for name, role in roles.items() if find_matching_indices(name, self.mr_contours)}
        return matching if matching or not self.mr_contours else roles


@dataclass(frozen=True)
class Patient:
    """A cohort row. The paths are absolute, since a worker can have a different working directory."""

    row_number: int
    name: str
    ct: Path
    mr: Path
    ct_contours: Path | None = None
    mr_contours: Path | None = None

    @property
    def label(self) -> str:
        return format_row_label(self.row_number, self.name)

    def redact_paths(self, message: str, output_directory: Path | None = None) -> str:
        """Return the first line of `message` with column names instead of paths, which can identify the patient."""
        paths = {"ct": self.ct, "mr": self.mr, "ct_contours": self.ct_contours, "mr_contours": self.mr_contours}
        replacements = {str(output_directory): "of this patient"} if output_directory else {}
        for column, path in paths.items():
            related_paths = [] if path is None else path.rglob("*") if path.is_dir() else path.parent.glob("*")
            for file in filter(Path.is_file, related_paths):
                replacements.setdefault(str(file), f"in the column {column}")
                replacements.setdefault(f"after {file.name},", "after one of its files,")
                replacements.setdefault(f"and {file.name} in it", "and a file in it")
        replacements |= {str(path): f"in the column {column}" for column, path in paths.items() if path}
        for text in sorted(replacements, key=len, reverse=True):
            message = message.replace(text, replacements[text])
        message = message.partition("\n")[0]
        if re.search(r"[/\\]", message):  # a third-party error message can contain a partial path
            columns = " or ".join(dict.fromkeys(re.findall(r"in the column (\w+)", message))) or "ct or mr"
            return f"The input in the column {columns} cannot be used. The command's error output gives the cause."
        return message

    def read_inputs(self, allow_different_patients: bool = False) -> PatientInputs:
        ct, mr = read_scan(self.ct, "CT"), read_scan(self.mr, "MR")
        ct_contours = read_segments(self.ct_contours, ct, mr) if self.ct_contours else []
        mr_contours = read_segments(self.mr_contours, mr, ct) if self.mr_contours else []
        if not allow_different_patients:
            check_same_patient(ContourSet(mr_contours, ct_contours).list_patients(ct, mr))
        return PatientInputs(ct, mr, ct_contours, mr_contours)


def format_row_label(row_number: int, name: str) -> str:
    """Return the prefix for a message about a row. `repr` escapes any terminal control characters in `name`."""
    return f"Row {row_number} ({name[:80]!r})" if name else f"Row {row_number}"


def raise_validation_errors(cohort_path: AnyPath, problems: Iterable[str]) -> None:
    if lines := list(problems):
        count = "a problem" if len(lines) == 1 else f"{len(lines)} problems"
        raise InputError("\n  ".join([f"The cohort {cohort_path} has {count}, so no patient was processed.", *lines]))
