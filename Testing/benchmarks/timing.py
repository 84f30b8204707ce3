"""Measures the run time of a function call, or of the `synthreg` command."""

import os
import subprocess
import sys
import time
from typing import Any, NamedTuple


class Timing(NamedTuple):
    value: Any
    seconds: float
    cpu_s: float


def time_call(function, repeats=1):
    """Return the last return value of `function` and its minimum times, since the first call may load kernels."""
    wall_times, cpu_times = [], []
    for _ in range(repeats):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        value = function()
        wall_times.append(time.perf_counter() - wall_start)
        cpu_times.append(time.process_time() - cpu_start)
    return Timing(value, min(wall_times), min(cpu_times))


def print_timing(title, function, repeats=1):
    """Print the run time of `function`, and return its return value."""
    value, seconds, cpu_s = time_call(function, repeats)
    print(f"{title:<58}{seconds:8.3f} s  ({cpu_s:.3f} s of CPU in this process)", flush=True)
    return value


def measure_command(*arguments, quiet=False, **environment):
    """Return the wall time and CPU time in seconds, and the peak memory in MB. Unix only.

    The peak memory is never below that of the calling process.
    """
    start_time, stdout = time.perf_counter(), subprocess.DEVNULL if quiet else None
    command = [sys.executable, "-m", "SynthRegLib.cli", *arguments]
    process = subprocess.Popen(command, stdout=stdout, env=os.environ | environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, peak_mb
