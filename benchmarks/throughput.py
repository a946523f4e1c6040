"""The trials a second that the driver and MLflow can take. Each is a linear model that logs 200 points.

Needs PostgreSQL. The sender's peer is the least that MLflow's client must be told of a trial: a new run, one batch of
params and points, its files and its end.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

import bp_pipelines  # noqa: F401  (for its switches, which keep MLflow from calling out)
from benchmarks.timing import header, medians, row
from bp_pipelines.records.folder import JobFolder
from bp_pipelines.tracking.sender import Sender
from tests.postgres import postgres
from tests.servers import mlflow_server
from tests.simulation import carry_on, create
from tests.virtual_cluster import VirtualCluster

TRIAL = ["model.hidden=[]", "train.epochs=50"]
SENT = 1000


def _driver_seconds(trials: int) -> float:
    """Processor time, with two workers on Ray."""
    program = [sys.executable, "-P", str(Path(__file__).parents[1] / "tests/simulation.py"), "sweep"]
    command, seconds = [*program, f"seed=range({trials})", *TRIAL, "cluster.parallel_trials=2"], 0.0
    with tempfile.TemporaryDirectory() as folder:
        driver = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        while driver.poll() is None:
            with suppress(psutil.Error):
                seconds = sum(driver.cpu_times()[:2])
            time.sleep(0.1)
    return seconds


def _senders(job: JobFolder, uri: str, scratch: Path) -> None:
    from mlflow.entities import Metric, Param

    def opened() -> Sender:
        copy = JobFolder(shutil.copytree(job.path, Path(tempfile.mkdtemp(dir=scratch)) / job.name))
        sender = Sender(copy, uri, copy.path.parent.name)
        assert sender.open()
        return sender

    def bare(sender: Sender) -> None:
        points = [Metric(f"score{key}", 0.5, 0, step) for key in range(4) for step in range(50)]
        params, client = [Param(f"key{key}", "1") for key in range(66)], sender.client
        for _ in range(SENT // 10):
            run_id = client.create_run(str(sender.receipts.experiment_id)).info.run_id
            client.log_artifacts(run_id, str(job.latest_files(0)))
            client.log_batch(run_id, points, params, synchronous=True)
            client.set_terminated(run_id)

    peer, ours = opened(), opened()
    before = medians({"bare": partial(bare, peer)}, 1, warm_up=False)["bare"]
    started, processor = time.perf_counter(), time.process_time()
    sum(iter(ours.send_batch, 0))
    rate, own = SENT / (time.perf_counter() - started), SENT / (time.process_time() - processor)
    bare_rate = 2 * (SENT // 10) / (before + medians({"bare": partial(bare, peer)}, 1, warm_up=False)["bare"])
    row(uri.partition(":")[0], bare_rate, rate, f"{rate / bare_rate:.2f}x", own)


def main() -> None:
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
    print(
        f"driver: {1900 / (_driver_seconds(2000) - _driver_seconds(100)):.0f} trials for each second of its processor"
    )
    header(["Store", "Bare client, a second", "bp, a second", "Ratio", "bp, for each second of its own processor"])
    with tempfile.TemporaryDirectory() as name, postgres() as database:
        folder = Path(name)
        carry_on(job := create(folder, f"seed=range({SENT})", *TRIAL), VirtualCluster(64))
        _senders(job, f"sqlite:///{folder}/mlflow.db", folder)
        with mlflow_server(folder, database.replace("://", "+psycopg2://"), workers=2) as address:
            _senders(job, address, folder)


if __name__ == "__main__":
    main()
