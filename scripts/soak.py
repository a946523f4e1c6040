"""Kills, stops and hangs a sweep's processes at random, and checks that nothing is lost: `soak [FAULTS] [SEED]`.

A sweep is resumed until it ends, and is then compared with an undisturbed one: every hash, score, curve point, param,
tag and artifact, and the ensemble. Then another begins, until the faults are used up.
"""

import itertools
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

import bp_pipelines  # noqa: F401  (for its switches, which keep MLflow from calling out)
from tests.project import Project, family, outcome
from tests.tables import customers

SEARCH = ["sweep", "optimizer.lr=tag(log,interval(1e-4,1e-2))", "model.width=64,128", "train.batch_size=128"]
SEARCH += ["cluster.checkpoint_seconds=0.1", "cluster.silence_seconds=3"]
ON_ONE_SPLIT = [*SEARCH, "sweep.trials=18", "sweep.wave=9", "train.epochs=700"]
ON_FOLDS = [*SEARCH, "--target", "churn", "sweep.trials=18", "sweep.wave=6", "sweep.lag=6", "train.epochs=400"]
ON_FOLDS += ["train.patience=null"]
# A worker takes several of these at once. Fewer trials would often be over before the first fault.
QUICK = ["sweep", "seed=range(600)", "model.hidden=[]", "train.epochs=90", "cluster.silence_seconds=3"]
CLUSTERS = [(1, 1), (2, 1), (2, 1), (1, 2)]  # trials at once, and workers for each
TO_A_FILE = ["sh", "-c", 'exec "$@" > printed.json', "sh"]  # a pipe would fill up while nobody reads it
OF_A_WORKER = ["a worker killed", "a worker hung", "a worker paused"]
OF_THE_DRIVER = ["SIGKILL", "SIGKILL with the sender", "SIGTERM", "SIGINT"]


def _has_ended(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def _harm(worker: psutil.Process, fault: str, rng: random.Random) -> None:
    worker.send_signal(signal.SIGKILL if "killed" in fault else signal.SIGSTOP)
    if "paused" in fault:  # for about as long as a worker may be silent, so it may or may not be given up
        time.sleep(rng.uniform(0.5, 5))
        worker.resume()
    deadline = time.monotonic() + 60
    while "hung" in fault and not _has_ended(worker):
        assert time.monotonic() < deadline, "a worker that hung was never ended"
        time.sleep(0.1)


def _disturb(process: subprocess.Popen[str], rng: random.Random, has_workers: bool, faults: Counter[str]) -> None:
    time.sleep(rng.uniform(0.5, 5))
    for _ in range(3 * has_workers):
        time.sleep(rng.uniform(0, 0.7))
        while process.poll() is None and not (workers := family(process, "ray::Worker.perform")):
            time.sleep(0.05)
        if process.poll() is None:
            with suppress(psutil.Error):
                _harm(rng.choice(workers), fault := rng.choice(OF_A_WORKER), rng)
                faults[fault] += 1
    time.sleep(rng.uniform(0, 1))
    if process.poll() is None:
        fault = rng.choice(OF_THE_DRIVER)
        senders = family(process, "tracking.sending") if "sender" in fault else []
        for each in (process, *senders):
            each.send_signal(getattr(signal, fault.split()[0]))
        faults[fault] += 1


def _survive(project: Project, sweep: list[str], rng: random.Random, faults: Counter[str], wanted: int) -> dict:
    while True:
        begun = list(project.folder.glob("outputs/*/job.json")) or list(project.folder.glob("mlruns/*"))
        parallel, workers = rng.choice(CLUSTERS)
        cluster = [f"cluster.parallel_trials={parallel}", f"cluster.workers={workers}"]
        process = project.start(*(["resume", "last"] if begun else sweep), *cluster, "--json", prefix=TO_A_FILE)
        if faults.total() < wanted:
            with suppress(psutil.NoSuchProcess):  # it has finished
                _disturb(process, rng, parallel * workers > 1, faults)
        _, said = process.communicate()
        if process.returncode == 0:
            return dict(json.loads((project.folder / "printed.json").read_text()))
        assert process.returncode in (-9, -15, -2, 130, 143), said


def main(wanted: int = 300, seed: int = 0) -> None:
    rng, faults = random.Random(seed), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        customers(1000).to_csv(table := Path(folder) / "rows.csv", index=False)
        sweeps = [[*ON_FOLDS, "--data", str(table)], ON_ONE_SPLIT, QUICK]
        calm = [Project(Path(tempfile.mkdtemp(dir=folder))) for _ in sweeps]
        undisturbed = [(sweep, project, project.json(*sweep)) for sweep, project in zip(sweeps, calm, strict=True)]
        for sweep, reference, expected in itertools.cycle(undisturbed):
            project = Project(Path(tempfile.mkdtemp(dir=folder)))
            result = _survive(project, sweep, rng, faults, wanted)
            assert outcome(result) == outcome(expected)
            assert (result["ensemble"], result["metrics"]) == (expected["ensemble"], expected["metrics"])
            held = project.contents(result["run_id"]), reference.contents(expected["run_id"])
            for ours, theirs in zip(*held, strict=True):
                assert ours == theirs, [(name, ours[name], theirs[name]) for name in ours if ours[name] != theirs[name]]
            assert len(project.runs()) == len(reference.runs())
            mixed = len(result["ensemble"])
            print(f"nothing lost, ensemble of {mixed}, after {faults.total()} faults: {dict(faults)}", flush=True)
            if faults.total() >= wanted:
                return


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
