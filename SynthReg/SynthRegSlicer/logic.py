"""Every operation of the panel, as methods that need no Qt. Each blocks, and raises on failure."""

from collections.abc import Callable, Iterable, Mapping
from datetime import date
from pathlib import Path

from SynthRegLib.errors import Cancelled, InputError
from SynthRegLib.export.csv_writer import write_csv
from SynthRegLib.formats.atomic import write_file_atomically
from SynthRegLib.progress import Progress, ignore_progress
from SynthRegLib.qa.signoff import SignOff
from SynthRegLib.stored_keys import to_stored
from SynthRegLib.worker.messages import TrainRequest
from SynthRegLib.worker.protocol import Coroutine
from SynthRegSlicer import (
    contour_digest,
    contour_editing,
    demo,
    export,
    input_selection,
    packages,
    propagation,
    refinement,
    registration,
    result_sync,
    synthesis,
)
from SynthRegSlicer.client import Worker
from SynthRegSlicer.jobs import JobQueue, make_blocking_method
from SynthRegSlicer.result import Result
from SynthRegSlicer.scene import nodes
from SynthRegSlicer.scene.transforms import Node
from SynthRegSlicer.views import view_modes


class Logic(JobQueue):
    """Operates on `slicer.mrmlScene`. `start(logic.register, ...)` runs any blocking method asynchronously.

    A blocking method raises `InputError` for an invalid argument or an invalid result, `Cancelled` if one of its nodes
    is removed from the scene, and `SynthRegError` if the worker fails or its packages are missing.
    """

    results = staticmethod(Result.list_results)
    guess_scans = staticmethod(input_selection.guess_scans)
    roles = staticmethod(input_selection.get_segment_roles)
    contours_on_mr = staticmethod(contour_editing.get_or_create_mr_contours)
    pins = staticmethod(refinement.get_or_create_pin_lists)
    show = staticmethod(view_modes.show_view)
    jump_to = staticmethod(view_modes.jump_to_structure)

    def __init__(self) -> None:
        JobQueue.__init__(self)
        self.worker = Worker()

    def warm_up(self) -> None:
        """Start the worker and load its kernels, without waiting."""
        if not self.worker.is_running:
            self.worker.start().write_line("warm")

    def close(self) -> None:
        """Cancel all jobs, and stop the worker."""
        self.cancel()
        self.worker.stop()

    @make_blocking_method
    def set_up(self, wheels: str | Path | None = None) -> Coroutine[None]:
        """Install the worker's packages into its private directory.

        Parameters
        ----------
        wheels
            A directory of wheels for an offline installation. None downloads the packages.

        Raises
        ------
        SynthRegError
            If `wheels` contains no wheel, or pip fails.
        """
        self.worker.stop()
        yield from packages.install_packages(wheels, self._report_progress)

    @make_blocking_method
    def load_demo(self, spacing_mm: float = 1.5) -> Coroutine[demo.Demo]:
        """Add a simulated patient to the scene.

        Parameters
        ----------
        spacing_mm
            The voxel spacing.

        Returns
        -------
        The nodes of the CT and the MR, with their contours and landmarks.
        """
        self._report_progress("Simulating a patient", 0.2)
        return (yield from demo.load_demo_nodes(self.worker, spacing_mm))

    @make_blocking_method
    def train(self, /, cohort: str | Path, output: str | Path, **settings: object) -> Coroutine[list[str]]:
        """Train a site model.

        Parameters
        ----------
        cohort, **settings
            As for `SynthRegLib.train`.
        output
            The path of the model file.

        Returns
        -------
        A message for each excluded patient.

        Raises
        ------
        InputError
            If `cohort` or a setting is invalid.
        """
        with write_file_atomically(output) as staging_path:
            request = TrainRequest(str(Path(cohort).absolute()), str(staging_path.absolute()), settings)
            return (yield from self.worker.send_request(request, self._report_progress))

    @make_blocking_method
    def synthesize_image(self, volume: Node, model: str | Path) -> Coroutine[Node]:
        """Predict a synthetic CT from an MR, or a synthetic MR from a CT. The result is not for dose calculation.

        Parameters
        ----------
        volume
            The volume node of the MR or the CT.
        model
            The path of a site model.

        Returns
        -------
        A new volume node with the grid and the parent transform of `volume`. Its attribute "SynthReg.Synthetic" is
        "CT" or "MR".

        Raises
        ------
        InputError
            If `model` is unusable, or `volume` is 2D, of another modality, or unlike the model's training data.
        """
        coroutine = synthesis.synthesize_volume(self.worker, volume, model, self._report_progress)
        return (yield from _cancel_on_removal(coroutine, volume))

    @make_blocking_method
    def register(
        self,
        /,
        ct: Node,
        mr: Node,
        *,
        progress: Progress = ignore_progress,
        on_rigid: Callable[[Node], None] | None = None,
        **keywords: object,
    ) -> Coroutine[Result]:
        """Register `mr` to `ct`, and add the outputs to the scene.

        Parameters
        ----------
        ct, mr
            The fixed and the moving volume node.
        progress
            Called with a stage's name and the completed fraction. It may raise `Cancelled`.
        on_rigid
            Called with a temporary node of the rigid transform as soon as that is known.
        **keywords
            As for `SynthRegLib.register`, with nodes instead of images, points and transforms.

        Returns
        -------
        The new result.

        Raises
        ------
        InputError
            If a node is unusable or belongs to another scan or patient, or an option would have no effect.
        """

        def report_progress(stage: str, fraction: float) -> None:
            self._report_progress(stage, fraction)
            progress(stage, fraction)

        coroutine = registration.register_nodes(self.worker, ct, mr, report_progress, on_rigid, **keywords)
        return (yield from _cancel_on_removal(coroutine, ct, mr, keywords.get("contours"), keywords.get("reference")))

    @make_blocking_method
    def propagate(self, contours: Node, transform: Node, ct: Node) -> Coroutine[Node]:
        """Propagate a segmentation through any transform, with a single resampling.

        Parameters
        ----------
        contours, transform, ct
            The segmentation node, the transform node, and the volume node that defines the output grid.

        Returns
        -------
        A new segmentation node.

        Raises
        ------
        InputError
            If a node has the wrong type or is not in the scene.
        """
        coroutine = propagation.propagate_contours(self.worker, contours, transform, ct)
        return (yield from _cancel_on_removal(coroutine, contours, ct))

    @make_blocking_method
    def carry(self, result: Result, series: Node) -> Coroutine[Node]:
        """Warp another series with the same transform. Later refinements update it.

        Parameters
        ----------
        result
            The registration.
        series
            A volume node in the MR's frame of reference, such as an ADC map.

        Returns
        -------
        The warped volume node.

        Raises
        ------
        InputError
            If `series` differs from the MR in its patient, frame of reference or parent transform.
        """
        coroutine = propagation.add_series(self.worker, result, series, self._report_progress)
        return (yield from _guard_result(result, coroutine, series))

    @make_blocking_method
    def follow(self, result: Result) -> Coroutine[list[str]]:
        """Update a result after its contours or its transform were edited, without registering again.

        Parameters
        ----------
        result
            The registration, which is updated in place.

        Returns
        -------
        The names of the contours that were propagated again.

        Raises
        ------
        InputError
            If a scan was changed or deleted, or the transform was hardened on the MR's contours.
        """
        return (yield from self._refresh_result(result))

    @make_blocking_method
    def pair(self, result: Result, pairs: Mapping[str, str | None]) -> Coroutine[None]:
        """Set the references that contours are compared with, and update the metrics.

        Parameters
        ----------
        result
            The registration, which is updated in place.
        pairs
            By contour name, the name of its reference contour, or None for no reference.

        Raises
        ------
        InputError
            If a name is unknown.
        """
        input_selection.check_pairs(result, pairs)
        result.pairs |= dict(pairs)
        yield from self._refresh_result(result)

    @make_blocking_method
    def refine(self, result: Result, pins: object = None, guides: Iterable[str] = ()) -> Coroutine[Result]:
        """Correct the transform locally.

        Parameters
        ----------
        result
            The registration, which is updated in place.
        pins
            The CT's and the MR's points, as point list nodes, LPS arrays or paths. None uses `pins(result)`.
        guides
            The names of contours whose surfaces should meet their references.

        Returns
        -------
        `result`.

        Raises
        ------
        InputError
            If there is no new constraint, a guide has no reference, or the pins cannot be matched without folding.
        """
        yield from _guard_result(
            result, refinement.refine_result(self.worker, result, pins, guides, self._report_progress)
        )
        return result

    @make_blocking_method
    def undo(self, result: Result) -> Coroutine[Result]:
        """Undo the last refinement.

        Parameters
        ----------
        result
            The registration, which is updated in place.

        Returns
        -------
        `result`.

        Raises
        ------
        InputError
            If `result` has no refinement.
        """
        yield from _guard_result(result, refinement.undo_refinement(self.worker, result, self._report_progress))
        return result

    def sign_off(self, result: Result, reviewer: str, accepted: bool, level: int, comment: str = "") -> None:
        """Record a review. A later change of the transform or the contours voids it.

        Parameters
        ----------
        result
            The registration that was reviewed.
        reviewer, accepted, comment
            The reviewer's name, decision and comment.
        level
            The AAPM TG-132 accuracy level, from 0 to 4.

        Raises
        ------
        InputError
            If `result` is not up to date, `reviewer` is empty, or `level` is invalid for the decision.
        """
        if reason := result.staleness_reason:
            raise InputError(reason)
        digest = result.compute_transform_digest() + result.compute_scans_digest()
        stored = to_stored(SignOff(reviewer.strip(), date.today().isoformat(), accepted, level, digest, comment))
        stored["void"], stored["of"] = False, stored.pop("transform_digest")
        result.signed_contours_digest, result.stored_sign_off = contour_digest.compute_digest(result.contours), stored

    @make_blocking_method
    def export_metrics(self, result: Result, path: str | Path) -> Coroutine[None]:
        """Update a result, and write its metrics.

        Parameters
        ----------
        result
            The registration.
        path
            The CSV file.

        Raises
        ------
        SynthRegError
            If `path` cannot be written.
        """
        yield from self._refresh_result(result)
        write_csv(path, result.rows)

    @make_blocking_method
    def export(
        self,
        result: Result,
        folder: str | Path,
        overwrite: bool = False,
        *,
        dicom_seg: bool = False,
        dicom_synthetic_ct: bool = False,
        show_patient: bool = False,
    ) -> Coroutine[list[str]]:
        """Write the report, the images and the DICOM objects atomically, with the current contours.

        Parameters
        ----------
        result
            The registration.
        folder, overwrite, dicom_seg, dicom_synthetic_ct, show_patient
            As for `SynthRegLib.Result.save`.

        Returns
        -------
        Notes on the DICOM objects that could not be written.

        Raises
        ------
        InputError
            If an existing file would be lost.
        """
        flags = {"dicom_seg": dicom_seg, "dicom_synthetic_ct": dicom_synthetic_ct, "show_patient": show_patient}
        coroutine = export.export_result(self.worker, result, folder, overwrite, self._report_progress, **flags)
        return (yield from _guard_result(result, coroutine))

    def _refresh_result(self, result: Result) -> Coroutine[list[str]]:
        return _guard_result(result, result_sync.refresh_result(self.worker, result, self._report_progress))


def _guard_result[T](result: Result, coroutine: Coroutine[T], *other_nodes: Node) -> Coroutine[T]:
    """Validate `result`, and wrap `coroutine` so that removing its nodes or `other_nodes` cancels it."""
    result.validate()
    inputs = (result.ct, result.mr, result.mr_contours, result.reference)
    return _cancel_on_removal(coroutine, result.node, result.transform, result.contours, *inputs, *other_nodes)


def _cancel_on_removal[T](coroutine: Coroutine[T], *inputs: Node) -> Coroutine[T]:
    """Run `coroutine`, and raise `Cancelled` if a node among `inputs` is deleted or the scene is closed."""
    required = [node for node in inputs if nodes.is_node_type(node, "vtkMRMLNode") and nodes.is_in_scene(node)]
    try:
        while not (removed := [node for node in required if not nodes.is_in_scene(node)]):
            yield next(coroutine)
        raise Cancelled(f"Cancelled, since '{removed[0].GetName()}' was removed from the scene.")
    except StopIteration as stop:
        return stop.value
    finally:
        coroutine.close()
