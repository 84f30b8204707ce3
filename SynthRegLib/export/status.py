"""The QA verdict and sign-off status that exported files record."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class StructureStatus:
    verdict: str = ""
    reason: str = ""
    is_incomplete: bool = False
    is_edited: bool = False

    @property
    def name_suffix(self) -> str:
        """The suffix that marks an incomplete structure, since structure lists display only names."""
        return f" ({self.verdict}, incomplete)" if self.is_incomplete else ""

    @property
    def description(self) -> str:
        sentences = [f"Verdict: {self.verdict}. {self.reason}"] * bool(self.verdict)
        return " ".join(sentences + ["Edited by hand on the planning scan."] * self.is_edited)


@dataclass(frozen=True, kw_only=True)
class ExportStatus:
    verdict: str = ""
    """The automatic verdict, unless a sign-off overrides it with "rejected" or "diagnosis only"."""
    reason: str = ""
    level: int | None = None
    """The TG-132 accuracy level of a valid sign-off."""
    structures: Sequence[StructureStatus] = ()
    """The status of each exported segment, or an empty sequence."""

    @property
    def summary(self) -> str:
        """A status line of at most 64 bytes, which fits a text attribute in every DICOM object."""
        if self.level is None:
            return "Automatic, unapproved, research only." + f" Verdict: {self.verdict}" * bool(self.verdict)
        return f"Unapproved research. Verdict: {self.verdict}. TG-132 level {self.level}"

    def get_structure_status(self, index: int) -> StructureStatus:
        return self.structures[index] if self.structures else StructureStatus()
