"""Microseconds for each update of `bp train`, which is its train_seconds / updates, beside the peers on one core.

    python -m benchmarks.updates [dense] [architectures] [tables]

Each figure is the least of several turns. It needs Linux, a git clone and `pip install torch jax`.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import contenders, running
from benchmarks.contenders import MISH, TABLE_BATCH, TABLE_HIDDEN, TABLE_SHAPES, Case
from benchmarks.timing import header, row

FIRST_RELEASE, TURNS = "87781db", 3
SMALL = Case((64, 64, 32, 10), batch=32, updates=56, epochs=40)
MIDDLE = Case((784, 256, 128, 10), batch=128, updates=100, epochs=4)
WIDE = Case((784, 1024, 1024, 10), batch=512, updates=10, epochs=3)
PEERS = {
    "scikit-learn": contenders.scikit_learn,
    "PyTorch": contenders.pytorch,
    "JAX": contenders.jax_epoch,
    "Numba": contenders.numba_on_blas,
}
VARIANTS = {
    "Layer norm and residuals": (["model.norm=layer", "model.residual=true"], {"has_norm": True}),
    "Mish, as a formula": ([f"formulas.mish={MISH}", "model.activation=mish"], {"has_mish": True}),
}
ALONE = ["data.test_fraction=0", "cluster.threads=1", "--json"]
PLAIN = ["+experiment=plain", "data.scale=none", "model.init=he", "data.valid_fraction=0"]
CORES = os.sched_getaffinity(0)

Timer = Callable[[], float]


@contextmanager
def _on_every_core() -> Iterator[None]:
    """Else the command's sender would take turns with its training."""
    os.sched_setaffinity(0, CORES)
    yield
    os.sched_setaffinity(0, {min(CORES)})


def _least(timers: list[Timer]) -> list[float]:
    return list(map(float, np.min([[each() for each in timers] for _ in range(TURNS)], axis=0)))


def _peer(case: Case, epoch: contenders.Epoch) -> Timer:
    def timer() -> float:
        started = time.perf_counter()
        with threadpool_limits(1):
            for _ in range(case.epochs):
                epoch()
        return 1e6 * (time.perf_counter() - started) / (case.epochs * case.updates)

    epoch()
    return timer


def _command(folder: str, case: Case, *arguments: str, environment: running.Environment | None = None) -> Timer:
    shape = [f"model.hidden={list(case.widths[1:-1])}", f"train.batch_size={case.batch}", f"train.epochs={case.epochs}"]
    command = partial(running.run, folder, "train", *shape, *arguments, *ALONE, environment=environment)
    return _on_every_core()(lambda: command().microseconds_for_an_update)


def _saved(case: Case, folder: str) -> list[str]:
    """There are as many rows to validate on as bp would hold out."""
    np.savez(f"{folder}/rows.npz", x=case.rows.x, y=case.rows.y)
    valid = case.rows[: len(case.rows) * 15 // 85]
    np.savez(f"{folder}/valid.npz", x=valid.x, y=valid.y)
    return ["--data", "rows.npz"]


def dense(folder: str) -> None:
    header(["Network, batch", *PEERS, "bp", "Against the fastest", "With validation", "Against the fastest"])
    for case in (SMALL, MIDDLE, WIDE):
        data = _saved(case, folder)
        alone = _command(folder, case, *data, *PLAIN)
        validated = _command(folder, case, *data, *PLAIN[:-1], "data.valid_path=valid.npz")
        *peers, ours, scored = _least([*(_peer(case, make(case)) for make in PEERS.values()), alone, validated])
        row(case, *peers, ours, f"{min(peers) / ours:.2f}x", scored, f"{min(peers) / scored:.2f}x")


def architectures(folder: str) -> None:
    header(["Network, batch", "With", "JAX", "bp", "Ratio"])
    for case in (Case((64, 64, 64, 10), 32, 56, epochs=100), Case((784, 256, 256, 10), 128, 100, epochs=4)):
        for name, (keys, options) in VARIANTS.items():
            peer = _peer(case, contenders.jax_epoch(case, **options))
            theirs, ours = _least([peer, _command(folder, case, *_saved(case, folder), *PLAIN, *keys)])
            row(case, name, theirs, ours, f"{theirs / ours:.2f}x")


def _made_up_table(bins: list[int], levels: list[int], classes: int, rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    numbers = {f"number {n}": rng.integers(count + 1, size=rows) / 2 for n, count in enumerate(bins)}
    kinds = {f"kind {n}": [f"k{i}" for i in rng.integers(count, size=rows)] for n, count in enumerate(levels)}
    return pd.DataFrame(numbers | kinds | {"target": rng.integers(classes, size=rows)})


def tables(folder: str) -> None:
    """Both releases hold out rows, and score them after each epoch. The first has none of a table's later extras."""
    header(["Shape", "Inputs", "JAX", "bp 0.1.0", "bp", "Against JAX", "Against 0.1.0", "With the default extras"])
    same = [
        "--data",
        "table.csv",
        "--target",
        "target",
        "data.bins=128",
        "data.valid_fraction=0.15",
        "model.dropout=0.1",
    ]
    no_extras, gains = ["model.linear_path=false", "model.column_scale=false", "optimizer.l1=0", "model.init=he"], []
    with running.earlier(FIRST_RELEASE) as first, tempfile.TemporaryDirectory() as its_folder:
        for name, (bins, levels, classes) in TABLE_SHAPES.items():
            inputs = len(bins) + sum(bins) + sum(levels)
            case = Case((inputs, *TABLE_HIDDEN, classes), TABLE_BATCH, updates=50, epochs=10)
            table = _made_up_table(bins, levels, classes, len(case.rows) * 100 // 85)
            for place in (folder, its_folder):
                table.to_csv(Path(place) / "table.csv", index=False)
            timers = [_peer(case, contenders.jax_epoch(case)), _command(its_folder, case, *same, environment=first)]
            *others, ours, usual = _least(
                [*timers, *(_command(folder, case, *same, *each) for each in (no_extras, []))]
            )
            gains.append([each / ours for each in others])
            row(name, f"{inputs:,}", *others, ours, *(f"{gain:.2f}x" for gain in gains[-1]), usual)
    row("Geometric mean", *[""] * 4, *(f"{statistics.geometric_mean(each):.2f}x" for each in zip(*gains, strict=True)))


def main() -> None:
    os.sched_setaffinity(0, {min(CORES)})  # JAX has no other way to be held to one core
    parts = {each.__name__: each for each in (dense, architectures, tables)}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or parts:
            parts[name](folder)


if __name__ == "__main__":
    main()
