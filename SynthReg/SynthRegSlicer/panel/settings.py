"""The panel's settings. They are stored in the module's parameter node, and so are saved with the scene."""

import slicer

from SynthRegSlicer.scene.nodes import PARAMETER_NODE
from SynthRegSlicer.scene.transforms import Node
from SynthRegSlicer.scene_state import JsonParameter, NodeReference, SceneState


class Settings(SceneState):
    ct = NodeReference("ct")
    mr = NodeReference("mr")
    contours = NodeReference("contours")
    reference = NodeReference("reference")
    region = NodeReference("region")
    ct_landmarks = NodeReference("ct_landmarks")
    mr_landmarks = NodeReference("mr_landmarks")
    series = NodeReference("series")
    result = NodeReference("result")

    method = JsonParameter("method", "auto")
    pathways = JsonParameter("pathways", "auto")
    placement = JsonParameter("placement", "search")
    model = JsonParameter("model", "")
    match_on = JsonParameter("match_on", "")
    match_margin_mm = JsonParameter("match_margin_mm", 10.0)
    rigid_prostate = JsonParameter("rigid_prostate", True)
    inverse_consistency = JsonParameter("inverse_consistency", False)
    roles = JsonParameter[dict[str, str | None]]("roles", {})
    """Maps a role to the name of the segment that the user assigned, or to None if the user cleared the role."""
    view = JsonParameter("view", "side_by_side")

    @property
    def input_nodes(self) -> tuple[Node, Node, Node, Node]:
        return self.ct, self.mr, self.contours, self.reference

    @classmethod
    def from_scene(cls) -> "Settings":
        node = slicer.mrmlScene.GetSingletonNode("SynthReg", PARAMETER_NODE)
        if node is None:
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetSingletonTag("SynthReg")
            node.SetName("SynthReg")
            node.SetAttribute("ModuleName", "SynthReg")
            node = slicer.mrmlScene.AddNode(node)
        return cls(node)
