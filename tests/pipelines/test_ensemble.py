"""The greedy ensemble that ends a sweep, and time budgets."""

import shutil
import time
from contextlib import closing

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss

import bp_pipelines
from bp_pipelines.errors import InputError
from bp_pipelines.jobs.schedule.budget import Budget
from bp_pipelines.records import events
from bp_pipelines.records.job import JobOnDisk
from bp_pipelines.records.lines import LineWriter
from bp_pipelines.search import ensemble
from tests.searches import FRAME, SEARCH, time_runs_out
from tests.simulation import SimulatedExecutor, carry_on, create, everything, simulate


def test_errors_that_cancel_are_combined_and_a_poor_trial_is_left_out():
    noise = np.random.default_rng(0).normal(size=(200, 1))
    assert ensemble.choose({4: noise, 7: noise + 9, 2: -3 * noise}, lambda mean: np.mean(mean**2), 25, 10) == {
        4: 0.75,
        2: 0.25,
    }


@given(st.integers(0, 99), st.integers(1, 12), st.integers(1, 4))
def test_an_ensemble_is_bounded_and_no_worse_than_its_best_trial(seed, count, most_trials):
    rng = np.random.default_rng(seed)
    chances, weights = dict(enumerate(rng.uniform(0.01, 1, (count, 30)))), rng.random(30)
    shares = ensemble.choose(chances, lambda mean: -np.average(np.log(mean), weights=weights), 25, most_trials)
    assert (len(shares) <= most_trials, sum(shares.values())) == (True, pytest.approx(1))
    mean = sum(share * chances[trial] for trial, share in shares.items())
    assert -np.log(mean) @ weights <= min(-np.log(each) @ weights for each in chances.values()) + 1e-12


def test_the_ensemble_is_the_sweeps_model_everywhere(project, save, monkeypatch):
    test, files = FRAME[200:], {"data": save(FRAME[:200]), "target": "churn", "quiet": True}
    grid = ["data.bins=0,6", "model.hidden=[16],[6]", "seed=1,2", "train.epochs=30", "optimizer.lr=0.05"]
    grid += ["model.init=he", "model.linear_path=false", "model.column_scale=false", "optimizer.l1=0.05"]
    sweep = bp_pipelines.sweep(grid, f"data.test_path={save(test, 'test.csv')}", "cluster.parallel_trials=1", **files)
    assert len(sweep.ensemble) > 1
    assert sweep.metrics["valid_loss"] < sweep.best.metrics["valid_loss"]
    parts = [(each.weight, bp_pipelines.load_model(sweep.trials[each.trial].run_id)) for each in sweep.ensemble]
    mean = sum(weight * model.predict(test).probability_yes for weight, model in parts)
    assert sweep.metrics["test_loss"] == pytest.approx(log_loss(test.churn, mean))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", project.uri)
    for model in (bp_pipelines.load_model(sweep.run_id), mlflow.pyfunc.load_model(sweep.model_uri)):
        np.testing.assert_allclose(model.predict(test).probability_yes, mean)
    assert project.mlflow.get_run(sweep.run_id).data.metrics["ensemble_test_loss"] == sweep.metrics["test_loss"]
    assert bp_pipelines.resume(sweep.run_id, quiet=True) == sweep

    models, runs = project.folder / "mlruns/models", project.folder / "mlruns"
    for each in sweep.ensemble:
        (in_the_model,) = models.glob(f"*/artifacts/artifacts/weights-{each.trial}.safetensors")
        assert in_the_model.samefile(runs / sweep.trials[each.trial].run_id / "artifacts/weights.safetensors")
        shutil.rmtree(runs / sweep.trials[each.trial].run_id)
    np.testing.assert_allclose(mlflow.pyfunc.load_model(sweep.model_uri).predict(test).probability_yes, mean)


