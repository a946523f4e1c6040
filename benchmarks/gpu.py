"""Microseconds for each update on a GPU, beside whichever of PyTorch and JAX are installed. TF32 is off for all."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

from benchmarks import lookup
from benchmarks.contenders import Case, jax_epoch, ours, pytorch
from benchmarks.timing import header, medians, row
from bp.problem import Rows
from bp.tables import Expander

DENSE = [
    Case((64, 64, 64, 10), batch=32, updates=1000),
    Case((784, 256, 128, 10), batch=128, updates=400),
    Case((512, 1024, 1024, 10), batch=1024, updates=50),
    Case((784, 4096, 4096, 10), batch=4096, updates=15),
]
NETWORKS_AT_ONCE = (1, 4, 16)


def cases() -> Iterator[tuple[str, Case, Case]]:
    """A name, bp's case and the peers'. They multiply the inputs that a table stands for, which bp looks up."""
    for case in DENSE:
        yield str(case), case, case
    for name, shape in lookup.SHAPES.items():
        rows = lookup.made_up(*shape)
        expansion = rows.x.expansion
        compact, dense = (
            Case((expansion.width, *lookup.HIDDEN, shape[2]), lookup.BATCH, lookup.UPDATES) for _ in range(2)
        )
        vars(compact)["rows"] = rows
        vars(dense)["rows"] = Rows(Expander(expansion, "float32")(rows.x.cells), rows.y)
        yield f"like {name}: {compact}", compact, dense


def against_peers() -> None:
    for number, (name, case, dense) in enumerate(cases()):
        epochs = {"bp": ours(case, engine="gpu")}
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
        epochs = [ours(case, engine="gpu") for _ in range(count)]
        with ThreadPoolExecutor(count) as pool:
            all_epochs = {"bp": lambda epochs=epochs, pool=pool: list(pool.map(lambda epoch: epoch(), epochs))}
            row(count, 1e6 * medians(all_epochs, rounds=7)["bp"] / case.updates / count)


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # else JAX takes most of the memory
    against_peers()
    side_by_side(DENSE[0])


if __name__ == "__main__":
    main()
