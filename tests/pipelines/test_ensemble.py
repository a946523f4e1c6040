"""The greedy ensemble that ends a sweep, time budgets, and extending a search."""

import itertools
import time
from contextlib import closing
from unittest import mock

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss

import bp_pipelines
from bp_pipelines.errors import InputError
from bp_pipelines.jobs.budget import Budget
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.records.lines import LineWriter
from bp_pipelines.search import ensemble
from bp_pipelines.search.proposer import Proposer
from tests.simulation import SimulatedExecutor, carry_on, create, everything, simulate
from tests.tables import customers

FRAME = customers(260)[["income", "visits", "city", "churn"]]
SEARCH = [
    *("data.bins=0,6", "model.hidden=[6]", "optimizer.lr=tag(log,interval(0.003,0.1))"),
    *("data.folds=3", "train.epochs=3", "sweep.wave=4", "sweep.eta=2", "cluster.parallel_trials=1"),
]


def essence(sweep):
    return [trial.fingerprint() for trial in sweep.trials], sweep.best.trial, sweep.ensemble, sweep.metrics


def test_errors_that_cancel_are_combined_and_a_poor_trial_is_left_out():
    noise = np.random.default_rng(0).normal(size=(200, 1))
    assert ensemble.choose({4: noise, 7: noise + 9, 2: -3 * noise}, None, "valid_rmse", 25, 10) == {4: 0.75, 2: 0.25}


@given(st.integers(0, 99), st.integers(1, 12), st.integers(1, 4))
def test_an_ensemble_is_bounded_and_no_worse_than_its_best_trial(seed, count, most_trials):
    rng = np.random.default_rng(seed)
    chances, weights = dict(enumerate(rng.uniform(0.01, 1, (count, 30)))), rng.random(30)
    shares = ensemble.choose(chances, weights, "valid_loss", 25, most_trials)
    assert (len(shares) <= most_trials, sum(shares.values())) == (True, pytest.approx(1))
    mean = sum(share * chances[trial] for trial, share in shares.items())
    assert -np.log(mean) @ weights <= min(-np.log(each) @ weights for each in chances.values()) + 1e-12


def test_the_ensemble_is_the_sweeps_model_everywhere(project, save, monkeypatch):
    test, files = FRAME[200:], {"data": save(FRAME[:200]), "target": "churn", "quiet": True}
    grid = ["data.bins=0,6", "model.hidden=[16],[6]", "seed=1,2", "train.epochs=30", "optimizer.lr=0.05"]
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


def time_runs_out(patch, after):
    """At the scheduler's `after`-th look at the clock."""
    looks = itertools.count()
    patch.setattr(Budget, "seconds_left", lambda self: after - next(looks))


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


def test_a_search_that_was_cut_short_is_reproduced_and_extended(project, table):
    with pytest.MonkeyPatch.context() as patch:
        time_runs_out(patch, 7)
        cut = bp_pipelines.sweep(SEARCH, "sweep.trials=400", "sweep.minutes=9", **table, quiet=True)
    assert cut.ran_out_of_time
    assert {run.info.status for run in project.runs()} == {"FINISHED"}
    longer = bp_pipelines.resume("last", "sweep.trials=7", "cluster.parallel_trials=1", quiet=True)
    assert (len(longer.trials), longer.ran_out_of_time) == (7, False)
    again = bp_pipelines.reproduce(cut.run_id, "cluster.parallel_trials=1", quiet=True)
    assert (again.identical, essence(again)) == (True, essence(longer))


def test_an_extension_that_is_interrupted_and_damaged_keeps_the_old_model_and_ends_the_same(project, table):
    short = bp_pipelines.sweep(SEARCH, "sweep.trials=4", **table, quiet=True)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Proposer, "next_wave", mock.Mock(side_effect=KeyboardInterrupt))
        bp_pipelines.resume("last", "sweep.trials=8", "cluster.parallel_trials=1", quiet=True)
    assert len(bp_pipelines.load_model("last").members) == 3 * len(short.ensemble)
    (journal,) = project.folder.glob("outputs/*/journal.jsonl")
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:4]))
    longer = simulate(project.folder / "other", *SEARCH, "sweep.trials=8", **table)
    assert essence(bp_pipelines.resume("last", quiet=True)) == essence(longer)


def test_a_budget_keeps_time_back_for_the_trials_that_mlflow_does_not_have_yet(tmp_path, table, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    with closing(Job.open(create(tmp_path, *SEARCH, "sweep.minutes=1", **table))) as job:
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


def test_an_extended_search_retrains_nothing_and_is_the_longer_search(project, table):
    search = [*SEARCH, "sweep.halving=false"]
    short = bp_pipelines.sweep(search, "sweep.trials=2", **table, quiet=True)
    more = ["sweep.trials=7", "cluster.parallel_trials=1", "tracking.run_name=longer", "tracking.tags.team=two"]
    extended = bp_pipelines.resume(short.run_id, more, quiet=True)
    assert {run.data.tags.get("team") for run in project.runs()} == {"two"}
    assert project.mlflow.get_logged_model(extended.model_uri[8:]).name == "longer-ensemble-of-7"
    assert essence(extended) == essence(simulate(project.folder / "other", *search, "sweep.trials=7", **table))
    kept = [[(each.run_id, each.train_seconds) for each in sweep.trials[:2]] for sweep in (short, extended)]
    assert (extended.run_id, kept[1], len(project.runs())) == (short.run_id, kept[0], 8)
    winners = [run.info.run_id for run in project.runs() if run.data.tags.get("bp.winner") == "true"]
    assert winners == [extended.best.run_id]
    assert extended.model_uri != short.model_uri
    served = mlflow.pyfunc.load_model(project.mlflow.get_logged_model(extended.model_uri[8:]).artifact_location)
    pd.testing.assert_frame_equal(served.predict(FRAME), bp_pipelines.load_model(short.run_id).predict(FRAME))
    assert project.mlflow.get_run(short.run_id).data.metrics["ensemble_valid_loss"] == extended.metrics["valid_loss"]
    assert len(bp_pipelines.resume(short.run_id, "sweep.trials=5", quiet=True).trials) == 7
