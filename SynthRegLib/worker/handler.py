"""Handles the Slicer module's requests. The scene owns all state, and the worker only caches results by key."""

from collections.abc import Callable
from dataclasses import replace
from functools import singledispatchmethod
from pathlib import Path

import numpy as np

import SynthRegLib
from SynthRegLib import api, phantom
from SynthRegLib.contours.names import filter_by_segment_names, find_matching_indices
from SynthRegLib.contours.propagate import propagate_segment
from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError, SynthRegError
from SynthRegLib.formats.landmarks import read_point_pairs
from SynthRegLib.formats.scans import read_scan
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.patient_identity import PatientIdentity
from SynthRegLib.progress import Progress
from SynthRegLib.qa.structure import Structure
from SynthRegLib.registration.methods import GIVEN_TRANSFORM
from SynthRegLib.registration.options import Options
from SynthRegLib.result import Result
from SynthRegLib.stored_keys import from_stored, to_stored
from SynthRegLib.synthesize import synthesize_image
from SynthRegLib.synthetic_label import SYNTHETIC_KEY
from SynthRegLib.worker import decode, export, messages, protocol, roi_types

_CACHE_SIZE = 3  # a result and two undo steps, which share their scans; an older step is resumed from the scene
_PENDING_KEY = ""  # of a new result, until a `LookupRequest` assigns its key
_DEMO_COLORS = {"prostate": (1.0, 0.35, 0.3), "bladder": (1.0, 0.85, 0.2), "rectum": (0.3, 0.75, 1.0)}


def load_kernels() -> None:
    """Compile or load the kernels by registering a small phantom."""
    patient = phantom.pelvis(spacing_mm=5)
    api.register(patient.ct, patient.mr).volume("disagreement")


