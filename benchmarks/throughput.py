"""The trials a second that `bp sweep` can take, if each is a linear model that logs 200 points. Needs PostgreSQL.

Start-up is left out, by setting a long sweep beside a short one. The peer is the least that MLflow's client must be
told of a trial: a new run, one batch of params and points, its files and its end.
"""

import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.running import BP
from benchmarks.timing import header, row
from tests.postgres import postgres
from tests.servers import mlflow_server

TRIAL = ["model.hidden=[]", "train.epochs=50", "cluster.parallel_trials=2"]
FEW, MANY, BY_THE_PEER = 50, 650, 100


def _seconds(folder: Path, uri: str, trials: int) -> np.ndarray:
    """The whole command's, and the processor time of its own process, which is the driver."""
    command = [*BP, "sweep", f"seed=range({trials})", *TRIAL, f"tracking.uri={uri}", "tracking.wait_seconds=600"]
    started, own = time.perf_counter(), 0.0
    driver = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while driver.poll() is None:
        with suppress(psutil.Error):
            own = sum(driver.cpu_times()[:2])
        time.sleep(0.05)
    assert driver.returncode == 0
    return np.array([time.perf_counter() - started, own])


def _rate_of_the_peer(uri: str) -> float:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client = MlflowClient(uri)
    experiment = client.get_experiment_by_name("bp").experiment_id
    (trial,) = client.search_runs([experiment], "tags.`bp.trial` = '1'", max_results=1)
    points = [Metric(f"score{key}", 0.5, 0, step) for key in range(4) for step in range(50)]
    params = [Param(*each) for each in trial.data.params.items()]
    with tempfile.TemporaryDirectory() as folder:
        files, started = client.download_artifacts(trial.info.run_id, "", folder), time.perf_counter()
        for _ in range(BY_THE_PEER):
            run_id = client.create_run(experiment).info.run_id
            client.log_artifacts(run_id, files)
            client.log_batch(run_id, points, params, synchronous=True)
            client.set_terminated(run_id)
        return BY_THE_PEER / (time.perf_counter() - started)


def _compare(name: str, folder: Path, uri: str) -> None:
    few, many = (_seconds(folder, uri, trials) for trials in (FEW, MANY))
    (whole, driver), peer = map(float, (MANY - FEW) / (many - few)), _rate_of_the_peer(uri)
    row(name, peer, whole, f"{whole / peer:.2f}x", f"{driver:.0f}")


def main() -> None:
    os.environ |= {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
    header(["Store", "The peer, trials a second", "`bp sweep`", "Ratio", "For each second of the driver's processor"])
    with tempfile.TemporaryDirectory() as name, postgres() as database:
        _compare("SQLite", folder := Path(name), f"sqlite:///{name}/mlflow.db")
        with mlflow_server(folder, database.replace("://", "+psycopg2://"), workers=2) as address:
            _compare("A server on PostgreSQL", folder, address)


if __name__ == "__main__":
    main()
