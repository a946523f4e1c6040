"""A user's folder, with the `bp` command and a view of its MLflow store."""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import psutil
import pytest

from bp.engines.compiled.host import host
from tests.forking import Forked, can_fork

BP = [sys.executable, "-P", "-m", "bp_pipelines"]
UNTRACKED = [sys.executable, "-P", str(Path(__file__).with_name("simulation.py"))]

# For clusters that outlive a job. Ray would start a worker on every CPU for each job, and most jobs use one or two.
WORKERS_ON_DEMAND = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}


def _older_processor():
    """The environment in which bp and NumPy use fewer instructions than this processor has, if there is one."""
    features = host().features.split(",")
    numpy_variants = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    if "+avx512f" in features:
        disabled = [name for name in numpy_variants if name not in ("X86_V3", "AVX2", "FMA3", "AVX", "F16C")]
        build = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
        return build | {"NPY_DISABLE_CPU_FEATURES": " ".join(disabled)}
    if "+avx2" in features:
        return {"NUMBA_CPU_NAME": "generic", "NPY_DISABLE_CPU_FEATURES": " ".join(numpy_variants)}
    return None


OLDER_PROCESSOR = _older_processor()
needs_an_older_processor = pytest.mark.skipif(not OLDER_PROCESSOR, reason="needs a processor with AVX2")


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


@contextmanager
def private_ray(cpus, gpus=0, **on_workers):
    """A real Ray on loopback. Yields the environment that joins it."""
    access = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    command = [sys.executable, "-P", "-m", "bp_pipelines.cluster.own_node", "head", str(cpus), str(gpus)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = os.environ | access | WORKERS_ON_DEMAND | on_workers
    with subprocess.Popen(command, env=env, text=True, **pipes) as head:
        outcome, address = head.stdout.readline().split(maxsplit=1)
        assert outcome == "ready", address
        yield access | {"RAY_ADDRESS": address.strip()}


def outcome(result):
    """What the promise covers, of a run's or a sweep's JSON."""
    if "trials" in result:
        return [outcome(trial) for trial in result["trials"]], result["best"] and result["best"]["trial"]
    return [result[name] for name in ("status", "epochs", "weights_sha256", "last_weights_sha256", "metrics", "params")]


def family(process, name=""):
    """A command's descendants whose command line holds the name."""
    found = []
    for each in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [each] * (name in " ".join(each.cmdline()))
    return found


def any_id(text):
    return re.sub(r"[0-9a-f]{32}|experiments/\d+", "ID", text) if " " in text else text


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def _checked(process, status, stdout, stderr):
    assert process.returncode == status, stderr
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


class Project:
    def __init__(self, folder):
        self.folder, self.uri, self._started = folder, f"sqlite:///{folder}/mlflow.db", []

    def start(self, *arguments, env=None, prefix=(), program=BP, fresh=False):
        """It is forked, unless it is to start in a way of its own. A `fresh` one has its sender as a child."""
        command, env = [*prefix, *program, *map(str, arguments)], env or {}
        is_forked = program in (BP, UNTRACKED) and not prefix and not fresh and can_fork(env)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        start = Forked if is_forked else subprocess.Popen
        self._started.append(start(command, cwd=self.folder, env=os.environ | env, text=True, **pipes))
        return self._started[-1]

    @staticmethod
    def finish(process, status=0):
        return _checked(process, status, *process.communicate(timeout=300))

    def run(self, *arguments, status=0, **how):
        return self.finish(self.start(*arguments, **how), status)

    def json(self, *arguments, **how):
        return json.loads(self.run(*arguments, "--json", **how).stdout)

    def untracked(self, kind, *overrides, **how):
        """A job's JSON, for tests of executors. It takes a third of the time of a command, which starts MLflow."""
        return json.loads(self.run(kind, *overrides, program=UNTRACKED, **how).stdout.splitlines()[-1])

    def end_processes(self):
        for process in self._started:
            process.kill()
            process.wait()

    @cached_property
    def mlflow(self):
        from mlflow import MlflowClient

        return MlflowClient(self.uri)

    def runs(self):
        return self.mlflow.search_runs([each.experiment_id for each in self.mlflow.search_experiments()])

    def curve(self, run_id, name):
        return sorted((point.step, point.value) for point in self.mlflow.get_metric_history(run_id, name))

    def artifacts(self, run_id):
        return {each.path for each in self.mlflow.list_artifacts(run_id)}

    def contents(self, root_id):
        """All that MLflow holds of a run or a sweep, without what must differ between two executions."""
        runs = self.runs()
        (job,) = {run.data.tags["bp.job"] for run in runs if run.info.run_id == root_id}
        unique = ["bp.job", "bp.hosts", "bp.view", "bp.wrote.description", "mlflow.parentRunId"]
        unique += ["bp.model_uri", "bp.ensemble_uri"]
        found = [
            {
                "name": run.info.run_name,
                "status": run.info.status,
                "params": run.data.params,
                "tags": {name: any_id(value) for name, value in run.data.tags.items() if name not in unique},
                "data": [each.dataset.digest for each in run.inputs.dataset_inputs],
                "curves": {name: self.curve(run.info.run_id, name) for name in run.data.metrics},
                "artifacts": self.artifacts(run.info.run_id),
                "models": len(run.outputs.model_outputs),
            }
            for run in runs
            if run.data.tags.get("bp.job") == job
        ]
        return sorted(found, key=lambda run: run["name"])

    def checkpoints(self):
        return sorted(self.folder.glob("outputs/*/checkpoints/*/[0-9]*.safetensors"), key=lambda path: int(path.stem))

    def journal(self):
        return "".join(path.read_text() for path in self.folder.glob("outputs/*/journal.jsonl"))

    def write_arrays(self, name="data.npz", rows=200, inputs=6, classes=3):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(rows, inputs))
        np.savez(self.folder / name, x=x, y=(x[:, :classes] + rng.normal(size=(rows, classes))).argmax(axis=1))
        return name
