"""What formats 2 to 4 stored must open in every later bp. The fixtures are never regenerated.

Those of format 3 have folds, row weights, lookups and an ensemble. Those of format 4 add class weights, a threshold and
a lag.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import bp_pipelines
from bp_pipelines.storage import seal, unseal
from tests.stored_work import assert_is_extended, fingerprints

pytestmark = pytest.mark.usefixtures("other_defaults")


@pytest.fixture(params=["format2", "format3", "format4"])
def stored(request):
    return Path(__file__).parents[1] / "fixtures" / request.param


def assert_is_the_stored_search(result, stored):
    sweep, again = json.loads((stored / "sweep" / "sweep.json").read_text()), result.to_json()
    assert fingerprints(again["trials"]) == fingerprints(sweep["trials"])
    assert (result.best.trial, again["ensemble"]) == (
        sweep["conclusion"]["best"],
        sweep["conclusion"].get("ensemble", []),
    )


def test_a_stored_run_and_a_stored_search_predict_and_are_reproduced(project, stored):
    expected, ids = json.loads((stored / "expected.json").read_text()), {}
    experiment, moved = project.mlflow.create_experiment("old"), {"data": stored / "rows.csv", "quiet": True}
    for name, tags in expected["tags"].items():
        parent = {"mlflow.parentRunId": ids["sweep"]} if name.startswith("trial") else {}
        ids[name] = project.mlflow.create_run(experiment, tags=tags | parent).info.run_id
        project.mlflow.log_artifacts(ids[name], stored / name)
    rows = pd.read_csv(stored / "rows.csv", sep=";")[:5]
    for name, predictions in expected["predictions"].items():
        predicted = bp_pipelines.load_model(ids[name]).predict(rows)
        pd.testing.assert_frame_equal(predicted, pd.DataFrame(predictions), rtol=1e-9)
    for name in ("run", "trial2"):
        again = bp_pipelines.reproduce(ids[name], **moved)
        assert (again.identical, again.weights_sha256) == (True, expected["tags"][name]["bp.weights_sha256"])
    again = bp_pipelines.reproduce(ids["sweep"], "cluster.parallel_trials=1", **moved)
    assert again.identical
    assert_is_the_stored_search(again, stored)
    assert_is_extended(project, stored, ids["sweep"])


def test_a_killed_search_ends_as_it_would_have(project, stored):
    job = shutil.copytree(stored / "killed_search", project.folder / "outputs" / "20260101-000000-00000000")
    shutil.copy(stored / "rows.csv", project.folder)
    for path in (job / "job.json", job / "journal.jsonl"):
        lines = (json.dumps(unseal(line)) for line in path.read_bytes().splitlines())
        path.write_bytes(b"".join(seal(json.loads(line.replace("/project", str(project.folder)))) for line in lines))
    result = bp_pipelines.resume("last")
    assert_is_the_stored_search(result, stored)
    ended = json.loads((stored / "killed_search/trials/1/run.json").read_text())["result"]
    assert result.trials[1].train_seconds == ended["train_seconds"]  # so it was not trained again
    assert [step for step, _ in project.curve(result.trials[1].run_id, "valid_loss")] == [1, 2, 3, 4, 5, 6]
