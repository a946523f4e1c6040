import hashlib
import json
import urllib.request
from contextlib import suppress

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file, save_file

import bp_pipelines
from tests.project import free_port, wait_for


@pytest.fixture(scope="module")
def trained(new_project):
    project = new_project()
    return project, project.json("train", "--data", project.write_arrays(), "train.epochs=6", "model.hidden=[9,5]")


def test_mlflow_holds_the_whole_run(trained):
    project, result = trained
    run = project.mlflow.get_run(result["run_id"])
    assert (result["status"], result["stopped_by"], result["epochs"], result["updates"]) == (
        "finished",
        "epochs",
        6,
        30,
    )
    assert (run.info.status, run.info.run_name) == (
        "FINISHED",
        f"{project.folder.name}/data.npz: 6-9-5-3 adam lr=0.003",
    )
    assert run.data.params["model.hidden"] == "[9,5]"
    assert run.data.params.keys() == result["params"].keys()
    assert run.data.tags["bp.sha256.path"] == hashlib.sha256((project.folder / "data.npz").read_bytes()).hexdigest()
    steps, losses = zip(*project.curve(run.info.run_id, "valid_loss"), strict=True)
    assert steps == (1, 2, 3, 4, 5, 6)
    assert run.data.metrics["best_valid_loss"] == min(losses) == result["metrics"]["valid_loss"]
    assert run.data.metrics["test_auc"] == result["metrics"]["test_auc"]
    assert project.artifacts(run.info.run_id) >= {
        "config.yaml",
        "weights.safetensors",
        "encoder.json",
        "convergence.png",
    }
    assert not list(project.folder.glob("outputs/*"))


def test_exported_weights_have_the_reported_hash(trained):
    project, result = trained
    project.run("export", result["run_id"][:6], "-o", "w.safetensors")
    tensors = load_file(project.folder / "w.safetensors")
    assert tensors["W2"].shape == (5, 9)
    content = b"".join(tensors[f"{kind}{number}"].tobytes() for number in (1, 2, 3) for kind in "Wb")
    assert hashlib.sha256(content).hexdigest() == result["weights_sha256"]


def test_runs_lists_and_shows_it(trained):
    project, result = trained
    assert [(run["run_id"], run["kind"], run["status"]) for run in project.json("runs")] == [
        (result["run_id"], "run", "finished")
    ]
    assert project.json("runs", "last") == result | {"kind": "run"}


def test_the_ui_serves_the_store_on_loopback(trained):
    project, result = trained
    port = free_port()
    server = project.start("ui", "--port", port, fresh=True)

    def fetch():
        with suppress(OSError):
            return json.load(
                urllib.request.urlopen(f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/get?run_id={result['run_id']}")
            )

    try:
        assert wait_for(fetch)["run"]["info"]["status"] == "FINISHED"
        family = psutil.Process(server.pid).children(recursive=True)
        assert {each.laddr.ip for process in family for each in process.net_connections()} == {"127.0.0.1"}
    finally:
        server.terminate()
        server.communicate(timeout=30)


def test_the_textbook_experiment_reaches_its_target_and_classifies_xor(project):
    result = project.json("train", "+experiment=textbook")
    assert result["stopped_by"] == "target_loss"
    assert result["metrics"]["train_loss"] <= 0.002
    w = load_file(project.mlflow.download_artifacts(result["run_id"], "weights.safetensors"))
    hidden = 1 / (1 + np.exp(-(np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) @ w["W1"].T + w["b1"])))
    assert (hidden @ w["W2"].T + w["b2"]).argmax(axis=1).tolist() == [0, 1, 1, 0]


def test_a_step_from_given_weights_with_several_outputs_from_python(project):
    np.savez("one.npz", x=[[1.0, 2.0]], y=[[1.0, -1.0]])
    save_file({"W1": np.eye(2), "b1": np.zeros(2)}, "start.safetensors")
    plain = "data.scale=none data.scale_target=false data.valid_fraction=0 data.test_fraction=0 model.hidden=[]"
    step = "optimizer=sgd optimizer.lr=0.1 train.epochs=1 model.init_weights=start.safetensors"
    result = bp_pipelines.train(plain.split(), step.split(), data="one.npz")
    w = load_file(project.mlflow.download_artifacts(result.run_id, "weights.safetensors"))
    np.testing.assert_allclose(w["W1"], [[1, 0], [-0.3, 0.4]], atol=1e-6)
    assert result.metrics == pytest.approx({"train_loss": 4.5, "train_mae": 0.6, "train_rmse": 0.72**0.5})
    assert "init_weights.safetensors" in project.artifacts(result.run_id)


def test_a_diverging_run_stops_names_the_rate_and_exits_1(project):
    done = project.run("train", "optimizer=sgd", "optimizer.lr=1e4", "model.loss=squared", "--json", status=1)
    result = json.loads(done.stdout)
    assert (result["status"], result["epochs"], result["weights_sha256"]) == ("diverged", 1, None)
    assert "learning rate 10000" in done.stderr
    assert project.mlflow.get_run(result["run_id"]).info.status == "FAILED"


def test_curves_arrive_while_it_trains(project):
    process = project.start("train", "train.epochs=1000000")
    (run,) = wait_for(project.runs)
    wait_for(lambda: project.curve(run.info.run_id, "valid_accuracy"))
    assert process.poll() is None
