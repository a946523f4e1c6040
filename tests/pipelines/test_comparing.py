"""Differences between models, and how often their intervals hold the truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import log_loss, root_mean_squared_error

import bp_pipelines
from bp_pipelines import InputError
from bp_pipelines.assessment import paired
from bp_pipelines.assessment.paired import RowScore
from tests.tables import customers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHORT = ("data.folds=1", "model.hidden=[8]", "train.epochs=15", "data.bins=0")


@given(st.integers(2, 30), st.integers(0, 99))
def test_an_interval_over_repeats_is_that_of_a_paired_t_test(count, seed):
    first, second = np.random.default_rng(seed).normal(size=(2, count))
    for found in (paired.of_repeats(first, second), paired.of_rows(*(RowScore.mean(e, None) for e in (first, second)))):
        assert (found.low, found.high) == pytest.approx(stats.ttest_rel(first, second).confidence_interval())


def test_one_pair_gives_no_interval():
    assert paired.of_repeats(np.array([3.0]), np.array([1.0])) == paired.Difference(2.0, None, None)


def test_intervals_of_weighted_rmse_hold_the_true_difference_in_95_percent_of_samples():
    rng, truth, held = np.random.default_rng(0), np.sqrt(1.25) - np.sqrt(1.04), []
    for _ in range(2000):
        (noise, first, second), weights = rng.normal(size=(3, 300)), rng.exponential(size=300)
        scores = (RowScore.mean(errors**2, weights).root() for errors in (noise + 0.5 * first, noise + 0.2 * second))
        found = paired.of_rows(*scores)
        held.append(found.low < truth < found.high)
    assert np.mean(held) == pytest.approx(0.95, abs=0.015)


def test_a_challenger_is_compared_on_the_rows_that_neither_model_has_learnt(project):
    rows = customers(900)
    rows.to_csv("all.csv", index=False)
    table, fresh = {"target": "churn", "quiet": True}, rows[500:]
    learning_all = (*SHORT, "data.test_fraction=0")
    weak = bp_pipelines.train(learning_all, "data.ignore=[visits,income]", data=rows[:300], **table)
    strong = bp_pipelines.train(learning_all, "optimizer.lr=0.02", data=rows[200:500], **table)
    found = project.json("evaluate", strong.run_id, "all.csv", "--against", weak.run_id)
    losses = [log_loss(fresh.churn, bp_pipelines.load_model(e).predict(fresh).probability_yes) for e in (strong, weak)]
    against = found["against"]
    assert (found["rows"], found["learnt_rows"], against["run_id"]) == (400, 500, weak.run_id)
    assert [found["metrics"]["loss"], against["metrics"]["loss"]] == pytest.approx(losses)
    assert against["low"] < against["difference"] == pytest.approx(losses[0] - losses[1])
    assert against["high"] < 0
    assert "is worse than" in repr(bp_pipelines.evaluate(weak, fresh, against=strong))
    assert "cannot tell" in repr(bp_pipelines.evaluate(weak, fresh, against=weak))
    with pytest.raises(InputError, match="one of the two models has learnt each"):
        bp_pipelines.evaluate(weak, rows[:500], against=strong)

    numbers = {"target": "income", "quiet": True}
    first, second = (bp_pipelines.train(SHORT, data=part, **numbers) for part in (rows[:100], rows[:500]))
    errors = [
        root_mean_squared_error(fresh.income, bp_pipelines.load_model(each).predict(fresh).prediction)
        for each in (first, second)
    ]
    against = bp_pipelines.evaluate(first, pd.DataFrame(fresh), against=second).against
    assert (against.score, against.difference) == ("rmse", pytest.approx(errors[0] - errors[1], rel=1e-4))
    with pytest.raises(InputError, match="must predict the same"):
        bp_pipelines.evaluate(first, fresh, against=strong)
