"""What format 1 stored must open in every later bp. The fixtures are never regenerated."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import bp_pipelines
from bp_pipelines.api import launching
from bp_pipelines.records import checkpoints
from tests.stored_work import assert_is_extended, fingerprints

FORMAT1 = Path(__file__).parents[1] / "fixtures" / "format1"
EXPECTED = json.loads((FORMAT1 / "expected.json").read_text())


pytestmark = pytest.mark.usefixtures("other_defaults")

SEARCHED = fingerprints(json.loads((FORMAT1 / "search/sweep/sweep.json").read_text())["trials"])


def test_a_stored_run_predicts_and_is_reproduced(project):
    tags = EXPECTED["run_tags"]
    run_id = project.mlflow.create_run(project.mlflow.create_experiment("old"), tags=tags).info.run_id
    project.mlflow.log_artifacts(run_id, FORMAT1 / "run")
    predicted = bp_pipelines.load_model(run_id).predict(pd.read_csv(FORMAT1 / "rows.csv")[:5])
    pd.testing.assert_frame_equal(predicted, pd.DataFrame(EXPECTED["predictions"]), rtol=1e-9)
    again = bp_pipelines.reproduce(run_id, data=FORMAT1 / "rows.csv")
    assert (again.identical, again.weights_sha256) == (True, tags["bp.weights_sha256"])


def test_a_stored_checkpoint_is_resumed(project):
    job = shutil.copytree(FORMAT1 / "job", project.folder / "outputs" / "20260101-000000-00000000")
    stored = checkpoints.latest(job / "checkpoints" / "0", up_to_epoch=10**6).state
    result = bp_pipelines.resume("last", f"tracking.uri={project.uri}")
    assert (result.status, result.last_weights_sha256) == ("finished", EXPECTED["resumed_last_weights_sha256"])
    assert result.train_seconds > stored.progress.seconds > 0
    assert [step for step, _ in project.curve(result.run_id, "valid_loss")] == list(range(1, result.epochs + 1))


def test_a_stored_pruned_search_predicts_and_is_reproduced_whole_and_by_trial(project):
    experiment, ids = project.mlflow.create_experiment("old"), {}
    for name, run in json.loads((FORMAT1 / "search" / "runs.json").read_text()).items():
        parent = {"mlflow.parentRunId": ids["sweep"]} if ids else {}
        ids[name] = project.mlflow.create_run(experiment, tags=run["tags"] | parent).info.run_id
        project.mlflow.log_artifacts(ids[name], FORMAT1 / "search" / name)
    assert project.json("runs", ids["sweep"])["best"]["run_id"] == ids["trial4"]
    assert len(bp_pipelines.load_model(ids["sweep"]).predict(pd.read_csv(FORMAT1 / "rows.csv"))) == 80
    moved = {"data": FORMAT1 / "rows.csv", "quiet": True}
    again = bp_pipelines.reproduce(ids["sweep"], "cluster.parallel_trials=1", **moved)
    assert (again.identical, again.best.trial, fingerprints(again.to_json()["trials"])) == (True, 4, SEARCHED)
    pruned = bp_pipelines.reproduce(ids["trial2"], **moved)
    assert (pruned.identical, pruned.status) == (True, "pruned")
    assert_is_extended(project, FORMAT1, ids["sweep"])


def test_a_killed_search_is_left_alone_until_it_is_resumed_and_then_ends_as_it_would_have(project):
    job = shutil.copytree(FORMAT1 / "killed_search", project.folder / "outputs" / "20260101-000000-00000000")
    shutil.copy(FORMAT1 / "rows.csv", project.folder)
    for path in job.rglob("*.json*"):
        path.write_text(path.read_text().replace("/project", str(project.folder)))
    before = (job / "journal.jsonl").read_bytes()
    launching.open_catalog(launching.Config())
    assert (job / "journal.jsonl").read_bytes() == before
    result = bp_pipelines.resume("last")
    assert (result.best.trial, fingerprints(result.to_json()["trials"])) == (4, SEARCHED)
    assert result.trials[1].train_seconds > 1  # which only the stored checkpoint can account for
    assert [step for step, _ in project.curve(result.trials[1].run_id, "valid_loss")] == [1, 2, 3, 4, 5, 6]
    assert bp_pipelines.reproduce(result.run_id, "cluster.parallel_trials=1").identical


def test_a_run_whose_file_was_misread_still_predicts_and_reproduce_says_why_it_differs(project):
    run = json.loads((FORMAT1 / "misread" / "tags.json").read_text())
    run_id = project.mlflow.create_run(project.mlflow.create_experiment("old"), tags=run).info.run_id
    project.mlflow.log_artifacts(run_id, FORMAT1 / "misread" / "run")
    assert len(bp_pipelines.load_model(run_id).predict(pd.read_csv(FORMAT1 / "misread" / "sales.csv"))) == 32
    again = bp_pipelines.reproduce(run_id, data=FORMAT1 / "misread" / "sales.csv")
    assert again.identical is False
    assert "misread sales.csv" in again.error
    assert "left out 2 rows of sales.csv with totals" in again.error


def test_a_killed_job_whose_checkpoints_do_not_fit_the_rows_is_not_resumed(project):
    job = shutil.copytree(FORMAT1 / "job", project.folder / "outputs" / "20260101-000000-00000000")
    for path in (job / "job.json", job / "journal.jsonl"):  # as if that release had found other rows in the file
        path.write_text(re.sub(r'(data.seed":"|"test_fraction": 0.15, "seed": )0', r"\g<1>1", path.read_text()))
    with pytest.raises(bp_pipelines.InputError, match="misread digits, so its checkpoints do not fit"):
        bp_pipelines.resume("last", f"tracking.uri={project.uri}")
