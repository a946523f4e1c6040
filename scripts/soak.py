"""Kills drivers, senders and workers at random moments, and checks that nothing is lost: `soak [KILLS] [SEED]`.

A sweep is resumed until it ends, and is then compared with an undisturbed one: every hash, score, curve point, param,
tag and artifact. Then another begins, until the kills are used up.
"""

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

SWEEP = ["sweep", "optimizer.lr=tag(log,interval(1e-4,1e-2))", "model.width=64,128", "sweep.trials=18", "sweep.wave=9"]
SWEEP += ["train.epochs=700", "train.batch_size=128", "cluster.checkpoint_seconds=0.1"]
CLUSTERS = [(1, 1), (1, 1), (2, 1), (1, 2)]  # trials at once, and workers for each
FAULTS = ["SIGKILL", "SIGKILL with the sender", "SIGTERM", "SIGINT"]


def _disturb(process: subprocess.Popen[str], rng: random.Random, has_workers: bool, kills: Counter[str]) -> None:
    time.sleep(rng.uniform(0.5, 5))
    for _ in range(3 * has_workers):
        while process.poll() is None and not (workers := family(process, "ray::Worker.perform")):
            time.sleep(0.05)
        time.sleep(rng.uniform(0, 0.7))
        if process.poll() is None:
            with suppress(psutil.Error):
                rng.choice(workers).kill()
                kills["a worker"] += 1
    time.sleep(rng.uniform(0, 1))
    if process.poll() is None:
        fault = rng.choice(FAULTS)
        senders = family(process, "tracking.sending") if "sender" in fault else []
        for each in (process, *senders):
            each.send_signal(getattr(signal, fault.split()[0]))
        kills[fault] += 1


def _survive(project: Project, rng: random.Random, kills: Counter[str], wanted: int) -> dict[str, object]:
    while True:
        begun = list(project.folder.glob("outputs/*/job.json")) or list(project.folder.glob("mlruns/*"))
        parallel, workers = rng.choice(CLUSTERS)
        cluster = [f"cluster.parallel_trials={parallel}", f"cluster.workers={workers}"]
        process = project.start(*(["resume", "last"] if begun else SWEEP), *cluster, "--json")
        if kills.total() < wanted:
            with suppress(psutil.NoSuchProcess):  # it has finished
                _disturb(process, rng, parallel * workers > 1, kills)
        printed, said = process.communicate()
        if process.returncode == 0:
            return dict(json.loads(printed))
        assert process.returncode in (-9, -15, -2, 130, 143), said


def main(wanted: int = 100, seed: int = 0) -> None:
    rng, kills = random.Random(seed), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        calm = Project(Path(tempfile.mkdtemp(dir=folder)))
        expected = calm.json(*SWEEP)
        while kills.total() < wanted:
            project = Project(Path(tempfile.mkdtemp(dir=folder)))
            result = _survive(project, rng, kills, wanted)
            assert outcome(result) == outcome(expected)
            for ours, theirs in zip(project.contents(result["run_id"]), calm.contents(expected["run_id"]), strict=True):
                assert ours == theirs, [(name, ours[name], theirs[name]) for name in ours if ours[name] != theirs[name]]
            assert len(project.runs()) == len(calm.runs())
            print(f"nothing lost after {kills.total()} kills: {dict(kills)}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
