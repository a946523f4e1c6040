"""Every use of a private part of MLflow, its database tables included. When a new MLflow breaks bp, look here first."""

import importlib
import pkgutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy

from bp_pipelines.config.schema import in_a_url

_CREATE_TABLES = "mlflow.store.db.utils:_initialize_tables"
_HAS_ALL_TABLES = "mlflow.store.db.utils:_all_tables_exist"
_HAS_ANY_TABLE = "mlflow.store.db.utils:_has_mlflow_tables"
_SCHEMA_OF = "mlflow.store.db.utils:_get_schema_version"
_LATEST_SCHEMA = "mlflow.store.db.utils:_get_latest_schema_revision"
_DATABASE_KINDS = "mlflow.store.db.db_types:DATABASE_ENGINES"
_SEND_REQUEST = "mlflow.utils.rest_utils:_get_http_response_with_retries"

# A test looks each of these up, so that it fails by name when MLflow moves one.
PARTS = [_CREATE_TABLES, _HAS_ALL_TABLES, _HAS_ANY_TABLE, _SCHEMA_OF, _LATEST_SCHEMA, _DATABASE_KINDS, _SEND_REQUEST]
PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
]
_AN_ENDED_RUN_OF_EACH_LOCAL_EXPERIMENT = """
SELECT artifact_location,
       (SELECT run_uuid FROM runs WHERE experiment_id = e.experiment_id AND status = 'FINISHED' LIMIT 1)
FROM experiments e WHERE artifact_location LIKE '/%/mlruns'
"""


@contextmanager
def requests_through(wrapper: Callable[[Callable[[], Any]], Any], handled_status: int) -> Iterator[None]:
    """Within this, `wrapper` is given a function that sends each of MLflow's requests, and returns the response.

    That function may be called again. It returns a response with the `handled_status`, where MLflow would raise.
    """
    module_name, name = _SEND_REQUEST.split(":")
    module = importlib.import_module(module_name)
    send = getattr(module, name)

    def wrapped(
        method: str, url: str, retries: int, backoff: Any, jitter: Any, codes: Any, *more: Any, **how: Any
    ) -> Any:
        other_codes = tuple(code for code in codes if code != handled_status)

        def once() -> Any:
            if hasattr(how.get("data"), "seek"):  # a file that an earlier attempt has read
                how["data"].seek(0)
            return send(method, url, retries, backoff, jitter, other_codes, *more, **how)

        return wrapper(once)

    setattr(module, name, wrapped)
    try:
        yield
    finally:
        setattr(module, name, send)


def is_database(uri: str) -> bool:
    return uri.partition(":")[0].partition("+")[0] in pkgutil.resolve_name(_DATABASE_KINDS)


def create_tables(engine: sqlalchemy.Engine) -> None:
    pkgutil.resolve_name(_CREATE_TABLES)(engine)


def has_any_table(engine: sqlalchemy.Engine) -> bool:
    return bool(pkgutil.resolve_name(_HAS_ANY_TABLE)(engine))


def has_all_tables(engine: sqlalchemy.Engine) -> bool:
    """If it has not, MLflow migrates the store as soon as it is opened."""
    return bool(pkgutil.resolve_name(_HAS_ALL_TABLES)(engine))


def schema_versions(engine: sqlalchemy.Engine) -> tuple[str | None, str]:
    """The store's, and the one that the installed MLflow needs."""
    return pkgutil.resolve_name(_SCHEMA_OF)(engine), pkgutil.resolve_name(_LATEST_SCHEMA)()


def follow_move(store: Path) -> None:
    """MLflow stores where artifacts are as absolute paths, which go stale when a project is moved or copied."""
    here = store.parent / "mlruns"
    with closing(sqlite3.connect(store, timeout=20)) as database, database:
        for old, run_id in database.execute(_AN_ENDED_RUN_OF_EACH_LOCAL_EXPERIMENT).fetchall():
            if old == in_a_url(here) or not run_id or not (here / run_id).is_dir():
                continue
            for table, column in PATH_COLUMNS:
                move = f"UPDATE {table} SET {column} = ? || substr({column}, ?) WHERE instr({column} || '/', ?) = 1"
                database.execute(move, (in_a_url(here), len(old) + 1, old + "/"))
