"""The GPU engine. `make gpu` runs these on a real GPU; otherwise they run on a stand-in for CuPy."""

import re
from importlib import import_module

import numpy as np
import pytest

import bp
from bp.activations import ACTIVATIONS
from bp.losses import LOSSES
from bp.problem import Dataset, Rows
from bp.training import Trainer, initial_state
from tests import compact

pytestmark = pytest.mark.usefixtures("cupy")
gpu = import_module("bp.engines.gpu")  # the package has a function of this name too
X = np.random.default_rng(0).normal(size=(67, 11))
Y = X[:, :3].argmax(axis=1)
RUN = {"hidden": (13, 7), "dropout": 0.2, "epochs": 3, "batch_size": 16, "shards": 5, "valid": (X[:9], Y[:9])}


def agree(tolerance, **settings):
    ours, reference = (bp.fit(X, Y, **RUN | settings, engine=engine) for engine in ("gpu", "numpy"))
    assert isinstance(ours.parameters, np.ndarray)
    assert ours.parameters.dtype == reference.parameters.dtype
    np.testing.assert_allclose(ours.parameters, reference.parameters, rtol=0, atol=tolerance)
    np.testing.assert_allclose(ours.predict_proba(X), reference.predict_proba(X), rtol=0, atol=10 * tolerance)
    assert ours.history[-1]["valid_loss"] == pytest.approx(reference.history[-1]["valid_loss"], rel=10 * tolerance)


@pytest.mark.parametrize(("loss", "output"), LOSSES)
def test_every_loss_agrees_with_the_cpu(loss, output):
    agree(2e-6, loss=loss, output=output, optimizer=bp.Optimizer("sgd", 0.05), class_weight="balanced")


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-13)])
def test_every_activation_agrees_with_the_cpu(activation, dtype, tolerance):
    agree(tolerance, activation=activation, dtype=dtype, optimizer=bp.Optimizer("sgd", 0.05, momentum=0.9, l2=0.01))


def test_adam_agrees_with_the_cpu_and_repeats_bit_for_bit():
    settings = {"optimizer": bp.Optimizer(weight_decay=0.1, schedule="cosine")}
    agree(2e-6, **settings)
    assert len({bp.fit(X, Y, **RUN, **settings, engine="gpu").weights_sha256 for _ in range(3)}) == 1


def test_divergence_is_noticed():
    with pytest.raises(bp.DivergedError):
        bp.fit(X, X[:, 0], optimizer=bp.Optimizer("sgd", 1e3), engine="gpu")


def test_the_host_waits_once_an_epoch(cupy, monkeypatch):
    copies, real = [], cupy.asnumpy
    monkeypatch.setattr(cupy, "asnumpy", lambda device: copies.append(1) or real(device))
    plan = compact.plan((11, 8, 3), dropout=0.1, engine="gpu", epochs=4, batch_size=8, shards=2)
    list(Trainer(plan, Dataset(Rows(X, Y), Rows(X, Y)), initial_state(plan)).run())
    assert len(copies) == 4


def test_a_weighted_table_is_uploaded_in_pieces_and_agrees_with_the_cpu(monkeypatch):
    monkeypatch.setattr(gpu, "_PIECE", 50)
    rows, weights = Rows(compact.table(67, 2, [5, 9], [4]), Y, X[:, 0] ** 2), []
    for engine in ("gpu", "cpu"):
        plan = compact.plan((20, 8, 3), optimizer=bp.Optimizer("sgd", 0.05, l1=0.1), engine=engine, epochs=3, shards=2)
        trainer = Trainer(plan, Dataset(rows, rows[:9]), initial_state(plan))
        list(trainer.run())
        weights.append(trainer.state().weights)
    np.testing.assert_allclose(*weights, rtol=0, atol=2e-6)


def test_too_little_memory_is_noticed_before_training(cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", lambda: (0, 1 << 30))
    with pytest.raises(MemoryError, match=r"need about 0.9 GB of GPU memory"):
        bp.fit(X, Y, hidden=(4300, 4300), engine="gpu")


def test_the_platform_names_cublas_and_tf32(monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    for value, said in (("0", "off"), ("1", "on")):
        monkeypatch.setenv("CUPY_TF32", value)
        assert re.search(rf"cuBLAS \d+, TF32 {said}$", gpu.gpu().platform())
