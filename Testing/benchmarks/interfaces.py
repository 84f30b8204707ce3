"""Times each job in the library, the command line and Slicer's logic, on simulated scans of three sizes.

    python -m Testing.benchmarks.interfaces [--seed N] [--sizes small usual large] [--jobs JOB ...]

The library is timed per step: reading DICOM, registration, QA (contours, metrics and verdicts) and saving. The
command's time includes startup and all four steps. Slicer's logic is timed from input nodes to output nodes, with a
worker that is already running. The `large` scans have ten times the voxels of the `usual` ones.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import SynthRegLib as synthreg
from SynthRegLib.cli.console import print_table
from SynthRegLib.contours.propagate import propagate_segment
from SynthRegLib.formats.scans import read_scan
from SynthRegLib.formats.segmentations import read_segments, write_segments
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.phantom import pelvis
from Testing.benchmarks.timing import measure_command, time_call
from Testing.dicom_files import write_series

# Relative to the acquired voxel spacing.
SPACING_FACTORS = {"small": (1.5, 4, 4), "usual": (1, 1, 1), "large": (0.4, 0.5, 0.5)}
JOBS = {
    "default": (3, {}),
    "40 segments": (40, {}),
    "no synthesis": (3, {"pathways": "none"}),
    **{method: (3, {"method": method}) for method in ("rigid", "affine", "demons", "syn", "csbp")},
}


def write_inputs(directory, seed, size):
    patient = pelvis(seed, as_scanned=True)
    for name, image in (("CT", patient.ct), ("MR", patient.mr)):
        scan = Volume.from_sitk(image)
        grid = scan.grid.make_subgrid(0, np.divide(scan.grid.shape, SPACING_FACTORS[size]), SPACING_FACTORS[size])
        write_series(Volume(np.rint(resample_volume(scan, grid).array).astype(np.int16), grid), directory / name, name)
        print(f"{size} {name}: {' x '.join(map(str, grid.shape[::-1]))}", flush=True)
    organs = [propagate_segment(organ, Warp(), grid) for organ in read_segments(patient.mr_contours)]
    mask, offsets = organs[0].mask, np.random.default_rng(seed).integers(-3, 4, (37, 3))
    copies = [
        replace(
            organs[0], name=f"copy {index}", mask=Volume(mask.array, mask.grid.make_subgrid(offset, mask.grid.shape))
        )
        for index, offset in enumerate(offsets)
    ]
    for segments in (organs, organs + copies):
        write_segments(segments, grid, directory / f"{len(segments)}.seg.nrrd")


def benchmark_command(directory, segment_count, options, **environment):
    flags = [f"--{name}={value}" for name, value in options.items()]
    files = (
        directory / "CT",
        directory / "MR",
        "--contours",
        directory / f"{segment_count}.seg.nrrd",
        "-o",
        directory / "command",
    )
    seconds, _, peak_mb = measure_command("register", *files, *flags, "--overwrite", quiet=True, **environment)
    return {"command": seconds, "mb": round(peak_mb)}


def benchmark_startup(directory):
    print(f"synthreg --help: {min(measure_command('--help', quiet=True)[0] for _ in range(3)):.2f} s")
    with TemporaryDirectory() as empty_cache:
        first_run = benchmark_command(directory, *JOBS["default"], NUMBA_CACHE_DIR=empty_cache)
    print("The first command, which compiles the kernels: {command:.1f} s, {mb} MB".format(**first_run), flush=True)


def benchmark_library(directory, segment_count, options):
    def read_inputs():
        ct, mr = read_scan(directory / "CT"), read_scan(directory / "MR")
        return ct, mr, read_segments(directory / f"{segment_count}.seg.nrrd", mr)

    (ct, mr, contours), read_s, _ = time_call(read_inputs)
    result, register_s, _ = time_call(lambda: synthreg.register(ct, mr, contours=contours, **options))
    qa_s = time_call(lambda: result.trust).seconds
    save_s = time_call(lambda: result.save(directory / "library", overwrite=True)).seconds
    return {"read": read_s, "register": register_s, "qa": qa_s, "save": save_s}


def benchmark_slicer(logic, directory, segment_count, options):
    from Testing.module.harness import scene as nodes

    scans = [nodes.add_volume(read_scan(directory / name).volume.to_sitk(), name) for name in ("CT", "MR")]
    contours = (
        nodes.initialize_scene()
        .logics["Segmentations"]
        .LoadSegmentationFromFile(str(directory / f"{segment_count}.seg.nrrd"))
    )
    result, seconds, _ = time_call(lambda: logic.register(*scans, contours=contours, **options))
    export_s = time_call(lambda: logic.export(result, directory / "slicer", overwrite=True)).seconds
    nodes.initialize_scene().scene.Clear(0)
    return {"slicer": seconds, "export": export_s}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=31)
    parser.add_argument("--sizes", nargs="+", choices=SPACING_FACTORS, default=list(SPACING_FACTORS))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    arguments = parser.parse_args()
    rows = [{"size": size, "job": job} for size in arguments.sizes for job in arguments.jobs]
    with TemporaryDirectory() as scratch:

        def run_jobs(benchmark, *leading_arguments):
            for job in arguments.jobs:  # a warm-up run, to compile or load the kernels
                benchmark(*leading_arguments, Path(scratch, "small"), *JOBS[job])
            for row in rows:
                row |= benchmark(*leading_arguments, Path(scratch, row["size"]), *JOBS[row["job"]])

        with ProcessPoolExecutor(1) as executor:  # a command's peak memory includes this process's
            for size in {"small", *arguments.sizes}:
                executor.submit(write_inputs, Path(scratch, size), arguments.seed, size).result()
        run_jobs(benchmark_command)
        benchmark_startup(Path(scratch, "usual" if "usual" in arguments.sizes else "small"))
        run_jobs(benchmark_library)
        from Testing.module.harness.scene import create_logic

        run_jobs(benchmark_slicer, logic := create_logic())
        logic.close()
    titles = "Size", "Job", "Read s", "Register s", "QA s", "Save s", "Command s", "MB", "Slicer s", "Export s"
    print_table(rows, {title.split()[0].lower(): title for title in titles})


if __name__ == "__main__":
    main()
