"""bp never changes the schema of a store that it did not make, and never copies a damaged one."""

import os
from pathlib import Path

import mlflow
import pytest
import sqlalchemy
from alembic import command
from mlflow.store.db.utils import _get_alembic_config, _get_latest_schema_revision
from mlflow.store.tracking.dbmodels.initial_models import Base as FirstSchema

from bp_pipelines import InputError, cli
from bp_pipelines.config.schema import Tracking
from bp_pipelines.tracking.catalog import Catalog
from bp_pipelines.tracking.store import open_store
from tests import postgres

SCHEMA_OF_MLFLOW_2_22 = "0584bdc529eb"
needs_postgres = pytest.mark.skipif(
    not postgres.PROGRAMS and not os.environ.get("BP_REQUIRE_HOSTS"), reason="needs PostgreSQL"
)


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=needs_postgres)])
def database(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/mlflow.db"
    else:
        with postgres.postgres() as uri:
            yield uri


def connect(uri):
    return sqlalchemy.create_engine(Tracking(uri=uri).uri, poolclass=sqlalchemy.NullPool)


def schema(uri):
    inspector = sqlalchemy.inspect(connect(uri))
    return {table: [each["name"] for each in inspector.get_columns(table)] for table in inspector.get_table_names()}


def make_old_store(uri):
    """By MLflow's own migrations, stopped where an older release stopped."""
    FirstSchema.metadata.create_all(connect(uri))
    with connect(uri).begin() as connection:
        config = _get_alembic_config(Tracking(uri=uri).uri)
        config.attributes["connection"] = connection
        command.upgrade(config, SCHEMA_OF_MLFLOW_2_22)


def test_an_older_store_is_left_as_it_is_and_the_way_out_is_named(database, capsys):
    make_old_store(database)
    before = schema(database)
    for arguments in (["runs"], ["ui"], ["train", "data=xor"]):
        assert cli.run([*arguments, f"tracking.uri={database}"]) == 2
        said = capsys.readouterr().err
        for expected in (SCHEMA_OF_MLFLOW_2_22, _get_latest_schema_revision(), mlflow.__version__):
            assert expected in said
        assert "mlflow db upgrade" in said
        assert "tracking.uri" in said
    assert schema(database) == before
    assert not list(Path("outputs").iterdir())


def test_somebody_elses_database_gets_no_tables_and_an_empty_one_does(database):
    with connect(database).begin() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id INTEGER)")
    with pytest.raises(InputError, match="holds other tables and no MLflow store"):
        open_store(Tracking(uri=database).uri, "bp")
    assert schema(database) == {"orders": ["id"]}
    with connect(database).begin() as connection:
        connection.exec_driver_sql("DROP TABLE orders")
    assert [each.name for each in Catalog(Tracking(uri=database)).client.search_experiments()] == ["Default"]


def test_a_damaged_empty_store_in_the_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("BP_CACHE_DIR", str(tmp_path / "cache"))
    open_store(f"sqlite:///{tmp_path}/first.db", "bp")
    (kept,) = (tmp_path / "cache").glob("*.db")
    content = kept.read_bytes()
    kept.write_bytes(content[:8192] + bytes(8192) + content[16384:])
    open_store(f"sqlite:///{tmp_path}/second.db", "bp")
    with connect(f"sqlite:///{tmp_path}/second.db").connect() as connection:
        assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
    assert {path.name for path in tmp_path.iterdir()} == {"cache", "first.db", "second.db"}