def test_a_model_outlives_its_run_and_an_ensemble_its_winner(project, save):
    grid, rows = ["model.hidden=[]", "train.epochs=2", "seed=1,2", "cluster.parallel_trials=1"], save(FRAME)
    sweep = bp_pipelines.sweep(grid, data=rows, target="income", quiet=True)
    before = {uri: bp_pipelines.load_model(uri).predict(FRAME) for uri in (sweep.model_uri, sweep.best.model_uri)}
    assert len(before) == 2
    project.mlflow.delete_run(sweep.best.run_id)
    for uri, expected in before.items():
        project.run("predict", uri, rows, "-o", "out.parquet")
        assert pd.read_parquet("out.parquet").equals(expected)
        with pytest.raises(InputError, match="was deleted"):
            bp_pipelines.evaluate(uri, FRAME)
        with pytest.raises(InputError, match="was deleted"):
            bp_pipelines.export(uri, "model.zip")


def test_without_an_ensemble_the_winner_is_the_model(tmp_path, save):
    table, small = {"data": str(save(FRAME)), "target": "income"}, ["model.hidden=[]", "train.epochs=2"]
    sweep = simulate(tmp_path, *small, "seed=1,2", "sweep.ensemble=false", **table)
    assert (sweep.ensemble, sweep.metrics) == ([], sweep.best.metrics)
    assert not simulate(tmp_path, *small, "data.seed=1,2", **table).ensemble
    with pytest.raises(InputError, match="on the same rows"):
        simulate(tmp_path, *small, "data.seed=1,2", "sweep.ensemble=true", **table)


def test_trials_with_other_scales_and_losses_are_combined_in_the_targets_units(tmp_path, save):
    grid = ["model.loss=squared,huber", "data.scale_target=true,false", "model.hidden=[4]", "train.epochs=3"]
    grid += ["data.task=regression", "optimizer.lr=0.1"]
    sweep = simulate(tmp_path, *grid, data=str(save(FRAME)), target="visits")
    scores = [each.metrics["valid_rmse"] for each in sweep.trials]
    assert sweep.metrics["valid_rmse"] == pytest.approx(
        min(scores), rel=0.02
    )  # it is scored on rows that did not pick it


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    FRAME.to_csv(path := tmp_path_factory.mktemp("table") / "rows.csv", index=False)
    return {"data": str(path), "target": "churn"}


@pytest.mark.usefixtures("baselines_fitted_once")
@settings(max_examples=12)
@given(
    st.integers(0, 160),
    st.integers(1, 4),
    st.randoms(use_true_random=True),
    st.sampled_from(["data.folds=1", "data.folds=3"]),
    st.sampled_from([[], ["sweep.lag=8"], ["sweep.lag=4", "sweep.repeats=2"]]),
)
def test_a_search_that_runs_out_of_time_anywhere_has_a_model_and_is_replayed(
    tmp_path_factory, table, after, room, random, folds, lag
):
    folder = create(
        tmp_path_factory.mktemp("outputs"), *SEARCH, folds, *lag, "sweep.trials=400", "sweep.minutes=9", **table
    )
    with pytest.MonkeyPatch.context() as patch:
        time_runs_out(patch, after)
        sweep = carry_on(folder, SimulatedExecutor(room, random.randrange))
    assert (sweep.ran_out_of_time, sweep.best.status, bool(sweep.ensemble)) == (True, "finished", True)
    whole = everything(folder)
    decisions = [line for line in folder.journal.read_bytes().splitlines(keepends=True) if b'"trial":' not in line]
    folder.journal.write_bytes(b"".join(line for line in decisions if b"JobEnded" not in line))
    assert everything(folder)[:5] == whole[:5]


def test_a_budget_keeps_time_back_for_the_trials_that_mlflow_does_not_have_yet(tmp_path, table, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    with closing(JobOnDisk.open(create(tmp_path, *SEARCH, "sweep.minutes=1", **table))) as job:
        budget, receipts = Budget(job), LineWriter(job.folder.receipts)
        whole = budget.seconds_left()
        receipts.append({"state": "opened"})
        job.log(events.WaveProposed(0, []))
        budget.note_trials_ended(100)
        assert budget.seconds_left() == pytest.approx(whole - 8)
        receipts.append({"offset": job.journal.size})
        assert budget.seconds_left() == whole


def test_a_real_clock_ends_a_search(tmp_path, table):
    assert len(simulate(tmp_path, *SEARCH, "sweep.trials=400", "sweep.minutes=0.001", **table).trials) == 1
