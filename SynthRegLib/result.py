"""The return value of `register`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from time import perf_counter
from typing import Any

import numpy as np
import SimpleITK as sitk

from SynthRegLib.contours.names import make_names_unique, pair_segments
from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError
from SynthRegLib.export.dicom_frames import SourceScan
from SynthRegLib.export.job import ExportJob
from SynthRegLib.export.summary import create_summary
from SynthRegLib.export.writers import save_outputs
from SynthRegLib.formats.paths import collect_paths
from SynthRegLib.formats.scans import Scan, read_scan
from SynthRegLib.grid.field_operations import invert_warp
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from SynthRegLib.progress import Progress, ignore_progress
from SynthRegLib.qa.assessment import Assessment, create_structures
from SynthRegLib.qa.signoff import SignOff
from SynthRegLib.qa.structure import Structure
from SynthRegLib.registration.constraints import PointPairSource, add_contour_pairs, add_pins
from SynthRegLib.registration.contour_set import NameMapping, SegmentSource, load_segments
from SynthRegLib.registration.pipeline import refine_solution

type ScanSource = Scan | sitk.Image | Volume | str | PathLike[str] | Sequence[str | PathLike[str]]


def load_scan(source: ScanSource, label: str, series: str | None = None) -> Scan:
    return source if isinstance(source, Scan) else read_scan(source, label, series)


class Result(Assessment):
    """An immutable registration result. Every attribute except the transform is computed on first access."""

    def __repr__(self) -> str:
        return (
            f"<SynthReg result: method {self.options.method}, {len(self.drawn)} contours, {self.record.seconds:.1f} s>"
        )

    @cached_property
    def inverse_transform(self) -> sitk.Transform:
        """The transform from a moving point to its fixed point, which resamples the fixed scan onto the moving scan."""
        return invert_warp(self.solution.warp).to_sitk(self.fixed.volume.grid.dimension)

    @cached_property
    def rigid_transform(self) -> sitk.Transform:
        """The result of the rigid stage, from a fixed point to its moving point."""
        return self.solution.rigid.to_sitk(self.fixed.volume.grid.dimension)

    @cached_property
    def warped(self) -> sitk.Image:
        """The moving scan on the fixed scan's grid."""
        return self._create_full_image("warped")

    @cached_property
    def synthetic_ct(self) -> sitk.Image | None:
        """The CT that is predicted from the MR, on the fixed scan's grid, or None without synthesis."""
        return self._create_full_image("synthetic_ct")

    @cached_property
    def synthetic_mr(self) -> sitk.Image | None:
        """The MR that is predicted from the CT, on the fixed scan's grid, or None without synthesis."""
        return self._create_full_image("synthetic_mr")

    @property
    def contours(self) -> Mapping[str, sitk.Image]:
        """Each propagated contour by name, as a mask on the fixed scan's grid that is created on access."""
        names = make_names_unique((structure.edited or structure.drawn).name for structure in self.structures)
        return _LazyMasks(dict(zip(names, self.structures, strict=True)), self.fixed.volume.grid)

    def warp_image(self, scan: ScanSource) -> sitk.Image:
        """Warp another series with the same transform.

        Parameters
        ----------
        scan
            An image, or the path of an image or DICOM series, in the moving scan's frame of reference.

        Returns
        -------
        The image on the fixed scan's grid. A label map keeps its labels.

        Raises
        ------
        InputError
            If `scan` is unreadable, belongs to another patient or frame, or does not overlap the moving scan.
        """
        return self.resample_series(load_scan(scan, "series")).pad_or_crop(self.fixed.volume.grid).to_sitk()

    def with_contours(
        self,
        contours: SegmentSource | None = None,
        reference: SegmentSource | None = None,
        pairs: NameMapping | None = None,
        roles: NameMapping | None = None,
        segments: SegmentSource | None = None,
    ) -> Result:
        """Apply the same transform to other contours. Unchanged contours keep their cached metrics.

        Parameters
        ----------
        contours, reference, pairs, roles
            As for `register`. None keeps the current value.
        segments
            Contours on the fixed scan, such as manual edits, which replace the propagated contours.

        Returns
        -------
        A new result.

        Raises
        ------
        InputError
            If a segmentation is unreadable or belongs to another scan, or a name is unknown.
        """
        contour_set = self.contour_set.update(self.fixed, self.moving, contours, reference, roles, pairs)
        structures = self.reuse_structures(create_structures(self.record, contour_set))
        if segments is not None:
            structures = self._apply_edits(structures, load_segments(segments, self.fixed, self.moving))
        elif contours is None and self.edited_names:
            edits = [structure.edited or structure.propagated for structure in self.structures]
            structures = self._apply_edits(structures, edits)
        return Result(self.record, contour_set, self.reuse_structures(structures))

    def reuse_structures(self, structures: Iterable[Structure]) -> list[Structure]:
        """Return `structures`, substituting this result's cached structure wherever the `cache_key` is equal."""
        cached = {structure.cache_key: structure for structure in self.structures}
        return [cached.get(structure.cache_key, structure) for structure in structures]

    def refine(
        self,
        pins: PointPairSource | None = None,
        guides: str | Iterable[str] = (),
        progress: Progress = ignore_progress,
    ) -> Result:
        """Correct the transform locally.

        Parameters
        ----------
        pins
            Additional fixed and moving points, in LPS millimetres, that the transform must match.
        guides
            The names of contours whose surfaces must align with their reference contours.
        progress
            Called with a stage's name and the completed fraction.

        Returns
        -------
        A new result.

        Raises
        ------
        InputError
            If there is no constraint, a guide has no reference, or the pins cannot be matched without folding.
        """
        if pins is None and not guides:
            raise InputError("There is nothing to refine with. Give pins, or name a contour as a guide.")
        progress("Refining", 0)
        start_time, record = perf_counter(), self.record
        constraints = add_pins(record.constraints, pins, self.fixed, self.moving)
        constraints, guiding_names = add_contour_pairs(constraints, guides, self.contour_set)
        record = replace(
            record,
            solution=refine_solution(self.solution, constraints),
            constraints=constraints,
            guiding_names=record.guiding_names | guiding_names,
            input_files=record.input_files + collect_paths(pins),
            seconds=record.seconds + perf_counter() - start_time,
        )
        return Result(record, self.contour_set)

    def summary(self, sign_off: SignOff | None = None) -> dict[str, Any]:
        """Return the content of metrics.json, with `sign_off` if one is given."""
        return create_summary(self, sign_off)

    def save(
        self,
        folder: str | PathLike[str],
        overwrite: bool = False,
        *,
        sign_off: SignOff | None = None,
        dicom_seg: bool = False,
        dicom_synthetic_ct: bool = False,
        show_patient: bool = False,
        series: Mapping[str, ScanSource] | None = None,
        progress: Progress = ignore_progress,
    ) -> None:
        """Write all outputs atomically.

        Parameters
        ----------
        folder
            The output directory.
        overwrite
            Whether unchanged outputs of an earlier run may be replaced. No other file is ever replaced.
        sign_off
            A reviewer's decision, for the report, metrics.json and the DICOM objects.
        dicom_seg, dicom_synthetic_ct
            Whether to add a DICOM SEG, and the synthetic CT as a DICOM series.
        show_patient
            Whether the report shows the patient's name and ID.
        series
            Other series to warp with the same transform, by name.
        progress
            Called with a stage's name and the completed fraction.

        Raises
        ------
        InputError
            If a file would be lost, a series is incompatible, or DICOM is requested for a scan that is not DICOM.
        SynthRegError
            If the directory cannot be written.
        """
        job = ExportJob(
            result=self,
            fixed=SourceScan(self.fixed),
            moving=SourceScan(self.moving),
            sign_off=sign_off,
            dicom_seg=dicom_seg,
            dicom_synthetic_ct=dicom_synthetic_ct,
            show_patient=show_patient,
            series={name: load_scan(scan, "series") for name, scan in (series or {}).items()},
        )
        save_outputs(job, folder, overwrite, progress)

    def _create_full_image(self, name: str) -> sitk.Image | None:
        volume = self.volume(name)
        return volume and volume.pad_or_crop(self.fixed.volume.grid, self.record.get_fill_value(name)).to_sitk()

    def _apply_edits(self, structures: list[Structure], edits: list[Segment]) -> list[Structure]:
        """Return one structure for each of `edits`.

        A structure that exists only on the fixed scan has an empty `drawn`.
        """
        empty_mask = Volume.create_empty_mask(self.moving.volume.grid)
        return [
            Structure(self.record, Segment(name=edit.name, mask=empty_mask), edited=edit)
            if index is None
            else replace(
                structures[index], edited=None if _is_same_segment(edit, structures[index].propagated) else edit
            )
            for edit, index in zip(edits, pair_segments(edits, [item.drawn for item in structures]), strict=True)
        ]


@dataclass(frozen=True, eq=False, repr=False)
class _LazyMasks(Mapping[str, sitk.Image]):
    _structures: dict[str, Structure]
    _grid: Grid

    def __getitem__(self, name: str) -> sitk.Image:
        return self._structures[name].propagated.mask.pad_or_crop(self._grid).to_sitk()

    def __contains__(self, name: object) -> bool:
        return name in self._structures

    def __iter__(self) -> Iterator[str]:
        return iter(self._structures)

    def __len__(self) -> int:
        return len(self._structures)

    def __repr__(self) -> str:
        return f"<masks of {list(self)}>"


def _is_same_segment(actual: Segment, expected: Segment) -> bool:
    mask = actual.mask.crop_to_nonzero()
    labels = [(segment.name, segment.color, segment.terminology, segment.rt_type) for segment in (actual, expected)]
    is_same_shape = mask.grid.matches(expected.mask.grid) and np.array_equal(mask.array, expected.mask.array)
    return labels[0] == labels[1] and is_same_shape
