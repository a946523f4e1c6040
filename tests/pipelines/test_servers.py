"""Other people's MLflow: an older server, one with a password, one that keeps its files in S3, and a crowded store."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import boto3
import mlflow
import pandas as pd
import pytest

import bp_pipelines
from bp_pipelines import InputError
from bp_pipelines.config.schema import Tracking
from bp_pipelines.tracking.catalog import Catalog
from tests.servers import OLDER_MLFLOW, mlflow_server, s3_server
from tests.tables import customers

SMALL = ["train.epochs=2", "model.hidden=[4]", "data.folds=1", "cluster.parallel_trials=1"]


def sweep_and_predict(uri, monkeypatch):
    """Through bp, and through MLflow alone."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    rows = customers(120)
    sweep = bp_pipelines.sweep(SMALL, "seed=0,1", data=rows, target="churn", quiet=True)
    assert (sweep.status, sweep.error) == ("finished", None)
    expected = bp_pipelines.load_model("last").predict(rows)
    pd.testing.assert_frame_equal(bp_pipelines.load_model(sweep.model_uri).predict(rows), expected)
    pd.testing.assert_frame_equal(mlflow.pyfunc.load_model(sweep.model_uri).predict(rows), expected)
    return sweep


@pytest.mark.skipif(not OLDER_MLFLOW and not os.environ.get("BP_REQUIRE_HOSTS"), reason="needs BP_OLDER_MLFLOW")
def test_a_server_without_logged_models_gets_them_as_artifacts(project, monkeypatch):
    with mlflow_server(project.folder, "sqlite:///older.db", python=OLDER_MLFLOW) as uri:
        sweep = sweep_and_predict(uri, monkeypatch)
        assert sweep.model_uri == f"runs:/{sweep.run_id}/ensemble"
        assert sweep.best.model_uri == f"runs:/{sweep.best.run_id}/model"


def test_a_server_with_a_password(project, monkeypatch):
    password = "a-long-pa55-w0rd"
    secrets = {"MLFLOW_AUTH_ADMIN_PASSWORD": password, "MLFLOW_FLASK_SERVER_SECRET_KEY": "any"}
    # By default the server hashes the password anew for each request, which takes most of a minute in all.
    usual = (Path(mlflow.__file__).parent / "server/auth/basic_auth.ini").read_text()
    Path("auth.ini").write_text(f"{usual}\nauth_cache_ttl_seconds = 600\n")
    secrets["MLFLOW_AUTH_CONFIG_PATH"] = "auth.ini"
    with mlflow_server(project.folder, project.uri, "--app-name", "basic-auth", **secrets) as uri:
        with pytest.raises(InputError, match="MLFLOW_TRACKING_PASSWORD"):
            bp_pipelines.load_model("last", f"tracking.uri={uri}")
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", password)
        sweep = sweep_and_predict(uri, monkeypatch)
    assert project.mlflow.get_run(sweep.run_id).data.tags["bp.user"] == "admin"


def test_a_server_whose_clients_write_to_a_bucket(project, monkeypatch):
    with s3_server(project.folder) as endpoint:
        settings = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_EC2_METADATA_DISABLED": "true"}
        for name, value in (settings | {"MLFLOW_S3_ENDPOINT_URL": endpoint, "AWS_DEFAULT_REGION": "us-east-1"}).items():
            monkeypatch.setenv(name, value)
        options = ["--no-serve-artifacts", "--default-artifact-root", "s3://models/all"]
        with mlflow_server(project.folder, project.uri, *options) as uri:
            with pytest.raises(InputError, match=r"keeps its files at s3://models/all/\d+, which is out of reach"):
                bp_pipelines.train("data=xor", f"tracking.uri={uri}", quiet=True)
            (s3 := boto3.client("s3", endpoint_url=endpoint)).create_bucket(Bucket="models")
            sweep = sweep_and_predict(uri, monkeypatch)
        kept = [each["Key"] for each in s3.list_objects_v2(Bucket="models")["Contents"]]
    assert [key for key in kept if key.endswith(f"{sweep.best.run_id}/artifacts/weights.safetensors")]


def test_an_experiment_that_the_store_refuses_stops_the_job_before_it_trains(project):
    with closing(sqlite3.connect("mlflow.db")) as store:
        store.execute("CREATE TRIGGER no BEFORE INSERT ON experiments BEGIN SELECT RAISE(ABORT, 'not allowed'); END")
    with pytest.raises(InputError, match=r"refuses to make tracking\.experiment=mine"):
        bp_pipelines.train("data=xor", "tracking.experiment=mine", quiet=True)
    assert not list(project.folder.glob("outputs/*"))


def test_on_a_shared_store_last_is_ones_own_among_any_number_of_experiments(project, monkeypatch):
    with closing(sqlite3.connect("mlflow.db")) as store, store:
        rows = [(number, f"team {number}", f"{project.folder}/{number}") for number in range(1, 1201)]
        store.executemany(
            "INSERT INTO experiments (experiment_id, name, artifact_location, lifecycle_stage) VALUES (?,?,?,'active')",
            rows,
        )
    ids = {}
    for time, (user, experiment) in enumerate([("a_b", 3), ("a_b", 1150), ("o'b", 7), ("a-b", 1200), ("c", 9)], 1):
        tags = {"bp.root": "true", "bp.job": "any", "bp.user": user}
        ids[user] = project.mlflow.create_run(str(experiment), time, tags).info.run_id
    monkeypatch.setattr("bp_pipelines.tracking.catalog.sqlite_file", lambda uri: None)  # as for any shared database
    for user, run_id in ids.items():
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", user)
        assert Catalog(Tracking(uri=project.uri)).find("last").info.run_id == run_id
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "d")
    with pytest.raises(InputError, match="no run of the user d"):
        Catalog(Tracking(uri=project.uri)).find("last")
