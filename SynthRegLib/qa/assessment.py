"""A registration with its structures: the metrics, verdicts and notes that every output reports."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError, check_choice
from SynthRegLib.formats.scans import Scan
from SynthRegLib.grid.volume import Volume
from SynthRegLib.patient_identity import check_same_patient, describe_patient_conflicts
from SynthRegLib.qa.assessed_record import AssessedRecord
from SynthRegLib.qa.signoff import compute_digest
from SynthRegLib.qa.structure import Structure
from SynthRegLib.qa.verdict import Trust
from SynthRegLib.registration.contour_set import ContourSet

VOLUME_NAMES = ("warped", "rigid", "synthetic_ct", "synthetic_mr", "jacobian", "disagreement")


class Assessment:
    def __init__(
        self, record: AssessedRecord, contour_set: ContourSet, structures: Sequence[Structure] | None = None
    ) -> None:
        self.record, self.contour_set, self.reference = record, contour_set, contour_set.reference
        self.fixed, self.moving, self.options, self.solution = (
            record.fixed,
            record.moving,
            record.options,
            record.solution,
        )
        patients = contour_set.list_patients(record.fixed, record.moving)
        if not record.settings["allow_different_patients"]:
            check_same_patient(patients)
        self.patient_conflicts = describe_patient_conflicts(patients)
        self.structures = create_structures(record, contour_set) if structures is None else structures
        self.drawn = [structure.drawn for structure in self.structures]

    @cached_property
    def transform(self) -> sitk.Transform:
        """The transform from a fixed point to its moving point, as `sitk.Resample` takes it."""
        return self.solution.warp.to_sitk(self.fixed.volume.grid.dimension)

    @cached_property
    def digest(self) -> str:
        """The hash of the transform and of each contour's name and shape, to which a sign-off is bound."""
        segments = [structure.edited or structure.drawn for structure in self.structures]
        return compute_digest(self.solution.warp, segments)

    @property
    def segments(self) -> list[Segment]:
        """The propagated contours in the order of `drawn`, each cropped to its bounding box on the fixed grid."""
        return [structure.propagated for structure in self.structures]

    @property
    def edited_names(self) -> list[str]:
        """The names of the contours that were drawn or edited manually on the fixed scan."""
        return [structure.edited.name for structure in self.structures if structure.edited]

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """One row for each structure and stage, with the keys of `qa.columns.COLUMNS`."""
        rows = [row | {"segment": index} for index, structure in enumerate(self.structures) for row in structure.rows]
        return rows + self.record.point_rows

    @cached_property
    def trust(self) -> Trust:
        """The overall verdict, with the verdicts on the overlap region and on each structure."""
        return Trust.from_verdicts(self.record.verdict, [structure.verdict for structure in self.structures])

    @property
    def unpaired(self) -> tuple[list[str], list[str]]:
        """The names of the contours with no reference, and of the references with no contour."""
        paired_masks = {structure.reference and structure.reference.mask for structure in self.structures}
        return (
            [structure.drawn.name for structure in self.structures if self.reference and not structure.reference],
            [segment.name for segment in self.reference if segment.mask not in paired_masks],
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """The informational messages for the user, which contain no file path."""
        scans = (self.fixed, "The fixed scan"), (self.moving, "The moving scan")
        notes = [note.replace(scan.label, label) for scan, label in scans for note in scan.notes]
        for (_, label), scan in zip(scans, self.solution.scans, strict=True):
            if offset := scan.hounsfield_offset:
                notes.append(f"{label} was read as a CT with {offset} added to its Hounsfield units.")
        for names, subject in zip(self.unpaired, ("No reference", "No contour"), strict=True):
            notes += [f"{subject} is paired with: {', '.join(names)}. Pairs can be stated by hand."] * bool(names)
        notes += dict.fromkeys(note for segment in (*self.drawn, *self.reference) for note in segment.notes)
        return (*self.patient_conflicts, *notes, *list_dicom_notes(self.fixed, self.moving), *self.solution.notes)

    @property
    def input_files(self) -> list[Path]:
        """Every file that this result was read from. `save` replaces none of them."""
        segment_files = {segment.source_file for segment in (*self.drawn, *self.reference) if segment.source_file}
        return [*segment_files, *self.fixed.files, *self.moving.files, *self.record.input_files]

    def volume(self, name: str) -> Volume | None:
        """Return an image or a QA map, cropped to the region that it covers.

        Parameters
        ----------
        name
            "warped", "rigid", "synthetic_ct", "synthetic_mr", "jacobian" or "disagreement".

        Returns
        -------
        The volume in the fixed scan's coordinates, or None if it needs synthesis and none was done.

        Raises
        ------
        InputError
            If `name` is unknown.
        """
        check_choice("volume", name, VOLUME_NAMES)
        return getattr(self.record, name)

    def resample_series(self, series: Scan) -> Volume:
        """Warp a series that shares the moving scan's frame onto the part of the fixed grid that it covers."""
        check_same_frame(series, self.moving, bool(self.record.settings["allow_different_patients"]))
        return self.record.resample_to_fixed(series.volume, self.solution.warp, 0, keep_labels=True)


def check_same_frame(series: Scan, moving: Scan, allow_different_patients: bool) -> None:
    """Raise `InputError` unless the moving scan's transform is valid for `series`."""
    if not allow_different_patients:
        check_same_patient([moving.labelled_identity, series.labelled_identity])
    if len({scan.dicom.frame_uid for scan in (series, moving) if scan.dicom} - {""}) > 1:
        raise InputError(f"{series.label} has another frame of reference than the moving scan. Register it by itself.")
    grid, series_grid = moving.volume.grid, series.volume.grid
    if series_grid.dimension != grid.dimension or not grid.get_bounding_box(series_grid.get_corner_points()):
        raise InputError(f"{series.label} does not overlap the moving scan. Give a series from the same examination.")


def create_structures(record: AssessedRecord, contour_set: ContourSet) -> list[Structure]:
    return [Structure(record, *pair) for pair in zip(contour_set.drawn, contour_set.paired_references, strict=True)]


def list_dicom_notes(fixed: Scan, moving: Scan) -> list[str]:
    """Return the reasons why DICOM objects that a user would expect for these scans are not written."""
    if fixed.dicom is None:
        return []
    from SynthRegLib.formats.dicom.eligibility import (
        get_export_ineligibility_reason,
        get_registration_ineligibility_reason,
    )

    cause = get_export_ineligibility_reason(fixed.dicom) or (
        moving.dicom and get_registration_ineligibility_reason(fixed.dicom, moving.dicom)
    )
    return [cause] if cause else []
