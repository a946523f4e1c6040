"""What format 5 stored must open in every later bp. The fixtures are never regenerated.

| Fixture | Has |
|---|---|
| formulas | Formulas in each role, a layer norm, residuals, clipping, a warm-up, text, hashed levels and unseen ids |
| in_time | Rolling folds, a trend, a refit and an RMS norm |
| noise | Intervals that follow the noise, and those for unseen ids |
| tweedie, quantiles | Those losses, an exposure, and exported weights |
| sweep | Races, an ensemble that only its logged model holds, a bundle, and a job that was killed within a race |
"""

import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import bp_pipelines
from bp_pipelines.api import launching
from bp_pipelines.storage import seal, unseal

pytestmark = pytest.mark.usefixtures("other_defaults")
STORED = Path(__file__).parents[1] / "fixtures" / "format5"
EXPECTED, ROWS = json.loads((STORED / "expected.json").read_text()), pd.read_csv(STORED / "rows.csv")
ALONE = "cluster.parallel_trials=1"


def logged(project, name, parent=None):
    tags = EXPECTED["tags"][name] | ({"mlflow.parentRunId": parent} if parent else {})
    found = project.mlflow.get_experiment_by_name("old")
    experiment = found.experiment_id if found else project.mlflow.create_experiment("old")
    run_id = project.mlflow.create_run(experiment, tags=tags).info.run_id
    project.mlflow.log_artifacts(run_id, STORED / name)
    return run_id


def assert_predicts(run, name):
    predicted = bp_pipelines.load_model(run).predict(ROWS[-5:].reset_index(drop=True), **EXPECTED["asked"][name])
    pd.testing.assert_frame_equal(predicted, pd.DataFrame(EXPECTED["predictions"][name]), rtol=1e-9)


def assert_is_the_stored_search(sweep):
    assert [[trial.status, trial.weights_sha256] for trial in sweep.trials] == EXPECTED["fingerprints"]
    assert sweep.to_json()["ensemble"] == EXPECTED["ensemble"]


@pytest.mark.parametrize("name", ["formulas", "in_time", "noise", "tweedie", "quantiles"])
def test_a_stored_run_predicts_knows_its_rows_and_is_reproduced(project, name):
    assert_predicts(run_id := logged(project, name), name)
    evaluation = bp_pipelines.evaluate(run_id, STORED / "rows.csv")
    assert evaluation.learnt_rows >= 0.8 * len(ROWS)
    assert evaluation.baselines.keys() == {"constant", "linear"}
    again = bp_pipelines.reproduce(run_id, ALONE, data=STORED / "rows.csv", quiet=True)
    assert (again.identical, again.weights_sha256) == (True, EXPECTED["tags"][name]["bp.weights_sha256"])
    assert_predicts(again, name)


def test_a_stored_model_still_sees_that_a_column_has_moved(project):
    model = bp_pipelines.load_model(logged(project, "tweedie"))
    with pytest.warns(UserWarning, match="region"):
        model.predict(ROWS.assign(region="hill"))


def test_exported_weights_are_still_taken_for_their_inputs(project, monkeypatch):
    monkeypatch.setitem(vars(launching.DEFAULTS), "knots", 128)  # as when they were trained
    shutil.copy(STORED / "rows.csv", project.folder)
    keys = [word for word in shlex.split(EXPECTED["tags"]["quantiles"]["bp.command"]) if "=" in word]
    start = f"model.init_weights={STORED / 'quantiles.safetensors'}"
    assert bp_pipelines.train(keys, start, data="rows.csv", target="sales", quiet=True).status == "finished"


def test_a_stored_search_predicts_and_is_reproduced_and_extended(project):
    shutil.copy(STORED / "rows.csv", project.folder)
    sweep = logged(project, "sweep")
    project.mlflow.log_artifacts(sweep, STORED / "ensemble", "ensemble")
    project.mlflow.set_tag(sweep, "bp.ensemble_uri", f"runs:/{sweep}/ensemble")
    for number in range(6):
        logged(project, f"trial{number}", sweep)
    for path in project.folder.glob("mlruns/**/*.json"):
        path.write_text(path.read_text().replace('"/project', f'"{project.folder}'))
    assert_predicts(sweep, "sweep")
    assert_is_the_stored_search(bp_pipelines.reproduce(sweep, ALONE, quiet=True))
    longer = bp_pipelines.resume(sweep, "sweep.trials=9", ALONE, quiet=True)
    assert [[trial.status, trial.weights_sha256] for trial in longer.trials[:6]] == EXPECTED["fingerprints"]
    assert (longer.error, len(longer.trials)) == (None, 9)


def test_a_stored_bundle_predicts_reports_and_is_reproduced(project):
    assert_predicts(bundle := str(STORED / "sweep.zip"), "sweep")
    settings = bp_pipelines.report(bundle, test=True).to_json()["settings"]
    scores = [each["metrics"]["test_loss"]["mean"] for each in settings if "test_loss" in each["metrics"]]
    assert scores == pytest.approx(EXPECTED["report"], rel=1e-9)
    assert_is_the_stored_search(bp_pipelines.reproduce(bundle, ALONE, quiet=True))


def test_a_search_that_was_killed_within_a_race_ends_as_it_would_have(project):
    job = shutil.copytree(STORED / "killed_search", project.folder / "outputs" / "20260101-000000-00000000")
    shutil.copy(STORED / "rows.csv", project.folder)
    for path in (job / "job.json", job / "journal.jsonl"):
        lines = (json.dumps(unseal(line)) for line in path.read_bytes().splitlines())
        path.write_bytes(b"".join(seal(json.loads(line.replace("/project", str(project.folder)))) for line in lines))
    sweep = bp_pipelines.resume("last", "cluster.checkpoint_seconds=5", quiet=True)
    assert_is_the_stored_search(sweep)
    ended = json.loads((STORED / "killed_search/trials/1/run.json").read_text())["result"]
    assert sweep.trials[1].train_seconds == ended["train_seconds"]  # so it was not trained again
