"""State that is saved with the scene: node references and JSON, on a scripted module node."""

import json

from SynthRegLib.errors import InputError
from SynthRegSlicer.scene.transforms import Node

FORMAT_VERSION = 1


class NodeReference:
    """A descriptor for the node referenced under `role`. It reads as None once that node is deleted."""

    def __init__(self, role: str) -> None:
        self.role = role

    def __get__(self, state: "SceneState", owner: type) -> Node:
        return state.node.GetNodeReference(self.role)

    def __set__(self, state: "SceneState", node: Node | None) -> None:
        state.node.SetNodeReferenceID(self.role, node.GetID() if node else None)


class JsonParameter[T]:
    """A descriptor for a value stored as JSON under `key`. Reading returns a copy, so assign to change it."""

    def __init__(self, key: str, default: T) -> None:
        self.key, self.default = key, json.dumps(default)

    def __get__(self, state: "SceneState", owner: type) -> T:
        return json.loads(state.node.GetParameter(self.key) or self.default)

    def __set__(self, state: "SceneState", value: T) -> None:
        state.node.SetParameter("version", str(FORMAT_VERSION))
        state.node.SetParameter(self.key, json.dumps(value))


class SceneState:
    def __init__(self, node: Node) -> None:
        if (version := node.GetParameter("version")) not in ("", str(FORMAT_VERSION)):
            raise InputError(
                f"'{node.GetName()}' was saved in SynthReg's scene format {version}, and this version reads format "
                f"{FORMAT_VERSION}. Update SynthReg. The transforms, images and contours remain usable."
            )
        self.node = node

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SceneState) and other.node is self.node

    def __hash__(self) -> int:
        return id(self.node)
