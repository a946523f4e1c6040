"""Every CPU engine against published numbers, finite differences and scikit-learn."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neural_network import MLPClassifier, MLPRegressor

import bp
from bp import prediction
from bp.activations import ACTIVATIONS
from bp.engines import ENGINES
from bp.problem import Dataset, Rows
from bp.training import Trainer, initial_state
from tests import compact, golden

pytestmark = pytest.mark.parametrize("engine", [name for name in ENGINES if name != "gpu"])
CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def sgd(lr, **more):
    return bp.Optimizer("sgd", lr, **more)


def table(rows=23, columns=5, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, columns)), np.arange(rows) % 3, rng.normal(size=(rows, 2))


def test_mazurs_step(engine):
    start = {"W1": [[0.15, 0.2], [0.25, 0.3]], "b1": [0.35] * 2, "W2": [[0.4, 0.45], [0.5, 0.55]], "b2": [0.6] * 2}
    shape = {"hidden": [2], "activation": "sigmoid", "output": "sigmoid", "init_weights": start}
    model = bp.fit([[0.05, 0.1]], [[0.01, 0.99]], **shape, optimizer=sgd(0.5), epochs=1, dtype="float64", engine=engine)
    after = {
        "W1": [[0.149780716, 0.199561432], [0.249751144, 0.299502287]],
        "W2": [[0.358916480, 0.408666186], [0.511301270, 0.561370121]],
        "b1": [0.345614323, 0.345022873],
        "b2": [0.530750719, 0.619049118],
    }
    assert model.history[0]["train_loss"] == pytest.approx(0.298371109, abs=1e-8)
    for name, expected in after.items():
        np.testing.assert_allclose(model.weights[name], expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("loss", "output"), golden.FOR_CLASSES)
def test_gradient_matches_central_differences(engine, activation, loss, output):
    x, y, _ = table(rows=7)
    how = {"optimizer": sgd(1.0), "engine": engine, "epochs": 1, "shards": 3, "dtype": "float64", "reduction": "sum"}
    network = (plan := compact.plan((5, 6, 4, 3), activation, 0.0, loss, output, **how)).network
    start = np.random.default_rng(1).normal(size=network.size) / 2
    trainer = Trainer(plan, Dataset(Rows(x, y), Rows(x[:0], y[:0])), initial_state(plan, start))
    (scores,) = trainer.run()

    def cost(weights):
        z = prediction.last_z(network, weights, x)
        return plan.objective.loss_and_delta(z, plan.objective.wanted_outputs(y, "float64"))[0].sum()

    slopes = [(cost(start + h) - cost(start - h)) / 2e-6 for h in 1e-6 * np.eye(network.size)]
    np.testing.assert_allclose(start - trainer.state().weights, slopes, atol=1e-7)
    assert scores["train_loss"] == pytest.approx(cost(start) / 7, rel=1e-12)


@pytest.mark.parametrize("activation", ["relu", "sigmoid", "tanh", "identity"])
@pytest.mark.parametrize("solver", ["sgd", "adam"])
@pytest.mark.parametrize("peer_class", [MLPClassifier, MLPRegressor])
def test_agrees_with_scikit_learn_from_the_same_start(engine, activation, solver, peer_class):
    x, labels, numbers = table(rows=24)
    y = labels if peer_class is MLPClassifier else numbers
    settings = {"solver": solver, "alpha": 0.08, "batch_size": 8, "shuffle": False, "learning_rate_init": 0.01}
    name = "logistic" if activation == "sigmoid" else activation
    settings |= {"hidden_layer_sizes": (7, 4), "activation": name}
    peer = peer_class(nesterovs_momentum=False, epsilon=1e-14, max_iter=1, **settings)
    with warnings.catch_warnings(action="ignore"):
        peer.set_params(random_state=0, warm_start=True).fit(x, y)
        start = {f"W{n}": w.T.copy() for n, w in enumerate(peer.coefs_, 1)}
        start |= {f"b{n}": b.copy() for n, b in enumerate(peer.intercepts_, 1)}
        peer.set_params(max_iter=5).fit(x, y)
    optimizer = bp.Optimizer(solver, 0.01, l2=0.08 / 8, momentum=0.9, epsilon=1e-14)
    run = {"epochs": 5, "batch_size": 8, "shuffle": False, "dtype": "float64", "engine": engine}
    model = bp.fit(x, y, hidden=(7, 4), activation=activation, init_weights=start, optimizer=optimizer, **run)
    for n, (w, b) in enumerate(zip(peer.coefs_, peer.intercepts_, strict=True), 1):
        np.testing.assert_allclose(model.weights[f"W{n}"], w.T, atol=1e-8)
        np.testing.assert_allclose(model.weights[f"b{n}"], b, atol=1e-8)


@given(inputs=st.integers(1, 40), width=st.integers(1, 80), l1=st.floats(0.1, 5))
def test_l1_moves_only_the_first_layers_weights_towards_zero_and_never_past_it(engine, inputs, width, l1):
    x, y, _ = table(columns=inputs)
    run = {"hidden": (width, 3), "epochs": 1, "batch_size": 23, "dtype": "float64", "engine": engine}
    plain, shrunk = (bp.fit(x, y, optimizer=sgd(0.1, l1=each), **run).weights for each in (0, l1))
    expected = plain | {"W1": np.sign(plain["W1"]) * np.maximum(np.abs(plain["W1"]) - 0.1 * l1, 0)}
    for name, values in shrunk.items():
        np.testing.assert_array_equal(values, expected[name])


@given(rows=st.integers(1, 12), shards=st.integers(1, 9), reduction=st.sampled_from(["sum", "mean"]))
def test_penalties_touch_weights_once_and_biases_never(engine, rows, shards, reduction):
    start = {"W1": np.full((1, 2), 2.0), "b1": np.ones(1)}
    optimizer = sgd(0.1, l2=0.5, weight_decay=0.25)
    run = {"epochs": 1, "shards": shards, "reduction": reduction, "dtype": "float64", "engine": engine}
    model = bp.fit(np.zeros((rows, 2)), np.zeros(rows), hidden=[], init_weights=start, optimizer=optimizer, **run)
    np.testing.assert_allclose(model.weights["W1"], 2 * (1 - 0.1 * 0.5 - 0.1 * 0.25))
    np.testing.assert_allclose(model.weights["b1"], 1 - 0.1 * (rows if reduction == "sum" else 1))


def test_a_short_last_batch_is_averaged_over_its_own_rows_on_a_cosine(engine):
    run = {"epochs": 2, "batch_size": 4, "dtype": "float64", "engine": engine}
    model = bp.fit(np.zeros((5, 1)), np.ones(5), hidden=[], optimizer=sgd(0.5, schedule="cosine"), **run)
    rates = 0.25 * (1 + np.cos(np.pi * np.arange(4) / 4))
    np.testing.assert_allclose(model.weights["b1"], 1 - np.prod(1 - rates), rtol=1e-14)


def test_a_class_weight_is_that_many_copies_of_the_row(engine):
    x, y, _ = table()
    run = {"optimizer": sgd(0.1), "epochs": 3, "batch_size": 100, "dtype": "float64", "engine": engine}
    copies = np.repeat(np.arange(len(y)), y + 1)
    weighted, repeated = bp.fit(x, y, class_weight=(1, 2, 3), **run), bp.fit(x[copies], y[copies], **run)
    np.testing.assert_allclose(weighted.parameters, repeated.parameters, atol=1e-12)
    assert weighted.history[-1] == pytest.approx(repeated.history[-1])


def test_the_perceptron_learns_and_but_not_xor(engine):
    rule = {"hidden": [], "loss": "perceptron", "init": "zeros", "optimizer": sgd(1.0), "batch_size": 1}
    for labels, learnt in (([0, 0, 0, 1], True), ([0, 1, 1, 0], False)):
        model = bp.fit(CORNERS, labels, **rule, epochs=100, engine=engine)
        assert str(model.network) == "2-1"
        assert (model.predict(CORNERS).tolist() == labels) is learnt


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
def test_saturated_units_do_not_overflow(engine, activation):
    model = bp.fit([[-1e6], [1e6]], [0, 1], activation=activation, output="sigmoid", epochs=2, engine=engine)
    assert np.isfinite(model.predict_proba([[-1e9], [1e9]])).all()


def test_divergence_names_the_learning_rate(engine):
    x, _, y = table()
    with pytest.raises(bp.DivergedError, match=r"epoch \d: the learning rate 1000"):
        bp.fit(x, y, optimizer=sgd(1000), epochs=500, engine=engine)


def test_patience_stops_and_the_best_epoch_is_kept(engine):
    (x, y, _), (held_x, held_y, _) = table(), table(seed=1)
    model = bp.fit(x, y, valid=(held_x, held_y), patience=4, epochs=500, engine=engine)
    curve = [scores["valid_loss"] for scores in model.history]
    assert (model.progress.stopped_by, len(curve)) == ("patience", np.argmin(curve) + 5)
    assert model.weights_sha256 == bp.fit(x, y, epochs=np.argmin(curve) + 1, engine=engine).weights_sha256


def test_target_loss_stops_at_the_first_epoch_that_meets_it(engine):
    model = bp.fit(CORNERS, [0, 1, 1, 0], target_loss=0.1, epochs=5000, engine=engine)
    assert model.progress.stopped_by == "target_loss"
    assert model.history[-1]["train_loss"] <= 0.1 < model.history[-2]["train_loss"]


def test_a_run_continued_from_its_state_is_the_same_run(engine):
    x, y, _ = table()
    how = {"optimizer": bp.Optimizer(schedule="cosine"), "engine": engine, "epochs": 9, "batch_size": 5, "shards": 2}
    plan = compact.plan((5, 9, 3), dropout=0.3, **how)
    data = Dataset(Rows(x, y), Rows(x[:9], y[:9]))
    whole, first = (Trainer(plan, data, initial_state(plan)) for _ in range(2))
    curve = list(first.run(until=4))
    second = Trainer(plan, data, first.state())
    assert curve + list(second.run()) == list(whole.run())
    for name in ("weights", "moments", "kept"):
        assert getattr(second.state(), name).tobytes() == getattr(whole.state(), name).tobytes()


def test_a_pair_without_a_gradient_is_refused_by_name(engine):
    with pytest.raises(ValueError, match="cross_entropy needs output sigmoid or softmax, not tanh"):
        bp.fit(CORNERS, [0, 1, 1, 0], loss="cross_entropy", output="tanh", engine=engine)
