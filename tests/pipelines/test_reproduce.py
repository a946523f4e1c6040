import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import bp_pipelines
from bp_pipelines import InputError
from tests.tables import customers


def test_a_run_is_rebuilt_without_its_config_or_starting_weights_from_moved_data(project, ray_cluster):
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/mlp.yaml").write_text("hidden: []\ninit_weights: start.safetensors")
    Path("old").mkdir()
    for name, rows in (("rows", slice(300)), ("held", slice(300, None))):
        customers()[rows][["visits", "churn"]].rename(columns={"churn": "${churn}"}).to_csv(
            f"old/{name}.csv", index=False
        )
    save_file({"W1": np.ones((2, 1)), "b1": np.zeros(2)}, "start.safetensors")
    settings = [
        "data.bins=0",
        "data.test_path=old/held.csv",
        "train.shards=2",
        "train.epochs=3",
        "tracking.experiment=mine",
    ]
    first = bp_pipelines.train(settings, data="old/rows.csv", target="${churn}", config_dir="mine")
    shutil.rmtree("mine")
    Path("start.safetensors").unlink()
    Path("old").rename("new")

    with pytest.raises(InputError, match=r"no longer at .*old/rows.csv: give its new place with --data"):
        bp_pipelines.reproduce("last")
    again = project.json("reproduce", "last", "--data", "new/rows.csv", "cluster.workers=2", env=ray_cluster)
    assert (again["identical"], again["weights_sha256"], len(again["hosts"])) == (True, first.weights_sha256, 2)
    run = project.mlflow.get_run(again["run_id"])
    assert (run.data.tags["bp.reproduces"], run.data.tags["bp.identical"]) == (first.run_id, "true")
    assert project.mlflow.get_experiment(run.info.experiment_id).name == "mine"

    with Path("new/rows.csv").open("a") as file:
        file.write("3,no\n")
    with pytest.raises(InputError, match=r"the data has changed: .*new/rows\.csv"):
        bp_pipelines.reproduce("last")
    assert len(project.runs()) == 2


def test_a_difference_exits_1_and_says_what_else_differs(project):
    first = bp_pipelines.train("engine=numpy", "train.epochs=1", "model.hidden=[4]")
    (path,) = project.folder.glob("mlruns/*/artifacts/run.json")
    stored = json.loads(path.read_text())
    stored["result"] |= {"weights_sha256": "0" * 64, "platform": "an abacus"}
    stored["provenance"]["bp"] = "0.0.1+abc"
    path.write_text(json.dumps(stored))
    done = project.run("reproduce", first.run_id, status=1)
    assert "not identical" in done.stdout
    assert "version differs: it was 0.0.1+abc" in done.stderr
    assert "platform differs: it was an abacus, and is now NumPy" in done.stderr


def test_a_moved_project_keeps_its_artifacts(project, tmp_path, monkeypatch):
    bp_pipelines.train("data=xor", "train.epochs=1")
    monkeypatch.chdir(shutil.move(project.folder, tmp_path / "moved"))
    assert len(bp_pipelines.load_model().predict(np.eye(2))) == 2
    assert not project.folder.exists()
