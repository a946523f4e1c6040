import hashlib
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as peer

from bp import Network, exact, metrics, randomness, shards, weights
from bp.activations import ACTIVATIONS
from bp.losses import LOSSES
from bp.objectives import Objective
from bp.targets import Target


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(x=st.floats(-79, 80), positive=st.floats(1e-30, 1e30), share=st.floats(0, 1))
def test_portable_functions_are_within_a_few_units_of_libm(dtype, x, positive, share):
    x, positive, close = dtype(x), dtype(positive), 4 * float(np.finfo(dtype).eps)
    assert exact.exp(np, np.array([x]))[0] == pytest.approx(math.exp(x), rel=close, abs=0)
    assert exact.tanh(np, np.array([x]))[0] == pytest.approx(math.tanh(x), rel=close, abs=1e-37)
    assert exact.log(np, np.array([positive]))[0] == pytest.approx(math.log(positive), rel=close, abs=0)
    assert exact.cos_pi(np.array([share]))[0] == pytest.approx(math.cos(math.pi * share), abs=1e-15)


@given(count=st.integers(1, 40), workers=st.integers(1, 40))
def test_any_division_of_shards_makes_the_same_additions(count, workers):
    def leaf(span):
        return str(span[0]) if span[1] - span[0] == 1 else None

    add = "({}+{})".format
    owned = [span for n in range(workers) for span in shards.cover(shards.part(count, workers, n), (0, count))]
    sums = {span: shards.tree_sum(span, leaf, add) for span in owned}
    assert shards.tree_sum((0, count), sums.get, add) == shards.tree_sum((0, count), leaf, add)


@given(seed=st.integers(0, 2**63), start=st.integers(0, 50))
def test_a_draw_depends_on_its_position_alone(seed, start):
    assert (randomness.bits(seed, "a", 5, start) == randomness.bits(seed, "a", 60)[start : start + 5]).all()
    assert (randomness.bits(seed, "a", 5) != randomness.bits(seed, "b", 5)).all()
    assert sorted(randomness.permutation(seed, "a", start)) == list(range(start))


def test_dropout_masks_keep_the_mean_and_are_unrelated():
    places, rate = np.arange(200_000, dtype=np.uint32), (randomness.dropout_threshold(0.25), np.float32(4 / 3))
    masks = [
        randomness.dropout_mask(np, places, *key, *rate) for key in randomness.dropout_keys(0, 0, 2, 2).reshape(4, 2)
    ]
    np.testing.assert_allclose(np.mean(masks, axis=1), 1, atol=0.005)
    neighbours = [np.roll(masks[0], shift) for shift in (1, 2, 128)]
    np.testing.assert_allclose(np.corrcoef(masks + neighbours), np.eye(7), atol=0.01)


@pytest.mark.parametrize(("init", "variance"), [("he", 2 / 300), ("glorot", 2 / 500), ("fan_in", 1 / 900)])
def test_initial_weights_have_the_published_variance(init, variance):
    network = Network.of((300, 200))
    ((w, b),) = network.by_block(network.initial_weights(init, seed=0))
    assert w.var() == pytest.approx(variance, rel=0.02)
    assert not b.any()


@given(seed=st.integers(0, 1000), classes=st.integers(2, 5))
def test_scores_match_scikit_learn(seed, classes):
    rng = np.random.default_rng(seed)
    y, tied = np.arange(30) % classes, rng.integers(1, 4, (30, classes))
    p = tied / tied.sum(axis=1, keepdims=True)
    assert metrics.auc(y, p) == pytest.approx(peer.roc_auc_score(y, p if classes > 2 else p[:, 1], multi_class="ovr"))
    a, b = rng.normal(size=(2, 30, classes))
    expected = {"rmse": peer.mean_squared_error(a, b) ** 0.5, "mae": peer.mean_absolute_error(a, b)}
    assert metrics.regression_scores(a, b) == pytest.approx(expected | {"r2": peer.r2_score(a, b)})


@pytest.mark.parametrize(("loss", "output"), LOSSES)
def test_no_score_goes_through_numpys_own_exp_log_or_tanh(loss, output, monkeypatch):
    """They round differently on different processors, which could turn a near-tie between two trials."""
    z, logs = np.random.default_rng(0).normal(size=(50, 3)), Target("y", [], [0.5] * 3, [1.0] * 3, [], 1.0)
    tasks = [(Target.classes(3), np.arange(50) % 3, {"accuracy", "auc"}), (logs, z[::-1] ** 2, {"rmse", "mae", "r2"})]
    if LOSSES[loss, output].is_for_numbers:
        tasks = [(Target.numbers(1), z[:, :1] ** 2, tasks[1][2])]
    for name in ("exp", "log", "tanh"):
        monkeypatch.delattr(np, name)
    for target, y, names in tasks[: 1 if loss == "perceptron" else 2]:
        objective = Objective.of(target, loss, output)
        answers = objective.answers(z[:, : objective.units])
        assert objective.scores(y, objective.predictions(answers, z), answers, None).keys() == names
        assert np.isfinite(objective.losses_of_answers(answers, y)).all()


@pytest.mark.parametrize(("loss", "output"), [pair for pair in LOSSES if pair[0] not in ("perceptron", "quantile")])
def test_a_mean_of_one_network_has_that_networks_loss(loss, output):
    z, y = np.random.default_rng(0).uniform(size=(2, 50, 3))
    objective = Objective.of(Target.numbers(3), loss, output)
    np.testing.assert_allclose(objective.losses_of_answers(objective.answers(z), y), objective.loss_and_delta(z, y)[0])


def test_the_hash_covers_the_named_tensors_in_order():
    network = Network.of((3, 4, 2))
    flat = network.initial_weights("he", 1).astype(np.float32)
    tensors = network.named(flat)
    assert {name: t.shape for name, t in tensors.items()} == {"W1": (4, 3), "b1": (4,), "W2": (2, 4), "b2": (2,)}
    assert weights.sha256(flat) == hashlib.sha256(b"".join(t.tobytes() for t in tensors.values())).hexdigest()
    with pytest.raises(ValueError, match=r"W1 has shape \(3, 4\)"):
        weights.flatten(network, tensors | {"W1": tensors["W1"].T})


def test_the_core_imports_none_of_the_pipelines_libraries():
    code = "import sys, bp; print({'ray', 'mlflow', 'hydra', 'pandas', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@given(z=st.floats(-60, 60))
def test_silu_and_gelu_are_their_published_formulas(z):
    gelu = 0.5 * z * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3)))
    for name, expected in {"silu": z / (1 + np.exp(-z)), "gelu": gelu}.items():
        assert ACTIVATIONS[name].value(np, np.array(z)) == pytest.approx(expected, rel=1e-12, abs=1e-14)


def test_huber_is_squared_up_to_an_error_of_one_and_straight_beyond():
    huber = Objective.of(Target.numbers(1), "huber")
    losses, delta = huber.loss_and_delta(np.array([[-3.0], [-0.5], [1.0], [9.0]]), np.zeros((4, 1)))
    assert (losses.tolist(), delta.ravel().tolist()) == ([2.5, 0.125, 0.5, 8.5], [-1, -0.5, 1, 1])
