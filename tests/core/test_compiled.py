"""The cpu engine against the reference, and against itself on other threads and processors."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import bp
from bp.activations import ACTIVATIONS
from bp.engines.compiled.host import host
from bp.problem import Dataset, Rows
from bp.training import Trainer, initial_state
from tests import compact, golden
from tests.project import OLDER_PROCESSOR, needs_an_older_processor

REPOSITORY = Path(__file__).parents[2]
WIDTHS = st.sampled_from([1, 2, 3, 7, 15, 16, 17, 31, 47, 64, 65, 97, 131])
OPTIMIZERS = [
    bp.Optimizer("sgd", 0.01, l2=0.01),
    bp.Optimizer("sgd", 0.01, momentum=0.8, weight_decay=0.1),
    bp.Optimizer("adam", 0.001, weight_decay=0.1, schedule="cosine", epsilon=1e-3),
    bp.Optimizer("sgd", 0.01, schedule="cosine", l1=2.0),
    bp.Optimizer("sgd", 0.01, l2=0.01, schedule="linear", warmup=0.2, clip=0.5),
]


@st.composite
def plans(draw):
    loss, output = draw(st.sampled_from(golden.FOR_CLASSES))
    widths = (*draw(st.lists(WIDTHS, min_size=1, max_size=4)), draw(WIDTHS.filter(lambda width: width > 1)))
    if draw(st.booleans()):  # so that residuals have somewhere to go
        widths = (*widths[:-1], *[widths[-2]] * 2, widths[-1])
    activation, dropout = draw(st.sampled_from([*ACTIVATIONS, golden.MISH])), draw(st.sampled_from([0, 0.3]))
    # A norm makes the rounding in a very narrow layer's spread as large as the spread itself.
    norm = draw(st.sampled_from([None, None, "layer", "rms"])) if min(widths[1:-1], default=0) > 7 else None
    return {
        "norm": norm,
        "residual": draw(st.booleans()),
        "widths": widths,
        "activation": activation,
        "dropout": dropout,
        "loss": loss,
        "output": output,
        "optimizer": draw(st.sampled_from(OPTIMIZERS)),
        "batch_size": draw(st.sampled_from([1, 5, 13, 32, 100])),
        "shards": draw(st.integers(1, 7)),
        "class_weight": draw(st.sampled_from([None, "balanced"])),
    }


def train(settings, threads=1, count=41, **more):
    plan = compact.plan(**{"epochs": 2, "init": "fan_in"} | settings | more)
    rng, (inputs, *_, classes) = np.random.default_rng(0), settings["widths"]
    rows, valid = (Rows(rng.normal(size=(each, inputs)), rng.integers(classes, size=each)) for each in (count, 150))
    trainer = Trainer(plan, Dataset(rows, valid), initial_state(plan), threads=threads)
    return list(trainer.run()), trainer.state()


@settings(max_examples=150)
@given(plans(), st.sampled_from([("float64", 1e-12), ("float32", 1e-5)]))
@example({"widths": (2300, 3, 1200, 2), "optimizer": OPTIMIZERS[0]}, ("float64", 1e-12))
def test_it_agrees_with_the_reference(settings, precision):
    dtype, tolerance = precision
    (curve, state), (expected_curve, expected) = (train(settings, dtype=dtype, engine=e) for e in ("cpu", "numpy"))
    np.testing.assert_allclose(state.weights, expected.weights, rtol=0, atol=tolerance)
    np.testing.assert_allclose(state.moments, expected.moments, rtol=0, atol=10 * tolerance)
    for name in ("train_loss", "valid_loss"):
        assert curve[-1][name] == pytest.approx(expected_curve[-1][name], rel=10 * tolerance)


@given(plans(), st.integers(2, 5))
def test_threads_do_not_change_a_bit(settings, threads):
    (curve, state), (alone_curve, alone) = train(settings, threads), train(settings)
    assert (curve, state.weights.tobytes()) == (alone_curve, alone.weights.tobytes())
    assert state.progress.readings == alone.progress.readings


@settings(max_examples=40)
@given(plans(), st.lists(st.sampled_from([64, 128, 131, 200, 270]), min_size=2, max_size=3), st.sampled_from([32, 150]))
def test_skipping_zeros_does_not_change_a_bit(settings, widths, batch_size):
    settings |= {"widths": (*widths, 3), "activation": "relu", "dropout": 0.3, "batch_size": batch_size, "norm": None}
    curve, state = train(settings, count=150)
    with mock.patch.dict(ACTIVATIONS, relu=replace(ACTIVATIONS["relu"], is_often_zero=False)):
        dense_curve, dense = train(settings, count=150)
    assert (curve, state.weights.tobytes()) == (dense_curve, dense.weights.tobytes())


def test_moments_and_weights_of_dead_units_never_become_denormal():
    x, plan = np.zeros((50, 2)), compact.plan((2, 2), optimizer=bp.Optimizer(weight_decay=30), epochs=1, batch_size=1)
    rows = Rows(np.tile(x, (22, 1)), np.zeros(1100, int))
    state = initial_state(plan)
    state.moments[0], state.moments[1] = 1e-15, 1.5e-30
    trainer = Trainer(plan, Dataset(rows, Rows(x[:0], rows.y[:0])), state)
    list(trainer.run())
    assert not trainer.state().moments[:, :4].any()
    assert not trainer.state().weights[:4].any()


def start(*program, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *program], cwd=REPOSITORY, env=os.environ | environment, **pipes)


@needs_an_older_processor
def test_a_build_for_an_older_processor_gives_the_pinned_bits_for_every_formula():
    show_host = "from bp.engines.compiled.host import host; print(host().lanes('float32'))"
    assert int(start("-c", show_host, **OLDER_PROCESSOR).communicate()[0]) < host().lanes("float32")
    assert json.loads(start("-m", "tests.golden", **OLDER_PROCESSOR).communicate()[0]) == golden.pinned("training")


def test_workers_that_start_cold_on_a_plain_processor_compile_once_and_give_the_pinned_bits(tmp_path):
    code = "import json; from tests import golden; print(json.dumps(golden.hashes(['float32'])))"
    workers = [start("-c", code, NUMBA_CPU_NAME="generic", BP_CACHE_DIR=str(tmp_path)) for _ in range(3)]
    printed, said = zip(*(worker.communicate() for worker in workers), strict=True)
    assert all(json.loads(each).items() < golden.pinned("training").items() for each in printed)
    assert "".join(said).count("compiling") == 1


def test_a_damaged_or_unwritable_cache_costs_only_a_compilation(tmp_path, monkeypatch):
    from bp.engines.compiled import library

    compilations = []
    monkeypatch.setattr(library, "_compile", lambda dtype: compilations.append(dtype) or b"code")
    monkeypatch.setenv("BP_CACHE_DIR", str(tmp_path))
    assert (library.machine_code("float32"), library.machine_code("float32"), len(compilations)) == (
        b"code",
        b"code",
        1,
    )
    (stored,) = tmp_path.glob("*.kernels")
    stored.write_bytes(stored.read_bytes()[:-1])
    assert (library.machine_code("float32"), len(compilations)) == (b"code", 2)
    monkeypatch.setenv("BP_CACHE_DIR", str(stored / "below a file"))
    assert library.machine_code("float32") == b"code"
