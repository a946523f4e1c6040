"""Norms, residuals, clipping, schedules and readings, against their definitions written out apart from bp's code."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bp
from bp import prediction, readings
from bp.problem import Dataset, Rows
from bp.tables import Expansion
from bp.training import Trainer, initial_state
from tests import compact, golden
from tests.core.test_lookup import InThreads, train

ENGINES = pytest.mark.parametrize("engine", ["cpu", "numpy"])
X = np.random.default_rng(0).normal(size=(7, 5))
Y = np.arange(7) % 3
WIDTHS = (5, 6, 6, 6, 19, 19, 3)
FUNCTIONS = {
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    golden.MISH: lambda z: z * np.tanh(np.log1p(np.exp(z))),
}
ACTIVATIONS = ("tanh", golden.MISH, "relu", "tanh", golden.MISH)


def by_definition(tensors, norm, residual):
    a = X
    for number, activation in enumerate(ACTIVATIONS, 1):
        z = a @ tensors[f"W{number}"].T + tensors[f"b{number}"]
        if norm == "layer":
            z = (z - z.mean(axis=1, keepdims=True)) / np.sqrt(z.var(axis=1, keepdims=True) + 1e-5)
            z = tensors[f"gain{number}"] * z + tensors[f"shift{number}"]
        elif norm == "rms":
            z = tensors[f"gain{number}"] * z / np.sqrt((z * z).mean(axis=1, keepdims=True) + 1e-5)
        a = FUNCTIONS[activation](z) + (a if residual and number > 1 and a.shape == z.shape else 0)
    return a @ tensors["W6"].T + tensors["b6"]


def one_step(plan, start, x=X):
    trainer = Trainer(plan, Dataset(Rows(x, Y), Rows(x[:0], Y[:0])), initial_state(plan, start))
    list(trainer.run())
    return start - trainer.state().weights, trainer.progress.readings


@ENGINES
@pytest.mark.parametrize(("norm", "residual"), [("layer", False), ("layer", True), ("rms", True), (None, True)])
def test_gradients_match_central_differences_of_the_definition(engine, norm, residual):
    how = {"optimizer": bp.Optimizer("sgd", 1.0), "engine": engine, "epochs": 1, "shards": 3, "dtype": "float64"}
    plan = compact.plan(WIDTHS, ACTIVATIONS, norm=norm, residual=residual, label_smoothing=0.3, **how)
    network, start = plan.network, np.random.default_rng(1).normal(size=plan.network.size) / 2

    def cost(weights):
        z = by_definition(network.named(weights), norm, residual)
        return -((0.7 * np.eye(3)[Y] + 0.1) * (z - np.log(np.exp(z).sum(axis=1, keepdims=True)))).sum() / 7

    slopes = np.array([(cost(start + h) - cost(start - h)) / 2e-6 for h in 1e-6 * np.eye(network.size)])
    gradient, read = one_step(plan, start)
    np.testing.assert_allclose(gradient, slopes, atol=1e-7)
    for number, tensors in enumerate(network.by_block(slopes), 1):
        assert read[f"gradient_norm/{number}"] == [
            pytest.approx(np.sqrt(sum((t * t).sum() for t in tensors)), rel=1e-3)
        ]
    both = prediction.Forward(network, [start, slopes], Expansion.all_plain(5))(X)
    for z, weights in zip(both, (start, slopes), strict=True):
        np.testing.assert_allclose(z, by_definition(network.named(weights), norm, residual), atol=1e-12)


@ENGINES
def test_gains_start_at_1_and_shifts_at_0_and_neither_is_penalised(engine):
    run = {"hidden": (4, 4), "norm": "layer", "epochs": 1, "dtype": "float64", "engine": engine}
    start = bp.fit(X, Y, optimizer=bp.Optimizer("sgd", 1e-300), **run).weights
    assert (start["gain2"].tolist(), start["shift2"].tolist()) == ([1] * 4, [0] * 4)
    plain, penalised = (
        bp.fit(X, Y, optimizer=bp.Optimizer("sgd", 0.1, l2=each, weight_decay=each, l1=each), **run).weights
        for each in (0, 0.5)
    )
    assert {name for name in plain if (plain[name] != penalised[name]).any()} == {"W1", "W2", "W3"}


@ENGINES
@given(clip=st.floats(0.01, 30), reduction=st.sampled_from(["sum", "mean"]), is_table=st.booleans())
def test_the_whole_gradient_is_clipped_before_the_penalty_is_added(engine, clip, reduction, is_table):
    x = compact.table(7, 70, [5, 9], [4]) if is_table else X
    widths = (x.expansion.width if is_table else 5, 20, 3)
    how = {"norm": "rms", "engine": engine, "epochs": 1, "shards": 2, "dtype": "float64", "reduction": reduction}
    free = compact.plan(widths, optimizer=bp.Optimizer("sgd", 1.0), **how)
    clipped = compact.plan(widths, optimizer=bp.Optimizer("sgd", 1.0, l2=0.1, clip=clip), **how)
    start = free.network.initial_weights("he", 0)
    gradient, penalty = one_step(free, start, x)[0], 0.1 * start * free.network.flags("decays")
    expected = gradient * min(1, clip / np.linalg.norm(gradient)) + penalty
    np.testing.assert_allclose(one_step(clipped, start, x)[0], expected, atol=1e-12)


@ENGINES
@pytest.mark.parametrize(
    ("schedule", "warmup", "shares"),
    [
        ("linear", 0.0, [1, 0.8, 0.6, 0.4, 0.2]),
        ("linear", 0.4, [0.5, 1, 1, 2 / 3, 1 / 3]),
        ("constant", 0.99, [0.25, 0.5, 0.75, 1, 1]),
        (bp.formula("where(t < 0.5, 1, 0.1)"), 0.0, [1, 1, 1, 0.1, 0.1]),
        (bp.formula("0.5"), 0.4, [0.25, 0.5, 0.5, 0.5, 0.5]),
    ],
)
def test_the_rate_rises_through_the_warm_up_and_then_follows_its_schedule(engine, schedule, warmup, shares):
    optimizer = bp.Optimizer("sgd", 0.3, schedule=schedule, warmup=warmup)
    model = bp.fit(
        np.zeros((1, 1)), np.ones(1), hidden=[], optimizer=optimizer, epochs=5, dtype="float64", engine=engine
    )
    np.testing.assert_allclose(model.weights["b1"], 1 - np.prod(1 - 0.3 * np.array(shares)), rtol=1e-14)


@ENGINES
def test_each_layer_has_its_own_dropout(engine):
    start = {"W1": np.ones((400, 1)), "W2": np.ones((400, 400)), "W3": np.ones((1, 400)) / 1e5}
    start |= {"b1": np.zeros(400), "b2": np.zeros(400), "b3": np.zeros(1)}
    run = {"hidden": (400, 400), "init_weights": start, "epochs": 1, "engine": engine, "dtype": "float64"}
    weights = bp.fit([[1.0]], [0.0], dropout=(0.1, 0.6), optimizer=bp.Optimizer("sgd"), **run).weights
    assert [np.mean(weights[name] == 0) for name in ("b1", "b2")] == pytest.approx([0.1, 0.6], abs=0.06)


@ENGINES
def test_dead_and_saturated_units_are_idle(engine):
    x = np.random.default_rng(0).normal(size=(300, 2))
    start = {"W1": np.ones((8, 2)), "b1": np.repeat([-50.0, 0], [2, 6]), "W2": np.full((4, 8), 0.01)}
    start |= {"b2": np.array([30.0, -30, 30, 0]), "W3": np.ones((1, 4)), "b3": np.zeros(1)}
    run = {"hidden": (8, 4), "activation": ("relu", "tanh"), "init_weights": start, "epochs": 2, "engine": engine}
    read = bp.fit(x, x[:, 0], batch_size=1, optimizer=bp.Optimizer(lr=1e-6), **run).progress.readings
    assert (read["epoch"], read["idle_units/1"], read["idle_units/2"]) == ([1, 2], [0.25] * 2, [0.75] * 2)


@given(st.integers(1, 3000), st.integers(1, 5000), st.sampled_from([1, 32, 256]))
def test_readings_are_few_and_of_full_batches_and_include_the_first_and_the_last_epoch(epochs, rows, batch):
    read = {
        epoch: each for epoch in range(1, epochs + 1) if (each := readings.watched_updates(epoch, epochs, rows, batch))
    }
    assert {1, epochs} <= read.keys() and len(read) <= min(
        260, 11 + epochs * rows / batch / 128 + epochs * (rows < batch) / 128
    )
    assert read[1].stop == max(1, rows // batch) and len(read[1]) * batch >= min(128, rows // batch * batch)


@pytest.mark.parametrize("engine", ["cpu", "numpy"])
@pytest.mark.parametrize(("workers", "threads"), [(2, 1), (3, 2), (7, 1)])
def test_workers_and_threads_change_no_bit_and_no_reading(engine, workers, threads):
    plan = {"activation": golden.MISH, "norm": "layer", "residual": True, "loss": golden.FOCAL, "engine": engine}
    plan |= {"optimizer": golden.CLIPPED, "batch_size": 70, "shards": 5, "label_smoothing": 0.1}

    def bits(all_reduce=None, threads=1):
        curve, state = train((70, [17, 9], [5]), [33, 33, 33], **plan, all_reduce=all_reduce, threads=threads)
        return curve, state.weights.tobytes(), state.progress.readings

    board, barrier = {}, threading.Barrier(workers, timeout=60)
    with ThreadPoolExecutor(workers) as pool:
        found = pool.map(lambda rank: bits(InThreads(rank, board, barrier), threads), range(workers))
        assert list(found) == [bits()] * workers
