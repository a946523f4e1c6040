import json

import pytest


@pytest.fixture(scope="module")
def swept(new_project, ray_cluster):
    project = new_project()
    grid = "optimizer=sgd optimizer.lr=1e4,0.001,0.01 model.hidden=[8],[16,8] model.loss=squared train.epochs=4"
    done = project.run("train", "-m", *grid.split(), "cluster.parallel_trials=2", "--json", env=ray_cluster)
    return project, json.loads(done.stdout), done.stderr


def test_a_diverging_trial_is_reported_never_wins_and_stops_no_other(swept):
    _, sweep, said = swept
    assert [trial["status"] for trial in sweep["trials"]] == ["diverged"] * 2 + ["finished"] * 4
    assert "trial 0 (lr=10000.0 hidden=[8]) diverged" in said
    assert sweep["best"] == min(sweep["trials"][2:], key=lambda trial: trial["metrics"]["valid_loss"])


def test_the_winner_alone_is_scored_on_the_test_rows(swept):
    _, sweep, _ = swept
    assert [trial for trial in sweep["trials"] if "test_accuracy" in trial["metrics"]] == [sweep["best"]]


def test_mlflow_holds_a_parent_and_a_child_for_each_trial(swept):
    project, sweep, _ = swept
    runs = {run.info.run_id: run for run in project.runs()}
    parent = runs.pop(sweep["run_id"])
    assert (parent.info.status, parent.data.metrics["best_valid_loss"]) == (
        "FINISHED",
        sweep["best"]["metrics"]["valid_loss"],
    )
    children = [runs.pop(trial["run_id"]) for trial in sweep["trials"]]
    assert not runs
    assert {child.data.tags["mlflow.parentRunId"] for child in children} == {sweep["run_id"]}
    assert [child.info.status for child in children] == ["FAILED"] * 2 + ["FINISHED"] * 4
    assert children[1].info.run_name == "#1 diverged lr=10000.0 hidden=[16,8]"
    assert [step for step, _ in project.curve(children[3].info.run_id, "train_loss")] == [1, 2, 3, 4]
    assert "convergence.png" in project.artifacts(sweep["best"]["run_id"])


def test_runs_and_export_read_the_sweep_back(swept):
    project, sweep, _ = swept
    assert project.json("runs", "last") == sweep | {"kind": "sweep"}
    assert project.json("export", "last", "-o", "w.safetensors")["run_id"] == sweep["best"]["run_id"]
