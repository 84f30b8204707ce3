"""The input of every writer: a result with the user's export options."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from SynthRegLib.errors import InputError
from SynthRegLib.export.dicom_frames import SourceScan
from SynthRegLib.export.status import ExportStatus, StructureStatus
from SynthRegLib.export.summary import create_summary
from SynthRegLib.formats.scans import Scan
from SynthRegLib.qa.assessment import Assessment, list_dicom_notes
from SynthRegLib.qa.signoff import SignOff, get_sign_off_status


@dataclass(frozen=True, kw_only=True)
class ExportJob:
    result: Assessment
    fixed: SourceScan
    moving: SourceScan
    sign_off: SignOff | None
    dicom_seg: bool
    dicom_synthetic_ct: bool
    show_patient: bool
    series: Mapping[str, Scan]

    @cached_property
    def summary(self) -> dict[str, Any]:
        summary = create_summary(self.result, self.sign_off)
        notes = dict.fromkeys([*summary["notes"], *list_dicom_notes(self.fixed.scan, self.moving.scan)])
        return summary | {"notes": list(notes)}

    @cached_property
    def status(self) -> ExportStatus:
        """The QA status that exported files record.

        A valid sign-off that prohibits planning overrides every automatic verdict, so that no verdict appears as a
        pass.
        """
        result, override, reason = self.result, "", ""
        sign_off = self.sign_off if self.sign_off and self.sign_off.is_valid_for(result.digest) else None
        if sign_off and get_sign_off_status(sign_off.accepted, sign_off.level) != "pass":
            override = "diagnosis only" if sign_off.accepted else "rejected"
            reason = "The reviewer did not accept this registration for planning."
        structures = [
            StructureStatus(
                verdict=override or structure.verdict.verdict,
                reason=reason or structure.verdict.reason,
                is_incomplete=structure.is_truncated,
                is_edited=structure.edited is not None,
            )
            for structure in result.structures
        ]
        edit_note = f" Edited by hand: {', '.join(result.edited_names)}." * bool(result.edited_names)
        return ExportStatus(
            verdict=override or result.trust.verdict,
            reason=(reason or result.trust.reason) + edit_note,
            level=sign_off.level if sign_off else None,
            structures=structures,
        )


def check_dicom_request(fixed: Scan, is_requested: bool) -> None:
    """Raise `InputError` if an optional DICOM object is requested, but no DICOM object can reference `fixed`."""
    if is_requested and fixed.dicom is None:
        raise InputError(f"{fixed.label} is not a DICOM series, so no DICOM object can refer to it. Give the series.")
    if is_requested and fixed.dicom:
        from SynthRegLib.formats.dicom.eligibility import get_export_ineligibility_reason

        if cause := get_export_ineligibility_reason(fixed.dicom):
            raise InputError(cause)
