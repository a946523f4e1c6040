"""Opening an MLflow store quickly, or failing quickly. The schema of a store that exists is never changed."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias
from urllib.parse import urlparse

import mlflow
import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient, entities
from mlflow.artifacts import list_artifacts
from mlflow.entities import Experiment, ViewType
from mlflow.exceptions import MlflowException

from bp.cache import cached
from bp_pipelines.config.schema import in_a_url
from bp_pipelines.environment import environment
from bp_pipelines.errors import InputError, brief
from bp_pipelines.storage import write_atomically
from bp_pipelines.tracking import mlflow_internals
from bp_pipelines.tracking.location import WITHOUT_PRINTING, sqlite_file
from bp_pipelines.tracking.throttling import waiting_if_throttled

MlflowRun: TypeAlias = entities.Run  # callers hand these back, without importing MLflow themselves
_ANSWER_SECONDS, _THROTTLED_SECONDS = 8, 60
_EXPERIMENTS_AT_ONCE = 100
_BUCKETS = ("s3", "gs", "r2", "wasbs", "abfss")
_CREATION_LOCK = 0x6270  # any number will do, as long as every bp uses the same
_FOR_TRAINING = {"mlflow.experimentKind": "custom_model_development"}  # else the UI opens on traces of language models


def _make_empty_sqlite() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder) / "draft.db"
        engine = sqlalchemy.create_engine(f"sqlite:///{in_a_url(draft)}")
        sqlalchemy.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=OFF"))
        mlflow_internals.create_tables(engine)
        engine.dispose()
        return draft.read_bytes()


def _create_sqlite_if_new(uri: str, path: Path) -> None:
    """Two commands may start together on a new store. The lock's file exists only while the store is being made."""
    lock = path.with_name(f"{path.name}.lock")
    if not path.exists() or lock.exists():
        with FileLock(lock):
            if not path.exists():
                # MLflow takes seconds to make its tables, so one empty store is kept for each version of it.
                write_atomically(path, cached(f"mlflow-{mlflow.__version__}.db", _make_empty_sqlite))
                MlflowClient(uri)  # which adds the default experiment
            lock.unlink(missing_ok=True)


def _wrong_schema(engine: sqlalchemy.Engine, uri: str) -> InputError:
    if not mlflow_internals.has_any_table(engine):
        return InputError(f"{uri} holds other tables and no MLflow store: set tracking.uri to a database of its own")
    found, needed = mlflow_internals.schema_versions(engine)
    return InputError(
        f"the MLflow store at {uri} has schema version {found}, and bp's MLflow {mlflow.__version__} needs {needed}. "
        "It was left as it is.\nSet tracking.uri to another store, such as tracking.uri=sqlite:///bp.db. Or, if it is "
        f"from an older MLflow that no longer needs to open it, back it up and run: mlflow db upgrade {uri}"
    )


def _create_or_check_database(uri: str) -> None:
    """MLflow migrates a store that lacks any table, and its owner's older MLflow can then no longer open it."""
    impatient = {"connect_timeout": _ANSWER_SECONDS} if uri.startswith(("postgresql", "mysql")) else {}
    engine = sqlalchemy.create_engine(uri, connect_args=impatient, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:  # this fails at once, where MLflow would retry for minutes
        if engine.name == "postgresql":  # so that a store that another command is still making is not taken for old
            connection.execute(sqlalchemy.select(sqlalchemy.func.pg_advisory_xact_lock(_CREATION_LOCK)))
        if sqlalchemy.inspect(engine).get_table_names() and not mlflow_internals.has_all_tables(engine):
            raise _wrong_schema(engine, uri)
        try:
            MlflowClient(uri)
        except MlflowException:
            found, needed = mlflow_internals.schema_versions(engine)
            if found != needed:
                raise _wrong_schema(engine, uri) from None
            raise


@contextmanager
def impatiently() -> Iterator[None]:
    """Within this, a call to a server that is down fails in seconds. One that only throttles it is waited for."""
    limits = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": str(_ANSWER_SECONDS)}
    with environment(**limits, **WITHOUT_PRINTING), waiting_if_throttled(_THROTTLED_SECONDS):
        yield


def open_store(uri: str, experiment: str) -> tuple[MlflowClient, Experiment | None]:
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    try:
        if path := sqlite_file(uri):
            _create_sqlite_if_new(uri, path)
        if mlflow_internals.is_database(uri):
            _create_or_check_database(uri)
        if path:
            mlflow_internals.follow_move(path)
        with impatiently():
            client = MlflowClient(uri)
            return client, client.get_experiment_by_name(experiment)
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, MlflowException) and error.get_http_status_code() == 401:
            raise InputError(
                f"MLflow at {uri} needs a login, and got none or a wrong one: "
                "set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN"
            ) from None
        cause = error
        while isinstance(cause.__context__, Exception):
            cause = cause.__context__
        raise InputError(f"cannot open MLflow at tracking.uri={uri}: {brief(cause)}") from None


def experiment_id(client: MlflowClient, uri: str, name: str) -> str:
    """Makes the experiment if it is new. With a SQLite file, artifacts go to a folder beside it."""
    if found := client.get_experiment_by_name(name):
        return str(found.experiment_id)
    path = sqlite_file(uri)
    try:
        return client.create_experiment(name, in_a_url(path.parent / "mlruns") if path else None, _FOR_TRAINING)
    except MlflowException as error:
        if found := client.get_experiment_by_name(name):  # another command made it first
            return str(found.experiment_id)
        raise InputError(f"MLflow refuses to make tracking.experiment={name}: {brief(error)}") from None


def has_logged_models(client: MlflowClient, experiment: str) -> bool:
    """Servers before MLflow 3 do not, and nor do some hosted ones."""
    try:
        client.search_logged_models([experiment], max_results=1)
    except MlflowException as error:
        if error.get_http_status_code() not in (400, 404, 405, 501):
            raise
        return False
    return True


def check_artifacts(location: str, uri: str) -> None:
    """A server may leave it to each client to reach a bucket, with a library and credentials of its own."""
    if urlparse(location).scheme not in _BUCKETS:
        return
    try:
        list_artifacts(f"{location}/bp-check", tracking_uri=uri)
    except Exception as error:
        advice = ". For S3, install bp with its s3 extra" if isinstance(error, ImportError) else ""
        raise InputError(
            f"this experiment keeps its files at {location}, which is out of reach: {brief(error)}{advice}"
        ) from None


def all_experiments(client: MlflowClient) -> Iterator[list[str]]:
    """Their ids, as many at a time as any server takes in one search."""
    token = None
    while True:
        found = client.search_experiments(
            max_results=_EXPERIMENTS_AT_ONCE, page_token=token, order_by=["experiment_id"]
        )
        yield [experiment.experiment_id for experiment in found]
        if not (token := found.token):
            return


def all_runs(
    client: MlflowClient, experiments: list[str], where: str, view: int = ViewType.ACTIVE_ONLY, page: int = 1000
) -> Iterator[MlflowRun]:
    """Newest first."""
    token = None
    while experiments:
        found = client.search_runs(experiments, where, view, page, ["attributes.start_time DESC"], token)
        yield from found
        if not (token := found.token):
            return
