import os
import secrets
import shutil
import subprocess
import sys

import pytest

import bp_pipelines  # noqa: F401  (it switches off outside calls, before any test imports Ray or MLflow)
from tests.pipelines.project import Project

for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):  # a developer's own servers are not for tests
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from bp_pipelines.tracking.store import open_store

    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    open_store(f"sqlite:///{path}", "bp")
    return path


@pytest.fixture(scope="session")
def new_project(tmp_path_factory, empty_store):
    def make():
        folder = tmp_path_factory.mktemp("project")
        shutil.copy(empty_store, folder)
        return Project(folder)

    return make


@pytest.fixture
def project(new_project, monkeypatch):
    made = new_project()
    monkeypatch.chdir(made.folder)
    yield made
    made.end_processes()


@pytest.fixture(scope="session")
def ray_cluster():
    """The environment that joins a real Ray of six CPUs on loopback. Tests share it, since it is slow to start."""
    settings = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    command = [sys.executable, "-m", "bp_pipelines.cluster.head", "6"]
    environment = os.environ | settings | {"OPENBLAS_NUM_THREADS": "4"}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as head:
        outcome, address = head.stdout.readline().split(maxsplit=1)
        assert outcome == "ready", address
        yield settings | {"RAY_ADDRESS": address.strip()}
