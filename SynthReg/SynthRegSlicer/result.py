"""A registration result that is stored in the scene."""

import hashlib
from typing import Any, TypedDict

import slicer

from SynthRegLib.errors import InputError
from SynthRegLib.worker import messages, protocol
from SynthRegSlicer import contour_digest
from SynthRegSlicer.scene import nodes, transforms, volumes
from SynthRegSlicer.scene.transforms import Node
from SynthRegSlicer.scene_state import JsonParameter, NodeReference, SceneState

_NUMBER_ATTRIBUTE = "SynthReg.Result"
_INPUT_ROLES = ("ct", "mr", "mr_contours", "reference")
IMAGE_TITLES = {
    "warped": "MR on CT",
    "synthetic_ct": "Synthetic CT",
    "synthetic_mr": "Synthetic MR",
    "jacobian": "Jacobian",
    "disagreement": "Pathway disagreement",
}

type FieldGrid = tuple[list[list[float]], list[int], list[list[float]]]
"""A warp's linear part, and the shape and index-to-LPS matrix of its field's grid. JSON reads it back as a list."""
type SegmentLabel = list[str | list[float]]
"""A segment's name, colour and terminology."""

SegmentLink = TypedDict("SegmentLink", {"id": str, "label": SegmentLabel, "from": list[str], "made": str}, total=False)
"""A propagated segment's ID, its source's label, the digests of its source and transform, and its shape's digest."""


class UndoEntry(TypedDict):
    """The `constraints`, `field_grid` and transform digest before a refinement, under their stored keys."""

    steering: messages.StoredConstraints
    lattice: FieldGrid | None
    digest: str


