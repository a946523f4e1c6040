"""Time and peak memory of `bp train` for one epoch of a linear model on a large CSV, beside pandas only reading it.

So bp's figure is nearly all reading, encoding and scoring. Each is of a whole process, once.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import running
from benchmarks.timing import header, row

LEAST_TRAINING = ["model.hidden=[]", "train.epochs=1", "data.folds=1"]
# (rows, columns of numbers, columns of categories), beside a target
TABLES = [(1_000_000, 49, 0), (1_000_000, 39, 10), (10_000, 4_999, 0)]


def write(path: Path, rows: int, numbers: int, categories: int) -> None:
    rng, words = np.random.default_rng(0), pa.array([f"kind {letter}" for letter in "abcdefgh"])
    for start in range(0, rows, step := min(rows, 50_000)):
        columns = {f"number {n}": rng.normal(0, 100, step).round(4) for n in range(numbers)}
        columns |= {f"category {n}": words.take(rng.integers(8, size=step)) for n in range(categories)}
        with path.open("ab") as file:
            options = pyarrow.csv.WriteOptions(include_header=not start)
            pyarrow.csv.write_csv(pa.table(columns | {"target": rng.integers(2, size=step)}), file, options)


def _by_pandas(path: Path) -> tuple[float, float]:
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", "import sys, pandas; pandas.read_csv(sys.argv[1])", path]) as process:
        peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1e6
    return time.perf_counter() - started, peak


def main() -> None:
    header(["Rows", "Numbers", "Categories", "`pandas.read_csv`", "`bp train`"])
    for shape in TABLES:
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder) / "table.csv", *shape)
            done = running.run(folder, "train", "--data", path, "--target", "target", *LEAST_TRAINING)
            both = _by_pandas(path), (done.seconds, done.peak_gigabytes)
        row(*(f"{each:,}" for each in shape), *(f"{seconds:.1f} s, {size:.2f} GB" for seconds, size in both))


if __name__ == "__main__":
    main()
