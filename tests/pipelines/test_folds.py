"""A run with folds: one network for each, scored out of fold, and predicting with their mean."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from sklearn.metrics import log_loss, root_mean_squared_error

import bp_pipelines
from bp import weights
from bp_pipelines.data import folds
from bp_pipelines.errors import InputError
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.records.stored import Stored
from tests.project import outcome
from tests.simulation import SimulatedExecutor, carry_on, create, simulate, trained
from tests.tables import customers, load

FRAME = customers(300)
SMALL = ["model.hidden=[8]", "train.epochs=4"]


@given(st.lists(st.integers(0, 4), min_size=7, max_size=90), st.integers(2, 7), st.integers(0, 9))
def test_folds_are_even_and_so_is_each_class_in_them(classes, count, seed):
    y = np.array(classes)
    table = pd.crosstab(folds.stratified(y, count, seed), y)
    assert len(table) == count
    assert np.ptp(table.sum(axis=1)) <= 1
    assert np.ptp(table, axis=0).max() <= 1


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 25)), max_size=90), st.integers(2, 5), st.integers(0, 9))
def test_groups_stay_together_and_no_fold_is_empty(rows, count, seed):
    y, groups = np.array([*rows, *((0, group) for group in range(count))]).T
    found = folds.by_group(y, groups, count, seed)
    assert set(found) == set(range(count))
    assert pd.Series(found).groupby(groups).nunique().max() == 1


def test_groups_of_a_rare_class_are_spread_over_the_folds():
    groups = np.arange(400) // 4
    found = folds.by_group((groups < 10).astype(int), groups, 5, 0)
    assert (np.bincount(found[groups < 10]).tolist(), np.bincount(found).tolist()) == ([8] * 5, [80] * 5)


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({}, 5),
        ({"split_by_group": "visits"}, 5),
        ({"split_by_group": "city"}, 1),
        ({"valid_fraction": 0.15}, 1),
        ({"valid_fraction": 0.0}, 1),
        ({"split_by_time": "joined"}, 3),
    ],
)
def test_auto_is_five_unless_the_config_asks_for_a_split(save, settings, count):
    data = load(save(FRAME), folds="auto", **settings)
    assert data.config.folds == count
    assert (data.folds is None, count == 5 and data.count("valid")) == (count == 1, 0)


def test_folds_leave_the_test_rows_as_a_single_split_has_them(save):
    one, five = (load(save(FRAME), folds=count).locate("test")[1] for count in (1, 5))
    assert one.tolist() == five.tolist()


def test_folds_that_cannot_be_had_are_refused(tmp_path, save):
    table = {"data": str(save(FRAME)), "target": "churn"}
    with pytest.raises(InputError, match=r"data\.valid_fraction needs data\.folds=1"):
        simulate(tmp_path, "data.folds=3", "data.valid_fraction=0.2", **table)
    with pytest.raises(InputError, match="needs as many groups"):
        simulate(tmp_path, "data.folds=3", "data.split_by_group=active", **table)


@pytest.mark.parametrize("target", ["churn", "income"])
def test_scores_are_out_of_fold_and_the_model_is_the_folds_mean(tmp_path, save, target):
    folder = create(
        tmp_path, *SMALL, "data.weight=w", kind="run", data=str(save(FRAME.assign(w=FRAME.visits + 1))), target=target
    )
    run, stored = carry_on(folder), Stored.in_folder(folder.latest_files(0))
    model, data = (
        Predictor.load(stored.document, stored.read),
        load(tmp_path / "table.csv", target, folds=5, weight="w"),
    )
    column = "probability_yes" if target == "churn" else "prediction"
    each = np.array([Predictor([member]).predict(FRAME)[column] * 5 for member in model.members])
    np.testing.assert_allclose(model.predict(FRAME)[column], each.mean(axis=0))

    def score(rows, predicted):
        actual, by_weight = FRAME[target][rows], {"sample_weight": FRAME.visits[rows] + 1}
        return (log_loss if target == "churn" else root_mean_squared_error)(actual, predicted, **by_weight)

    (_, train), (_, test), name = data.locate("train"), data.locate("test"), "loss" if target == "churn" else "rmse"
    assert run.metrics[f"valid_{name}"] == pytest.approx(score(train, each[data.folds, train]), rel=1e-5)
    assert run.metrics[f"test_{name}"] == pytest.approx(score(test, each.mean(axis=0)[test]))
    assert run.weights_sha256 == weights.sha256(np.concatenate([member.parameters for member in model.members]))


def test_a_fold_stops_long_after_its_peak_and_the_curve_is_the_folds_mean(project, save):
    noise = FRAME.assign(churn=np.random.default_rng(1).permutation(FRAME.churn))
    run = bp_pipelines.train("train.updates=700", "model.hidden=[16]", data=save(noise), target="churn", quiet=True)
    assert (run.params["train.epochs"], run.params["train.updates"]) == (100, 700)
    assert [fold.epochs for fold in run.folds] == [min(100, fold.best_epoch + 50) for fold in run.folds]
    assert "patience" in {fold.stopped_by for fold in run.folds}
    assert [step for step, _ in project.curve(run.run_id, "valid_loss")] == list(range(1, run.epochs + 1))
    assert np.mean([fold.metrics["valid_loss"] for fold in run.folds]) == pytest.approx(run.metrics["valid_loss"])
    assert run.epochs == max(fold.epochs for fold in run.folds)
    assert bp_pipelines.reproduce(run.run_id, quiet=True).identical

    project.run("export", "last", "-o", "w.safetensors")
    assert {"member0.W1", "member4.b2"} < load_file("w.safetensors").keys()
    again = ["model.init_weights=w.safetensors", "model.hidden=[16]", "train.epochs=1", "optimizer.lr=1e-12"]
    table = {"kind": "run", "data": str(save(noise)), "target": "churn"}
    assert simulate(project.folder, *again, **table).metrics["test_loss"] == pytest.approx(run.metrics["test_loss"])
    with pytest.raises(InputError, match=r"holds 5 networks, so it needs data\.folds=5"):
        simulate(project.folder, *again, "data.folds=1", **table)


def test_a_resumed_run_trains_no_finished_fold_again(tmp_path, save):
    folder = create(tmp_path, *SMALL, kind="run", data=str(save(FRAME)), target="churn")
    carry_on(folder, first := SimulatedExecutor(crash_at=14))
    assert carry_on(folder, second := SimulatedExecutor()).status == "finished"
    assert 8 < first.epochs_trained < first.epochs_trained + second.epochs_trained == 5 * 4


def test_a_diverging_fold_ends_its_trial_the_same_way_in_any_order(tmp_path, save):
    run = ["optimizer=sgd", "optimizer.lr=30", "model.hidden=[8]", "train.epochs=9"]
    orders = [SimulatedExecutor(), SimulatedExecutor(room=5, choose=lambda count: count - 1)]
    one, other = (
        carry_on(create(tmp_path, *run, kind="run", data=str(save(FRAME)), target="income"), each) for each in orders
    )
    assert (one.status, one.epochs, one.error) == ("diverged", other.epochs, other.error)


def test_threads_and_ray_give_the_same_bits_and_a_run_alone_needs_no_ray(project, ray_cluster, save):
    run = [f"data.path={save(FRAME)}", "data.target=churn", *SMALL]
    in_threads = project.run("train", *run, "cluster.parallel_trials=3", "--json")
    assert "Ray" not in in_threads.stderr
    assert outcome(json.loads(in_threads.stdout)) == outcome(project.untracked("run", *run, env=ray_cluster))


def test_a_table_gets_less_l1_with_few_columns_and_more_with_few_rows_for_each(tmp_path, save):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(1800, 20))).add_prefix("x").assign(churn=["a", "b"] * 900)
    for rows, columns, l1 in ((1800, 20, 0.1), (1800, 7, 0.05), (750, 20, 0.2), (300, 20, 0.25)):
        table = {"data": str(save(wide.iloc[:rows, -columns - 1 :])), "target": "churn"}
        assert (
            simulate(tmp_path, "train.epochs=1", "data.test_fraction=0", kind="run", **table).params["optimizer.l1"]
            == l1
        )


def test_cross_entropy_on_a_numeric_target_is_the_test_loss_of_the_folds_mean_too(tmp_path, save):
    path = save(FRAME.assign(share=FRAME.visits / 8))
    run, model = trained(tmp_path, *SMALL, "model.loss=cross_entropy", data=str(path), target="share")
    test = pd.read_csv(path).iloc[load(path, "share").locate("test")[1]]
    said = model.predict(test).prediction
    expected = -(test.share * np.log(said) + (1 - test.share) * np.log(1 - said)).mean()
    assert run.metrics["test_loss"] == pytest.approx(expected)
