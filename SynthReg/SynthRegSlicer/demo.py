"""Loads the simulated patient into the scene."""

from dataclasses import dataclass

from SynthRegLib.worker import messages, protocol
from SynthRegSlicer.client import Worker
from SynthRegSlicer.scene import markups, nodes, segments, volumes
from SynthRegSlicer.scene.transforms import Node
from SynthRegSlicer.views import display


@dataclass(frozen=True)
class Demo:
    ct: Node
    ct_contours: Node
    ct_points: Node
    """The CT landmarks. Each corresponds to the point with the same index in `mr_points`."""
    mr: Node
    mr_contours: Node
    mr_points: Node


def load_demo_nodes(worker: Worker, spacing_mm: float) -> protocol.Coroutine[Demo]:
    scans = yield from worker.send_request(messages.DemoRequest(spacing_mm))
    # This is the last cancellation point, because the nodes are added in one step.
    yield None
    folder, created_nodes = nodes.add_folder("Demo patient (simulated)"), []
    for name, (image, organs, landmarks) in scans.items():
        volume = nodes.add_node(nodes.VOLUME, f"Demo {name}", folder)
        protocol.run_to_completion(volumes.write_volume(volume, image))
        volume.CreateDefaultDisplayNodes()
        contours = nodes.add_node(nodes.SEGMENTATION, f"Demo {name} contours", folder)
        contours.SetReferenceImageGeometryParameterFromVolumeNode(volume)
        display.set_contour_style(contours)
        for segment in organs:
            segments.write_segment(contours, segment.name, segment, image.grid)
        points = nodes.add_node(nodes.POINTS, f"Demo {name} landmarks", folder)
        display.get_or_create_display_node(points).SetVisibility(False)
        markups.write_points(points, landmarks)
        created_nodes += [volume, contours, points]
    return Demo(*created_nodes)
