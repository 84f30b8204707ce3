"""Provenance data for reproducing a run. Inputs are identified by checksum, as a path may contain a patient name."""

import hashlib
import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from SynthRegLib import __version__
from SynthRegLib.contours.segment import Segment
from SynthRegLib.formats.output_directory import compute_file_checksum
from SynthRegLib.formats.scans import Scan
from SynthRegLib.grid.volume import Volume


def get_package_versions() -> dict[str, str]:
    return {
        "SynthReg": __version__,
        "Python": platform.python_version(),
        **{name: version(name) for name in ("numpy", "scipy", "numba", "SimpleITK")},
    }


def describe_scan(scan: Scan, modality: str) -> dict[str, Any]:
    size, _, spacing, _ = scan.volume.grid.get_sitk_geometry()
    return {
        "modality": modality,
        "size": size,
        "spacing_mm": np.round(spacing, 4).tolist(),
        "sha256": _compute_checksum([scan.volume]),
        "file_sha256": compute_file_checksum(scan.files[0])
        if len(scan.files) == 1 and scan.files[0].is_file()
        else None,
    }


def describe_segments(segments: Sequence[Segment]) -> dict[str, object]:
    return {"count": len(segments), "sha256": _compute_checksum(segment.mask for segment in segments)}


def _compute_checksum(volumes: Iterable[Volume]) -> str:
    """Return the SHA-256 of the voxels and geometry of `volumes`, which is independent of the source file format."""
    checksum = hashlib.sha256()
    for volume in volumes:
        geometry = np.rint(1000 * volume.grid.index_to_lps).astype(int).tolist()
        checksum.update(f"{volume.array.dtype.name} {volume.array.shape} {geometry}".encode())
        for plane in volume.array:
            checksum.update(np.ascontiguousarray(plane).data)
    return checksum.hexdigest()
