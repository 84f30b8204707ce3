"""Time and peak memory of `synthreg train` as a cohort grows, or of `synthreg evaluate`.

    python -m Testing.benchmarks.cohort train [COHORT.csv] [--times 1 10]
    python -m Testing.benchmarks.cohort evaluate [COHORT.csv] [--output DIR]

Without a cohort file, it simulates 18 patients. A larger cohort repeats the same scans under other names, and each row
is read and aligned separately. Linux and macOS only.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from SynthRegLib.cohort.manifest import read_cohort
from Testing.benchmarks.timing import measure_command
from Testing.cohorts import write_cohort, write_patient


def print_command_usage(label, *arguments):
    print(
        "{}: {:.0f} s, {:.0f} s of CPU, {:.0f} MB peak memory".format(label, *measure_command(*arguments)), flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=("train", "evaluate"))
    parser.add_argument("cohort", nargs="?", type=Path)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10], help="multiples of the cohort to train on")
    parser.add_argument("--output", type=Path, help="the output directory of the evaluation")
    arguments, flags = parser.parse_known_args()  # unknown flags are forwarded to the command
    with TemporaryDirectory() as temporary_directory:
        scratch = Path(temporary_directory)
        cohort = arguments.cohort or write_cohort(
            scratch / "cohort.csv", [write_patient(scratch, seed, 1.5) for seed in range(18)]
        )
        rows = [
            [patient.name, patient.ct, patient.mr, patient.ct_contours, patient.mr_contours]
            for patient in read_cohort(cohort)
        ]
        if arguments.command == "evaluate":
            print_command_usage(
                f"evaluate, {len(rows)} patients",
                "evaluate",
                cohort,
                "-o",
                arguments.output or scratch / "study",
                *flags,
            )
            return
        for multiple in arguments.times:
            repeated_rows = [
                [f"{name}-{copy_index}", *files] for copy_index in range(multiple) for name, *files in rows
            ]
            repeated_cohort, model_path = (
                write_cohort(scratch / f"{multiple}.csv", repeated_rows),
                scratch / f"{multiple}.model",
            )
            print_command_usage(
                f"train, {len(repeated_rows)} patients", "train", repeated_cohort, "-o", model_path, *flags
            )
            print(f"The model size is {model_path.stat().st_size / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
