"""The gpu engine gives the cpu engine's bits. `make gpu` runs these on a GPU; otherwise a stand-in for CuPy does."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import bp
from bp.engines.gpu.layout import TILES
from bp.problem import Dataset, Rows
from bp.training import Trainer, initial_state
from tests import compact, golden
from tests.core.test_lookup import PLANS, SHAPES, WITH_WORDS, InThreads, train

pytestmark = pytest.mark.usefixtures("cupy")
X = np.random.default_rng(0).normal(size=(2200, 11))
Y = X[:, :3].argmax(axis=1)

EVERYTHING = {
    "activation": golden.MISH,
    "norm": "layer",
    "residual": True,
    "loss": golden.FOCAL,
    "optimizer": golden.CLIPPED,
}

ON_INPUTS = {"linear_path": True, "column_scale": True, "init": "by_column"}


def bits(curve, state):
    return curve, state.weights.tobytes(), state.moments.tobytes(), state.kept.tobytes(), state.progress.readings


def test_every_formula_gives_the_cpu_engines_pinned_bits():
    assert golden.hashes(engine="gpu") == golden.pinned("training")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("tile", TILES, ids=lambda tile: tile.side)
def test_tiles_do_not_change_a_bit(tile, dtype):
    run = {"shape": (131, [], []), "hidden": [135, 21], "batch_size": 140, "shards": 2, "dtype": dtype}
    with mock.patch("bp.engines.gpu.passes.TILES", [tile]):
        assert bits(*train(**run, engine="gpu")) == bits(*train(**run))


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(SHAPES | WITH_WORDS, PLANS.filter(lambda plan: plan["batch_size"] > 1), st.integers(1, 4))
@example((19, [], []), {"hidden": [7], "batch_size": 1, "shards": 3}, 1)
@example((19, [], []), {"hidden": [7], "batch_size": 70, "shards": 7}, 3)
@example((1, [17], [5]), {"hidden": [33], "batch_size": 70, "shards": 2}, 3)
@example((70, [17], [5]), {"hidden": [33, 33, 33], "batch_size": 70, "shards": 5} | EVERYTHING, 1)
@example((70, [17], [5]), {"hidden": [33, 33, 33], "batch_size": 70, "shards": 5} | EVERYTHING, 3)
@example((70, [17], [5], [200, 9]), {"hidden": [33, 33], "batch_size": 70, "shards": 5} | EVERYTHING | ON_INPUTS, 3)
@example((0, [], [], [200]), {"hidden": [70], "batch_size": 70, "shards": 1} | ON_INPUTS, 1)
def test_any_table_on_any_number_of_workers_gives_the_cpu_engines_bits(shape, plan, workers):
    board, barrier = {}, threading.Barrier(workers, timeout=60)
    with ThreadPoolExecutor(workers) as pool:
        ends = [InThreads(rank, board, barrier) for rank in range(workers)] if workers > 1 else [None]
        results = list(pool.map(lambda end: bits(*train(shape, **plan, all_reduce=end, engine="gpu")), ends))
    assert results == [bits(*train(shape, **plan))] * workers


def test_denormal_numbers_are_kept():
    """The inputs are denormal, and so is the gradient, which the rate brings up to a size that weights can have."""
    x, y = X[:40] * 1e-40, Y[:40]
    run = {"hidden": (), "init": "zeros", "epochs": 1, "batch_size": 40, "optimizer": bp.Optimizer("sgd", 1e20)}
    ours, on_cpu = (bp.fit(x, y, **run, engine=engine).parameters for engine in ("gpu", "cpu"))
    assert ours[:33].all()
    assert ours.tobytes() == on_cpu.tobytes()


def test_a_run_goes_on_from_the_other_engines_state_with_rows_uploaded_in_pieces_and_scored_in_batches():
    data = Dataset(Rows(X[:150], Y[:150]), Rows(X, Y))
    plans = {engine: compact.plan((11, 8, 3), epochs=3, batch_size=4, engine=engine) for engine in ("cpu", "gpu")}
    ends = []
    for engines in (["cpu"] * 3, ["gpu", "cpu", "gpu"]):
        state, curve = initial_state(plans["cpu"]), []
        for epoch, engine in enumerate(engines, 1):
            with mock.patch("bp.engines.gpu.device._PIECE", 5000):
                trainer = Trainer(plans[engine], data, state)
            curve += trainer.run(until=epoch)
            state = trainer.state()
        ends.append((*bits(curve, state), trainer.validation().z.tobytes()))
    assert ends[0] == ends[1]


def test_divergence_is_noticed():
    with pytest.raises(bp.DivergedError):
        bp.fit(X[:67], X[:67, 0], optimizer=bp.Optimizer("sgd", 1e3), engine="gpu")


def test_weights_that_overflow_in_the_last_update_are_noticed():
    with pytest.raises(bp.DivergedError):
        bp.fit(X[:9] * 1e3, Y[:9], hidden=(), epochs=1, optimizer=bp.Optimizer("sgd", 1e38), engine="gpu")


def test_the_host_does_not_wait_between_updates():
    from bp.engines.gpu.device import Device

    def waits(batch_size):
        with mock.patch.object(Device, "read", autospec=True, side_effect=Device.read) as read:
            bp.fit(X[:40], Y[:40], hidden=(8,), epochs=2, batch_size=batch_size, engine="gpu")
        return read.call_count

    assert waits(4) == waits(40) > 0


def test_too_little_memory_is_noticed_before_training(cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", lambda: (0, 1 << 30))
    with pytest.raises(MemoryError, match=r"need about 1.0 GB of GPU memory"):
        bp.fit(X[:67], Y[:67], hidden=(4300, 4300), engine="gpu")
