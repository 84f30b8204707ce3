import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client

import SynthRegLib
from SynthRegLib.cohort import workers
from SynthRegLib.progress import ignore_progress
from Testing.cohorts import FAST_FOREST_SETTINGS, read_csv_rows

LOOPBACK_FLAGS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A Dask scheduler and two worker processes. Their separate working directory exposes any relative path."""
    directory = tmp_path_factory.mktemp("cluster")
    environment = os.environ | {"PYTHONPATH": str(Path(SynthRegLib.__file__).parents[1])}
    with ExitStack() as stack:

        def start_dask_process(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK_FLAGS, "--scheduler-file", "scheduler.json"]
            process = stack.enter_context(subprocess.Popen(command, cwd=directory, env=environment))
            stack.callback(process.kill)
            return process

        scheduler = start_dask_process("scheduler", "--port", "0")
        processes = [
            start_dask_process("worker", "--nthreads", "1", "--no-nanny", "--name", f"w{index}") for index in range(2)
        ]
        while not (directory / "scheduler.json").exists():
            assert scheduler.poll() is None
            time.sleep(0.1)
        client = stack.enter_context(Client(scheduler_file=str(directory / "scheduler.json"), set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield SimpleNamespace(address=client.scheduler.address, client=client, workers=processes)


def test_train_on_cluster_equals_local_model(cluster, cohort_path, model):
    remote = SynthRegLib.train(cohort_path, scheduler=cluster.address, **FAST_FOREST_SETTINGS)
    assert remote.held_out == model.held_out
    assert np.array_equal(remote.to_mr[-1].leaves, model.to_mr[-1].leaves)


def test_batch_on_cluster_equals_local_batch(cluster, cohort_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    local, remote = (
        SynthRegLib.batch(cohort_path, name, scheduler=scheduler, method="rigid", pathways="none")
        for name, scheduler in (("local", None), ("remote", cluster.address))
    )
    assert (remote.rows, remote.failures) == (local.rows, [])
    assert (tmp_path / "remote/p1/warped.nrrd").read_bytes() == (tmp_path / "local/p1/warped.nrrd").read_bytes()


def test_evaluate_on_cluster_with_killed_worker_equals_local_study(cluster, cohort_path, evaluation, tmp_path):
    def kill_busy_worker(stage, fraction):
        busy_addresses = [address for address, tasks in cluster.client.processing().items() if tasks]
        if (
            busy_addresses
            and stage.startswith("Testing")
            and all(process.poll() is None for process in cluster.workers)
        ):
            name = cluster.client.scheduler_info()["workers"][busy_addresses[0]]["name"]
            busy_process = cluster.workers[int(name[1:])]
            busy_process.kill()
            busy_process.wait()

    settings = {"roles": {"1": "prostate"}, **FAST_FOREST_SETTINGS}
    SynthRegLib.evaluate(cohort_path, tmp_path, scheduler=cluster.address, progress=kill_busy_worker, **settings)
    assert sum(process.poll() is None for process in cluster.workers) == 1
    assert read_csv_rows(tmp_path / "results.csv") == read_csv_rows(evaluation.directory / "results.csv")


def test_unreachable_scheduler_raises_synthreg_error(cohort_path, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_TIMEOUT_S", 0.3)
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        with pytest.raises(SynthRegLib.SynthRegError, match="Cannot reach a Dask scheduler"):
            SynthRegLib.train(cohort_path, scheduler=f"tcp://127.0.0.1:{non_listening_socket.getsockname()[1]}")


def test_worker_pool_isolates_unexpected_exception_to_its_item():
    first, failed, last = workers.WorkerPool().map_items_ordered(
        lambda number: 1 / number, [1, 0, 2], "Dividing", ignore_progress
    )
    assert (first, last) == (1, 0.5)
    assert "ZeroDivisionError" in failed.message
