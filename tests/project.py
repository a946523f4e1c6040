"""A user's folder, with the `bp` command and a view of its MLflow store."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import pytest

from bp.engines.compiled.host import host

BP = [sys.executable, "-P", "-m", "bp_pipelines"]
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
needs_avx2 = pytest.mark.skipif("+avx2" not in host().features, reason="needs a processor with AVX2")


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
    with subprocess.Popen(command, env=os.environ | access | on_workers, text=True, **pipes) as head:
        outcome, address = head.stdout.readline().split(maxsplit=1)
        assert outcome == "ready", address
        yield access | {"RAY_ADDRESS": address.strip()}


class Project:
    def __init__(self, folder):
        self.folder, self.uri, self._started = folder, f"sqlite:///{folder}/mlflow.db", []

    def start(self, *arguments, env=None, prefix=(), program=BP):
        command = [*prefix, *program, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        self._started.append(
            subprocess.Popen(command, cwd=self.folder, env=os.environ | (env or {}), text=True, **pipes)
        )
        return self._started[-1]

    @staticmethod
    def finish(process, status=0):
        stdout, stderr = process.communicate(timeout=300)
        assert process.returncode == status, stderr
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def run(self, *arguments, status=0, **how):
        return self.finish(self.start(*arguments, **how), status)

    def json(self, *arguments, **how):
        return json.loads(self.run(*arguments, "--json", **how).stdout)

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

    def write_arrays(self, name="data.npz", rows=200, inputs=6, classes=3):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(rows, inputs))
        np.savez(self.folder / name, x=x, y=(x[:, :classes] + rng.normal(size=(rows, classes))).argmax(axis=1))
        return name
