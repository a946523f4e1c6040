"""What format 2 stored must open in every later bp. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import bp_pipelines
from bp_pipelines.storage import seal, unseal
from tests.stored_work import fingerprints

FORMAT2 = Path(__file__).parents[1] / "fixtures" / "format2"
EXPECTED = json.loads((FORMAT2 / "expected.json").read_text())
SEARCHED = fingerprints(json.loads((FORMAT2 / "sweep" / "sweep.json").read_text())["trials"])
MOVED = {"data": FORMAT2 / "rows.csv", "quiet": True}

pytestmark = pytest.mark.usefixtures("other_defaults")


@pytest.fixture
def run_ids(project):
    experiment, ids = project.mlflow.create_experiment("old"), {}
    for name, tags in EXPECTED["tags"].items():
        parent = {"mlflow.parentRunId": ids["sweep"]} if name.startswith("trial") else {}
        ids[name] = project.mlflow.create_run(experiment, tags=tags | parent).info.run_id
        project.mlflow.log_artifacts(ids[name], FORMAT2 / name)
    return ids


def test_a_stored_run_and_a_stored_search_predict_and_are_reproduced(run_ids):
    rows = pd.read_csv(FORMAT2 / "rows.csv", sep=";")[:5]
    for name, expected in EXPECTED["predictions"].items():
        predicted = bp_pipelines.load_model(run_ids[name]).predict(rows)
        pd.testing.assert_frame_equal(predicted, pd.DataFrame(expected), rtol=1e-9)
    for name in ("run", "trial2"):
        again = bp_pipelines.reproduce(run_ids[name], **MOVED)
        assert (again.identical, again.weights_sha256) == (True, EXPECTED["tags"][name]["bp.weights_sha256"])
    again = bp_pipelines.reproduce(run_ids["sweep"], "cluster.parallel_trials=1", **MOVED)
    assert (again.identical, again.best.trial, fingerprints(again.to_json()["trials"])) == (True, 4, SEARCHED)


def test_a_killed_search_ends_as_it_would_have(project):
    job = shutil.copytree(FORMAT2 / "killed_search", project.folder / "outputs" / "20260101-000000-00000000")
    shutil.copy(FORMAT2 / "rows.csv", project.folder)
    for path in (job / "job.json", job / "journal.jsonl"):
        lines = (json.dumps(unseal(line)) for line in path.read_bytes().splitlines())
        path.write_bytes(b"".join(seal(json.loads(line.replace("/project", str(project.folder)))) for line in lines))
    result = bp_pipelines.resume("last")
    assert (result.best.trial, fingerprints(result.to_json()["trials"])) == (4, SEARCHED)
    stored = json.loads((FORMAT2 / "killed_search/trials/1/run.json").read_text())["result"]
    assert result.trials[1].train_seconds == stored["train_seconds"]  # so it was not trained again
    assert [step for step, _ in project.curve(result.trials[1].run_id, "valid_loss")] == [1, 2, 3, 4, 5, 6]
