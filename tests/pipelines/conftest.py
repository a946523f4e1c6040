import os
import shutil

import pytest

import bp_pipelines  # noqa: F401  (it switches off outside calls, before any test imports Ray or MLflow)
from tests import remembering
from tests.project import Project, private_ray

for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):  # a developer's own servers are not for tests
    os.environ.pop(name, None)


@pytest.fixture(scope="session", autouse=True)
def _forking(fork_server):
    pass


@pytest.fixture(scope="session", autouse=True)
def _pictures_drawn_once():
    with pytest.MonkeyPatch.context() as patch:
        remembering.pictures(patch)
        yield


@pytest.fixture(scope="module")
def baselines_fitted_once():
    """For tests of the order of a search's trials, which a baseline has no part in."""
    with pytest.MonkeyPatch.context() as patch:
        remembering.linear_baselines(patch)
        yield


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


@pytest.fixture
def save(tmp_path):
    """Writes text, bytes or a data frame to a file, and returns its path."""

    def write(content, name="table.csv"):
        content = content if isinstance(content, str | bytes) else content.to_csv(index=False)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def ray_cluster():
    """The environment that joins a real Ray of six CPUs on loopback. Tests share it, since it is slow to start."""
    with private_ray(cpus=6, OPENBLAS_NUM_THREADS="4") as cluster:
        yield cluster


@pytest.fixture
def other_defaults(monkeypatch):
    """Stored work must not follow today's defaults."""
    from bp_pipelines.api import launching

    regularisation = launching.DEFAULTS.strong.model_copy(update={"dropout": 0.05, "most_decay": 0.5})
    for name, value in {"strong": regularisation, "mild": regularisation, "batch_sizes": ((0, 7),), "knots": 3}.items():
        monkeypatch.setitem(vars(launching.DEFAULTS), name, value)
