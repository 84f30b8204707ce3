"""Times reading and export on a 512 x 512 CT, and their scaling with ten times the segments or contour points.

python -m Testing.benchmarks.formats                           a simulated patient, written as DICOM
python -m Testing.benchmarks.formats CT_DIRECTORY MR_DIRECTORY CONTOURS
"""

import sys
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import SynthRegLib as synthreg
from SynthRegLib.export.dicom.objects import export_dicom
from SynthRegLib.formats.scans import read_scan
from SynthRegLib.formats.segmentations import read_segments, write_segments
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.phantom import pelvis
from Testing.benchmarks.timing import print_timing, time_call
from Testing.dicom_files import make_circle_contour, write_rtstruct, write_series


def write_simulated_patient(directory):
    phantom = pelvis(seed=3, as_scanned=True)
    ct = Volume.from_sitk(phantom.ct)
    grid = ct.grid.with_spacing((2.5, 0.977, 0.977))
    shape = np.array([150, 512, 512])
    write_series(resample_volume(ct, grid.make_subgrid((grid.shape - shape) // 2, shape), fill=-1000), directory / "ct")
    mr = read_scan(write_series(Volume.from_sitk(phantom.mr), directory / "mr", "MR"))
    export_dicom(directory, mr, read_scan(mr.volume), read_segments(phantom.mr_contours, mr), Warp(), Warp(), mr.volume)
    return directory / "ct", directory / "mr", directory / "rtstruct.dcm"


def benchmark_workflow(ct_path, mr_path, contours_path, scratch):
    ct, mr = (
        print_timing("Read the CT", lambda: read_scan(ct_path), 3),
        print_timing("Read the MR", lambda: read_scan(mr_path, "MR"), 3),
    )
    segments = print_timing("Read the contours", lambda: read_segments(contours_path, mr), 3)
    print(f"  CT {ct.volume.grid.shape[::-1]}, MR {mr.volume.grid.shape[::-1]}, {len(segments)} structures")
    result = print_timing("Register", lambda: synthreg.register(ct, mr, contours=segments), 2)
    print_timing("First save: metrics, images, DICOM and report", lambda: result.save(scratch / "all"))
    print_timing("  of which files and report only", lambda: result.save(scratch / "all", overwrite=True), 3)
    export_arguments = (result.segments, result.solution.rigid, result.solution.warp, result.volume("warped"))
    print_timing("  of which DICOM", lambda: export_dicom(scratch / "dicom", ct, mr, *export_arguments), 3)
    return ct, max(result.segments, key=lambda segment: segment.mask.array.sum())


def print_scaling(name, run_small, run_large):
    measurements = []
    for function in (run_small, run_large):
        cpu_s = time_call(function, 3).cpu_s
        tracemalloc.start()
        function()
        measurements.append((cpu_s, tracemalloc.get_traced_memory()[1] / 1e6))
        tracemalloc.stop()
    (small_s, small_mb), (large_s, large_mb) = measurements
    print(
        f"{name:<52}{small_s:7.3f} to {large_s:.3f} s of CPU (x {large_s / small_s:.1f}), "
        f"{small_mb:.0f} to {large_mb:.0f} MB (x {large_mb / small_mb:.1f})"
    )


def benchmark_scaling(ct, organ, scratch):
    grid, rng, non_dicom_scan = ct.volume.grid, np.random.default_rng(0), read_scan(ct.volume)
    offsets = rng.integers(-1, 2, (200, 3)) * rng.integers(0, (10, 100, 100), (200, 3))

    def translate_volume(volume, offset):
        return volume and Volume(volume.array, volume.grid.make_subgrid(offset, volume.grid.shape))

    segments = [
        replace(organ, mask=translate_volume(organ.mask, offset), coverage=translate_volume(organ.coverage, offset))
        for offset in offsets
    ]

    def export_segments(count, with_seg=False):
        export_dicom(
            scratch / str(count), ct, non_dicom_scan, segments[:count], Warp(), Warp(), ct.volume, None, with_seg
        )

    jobs = {
        "write .seg.nrrd": lambda count: write_segments(segments[:count], grid, scratch / f"{count}.seg.nrrd"),
        "read .seg.nrrd": lambda count: read_segments(scratch / f"{count}.seg.nrrd", ct),
        "write RTSTRUCT": export_segments,
        "read RTSTRUCT": lambda count: read_segments(scratch / str(count) / "rtstruct.dcm", ct),
        "write RTSTRUCT and SEG": partial(export_segments, with_seg=True),
        "read SEG": lambda count: read_segments(scratch / str(count) / "seg.dcm", ct),
    }
    for name, job in jobs.items():
        print_scaling(f"20 to 200 segments: {name}", partial(job, 20), partial(job, 200))
    structure_sets = ({"a": [make_circle_contour(grid, z, 100, count) for z in range(50)]} for count in (500, 5000))
    paths = [
        write_rtstruct(scratch / f"points{index}", structures, ct.dicom.frame_uid)
        for index, structures in enumerate(structure_sets)
    ]
    print_scaling("25,000 to 250,000 points: read RTSTRUCT", *(partial(read_segments, path, ct) for path in paths))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        scratch = Path(temporary_directory)
        benchmark_scaling(*benchmark_workflow(*(sys.argv[1:] or write_simulated_patient(scratch)), scratch), scratch)
