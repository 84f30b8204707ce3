"""Memory use over many registrations in one worker: `python -m Testing.benchmarks.worker_memory [RUNS [SPACING]]`."""

import sys

import psutil

from Testing.module.harness.scene import create_logic, initialize_scene


def main(run_count=50, spacing_mm=1.5):
    scene, logic = initialize_scene().scene, create_logic()
    process = logic.worker.start().process
    print("run  worker MB  Slicer MB  files")
    for run in range(1, int(run_count) + 1):
        demo = logic.load_demo(float(spacing_mm) * (1 + run % 5 / 50))  # five image sizes, as real scans vary
        logic.register(demo.ct, demo.mr, contours=demo.mr_contours, reference=demo.ct_contours)
        scene.Clear(0)
        worker_mb, slicer_mb = (psutil.Process(pid).memory_info().rss / 1e6 for pid in (process.pid, None))
        if run < 5 or run % 5 == 0:
            print(f"{run:3}{worker_mb:11.0f}{slicer_mb:11.0f}{len(list(logic.worker.child.directory.iterdir())):7}")
    logic.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