class RequestHandler:
    def __init__(self, progress: Progress, on_rigid: Callable[[Warp], None]) -> None:
        self._progress, self._on_rigid = progress, on_rigid
        self._results: dict[str, Result] = {}
        """By cache key, least recently used first."""
        self._segments: dict[str, Segment] = {}
        """The decoded segments, by `SegmentMessage.digest`."""

    @singledispatchmethod
    def handle_request(self, request: object) -> object:
        """Return the reply to `request`, from the method that is registered for its type."""
        raise SynthRegError(f"The worker received a {type(request).__name__} instead of a request. Restart Slicer.")

    @handle_request.register
    def _create_demo(self, request: messages.DemoRequest) -> dict[str, tuple[Volume, list[Segment], np.ndarray]]:
        patient = phantom.pelvis(spacing_mm=request.spacing_mm)
        return {
            name: (
                Volume.from_sitk(image),
                [
                    Segment(
                        name=role.title(), mask=decode.threshold_mask(Volume.from_sitk(mask)), color=_DEMO_COLORS[role]
                    )
                    for role, mask in masks.items()
                ],
                points,
            )
            for name, image, masks, points in (
                ("CT", patient.ct, patient.ct_contours, patient.ct_points),
                ("MR", patient.mr, patient.mr_contours, patient.mr_points),
            )
        }

    @handle_request.register
    def _train_model(self, request: messages.TrainRequest) -> list[str]:
        exclusions: list[str] = []
        SynthRegLib.train(
            request.cohort_path, progress=self._progress, on_left_out=exclusions.append, **request.keywords
        ).save(request.output_path)
        return exclusions

    @handle_request.register
    def _synthesize_image(self, request: messages.SynthesizeRequest) -> tuple[Volume, str]:
        scan = replace(
            read_scan(decode.decode_image(request.scan.volume), request.scan.description),
            modality=request.scan.modality,
        )
        image = synthesize_image(scan, request.model_path, progress=self._progress)
        return Volume.from_sitk(image), image.GetMetaData(SYNTHETIC_KEY)

    @handle_request.register
    def _propagate_segments(self, request: messages.PropagateRequest) -> list[Segment]:
        return [replace(decode.decode_segment(message, request.grid), coverage=None) for message in request.segments]

    @handle_request.register
    def _register_scans(self, request: messages.RegisterRequest) -> messages.ResultState:
        self._results, self._segments = {}, {}  # reduces peak memory
        (fixed, moving), keywords = map(decode.decode_scan, request.scans), request.keywords
        if not isinstance(keywords["match_on"], str | None):
            keywords["match_on"] = decode.threshold_mask(decode.decode_image(keywords["match_on"], 0)).to_sitk()
        result = self._results[_PENDING_KEY] = api.register(
            fixed,
            moving,
            contours=[self._decode_segment(message, moving.volume) for message in request.contours],
            reference=[self._decode_segment(message, fixed.volume) for message in request.reference],
            progress=self._progress,
            on_rigid=self._on_rigid,
            **keywords,
        )
        record, guides = result.record, keywords.get("guides") or []
        return messages.ResultState(
            warp=result.solution.warp,
            rigid=result.solution.rigid,
            settings={
                "options": to_stored(record.options),
                "model": keywords.get("model"),
                "record": record.settings,
                "seconds": record.seconds,
                "notes": list(result.solution.notes),
            },
            modalities=list(result.solution.modalities),
            roles=dict(result.contour_set.roles),
            pairs=dict(result.contour_set.pairs),
            landmarks=[points.tolist() for points in record.landmarks] if record.landmarks else None,
            constraints=_encode_constraints(result, [guides] if isinstance(guides, str) else list(guides)),
        )

    @handle_request.register
    def _look_up_result(self, request: messages.LookupRequest) -> bool:
        if result := self._results.pop(_PENDING_KEY if request.is_new else request.key, None):
            self._cache_result(request.key, result)
        return result is not None

    @handle_request.register
    def _resume_result(self, request: messages.ResumeRequest) -> None:
        """Assess the stored transform with the options that affect QA, and record all of the original options."""
        self._results, self._segments = {}, {}  # reduces peak memory
        (fixed, moving), state = map(decode.decode_scan, request.scans), request.state
        settings, options = state.settings, from_stored(Options, state.settings["options"])
        supported = GIVEN_TRANSFORM.get_supported_options(options.pathways) - {"method"}
        model, notes = settings["model"] if "model" in supported else None, settings["notes"]
        if model and not Path(model).is_file():
            model, notes = None, [*notes, "The site model's file was not found, so synthesis was trained on the pair."]
        contours = [self._decode_segment(message, moving.volume) for message in request.contours]
        result = api.register(
            fixed,
            moving,
            contours=contours,
            roles=filter_by_segment_names(state.roles, contours),
            model=model,
            landmarks=(np.array(state.landmarks[0]), np.array(state.landmarks[1])) if state.landmarks else None,
            start=state.warp,
            inverse_consistency=bool(settings["record"]["inverse_consistency"]),
            allow_different_patients=True,
            progress=self._progress,
            **{name: value for name, value in vars(options).items() if name in supported},
        )
        pins = read_point_pairs(state.constraints["pins"], "pins") if state.constraints["pins"][0] else None
        record = replace(
            result.record,
            options=options,
            solution=replace(
                result.solution, warp=state.warp, rigid=state.rigid, extra_notes=(*notes, *result.solution.extra_notes)
            ),
            constraints=replace(result.record.constraints, pins=pins),
            guiding_names=frozenset(state.constraints["guided"]),
            settings=settings["record"],
            seconds=settings["seconds"],
        )
        self._cache_result(request.key, Result(record, result.contour_set))

    @handle_request.register
    def _refine_result(self, request: messages.RefineRequest) -> tuple[Warp, messages.StoredConstraints]:
        result = self._get_result(request.key)
        pins = read_point_pairs(request.pins, "pins") if any(len(points) for points in request.pins) else None
        if pins is not None and (applied_pins := result.record.constraints.pins):
            distances_mm = np.abs(np.hstack(pins)[:, None] - np.hstack(applied_pins)).max(axis=2).min(axis=1)
            pins = pins if distances_mm.max() > 0.01 else None
        if pins is None and not request.guides:
            raise InputError("There is nothing new to refine with. Add a pair of pins, or select a guiding contour.")
        previous_guides = (name for name in request.previous_guides if find_matching_indices(name, result.drawn))
        guides = list(dict.fromkeys([*previous_guides, *request.guides]))
        refined = self._results[_PENDING_KEY] = result.refine(pins, guides, self._progress)
        return refined.solution.warp, _encode_constraints(refined, guides)

    @handle_request.register
    def _warp_segments(self, request: messages.WarpSegmentsRequest) -> list[Segment]:
        result = self._get_result(request.key)
        return [
            replace(propagate_segment(segment, result.solution.warp, result.fixed.volume.grid), coverage=None)
            for segment in (self._decode_segment(message, result.moving.volume) for message in request.segments)
        ]

    @handle_request.register
    def _warp_series(self, request: messages.WarpSeriesRequest) -> Volume:
        return self._get_result(request.key).resample_series(decode.decode_scan(request.scan))

    @handle_request.register
    def _compute_image(self, request: messages.ImageRequest) -> Volume | None:
        volume = (result := self._get_result(request.key)).volume(request.name)
        if volume is not None and request.name in ("jacobian", "disagreement"):  # undefined outside the overlap region
            return volume.with_array(np.where(result.solution.overlap.array, volume.array, np.float32(np.nan)))
        return volume

    @handle_request.register
    def _measure_contours(self, request: messages.MeasureRequest) -> messages.Measurements:
        """Unchanged contours keep their cached metrics."""
        previous = self._get_result(request.key)
        decoded = [self._decode_contour(contour, previous) for contour in request.contours]
        sources, edits = [source for source, _ in decoded], [edit for _, edit in decoded]
        references = [self._decode_segment(message, previous.fixed.volume) for message in request.reference]
        contour_set = replace(previous.contour_set, roles=request.roles, pairs=request.pairs).update(
            previous.fixed, previous.moving, sources, references, None, None
        )
        structures = previous.reuse_structures(
            Structure(previous.record, *segments)
            for segments in zip(contour_set.drawn, contour_set.paired_references, edits, strict=True)
        )
        result = self._results[request.key] = Result(previous.record, contour_set, structures)
        used_masks = {segment.mask for segment in (*sources, *references, *edits) if segment}
        self._segments = {digest: segment for digest, segment in self._segments.items() if segment.mask in used_masks}
        untyped_names = ", ".join(
            segment.name
            for contour, segment in zip(request.contours, sources, strict=True)
            if contour.source and not segment.rt_type and roi_types.find_roi_type(contour.source) is None
        )
        type_note = (
            f"The structure types of {untyped_names} are unknown: their RTSTRUCT entries were not found in "
            "Slicer's DICOM database. Check the types in the planning system."
        )
        notes = [*result.notes, type_note] if untyped_names else list(result.notes)
        return messages.Measurements(result.metrics, to_stored(result.trust), notes, list(result.unpaired))

    @handle_request.register
    def _export_result(self, request: messages.ExportRequest) -> list[str]:
        return export.export_result(self._get_result(request.key), request, self._progress)

    def _get_result(self, key: str) -> Result:
        if key not in self._results:
            raise SynthRegError("The transform changed, or the worker restarted, during the operation. Try again.")
        return self._results[key]

    def _cache_result(self, key: str, result: Result) -> None:
        self._results = dict([*self._results.items(), (key, result)][-_CACHE_SIZE:])

    def _decode_segment(self, message: protocol.SegmentMessage, scan: Volume) -> Segment:
        segment = self._segments[message.digest] = self._segments.get(message.digest) or decode.decode_segment(
            message, scan.grid
        )
        label = roi_types.get_typed_label(message)
        return replace(label, mask=segment.mask, coverage=segment.coverage, notes=segment.notes)

    def _decode_contour(self, contour: messages.ContourMessage, result: Result) -> tuple[Segment, Segment | None]:
        """Return the MR segment of `contour` with the label of its CT segment, and the CT segment if it was edited."""
        label = contour.current.label
        if contour.source:
            source = self._decode_segment(contour.source, result.moving.volume)
            label = replace(label, patient=source.patient, notes=source.notes, rt_type=label.rt_type or source.rt_type)
            source = replace(label, mask=source.mask, coverage=source.coverage)
        else:
            label = replace(label, patient=PatientIdentity())
            source = replace(label, mask=Volume.create_empty_mask(result.moving.volume.grid), coverage=None)
        message = replace(contour.current, label=label)
        return source, self._decode_segment(message, result.fixed.volume) if contour.is_edited else None


def _encode_constraints(result: Result, guides: list[str]) -> messages.StoredConstraints:
    pins = [points.tolist() for points in result.record.constraints.pins or ()] or [[], []]
    return {"pins": pins, "guides": guides, "guided": sorted(result.record.guiding_names)}
