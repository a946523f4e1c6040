"""Every use of a private part of MLflow, its database tables included. When a new MLflow breaks bp, look here first."""

import pkgutil
import sqlite3
from contextlib import closing
from pathlib import Path

import sqlalchemy

_CREATE_TABLES = "mlflow.store.db.utils:_initialize_tables"
_HAS_ALL_TABLES = "mlflow.store.db.utils:_all_tables_exist"
_HAS_ANY_TABLE = "mlflow.store.db.utils:_has_mlflow_tables"
_SCHEMA_OF = "mlflow.store.db.utils:_get_schema_version"
_LATEST_SCHEMA = "mlflow.store.db.utils:_get_latest_schema_revision"
_DATABASE_KINDS = "mlflow.store.db.db_types:DATABASE_ENGINES"

# A test looks each of these up, so that it fails by name when MLflow moves one.
PARTS = [_CREATE_TABLES, _HAS_ALL_TABLES, _HAS_ANY_TABLE, _SCHEMA_OF, _LATEST_SCHEMA, _DATABASE_KINDS]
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
            if old == str(here) or not run_id or not (here / run_id).is_dir():
                continue
            for table, column in PATH_COLUMNS:
                move = f"UPDATE {table} SET {column} = ? || substr({column}, ?) WHERE instr({column} || '/', ?) = 1"
                database.execute(move, (str(here), len(old) + 1, old + "/"))
