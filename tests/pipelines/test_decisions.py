"""From a stored run to a decision: evaluating it, explaining it, and going on from it. MLflow is real."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference

import bp_pipelines
from bp_pipelines import InputError, cli
from tests.tables import customers

ROWS = customers(900).rename(columns={"city": "<b>city</b>"}).assign(noise=lambda frame: frame.index % 7)
OLD, NEW = ROWS[:500], ROWS[500:]
SHORT = ("train.epochs=12", "data.folds=2", "model.hidden=[16]")


@pytest.fixture(scope="module")
def searched(new_project):
    project = new_project()
    with chdir(project.folder):
        NEW.to_csv("new.csv", index=False, sep=";", decimal=",")
        search = "optimizer.lr=0.01,0.03", "cluster.parallel_trials=1", "model.threshold=0.3", "data.positive=yes"
        return project, bp_pipelines.sweep(*search, *SHORT, data=OLD, target="churn", quiet=True)


@pytest.fixture
def sweep(searched, monkeypatch):
    monkeypatch.chdir(searched[0].folder)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", searched[0].uri)
    return searched[1]


@pytest.fixture
def command(capsys):
    def run(*arguments, status=0):
        assert cli.run(list(arguments)) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return run


def test_evaluate_gives_scikit_learns_scores_at_the_stored_threshold(sweep, command):
    found = command("evaluate", sweep.run_id, "new.csv", "-o", "report", "--json")
    said, actual = mlflow.pyfunc.load_model(sweep.model_uri).predict(NEW), NEW.churn == "yes"
    assert ((said.prediction == "yes") == (said.probability_yes >= 0.3)).all()
    of_classes = ("accuracy", "precision", "recall", "f1", "balanced_accuracy")
    expected = {name: getattr(reference, f"{name}_score")(actual, said.prediction == "yes") for name in of_classes}
    of_probabilities = {"loss": "log_loss", "auc": "roc_auc_score", "average_precision": "average_precision_score"}
    expected |= {
        name: getattr(reference, each)(actual, said.probability_yes) for name, each in of_probabilities.items()
    }
    assert (found["rows"], found["metrics"]) == (400, pytest.approx(expected, rel=1e-5))
    assert found["baselines"]["linear"]["auc"] > 0.9 > found["baselines"]["constant"]["auc"]
    pictures = {"roc.png", "precision_recall.png", "calibration.png", "confusion_matrix.png"}
    assert {path.name for path in Path("report").iterdir()} == pictures

    (listed,) = [each for each in found["thresholds"] if each["threshold"] == 0.7]
    stricter = bp_pipelines.evaluate(sweep.model_uri, NEW, "model.threshold=0.7")
    assert stricter.metrics["recall"] == pytest.approx(listed["recall"]) and listed["recall"] < expected["recall"]
    with pytest.raises(InputError, match="has no column churn"):
        bp_pipelines.evaluate(sweep.run_id, NEW.drop(columns="churn"))


def test_a_trial_that_did_not_win_is_set_beside_the_same_baselines(sweep, searched):
    (loser,) = [each for each in sweep.trials if each is not sweep.best]
    winners, losers = (bp_pipelines.evaluate(each.run_id, NEW) for each in (sweep.best, loser))
    assert losers.baselines["linear"] == pytest.approx(winners.baselines["linear"])
    assert {"roc.png", "calibration.png", "columns.png", "columns.csv"} <= searched[0].artifacts(sweep.best.run_id)


@pytest.mark.parametrize("file", [[], ["new.csv"]], ids=["held out", "a file"])
def test_explain_finds_the_columns_that_the_target_was_made_of(sweep, command, file):
    columns = command("explain", sweep.run_id, *file, "tracking.experiment=bp", "--json")["columns"]
    assert {each["name"] for each in columns[:2]} == {"income", "visits"}
    (noise,) = [each for each in columns if each["name"] == "noise"]
    assert abs(noise["importance"]) < 0.05 * columns[1]["importance"] and columns[0]["spread"] > 0


def test_results_are_frames_and_read_well_in_a_notebook(sweep, searched):
    trials, curve = sweep.to_frame(), sweep.best.history()
    assert trials[["rank", "trial", "optimizer.lr"]].iloc[0].tolist() == [
        1,
        sweep.best.trial,
        sweep.best.params["optimizer.lr"],
    ]
    assert list(curve.valid_loss.items()) == searched[0].curve(sweep.best.run_id, "valid_loss")
    assert sweep.history().groupby("trial").epoch.max().tolist() == [12, 12]
    assert f"The winner is trial {sweep.best.trial}" in repr(sweep) and len(repr(sweep)) < 2500
    page = bp_pipelines.explain(sweep.run_id)._repr_html_()
    assert "<td>&lt;b&gt;city&lt;/b&gt;</td>" in page and "<b>" not in page


def test_a_run_goes_on_with_its_encoder_and_is_reproduced_from_its_frame(sweep):
    shuffled = NEW.iloc[:, ::-1].assign(extra=1.5)
    standing_still = "optimizer.lr=1e-12", "train.epochs=1", f"model.init_from={sweep.run_id[:10]}"
    result = bp_pipelines.train(*standing_still, data=shuffled, quiet=True)
    before, after = (bp_pipelines.load_model(name).predict(ROWS) for name in (sweep.best.run_id, result.model_uri))
    pd.testing.assert_frame_equal(before, after, rtol=1e-5)
    assert result.params["model.init_from"] == sweep.best.run_id

    Path(result.params["data.path"]).unlink()
    with pytest.raises(InputError, match="the data has changed"):
        bp_pipelines.reproduce(result.run_id, data=shuffled[1:])
    assert bp_pipelines.reproduce(result.run_id, data=shuffled, quiet=True).identical


def test_starting_weights_for_other_inputs_are_refused(sweep, command):
    command("export", sweep.run_id, "-o", "start.safetensors")
    ROWS[:500].iloc[:, ::-1].to_csv("reversed.csv", index=False)
    told = command(
        "train", "--data=reversed.csv", "--target=churn", *SHORT, "model.init_weights=start.safetensors", status=2
    )
    assert "this data has noise, active" in told and f"model.init_from={sweep.best.run_id}" in told
    for wrong, message in [
        ("model.hidden=[128,128]", "keeps its run's model.hidden=[16]"),
        ("--target=visits", "predicts churn"),
    ]:
        assert message in command("train", "--data=new.csv", f"model.init_from={sweep.run_id}", wrong, status=2)


def test_a_weighted_regression_is_evaluated_and_served_with_an_interval(project, command, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", project.uri)
    rows = ROWS.assign(share=1 + ROWS.index % 3, spend=lambda frame: 10 * frame.visits + frame.noise**2 / 5)
    result = bp_pipelines.train(*SHORT, "data.weight=share", "data.ignore=noise", data=rows[:500], target="spend")
    shutil.rmtree("outputs")  # so that the stored baselines must serve
    (new := rows[500:]).to_csv("new.csv", index=False)
    served = mlflow.pyfunc.load_model(result.model_uri).predict(new, {"interval": 0.8})
    command("predict", "last", "new.csv", "--interval", "0.8", "-o", "out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv"), served)
    found = command("evaluate", "last", "new.csv", "--interval", "0.8", "--json")
    error = reference.root_mean_squared_error(new.spend, served.prediction, sample_weight=new.share)
    coverage = np.average(new.spend.between(served.lower, served.upper), weights=new.share)
    assert (found["metrics"]["rmse"], found["metrics"]["coverage"]) == pytest.approx((error, coverage))
    assert found["baselines"]["linear"]["r2"] > 0.95
    assert "residuals.png" in project.artifacts(result.run_id)
    assert "between 0 and 1" in command("predict", "last", "new.csv", "--interval", "90", status=2)
