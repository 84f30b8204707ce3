"""Fakes of the two C++ widgets that the panel uses."""

import slicer

from Testing.module.harness.pythonqt import qt, wrap_slot


class CollapsibleButton(qt.QGroupBox):
    def __init__(self):
        super().__init__()
        self._text, self._collapsed = "", False

    def _update_appearance(self):
        self.title = f"{'►' if self._collapsed else '▼'} {self._text}"
        self.flat = self._collapsed
        self.maximumHeight = 22 if self._collapsed else 100_000

    @property
    def text(self):
        return self._text

    @text.setter
    def text(self, value):
        self._text = value
        self._update_appearance()

    @property
    def collapsed(self):
        return self._collapsed

    @collapsed.setter
    def collapsed(self, value):
        self._collapsed = value
        self._update_appearance()


class NodeComboBox(qt.QComboBox):
    """Like qMRMLNodeComboBox, it selects an adjacent node when its node is removed, and ignores batched events.

    It also emits `currentNodeChanged` when another node is removed or renamed, and when a batch process ends.
    """

    nodeTypes, noneDisplay = (), "None"
    noneEnabled, addEnabled, removeEnabled, showChildNodeTypes = False, True, True, True

    def __init__(self):
        super().__init__()
        self._scene, self._current_node, self._choices, self._slots, self._observers = None, None, [], [], []
        self._names = {}
        self.sizeAdjustPolicy = qt.QComboBox.AdjustToMinimumContentsLength
        self.activated.connect(lambda index: self.setCurrentNode(self._choices[index]))

    def connect(self, signature, slot):
        assert signature == "currentNodeChanged(vtkMRMLNode*)"
        self._slots.append(wrap_slot(slot, 1))

    def setMRMLScene(self, scene):
        for subject, observer in self._observers:
            subject.RemoveObserver(observer)
        self._scene, self._observers = scene, []
        if scene:
            self._add_observer(scene, scene.NodeAddedEvent, self._update_items)
            self._add_observer(scene, scene.NodeRemovedEvent, self._reset_model)
            self._add_observer(scene, scene.EndBatchProcessEvent, self._reset_model)
            self._update_items()
        else:
            self._choices, self._names = [], {}
            self.setCurrentNode(None)

    def mrmlScene(self):
        return self._scene

    def _add_observer(self, subject, event, callback):
        self._observers.append((subject, subject.AddObserver(event, lambda *_: callback(), 1.0)))

    def _reset_model(self):
        previous = self._current_node
        self._update_items()
        if self._current_node is previous and not self._scene.IsBatchProcessing():
            self._emit_current_node()

    def _detect_rename(self):
        if any(node.GetName() != name for node, name in self._names.items() if node in self._choices):
            self._reset_model()

    def _emit_current_node(self):
        for slot in () if self.signalsBlocked() else self._slots:
            slot(self._current_node)

    def currentNode(self):
        return self._current_node

    def setCurrentNode(self, node):
        node = node if node in self._choices else None
        self.currentIndex = self._choices.index(node) if node in self._choices else -1
        if node is not self._current_node:
            self._current_node = node
            self._emit_current_node()

    def _is_selectable(self, node):
        is_exact_type = node.GetClassName() in self.nodeTypes
        is_derived_type = self.showChildNodeTypes and any(node.IsA(node_type) for node_type in self.nodeTypes)
        return (is_exact_type or is_derived_type) and not node.GetHideFromEditors()

    def _update_items(self):
        if slicer.mrmlScene.IsBatchProcessing():
            return
        row = self.currentIndex
        self._choices = [None] * self.noneEnabled + [
            node for node in self._scene.GetNodes() if self._is_selectable(node)
        ]
        for node in filter(None, self._choices):
            if node not in self._names:
                self._add_observer(node, "ModifiedEvent", self._detect_rename)
            self._names[node] = node.GetName()
        self.clear()
        self.addItems([node.GetName() if node else self.noneDisplay for node in self._choices])
        if self._current_node in self._choices or not self._choices:
            self.setCurrentNode(self._current_node)
        else:
            self.setCurrentNode(self._choices[min(max(row, 0), len(self._choices) - 1)])
