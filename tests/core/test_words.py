"""Words, a linear path and the columns' scales, against their definitions and across engines, workers and threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bp
from bp import prediction
from bp.problem import Dataset, Rows
from bp.tables import Bags
from bp.training import Trainer, initial_state
from tests import compact
from tests.core.test_lookup import PLANS, WITH_WORDS, InThreads, train

ENGINES = pytest.mark.parametrize("engine", ["cpu", "numpy"])
X = compact.table(9, 3, [6, 5], [5], [12, 4])
Y = np.arange(9) % 3
COLUMNS = compact.columns_of(X.expansion)


def trained(plan, start, x=X):
    rows = Rows(x, Y[: len(x)])
    trainer = Trainer(plan, Dataset(rows, rows[:0]), initial_state(plan, start))
    list(trainer.run())
    return trainer.state()


def plan_for(engine, optimizer, **more):
    shape = {"linear_path": True, "column_scale": True, "columns": COLUMNS, "residual": True, "norm": "layer"}
    how = {"optimizer": optimizer, "engine": engine, "epochs": 1, "shards": 2, "dtype": "float64"}
    return compact.plan((X.expansion.width, 7, 7, 3), "tanh", **shape | how | more)


@ENGINES
def test_gradients_match_central_differences_of_the_definition_and_scales_learn_four_times_as_fast(engine):
    plan = plan_for(engine, bp.Optimizer("sgd", 1.0), norm=None)
    network, start = plan.network, np.random.default_rng(1).normal(size=plan.network.size) / 2

    def last_z(weights):
        t = network.named(weights)
        x = compact.expanded(X) * np.repeat(t["column_scale"], COLUMNS.widths)
        first = np.tanh(x @ t["W1"].T + t["b1"])
        return (np.tanh(first @ t["W2"].T + t["b2"]) + first) @ t["W3"].T + t["b3"] + x @ t["linear_path"].T

    def cost(weights):
        return np.mean(np.log(np.exp(z := last_z(weights)).sum(axis=1)) - z[np.arange(9), Y])

    slopes = np.array([(cost(start + h) - cost(start - h)) / 2e-6 for h in 1e-6 * np.eye(network.size)])
    network.named(slopes)["column_scale"] *= 4
    np.testing.assert_allclose(start - trained(plan, start).weights, slopes, atol=1e-7)
    np.testing.assert_allclose(
        prediction.Forward(network, [start, slopes], X.expansion)(X), [last_z(start), last_z(slopes)]
    )


@ENGINES
def test_an_update_leaves_the_words_that_are_not_in_its_batch_as_they_are(engine):
    plan, rows = plan_for(engine, bp.Optimizer(weight_decay=0.5, l1=0.1, l2=0.1)), X[:2]
    start = np.random.default_rng(1).normal(size=plan.network.size)
    moved = plan.network.named(trained(plan, start, rows).weights != start)
    is_present = np.isin(np.arange(16), rows.bags.words)
    assert 0 < is_present.sum() < 16
    for name in ("W1", "linear_path"):
        assert (moved[name][:, X.expansion.in_bags] == is_present).all()


@ENGINES
def test_a_rare_word_shrinks_in_an_epoch_as_much_as_any_other_input(engine):
    def after_an_epoch(l1):
        plan = plan_for(engine, bp.Optimizer("adam", 1e-3, epsilon=1e9, l1=l1), batch_size=1, shards=1)
        return plan.network.named(trained(plan, np.full(plan.network.size, 0.5)).weights)["W1"]

    rows_with = np.bincount(X.bags.words, minlength=16)
    assert rows_with[rows_with > 0].min() < 3
    shrunk = np.delete(after_an_epoch(0) - after_an_epoch(0.1), X.expansion.in_bags[rows_with == 0], axis=1)
    np.testing.assert_allclose(shrunk, 9e-4, rtol=1e-4)
    at_most_the_rate = (after_an_epoch(0) - after_an_epoch(1.0))[0, X.expansion.in_bags]
    np.testing.assert_allclose(at_most_the_rate, 1e-3 * rows_with, rtol=1e-4)


def test_by_column_starts_ramps_and_words_at_0_and_all_else_by_the_number_of_columns():
    network = bp.Network.of((X.expansion.width, 900, 50, 3), linear_path=True, column_scale=True, columns=COLUMNS)
    ours, he = (network.named(network.initial_weights(init, 0)) for init in ("by_column", "he"))
    steps = [number for each in (*X.expansion.ramps, *X.expansion.bags) for number in each]
    sizes, limit = np.abs(ours["W1"]).max(axis=0), np.sqrt(3 / len(COLUMNS.widths))
    assert not sizes[steps].any() and np.delete(sizes, steps) == pytest.approx(limit, rel=0.02)
    assert ours["b1"].all() and not ours["linear_path"].any() and (ours["column_scale"] == 1).all()
    assert (ours["W2"] == he["W2"]).all()


@settings(max_examples=60)
@given(WITH_WORDS, PLANS)
def test_the_compiled_engine_agrees_with_the_reference(shape, plan):
    (curve, state), (expected_curve, expected) = (
        train(shape, **plan, engine=e, dtype="float64") for e in ("cpu", "numpy")
    )
    np.testing.assert_allclose(state.weights, expected.weights, rtol=0, atol=1e-12)
    np.testing.assert_allclose(state.moments, expected.moments, rtol=0, atol=1e-11)
    assert curve[-1]["valid_loss"] == pytest.approx(expected_curve[-1]["valid_loss"], rel=1e-11)
    first = state.progress.readings["gradient_norm/1"]
    assert first == pytest.approx(expected.progress.readings["gradient_norm/1"], rel=1e-3)


@given(WITH_WORDS, PLANS.filter(lambda plan: plan["batch_size"] > 1), st.integers(1, 4), st.integers(1, 3))
def test_workers_and_threads_change_no_bit(shape, plan, workers, threads):
    def bits(all_reduce=None, threads=1):
        curve, state = train(shape, **plan, all_reduce=all_reduce, threads=threads)
        return curve, state.weights.tobytes(), state.progress.readings

    board, barrier = {}, threading.Barrier(workers, timeout=60)
    ends = [InThreads(rank, board, barrier) for rank in range(workers)] if workers > 1 else [None]
    with ThreadPoolExecutor(workers) as pool:
        assert list(pool.map(lambda end: bits(end, threads), ends)) == [bits()] * workers


@given(st.lists(st.integers(0, 8), max_size=12))
def test_bags_are_taken_and_joined_as_the_rows_of_their_matrix_are(rows):
    def matrix(bags, width):
        dense = np.zeros((len(bags), width))
        dense[bags.rows(), bags.words] = bags.values
        return dense

    whole, taken = matrix(X.bags, 16), X.bags[np.array(rows, int)]
    assert (matrix(taken, 16) == whole[rows]).all()
    assert (matrix(Bags.below_each_other([taken, X.bags[2:5]]), 16) == whole[[*rows, 2, 3, 4]]).all()
    assert (matrix(Bags.side_by_side([taken, taken], [16, 16]), 32) == np.tile(whole[rows], 2)).all()
