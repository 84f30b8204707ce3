"""Lays out the sections, and synchronizes them with the scene."""

from collections.abc import Callable
from typing import Any

import qt
import slicer
import vtk

from SynthRegSlicer import application_api
from SynthRegSlicer.logic import Logic
from SynthRegSlicer.panel.advanced import AdvancedSection
from SynthRegSlicer.panel.contour import ContourSection
from SynthRegSlicer.panel.debounce import Debouncer
from SynthRegSlicer.panel.export import ExportSection
from SynthRegSlicer.panel.job_runner import JobRunner
from SynthRegSlicer.panel.refinement import RefinementSection
from SynthRegSlicer.panel.review import ReviewSection
from SynthRegSlicer.panel.scans import ScansSection
from SynthRegSlicer.panel.settings import Settings
from SynthRegSlicer.panel.setup import SetupSection
from SynthRegSlicer.result import Result
from SynthRegSlicer.scene import nodes
from SynthRegSlicer.scene.transforms import Node


class Panel:
    def __init__(self, logic: Logic) -> None:
        self.logic, self.is_entered = logic, False
        self._selectors: dict[str, Any] = {}
        self._displayed_nodes: dict[str, Node] = {}
        self._pending_selections: dict[str, tuple[Node, Callable[[], None] | None]] = {}
        self._synced_revision: tuple[Result, int] | None = None
        self._is_updating = False
        self.job_runner = JobRunner(logic, self.update)
        self._scene_debouncer, self._edit_debouncer = Debouncer(self._on_scene_changed), Debouncer(self._sync_result)
        self.setup, self.advanced, self.scans = SetupSection(self), AdvancedSection(self), ScansSection(self)
        self.review, self.contour, self.refinement, self.export = (
            ReviewSection(self),
            ContourSection(self),
            RefinementSection(self),
            ExportSection(self),
        )
        self._input_sections, self._result_sections = (
            [self.setup, self.scans, self.advanced],
            [self.review, self.contour, self.refinement, self.export],
        )
        self.widget = qt.QWidget()
        layout = qt.QVBoxLayout(self.widget)
        layout.setContentsMargins(0, 0, 0, 0)
        status_widgets = (
            self.scans.register_button,
            self.scans.disabled_reason_label,
            self.job_runner.progress_row,
            self.job_runner.message_label,
        )
        for widget in (
            *(section.widget for section in self._input_sections),
            *status_widgets,
            *(section.widget for section in self._result_sections),
        ):
            layout.addWidget(widget)
        layout.addStretch(1)
        self._on_scene_changed()

    @property
    def settings(self) -> Settings:
        """The scene's settings, after applying the pending selections of the node selectors.

        A selector whose node is deleted selects an adjacent node, which may belong to another patient. It signals this
        before the node is removed, so the signal can be distinguished from a user's selection only afterwards. A
        selector also signals its unchanged node when another node is removed or renamed, and after an import.
        """
        settings = Settings.from_scene()
        while self._pending_selections:
            setting, (node, on_change) = self._pending_selections.popitem()
            previous = self._displayed_nodes.get(setting)
            if node is not previous and (previous is None or nodes.is_in_scene(previous)):
                self._displayed_nodes[setting] = node if nodes.is_in_scene(node) else None
                setattr(settings, setting, self._displayed_nodes[setting])
                if on_change:
                    on_change()
        return settings

    @property
    def result(self) -> Any:
        """The selected `Result`, or else the most recent one, or None."""
        results = Result.list_results()
        return next(
            (result for result in results if result.node is self.settings.result), results[-1] if results else None
        )

    def enter(self) -> None:
        self.is_entered = True
        self._on_scene_changed()
        if not self.setup.is_required:
            self.job_runner.run_action(self.logic.warm_up, keep_message=True)

    def exit(self) -> None:
        """Stop the flicker view. Edits are still propagated, because they are made in another module."""
        self.is_entered = False
        self.review.flicker_timer.stop()

    def close(self) -> None:
        self.exit()
        self.job_runner.timer.stop()
        for selector in self._selectors.values():  # a reload hides the widgets, and does not delete them
            selector.blockSignals(True)
            selector.setMRMLScene(None)
        for debouncer in (self._scene_debouncer, self._edit_debouncer):
            debouncer.set_observers([])
            debouncer.timer.stop()
        self.logic.close()

    def create_node_selector(
        self, setting: str, class_name: str, none_text: str, on_change: Callable[[], None] | None = None
    ) -> Any:
        """Return a selector of `class_name` nodes that is bound to the attribute `setting` of `Settings`."""

        def on_node_changed(node: Node) -> None:
            if not self._is_updating:
                self._pending_selections[setting] = node, on_change
                self._scene_debouncer.schedule_callback()

        selector = self._selectors[setting] = application_api.create_node_selector([class_name], none_text)
        selector.connect("currentNodeChanged(vtkMRMLNode*)", on_node_changed)
        return selector

    def update(self) -> None:
        if self._is_updating or slicer.mrmlScene.IsBatchProcessing():
            return
        self._is_updating = True
        try:
            with self.job_runner.show_errors():
                self._update_sections()
        finally:
            self._is_updating = False

    def _update_sections(self) -> None:
        settings, result, scene = self.settings, self.result, slicer.mrmlScene
        for setting, selector in self._selectors.items():
            self._displayed_nodes[setting] = getattr(settings, setting)
            selector.setCurrentNode(self._displayed_nodes[setting])
        # Resynchronize: a result can be edited while unselected, and a cancelled refinement can be partly written.
        if (revision := result and (result, len(result.undo_stack))) != self._synced_revision:
            self._synced_revision = revision
            self._edit_debouncer.schedule_callback()
        for section in self._result_sections:
            section.widget.visible = result is not None
        for section in self._input_sections + (self._result_sections if result else []):
            section.update()
        segmentation = slicer.vtkSegmentation
        segment_events = (segmentation.SegmentAdded, segmentation.SegmentRemoved, segmentation.SegmentModified)
        scene_events = (scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent)
        modified_events = (vtk.vtkCommand.ModifiedEvent,)
        point_events = (
            slicer.vtkMRMLMarkupsNode.PointPositionDefinedEvent,
            slicer.vtkMRMLMarkupsNode.PointRemovedEvent,
        )
        panel_subjects = [
            (scene, scene_events),
            (settings.contours, segment_events),
            (settings.reference, segment_events),
        ]
        edit_subjects: list[tuple[Node, tuple[int, ...]]] = []
        if result:
            transform_events = (slicer.vtkMRMLTransformableNode.TransformModifiedEvent,)
            panel_subjects += [
                (result.node, modified_events),
                (result.ct_pins, point_events),
                (result.mr_pins, point_events),
            ]
            edit_events = (*segment_events, *transform_events, segmentation.SourceRepresentationModified)
            edit_subjects = [(node, edit_events) for node in (result.mr_contours, result.reference, result.contours)]
            edit_subjects += [(node, transform_events) for node in (result.transform, result.ct, result.mr)]
        self._scene_debouncer.set_observers(panel_subjects)
        self._edit_debouncer.set_observers(edit_subjects, is_suppressed=lambda: self.logic.is_stepping)

    def _on_scene_changed(self) -> None:
        if self.is_entered and not slicer.mrmlScene.IsBatchProcessing():
            self.job_runner.run_action(self.scans.select_default_scans, keep_message=True)
        else:
            self.update()

    def _sync_result(self) -> None:
        """Synchronize the result with any edits in a background job, as soon as no other job is running."""
        if not self.job_runner.is_idle or slicer.mrmlScene.IsBatchProcessing():
            self._edit_debouncer.schedule_callback()
            return
        with self.job_runner.show_errors():
            if (result := self.result) and not result.invalid_reason and not self.setup.is_required:
                self.job_runner.start_job(self.logic.follow, result, is_background=True)
        self.update()
