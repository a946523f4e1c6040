"""A first layer by lookup, against the matrix that its table stands for."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import bp
from bp import prediction, shards
from bp.backprop import forward
from bp.problem import Dataset, Rows
from bp.training import Trainer, initial_state
from tests import compact

SIZES = st.lists(st.sampled_from([1, 2, 5, 17, 130, 300]), max_size=4)
SHAPES = st.tuples(st.sampled_from([0, 1, 19, 140]), SIZES, SIZES).filter(lambda shape: shape[1] or shape[2])
WITH_WORDS = st.tuples(
    st.sampled_from([0, 1, 19]), SIZES, SIZES, st.lists(st.sampled_from([1, 9, 200]), min_size=1, max_size=3)
)
PLANS = st.fixed_dictionaries(
    {
        "hidden": st.lists(st.sampled_from([1, 7, 33, 64, 150]), max_size=2),
        "residual": st.booleans(),
        "linear_path": st.booleans(),
        "column_scale": st.booleans(),
        "optimizer": st.sampled_from(
            [
                bp.Optimizer("sgd", 0.01, l2=0.01, l1=1.0),
                bp.Optimizer("adam", 0.001, weight_decay=0.1, epsilon=1e-3),
                bp.Optimizer("sgd", 0.01, clip=0.2),
            ]
        ),
        "batch_size": st.sampled_from([1, 13, 70, 150]),
        "shards": st.integers(1, 7),
    }
)


class InThreads:
    """One worker's end of an all-reduce between threads."""

    def __init__(self, rank, board, barrier):
        self.rank, self.size, self.board, self.barrier = rank, barrier.parties, board, barrier

    def open(self, count, length, dtype):
        self.root = 0, count
        self.spans = shards.cover(shards.part(count, self.size, self.rank), self.root)
        self.outbox = np.full((len(self.spans), length), 7, dtype)
        return self.outbox

    def total(self):
        own = list(zip(self.spans, self.outbox.copy(), strict=True))
        sums = {span: each for worker in self.share(own) for span, each in worker}
        return shards.tree_sum(self.root, sums.get, np.add)

    def share(self, value):
        self.board[self.rank] = value
        self.barrier.wait()
        values = [self.board[rank] for rank in range(self.size)]
        self.barrier.wait()
        return values


def train(shape, hidden, form=lambda x: x, all_reduce=None, threads=1, **settings):
    tables = [compact.table(rows, *shape, seed=rows) for rows in (151, 60)]
    rows, valid = (Rows(form(x), np.arange(len(x)) % 3, np.arange(len(x)) % 4 / 2) for x in tables)
    widths, epochs = (tables[0].expansion.width, *hidden, 3), 2 if settings["batch_size"] > 1 else 1
    plan = compact.plan(
        widths,
        dropout=0.2,
        epochs=epochs,
        columns=compact.columns_of(tables[0].expansion),
        **{"init": "fan_in"} | settings,
    )
    trainer = Trainer(plan, Dataset(rows, valid), initial_state(plan), all_reduce, threads)
    return list(trainer.run()), trainer.state()


@settings(max_examples=60)
@given(SHAPES, PLANS, st.sampled_from(["cpu", "cpu", "numpy"]))
def test_a_table_trains_as_its_matrix_does(shape, plan, engine):
    curve, state = train(shape, **plan, engine=engine, dtype="float64")
    expected_curve, expected = train(shape, **plan, form=compact.expanded, dtype="float64")
    np.testing.assert_allclose(state.weights, expected.weights, rtol=0, atol=1e-12)
    np.testing.assert_allclose(state.moments, expected.moments, rtol=0, atol=1e-11)
    assert curve[-1]["valid_loss"] == pytest.approx(expected_curve[-1]["valid_loss"], rel=1e-11)


@settings(max_examples=40)
@given(SHAPES, PLANS, st.integers(1, 4), st.integers(1, 3))
@example((140, [17], [5]), {"hidden": [150, 150], "batch_size": 150, "shards": 2}, 2, 2)
def test_workers_and_threads_do_not_change_a_bit(shape, plan, workers, threads):
    board, barrier = {}, threading.Barrier(workers, timeout=60)
    with ThreadPoolExecutor(workers) as pool:
        ends = [InThreads(rank, board, barrier) for rank in range(workers)]
        results = list(pool.map(lambda end: train(shape, **plan, all_reduce=end, threads=threads), ends))
    alone_curve, alone = train(shape, **plan)
    for curve, state in results:
        assert (curve, state.weights.tobytes()) == (alone_curve, alone.weights.tobytes())


@pytest.mark.parametrize("engine", ["cpu", "numpy"])
def test_the_weighted_gradient_matches_central_differences(engine):
    x, y, weights = compact.table(9, 2, [3, 4], [3]), np.arange(9) % 3, np.arange(9.0)
    how = {"optimizer": bp.Optimizer("sgd", 1.0), "engine": engine, "epochs": 1, "shards": 3, "dtype": "float64"}
    network = (plan := compact.plan((x.expansion.width, 6, 4, 3), "tanh", **how)).network
    start, rows = np.random.default_rng(1).normal(size=network.size) / 2, Rows(x, y, weights)
    trainer = Trainer(plan, Dataset(rows, rows[:0]), initial_state(plan, start))
    (scores,) = trainer.run()

    def cost(parameters):
        z = prediction.last_z(network, parameters, compact.expanded(x))
        return np.average(plan.objective.loss_and_delta(z, np.eye(3)[y])[0], weights=weights)

    slopes = [(cost(start + h) - cost(start - h)) / 2e-6 for h in 1e-6 * np.eye(network.size)]
    np.testing.assert_allclose(start - trainer.state().weights, slopes, atol=1e-8)
    assert scores["train_loss"] == pytest.approx(cost(start), rel=1e-12)


@given(SHAPES, st.sampled_from([(), (40, 9)]))
def test_a_table_predicts_as_its_matrix_does(shape, hidden):
    x = compact.table(70, *shape)
    network = bp.Network.of((x.expansion.width, *hidden, 3))
    weights = np.random.default_rng(0).normal(size=network.size) / 10
    expected = forward(network.blocks, network.by_block(weights), compact.expanded(x))[0]
    np.testing.assert_allclose(prediction.last_z(network, weights, x), expected, rtol=0, atol=1e-12)
