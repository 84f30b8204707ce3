"""Exports a result through the worker. The output directory is staged here, so a cancelled worker leaves no files."""

from pathlib import Path

from SynthRegLib.formats.output_directory import RESULT_OUTPUTS, write_directory_atomically
from SynthRegLib.progress import Progress, scale_progress
from SynthRegLib.worker import messages, protocol
from SynthRegSlicer import request, result_sync
from SynthRegSlicer.client import Worker
from SynthRegSlicer.result import Result
from SynthRegSlicer.scene import dicom_source, transforms


def export_result(
    worker: Worker, result: Result, output_directory: str | Path, overwrite: bool, progress: Progress, **flags: bool
) -> protocol.Coroutine[list[str]]:
    """Write the outputs, and return notes for the user. `flags` are the boolean fields of `ExportRequest`."""
    inputs = (result.ct, result.mr, result.mr_contours, result.reference, *(source for source, _ in result.series))
    input_files = [Path(file) for node in inputs if node for file in _list_source_files(node)]
    with write_directory_atomically(output_directory, RESULT_OUTPUTS, overwrite, input_files) as staging_directory:
        yield from result_sync.refresh_result(worker, result, scale_progress(progress, 0, 0.2))
        dicom_sources = [
            (
                dicom_source.list_dicom_files(scan),
                transforms.get_linear_matrix(transforms.get_world_to_local(scan, result.transform)),
            )
            for scan in (result.ct, result.mr)
        ]
        series = {}
        for source, _ in result.series:
            series[source.GetName()] = yield from request.encode_scan(source, "series", result.transform)
        export_request = messages.ExportRequest(
            result.compute_cache_key(),
            str(staging_directory.absolute()),
            dicom_sources,
            result.sign_off,
            series,
            **flags,
        )
        return (yield from worker.send_request(export_request, scale_progress(progress, 0.2, 1)))


def _list_source_files(node: transforms.Node) -> list[str]:
    storage = node.GetStorageNode()
    return [*dicom_source.list_dicom_files(node), *filter(None, [storage and storage.GetFullNameFromFileName()])]