class Result(SceneState):
    """A registration result whose state is stored on `node`, so it is fully restored when a scene is reopened."""

    ct = NodeReference("ct")
    mr = NodeReference("mr")
    mr_contours = NodeReference("mr_contours")
    reference = NodeReference("reference")

    transform = NodeReference("transform")
    """Maps the MR's world coordinates to the CT's."""
    rigid_transform = NodeReference("rigid_transform")
    warped = NodeReference("warped")
    synthetic_ct = NodeReference("synthetic_ct")
    synthetic_mr = NodeReference("synthetic_mr")
    jacobian = NodeReference("jacobian")
    disagreement = NodeReference("disagreement")
    contours = NodeReference("contours")
    metrics = NodeReference("metrics")
    ct_pins = NodeReference("ct_pins")
    mr_pins = NodeReference("mr_pins")

    rows = JsonParameter[list[dict[str, Any]]]("rows", [])
    """The library's `Result.metrics`."""
    trust = JsonParameter[dict[str, Any]]("trust", {})
    notes = JsonParameter[list[str]]("notes", [])
    unpaired = JsonParameter[list[list[str]]]("unpaired", [[], []])
    """The names of the contours with no reference, and of the references with no contour."""
    edited = JsonParameter[list[str]]("edited", [])
    """The names of the contours that the user has edited on the CT, which are no longer updated from the MR."""
    modalities = JsonParameter("modalities", ["auto", "auto"])

    settings = JsonParameter[messages.StoredSettings]("settings", {})
    roles = JsonParameter[dict[str, str | None]]("roles", {})
    pairs = JsonParameter[dict[str, str | None]]("pairs", {})
    landmarks = JsonParameter[messages.PointLists | None]("landmarks", None)
    constraints = JsonParameter[messages.StoredConstraints]("steering", {"pins": [[], []], "guides": [], "guided": []})
    undo_stack = JsonParameter[list[UndoEntry]]("earlier", [])
    """One entry for each refinement. The transform of entry n is the node reference `earlier<n>`."""

    field_grid = JsonParameter[FieldGrid | None]("lattice", None)
    """The grid on which sampling the transform node reproduces the warp exactly, or None for a linear transform."""
    segment_links = JsonParameter[dict[str, SegmentLink]]("links", {})
    """Maps the ID of each MR segment to its link to the propagated segment on the CT."""
    digests = JsonParameter[dict[str, str | bool]]("digests", {})
    stored_sign_off = JsonParameter[dict[str, Any] | None]("signed", None)
    signed_contours_digest = JsonParameter[str | None]("signed_contours", None)
    """The digest of the CT's contours at the sign-off. A scene can store a sign-off without it."""

    @classmethod
    def create(cls, ct: Node, mr: Node) -> "Result":
        number = max((int(node.GetAttribute(_NUMBER_ATTRIBUTE)) for node in cls._list_nodes()), default=0) + 1
        result = cls(nodes.add_node(nodes.PARAMETER_NODE, f"SynthReg {number}"))
        result.node.SetAttribute(_NUMBER_ATTRIBUTE, str(number))
        result.ct, result.mr = ct, mr
        folder = nodes.add_folder(result.title, sibling=ct)
        result.transform = nodes.add_node(nodes.TRANSFORM, f"Transform ({result.name})", folder)
        result.rigid_transform = result.add_node(nodes.TRANSFORM, "Rigid transform")
        return result

    @classmethod
    def list_results(cls) -> list["Result"]:
        results = [cls(node) for node in cls._list_nodes() if node.GetNodeReference("transform")]
        for result in results:
            transforms.set_linear_interpolation(result.transform)
            if result.signed_contours_digest is None and not slicer.mrmlScene.IsBatchProcessing():
                result.update_sign_off()
        return results

    @staticmethod
    def _list_nodes() -> list[Node]:
        return [
            node for node in slicer.util.getNodesByClass(nodes.PARAMETER_NODE) if node.GetAttribute(_NUMBER_ATTRIBUTE)
        ]

    @property
    def name(self) -> str:
        return self.node.GetName()

    @property
    def title(self) -> str:
        scans = " to ".join(scan.GetName() if scan else "(deleted)" for scan in (self.mr, self.ct))
        method = self.settings.get("options", {}).get("method", "auto")
        return f"{self.name}: {scans}{f', {method}' * (method != 'auto')}"

    @property
    def staleness_reason(self) -> str:
        """The reason why the verdict and the metrics do not describe the current scene, or an empty string."""
        return self.invalid_reason or (
            f"The contours and metrics of '{self.name}' are not yet up to date with its transform."
            if self.digests.get("transform") != self.compute_transform_digest()
            else ""
        )

    @property
    def sign_off(self) -> dict[str, Any] | None:
        """The reviewer, date, decision and level, and whether a change of transform or contours made them `void`."""
        self.update_sign_off()
        return self.stored_sign_off

    def update_sign_off(self) -> None:
        """Void the sign-off permanently if the transform, a scan or the CT's contours have changed since signing."""
        if not (sign_off := self.stored_sign_off) or sign_off["void"]:
            return
        if (
            not all((self.transform, self.rigid_transform, self.ct, self.mr))
            or sign_off["of"] != self.compute_transform_digest() + self.compute_scans_digest()
        ):
            self.void_sign_off()
            return
        digest = contour_digest.compute_digest(self.contours)
        if self.signed_contours_digest is None:
            ct_grid = protocol.run_to_completion(volumes.compute_world_grid(self.ct, applied_transform=self.transform))
            if contour_digest.matches_last_measurement(
                self.contours, self.rows, self.segment_links, self.edited, ct_grid
            ):
                self.signed_contours_digest = digest
        if self.signed_contours_digest != digest:
            self.void_sign_off()

    def void_sign_off(self) -> None:
        if sign_off := self.stored_sign_off:
            self.stored_sign_off = sign_off | {"void": True}

    def add_node(self, class_name: str, name: str) -> Node:
        """Return a new node in the result's subject hierarchy folder."""
        return nodes.add_node(class_name, f"{name} ({self.name})", nodes.get_parent_folder(self.transform))

    @property
    def series(self) -> list[tuple[Node, Node]]:
        """The source node and the warped node of each series that is warped with the same transform."""
        warped_nodes = [
            self.node.GetNthNodeReference("series", index)
            for index in range(self.node.GetNumberOfNodeReferences("series"))
        ]
        return [
            (source, warped)
            for warped in warped_nodes
            if warped and (source := warped.GetNodeReference("SynthReg.Source"))
        ]

    def add_series(self, source: Node) -> Node:
        warped = self.add_node(nodes.VOLUME, f"{source.GetName()} on CT")
        warped.SetNodeReferenceID("SynthReg.Source", source.GetID())
        self.node.AddNodeReferenceID("series", warped.GetID())
        return warped

    def remove(self) -> None:
        """Remove the result's output nodes from the scene. Its inputs, and other nodes in its folder, are kept."""
        if not nodes.is_in_scene(self.node):
            return
        roles: list[str] = []
        self.node.GetNodeReferenceRoles(roles)
        outputs = [self.node.GetNodeReference(role) for role in roles if role not in _INPUT_ROLES]
        folder = nodes.get_parent_folder(self.transform)
        for node in (*outputs, *(warped for _, warped in self.series), self.node):
            nodes.remove_node(node)
        nodes.remove_empty_folder(folder)

    @property
    def invalid_reason(self) -> str:
        """The reason why this result can no longer be updated, or an empty string."""
        if not nodes.is_in_scene(self.node) or not (self.transform and self.rigid_transform and self.ct and self.mr):
            return f"A scan or a transform of '{self.name}' has been deleted. Register again."
        if self.compute_scans_digest() != self.digests["scans"]:
            return (
                f"'{self.ct.GetName()}' or '{self.mr.GetName()}' has been moved or changed since '{self.name}' was "
                "created, so its transform no longer applies. Restore the scan, or register again."
            )
        return ""

    def validate(self) -> None:
        if reason := self.invalid_reason:
            raise InputError(reason)

    def compute_transform_digest(self) -> str:
        grid = volumes.get_local_volume(self.ct).grid
        return "".join(
            transforms.compute_transform_digest(transforms.get_transform_between(None, transform), grid)
            for transform in (self.transform, self.rigid_transform)
        )

    def compute_cache_key(self) -> str:
        """Return the key of this result in the worker's cache. Undoing a refinement restores the previous key."""
        state = self.node.GetID(), self.digests["scans"], self.settings, self.constraints
        return hashlib.sha256(repr((state, self.compute_transform_digest())).encode()).hexdigest()

    def compute_scans_digest(self) -> str:
        return self.compute_node_digest(self.ct, self.mr, applied_transform=self.transform)

    @staticmethod
    def compute_node_digest(*scans: Node, applied_transform: Node | None = None) -> str:
        return "".join(
            transforms.compute_array_digest(volumes.sample_voxels(scan))
            + transforms.compute_transform_digest(
                transforms.get_world_to_local(scan, applied_transform), volumes.get_local_volume(scan).grid
            )
            for scan in scans
        )

    def __repr__(self) -> str:
        return f"<Result '{self.name}'>"
