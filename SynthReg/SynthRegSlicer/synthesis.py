"""Adds the synthetic image of one volume to the scene."""

from pathlib import Path

from SynthRegLib.errors import InputError
from SynthRegLib.preprocessing.modality import SOFT_TISSUE_WINDOW_HU
from SynthRegLib.progress import Progress
from SynthRegLib.synthetic_label import SYNTHETIC_KEY, get_synthetic_warning
from SynthRegLib.worker import messages, protocol
from SynthRegSlicer.client import Worker
from SynthRegSlicer.scene import dicom_source, nodes, volumes
from SynthRegSlicer.scene.transforms import Node
from SynthRegSlicer.views import display


def synthesize_volume(worker: Worker, source: Node, model: str | Path, progress: Progress) -> protocol.Coroutine[Node]:
    """Return a new volume node with the local grid and the parent transform of `source`."""
    if not model or not isinstance(model, str | Path):
        raise InputError(f"model is {model!r}. Pass the path of a site model.")
    volume = volumes.get_local_volume(source, "The scan")
    scan = messages.ScanMessage(
        volume=volume,
        description=f"scan '{source.GetName()}'",
        modality=dicom_source.read_modality(source),
        patient=dicom_source.read_patient_identity(source),
    )
    request = messages.SynthesizeRequest(scan, str(Path(model).absolute()))
    image, modality = yield from worker.send_request(request, progress)
    yield None  # the last cancellation point: the node is added in one step
    name = f"Synthetic {modality} of {source.GetName()} (not for dose calculation)"
    node = nodes.add_node(nodes.VOLUME, name, nodes.get_parent_folder(source))
    node.SetAttribute(SYNTHETIC_KEY, modality)
    node.SetDescription(get_synthetic_warning(modality))
    node.SetAndObserveTransformNodeID(source.GetTransformNodeID())
    protocol.run_to_completion(volumes.write_volume(node, volume.with_array(image.array)))
    display.set_window(node, SOFT_TISSUE_WINDOW_HU if modality == "CT" else (0, 1))
    return node
