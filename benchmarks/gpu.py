"""Microseconds for each update on a GPU, beside whichever of PyTorch and JAX are installed. TF32 is off for all."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np

import bp
from benchmarks.contenders import RATE, TABLE_BATCH, TABLE_HIDDEN, TABLE_SHAPES, Case, Epoch, jax_epoch, pytorch
from benchmarks.timing import header, medians, row
from bp.problem import Dataset, Rows
from bp.shards import default_shards
from bp.tables import CompactRows, Expander, Expansion
from bp.training import Trainer, initial_state
from tests import compact

DENSE = [
    Case((64, 64, 64, 10), batch=32, updates=1000),
    Case((784, 256, 128, 10), batch=128, updates=400),
    Case((512, 1024, 1024, 10), batch=1024, updates=50),
    Case((784, 4096, 4096, 10), batch=4096, updates=15),
]
NETWORKS_AT_ONCE, TABLE_UPDATES = (1, 4, 16), 50


def ours(case: Case) -> Epoch:
    """The trainer that `bp.fit` and the workers use, an epoch at a time."""
    sizes = {"epochs": 10**6, "batch_size": case.batch, "shards": default_shards(case.batch)}
    plan = compact.plan(case.widths, optimizer=bp.Optimizer(lr=RATE), engine="gpu", **sizes)
    return Trainer(plan, Dataset(case.rows, case.rows[:0]), initial_state(plan)).run().__next__


def made_up(bins: list[int], levels: list[int], classes: int) -> Rows:
    """Each number has a plain input and then its ramps. Rows are spread evenly over the bins and the levels."""
    rng, rows = np.random.default_rng(0), TABLE_BATCH * TABLE_UPDATES
    ends = np.cumsum([count + 1 for count in bins] + levels)
    inputs = [range(end - count, end) for end, count in zip(ends, bins + levels, strict=True)]
    centres = np.zeros(ends[-1])
    for ramps in inputs[: len(bins)]:
        centres[ramps] = 1 - (np.arange(len(ramps)) + 0.5) / len(ramps)
    plain, positions = rng.normal(size=(rows, len(bins))), rng.random((rows, len(bins))) * bins
    cells = np.hstack([plain, positions, np.floor(rng.random((rows, len(levels))) * levels)]).astype(np.float32)
    expansion = Expansion(tuple(inputs[: len(bins)]), tuple(inputs[len(bins) :]), centres)
    return Rows(CompactRows(cells, expansion), rng.integers(classes, size=rows))


def cases() -> Iterator[tuple[str, Case, Case]]:
    """A name, bp's case and the peers'. They multiply the inputs that a table stands for, which bp looks up."""
    for case in DENSE:
        yield str(case), case, case
    for name, shape in TABLE_SHAPES.items():
        rows = made_up(*shape)
        expansion = rows.x.expansion
        looked_up, dense = (
            Case((expansion.width, *TABLE_HIDDEN, shape[2]), TABLE_BATCH, TABLE_UPDATES) for _ in range(2)
        )
        vars(looked_up)["rows"] = rows
        vars(dense)["rows"] = Rows(Expander(expansion, "float32")(rows.x.cells), rows.y)
        yield f"like {name}: {looked_up}", looked_up, dense


def against_peers() -> None:
    for number, (name, case, dense) in enumerate(cases()):
        epochs = {"bp": ours(case)}
        if find_spec("torch"):
            epochs["PyTorch eager"] = pytorch(dense, "cuda")
            epochs["PyTorch, CUDA graph"] = pytorch(dense, "cuda", graph=True)
        if find_spec("jax"):
            import jax

            epochs[f"JAX on {jax.default_backend()}"] = jax_epoch(dense)
        if number == 0:
            header(["Network, batch", *epochs, "Against the fastest"])
        times = [1e6 * seconds / case.updates for seconds in medians(epochs, rounds=7).values()]
        row(name, *times, f"{min(times[1:]) / times[0]:.2f}x" if times[1:] else "")


def side_by_side(case: Case) -> None:
    """Each network has a thread of its own, as the folds of a run do."""
    header([f"Networks of {case} at once", "For each update of any"])
    for count in NETWORKS_AT_ONCE:
        epochs = [ours(case) for _ in range(count)]
        with ThreadPoolExecutor(count) as pool:
            all_epochs = {"bp": lambda epochs=epochs, pool=pool: list(pool.map(lambda epoch: epoch(), epochs))}
            row(count, 1e6 * medians(all_epochs, rounds=7)["bp"] / case.updates / count)


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # else JAX takes most of the memory
    against_peers()
    side_by_side(DENSE[0])


if __name__ == "__main__":
    main()
