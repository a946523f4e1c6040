"""A score is what new rows will get: no row is scored on a choice that it made, and no seed wins by luck."""

import json
from dataclasses import replace

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

import bp
import bp_pipelines
from bp.objectives import Objective
from bp.problem import Dataset, Rows
from bp.targets import Target
from bp.training import Trainer, initial_state
from bp_pipelines import BPClassifier, BPRegressor, InputError, cli
from bp_pipelines.reporting.blocks import as_text
from bp_pipelines.reporting.explanation import ranking_table
from bp_pipelines.reporting.summary import of_sweep
from tests.simulation import SimulatedExecutor, carry_on, create, simulate, trained
from tests.tables import noise, visits

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_each_half_is_scored_at_the_epoch_that_is_best_on_the_other():
    rows, halves = noise(90).to_numpy(), np.arange(30) % 2
    train, valid = Rows(rows[:60, :6], rows[:60, 6:]), Rows(rows[60:, :6], rows[60:, 6:])
    plan = bp.Plan(bp.Network.of((6, 9, 1)), Objective.of(Target.numbers(1)), bp.Optimizer(lr=0.05), epochs=25)

    def run(validated, until=None, state=None):
        trainer = Trainer(plan, Dataset(train, validated), state or initial_state(plan))
        list(trainer.run(until))
        return trainer

    crossed = run(replace(valid, halves=halves))
    assert crossed.state().kept.tobytes() == run(valid).state().kept.tobytes()
    for half in (0, 1):
        chosen = run(valid[halves == half]).state()
        on_the_other = Trainer(plan, Dataset(train, valid[halves != half]), chosen).validation()
        np.testing.assert_allclose(crossed.validation().z[halves != half], on_the_other.z, rtol=1e-6)
    resumed = run(replace(valid, halves=halves), state=run(replace(valid, halves=halves), until=20).state())
    assert resumed.validation().z.tobytes() == crossed.validation().z.tobytes()


def test_noise_has_an_auc_of_a_half_and_no_threshold_finds_anything_in_it():
    scores = []
    for seed in range(40):
        rows = noise(100, seed)
        model = BPClassifier(hidden=[16], epochs=30, lr=0.02, threshold="balanced_accuracy", n_jobs=1)
        scores.append(model.fit(rows.drop(columns="y"), rows.y > 0).metrics_)
    means = pd.DataFrame(scores).mean()
    assert (means.valid_auc, means.valid_balanced_accuracy) == pytest.approx((0.5, 0.5), abs=0.02)


def test_an_ensemble_of_noise_is_scored_on_rows_that_did_not_choose_it(tmp_path, save):
    grid, found = ["model.width=4,8,16,32", "optimizer.lr=0.01,0.03,0.1", "model.dropout=0,0.3", "train.epochs=6"], []
    for seed in range(3):
        sweep, model = trained(tmp_path, *grid, kind="sweep", data=str(save(noise(60, seed))), target="y")
        new = noise(500, seed=9)
        predicted = model.predict(new, 0.9)
        found.append((sweep.metrics["valid_r2"], new.y.between(predicted.lower, predicted.upper).mean()))
    r2, coverage = np.mean(found, axis=0)
    assert r2 < 0 and coverage > 0.85


@pytest.mark.parametrize("ids", ["text", "numbers", "ignored"])
def test_repeated_ids_get_a_score_and_an_interval_for_new_ones(tmp_path, save, ids):
    old, new = visits(120), visits(120, first=1000)
    if ids == "numbers":
        old, new = (each.assign(patient_id=each.patient_id.str[1:].astype(int)) for each in (old, new))
    more = ["data.ignore=patient_id"] if ids == "ignored" else []
    run, model = trained(tmp_path, "train.updates=1500", *more, data=str(save(old)), target="y")
    assert (run.repeated_id, run.metrics["test_r2"] > 0.7, run.metrics["unseen_r2"] < 0.1) == ("patient_id", True, True)
    of_new, of_known = model.predict(new, 0.9), model.predict(old, 0.9)
    assert 0.82 < new.y.between(of_new.lower, of_new.upper).mean() < 0.97
    narrowing = (of_known.upper - of_known.lower).median() / (of_new.upper - of_new.lower).median()
    assert narrowing == pytest.approx(1) if ids == "ignored" else narrowing < 0.6


def test_the_score_for_new_ids_is_in_the_summary_in_mlflow_and_in_the_served_model(project, monkeypatch):
    old, new = visits(60), visits(20, first=1000)
    grid = ["optimizer.lr=0.01,0.02", "train.updates=600", "cluster.parallel_trials=1"]
    sweep = bp_pipelines.sweep(grid, data=old, target="y", quiet=True)
    assert "unseen patient_id" in repr(sweep) and "data.split_by_group=patient_id" in repr(sweep)
    assert project.mlflow.get_run(sweep.run_id).data.metrics["ensemble_unseen_r2"] == sweep.metrics["unseen_r2"]
    assert bp_pipelines.resume(sweep.run_id, quiet=True) == sweep
    monkeypatch.setenv("MLFLOW_TRACKING_URI", project.uri)
    served = mlflow.pyfunc.load_model(sweep.model_uri).predict(pd.concat([old[:1], new[:1]]), {"interval": 0.9})
    known, unseen = served.upper - served.lower
    assert unseen > 1.5 * known
    alone = BPRegressor(overrides=["train.updates=600"]).fit(old.drop(columns="y"), old.y)
    assert alone.metrics_["unseen_r2"] < 0.2 < alone.metrics_["valid_r2"]


