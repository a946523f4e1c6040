"""Microseconds for each update of a network on a table, on one core. Needs `pip install jax`, Linux and a git clone.

bp looks its first layer up. JAX and the first release multiply the expanded inputs.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks import contenders
from benchmarks.contenders import Case, Epoch
from benchmarks.timing import header, medians, row
from bp.problem import Rows
from bp.tables import CompactRows, Expander, Expansion

FIRST_RELEASE = "87781db"
BATCH, UPDATES, HIDDEN, ROUNDS = 256, 50, (128, 128), 21
# The bins of each number, the levels of each category, and the output units, as in the public tables of these names.
SHAPES = {
    "housing": ([128, 128, 51, 128, 128, 128, 128, 128], [5], 2),
    "adult": ([72, 128, 15, 118, 91, 93], [9, 16, 7, 15, 6, 5, 2, 41], 2),
    "satimage": ([56] * 36, [], 6),
}
_ONE_EPOCH_FOR_EACH_LINE = """
import sys, numpy
from benchmarks import contenders
x, y = numpy.load("x.npy"), numpy.load("y.npy")
case = contenders.{case!r}
vars(case)["rows"] = contenders.Rows(x, y)
epoch = contenders.ours(case)
for _ in sys.stdin:
    print(bool(epoch()), flush=True)
"""


def made_up(bins: list[int], levels: list[int], classes: int) -> Rows:
    """Each number has a plain input and then its ramps. Rows are spread evenly over the bins and the levels."""
    rng, rows = np.random.default_rng(0), BATCH * UPDATES
    ends = np.cumsum([count + 1 for count in bins] + levels)
    inputs = [range(end - count, end) for end, count in zip(ends, bins + levels, strict=True)]
    centres = np.zeros(ends[-1])
    for ramps in inputs[: len(bins)]:
        centres[ramps] = 1 - (np.arange(len(ramps)) + 0.5) / len(ramps)
    plain, positions = rng.normal(size=(rows, len(bins))), rng.random((rows, len(bins))) * bins
    cells = np.hstack([plain, positions, np.floor(rng.random((rows, len(levels))) * levels)]).astype(np.float32)
    expansion = Expansion(tuple(inputs[: len(bins)]), tuple(inputs[len(bins) :]), centres)
    return Rows(CompactRows(cells, expansion), rng.integers(classes, size=rows))


@contextmanager
def first_release(case: Case) -> Iterator[Epoch]:
    """In a process of its own, which waits for its turn."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "bp", "benchmarks"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        np.save(Path(folder) / "x.npy", case.rows.x)
        np.save(Path(folder) / "y.npy", case.rows.y)
        command = [sys.executable, "-c", _ONE_EPOCH_FOR_EACH_LINE.format(case=case)]
        with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:

            def epoch() -> None:
                process.stdin.write(b"\n")
                assert process.stdout.readline() == b"True\n"

            yield epoch


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    header(["Shape", "Inputs", "JAX", "bp 0.1.0", "bp, dense", "bp, by lookup", "Against JAX", "Against 0.1.0"])
    gains = []
    for name, (bins, levels, classes) in SHAPES.items():
        rows = made_up(bins, levels, classes)
        expansion = rows.x.expansion
        compact, dense = (Case((expansion.width, *HIDDEN, classes), BATCH, UPDATES) for _ in range(2))
        vars(compact)["rows"] = rows
        vars(dense)["rows"] = Rows(Expander(expansion, "float32")(rows.x.cells), rows.y)
        with first_release(dense) as released:
            epochs = {"JAX": contenders.jax_epoch(dense), "0.1.0": released}
            epochs |= {"dense": contenders.ours(dense), "lookup": contenders.ours(compact)}
            times = [1e6 * seconds / UPDATES for seconds in medians(epochs, ROUNDS).values()]
        gains.append([times[0] / times[-1], times[1] / times[-1]])
        row(name, f"{expansion.width:,}", *times, *(f"{gain:.2f}x" for gain in gains[-1]))
    row("Geometric mean", *[""] * 5, *(f"{statistics.geometric_mean(each):.2f}x" for each in zip(*gains, strict=True)))


if __name__ == "__main__":
    main()
