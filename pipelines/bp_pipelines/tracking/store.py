"""Opening an MLflow store quickly, or failing quickly."""

import fcntl
import logging
import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import mlflow
import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException
from mlflow.store.db.utils import _initialize_tables

from bp.cache import cache_folder
from bp_pipelines.errors import InputError, brief, redact
from bp_pipelines.storage import write_atomically
from bp_pipelines.tracking.location import sqlite_file

_ANSWER_SECONDS = 8
_LOCATIONS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
]
_FOR_TRAINING = {"mlflow.experimentKind": "custom_model_development"}  # else the UI opens on traces of language models


def _empty_sqlite() -> bytes:
    """MLflow's migrations take seconds, so their result is kept for each version of it."""
    kept = cache_folder() / f"mlflow-{mlflow.__version__}.db"
    with suppress(OSError):
        return kept.read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder) / "draft.db"
        engine = sqlalchemy.create_engine(f"sqlite:///{draft}")
        sqlalchemy.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=OFF"))
        _initialize_tables(engine)
        engine.dispose()
        content = draft.read_bytes()
    with suppress(OSError):
        write_atomically(kept, content)
    return content


def _follow_move(path: Path) -> None:
    """MLflow stores artifacts' places as absolute paths, which go stale when a project is moved or copied."""
    here = path.parent / "mlruns"
    with closing(sqlite3.connect(path, timeout=20)) as database, database:
        query = (
            "SELECT artifact_location, (SELECT run_uuid FROM runs WHERE experiment_id = e.experiment_id AND status = "
        )
        query += "'FINISHED' LIMIT 1) FROM experiments e WHERE artifact_location LIKE '/%/mlruns'"
        for old, run_id in database.execute(query).fetchall():
            if old != str(here) and run_id and (here / run_id).is_dir():
                for table, column in _LOCATIONS:
                    moved = (
                        f"UPDATE {table} SET {column} = ? || substr({column}, ?) WHERE instr({column} || '/', ?) = 1"
                    )
                    database.execute(moved, (str(here), len(old) + 1, old + "/"))


def _ensure_sqlite(uri: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # two commands may start together on a new store
        if not path.exists():
            write_atomically(path, _empty_sqlite())
            MlflowClient(uri)  # which adds the default experiment
        _follow_move(path)
    finally:
        os.close(folder)


def open_store(uri: str, experiment: str) -> tuple[MlflowClient, Experiment | None]:
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    impatient = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": str(_ANSWER_SECONDS)}
    try:
        if path := sqlite_file(uri):
            _ensure_sqlite(uri, path)
        elif uri.startswith(("postgresql", "mysql")):  # MLflow would retry for minutes
            sqlalchemy.create_engine(uri, connect_args={"connect_timeout": _ANSWER_SECONDS}).connect().close()
        with patch.dict(os.environ, impatient):
            client = MlflowClient(uri)
            return client, client.get_experiment_by_name(experiment)
    except Exception as error:
        cause = error
        while isinstance(cause.__context__, Exception):
            cause = cause.__context__
        raise InputError(f"cannot open MLflow at tracking.uri={redact(uri)}: {brief(cause)}") from None


def experiment_id(client: MlflowClient, uri: str, name: str) -> str:
    """Makes the experiment if it is new. Beside a SQLite file, artifacts go beside it too."""
    if found := client.get_experiment_by_name(name):
        return str(found.experiment_id)
    path = sqlite_file(uri)
    try:
        return client.create_experiment(name, str(path.parent / "mlruns") if path else None, _FOR_TRAINING)
    except MlflowException:
        if found := client.get_experiment_by_name(name):  # another command made it first
            return str(found.experiment_id)
        raise