def test_ids_need_no_such_score_if_they_split_the_rows_or_do_not_repeat(tmp_path, save):
    table = {"kind": "run", "data": str(save(visits(40))), "target": "y"}
    assert simulate(tmp_path, "train.epochs=1", "data.split_by_group=patient_id", **table).repeated_id is None
    table["data"] = str(save(visits(200)[::5]))
    assert simulate(tmp_path, "train.epochs=1", **table).repeated_id is None


@pytest.mark.parametrize(
    ("rows_of_each", "may_be_counts"),
    [
        ([400, 130, 40, 9, 2, 3], True),
        ([200, 150, 100, 50], True),
        ([80, 160, 160, 110, 50, 20, 8], True),
        ([104, 101, 99, 96], False),
        ([300, 60, 200, 40], False),
        ([400, 100, 20], False),
        ([0, 400, 130, 40, 9], False),
    ],
)
def test_whole_numbers_that_may_be_counts_stop_the_run(tmp_path, save, rows_of_each, may_be_counts):
    y = np.repeat(np.arange(len(rows_of_each)), rows_of_each)
    table = {"kind": "run", "data": str(save(noise(len(y)).assign(y=y))), "target": "y"}
    if may_be_counts:
        with pytest.raises(InputError, match=r"counts or classes(.|\n)*data\.task=regression"):
            simulate(tmp_path, "train.epochs=1", **table)
    else:
        assert "valid_accuracy" in simulate(tmp_path, "train.epochs=1", **table).metrics


@pytest.mark.parametrize(
    ("override", "score"),
    [
        ("data.task=regression", "valid_rmse"),
        ("model.loss=huber", "valid_rmse"),
        ("data.task=classification", "valid_accuracy"),
        ("model.loss=cross_entropy", "valid_accuracy"),
    ],
)
def test_the_task_or_the_loss_says_whether_they_are_counts(tmp_path, save, override, score):
    rows = noise(400).assign(y=np.random.default_rng(0).poisson(0.7, 400))
    assert score in simulate(tmp_path, "train.epochs=1", override, kind="run", data=str(save(rows)), target="y").metrics
    assert len(BPClassifier(epochs=1).fit(rows.drop(columns="y"), rows.y).classes_) > 3


@pytest.mark.parametrize(("override", "seeds"), [("seed=7,3,5", [7, 3, 5]), ("sweep.repeats=3", [0, 1, 2])])
def test_seeds_are_repeats_and_every_table_shows_their_means(tmp_path, save, override, seeds):
    grid = [override, "optimizer.lr=0.001,0.03", "train.epochs=3", "model.hidden=[8]"]
    sweep = simulate(tmp_path, *grid, data=str(save(noise(80))), target="y")
    trials = pd.DataFrame([each.varied | each.metrics for each in sweep.trials])
    assert trials.seed.tolist() == seeds * 2
    means = trials.groupby("optimizer.lr").mean().sort_values("valid_loss")
    assert sweep.best.varied == {"optimizer.lr": means.index[0], "seed": seeds[0]}
    table, shown = ranking_table(sweep), as_text(of_sweep(sweep))
    for name in ("valid_loss", "valid_rmse", "valid_mae", "valid_r2"):
        np.testing.assert_allclose(table[name], means[name])
    assert "seed" not in table and all(f"{each:.5g}" in shown for each in means.valid_rmse)
    shares = pd.DataFrame(sweep.ensemble).groupby(lambda at: sweep.ensemble[at].trial // 3).weight
    assert (set(shares.size()), set(shares.nunique())) == ({3}, {1})


def test_a_seed_cannot_be_searched_and_other_keys_may_follow_it(tmp_path, save):
    table = {"data": str(save(noise(80))), "target": "y"}
    with pytest.raises(InputError, match="seed cannot be searched"):
        simulate(tmp_path, "seed=int(interval(0,99))", **table)
    sweep = simulate(tmp_path, "seed=1,2", "data.seed=${seed}", "model.depth=0,1", "train.epochs=1", **table)
    assert [each.params["data.seed"] for each in sweep.trials] == [1, 2, 1, 2]
    assert all(share.trial % 2 == 0 for share in sweep.ensemble)


def test_runs_on_other_rows_are_said_not_to_compare(project, capsys):
    def train(rows, *overrides):
        return bp_pipelines.train("train.epochs=1", *overrides, data=rows, target="y", quiet=True).run_id

    def notes(*run_ids):
        assert cli.run(["runs", *run_ids, "--json"]) == 0
        return json.loads(capsys.readouterr().out)["notes"]

    rows = noise(60)
    first, more_columns, other_rows = train(rows), train(rows.assign(g=rows.a**2)), train(rows, "data.seed=1")
    assert notes(first, more_columns) == []
    assert "different test rows, so their test scores cannot be compared" in notes(first, other_rows)[0]


def test_a_crash_anywhere_changes_no_score(tmp_path, save):
    def run(crash_at):
        folder = create(tmp_path, "train.epochs=5", "model.hidden=[8]", "optimizer.lr=0.1", kind="run", **table)
        carry_on(folder, SimulatedExecutor(room=2, crash_at=crash_at))
        return carry_on(folder).metrics

    table = {"data": str(save(visits(20))), "target": "y"}
    whole = run(None)
    assert all(run(crash_at) == whole for crash_at in (4, 12, 33, 40))
