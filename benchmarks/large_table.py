"""Time and peak memory to read and parse a CSV, and to make it ready to train, beside pandas reading it.

Each figure is the median of three fresh processes, taken in turns. Imports are left out of the times.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.timing import header, row

_MEASURED = """
import resource, sys, time, pandas
from bp_pipelines.config.schema import Data
from bp_pipelines.data.loader import Loader
from bp_pipelines.reporting.data_summary import describe
config, started = Data(name="file", path=sys.argv[1], target="target"), time.perf_counter()
{}
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
"""
_JOBS = {
    "pandas.read_csv": "pandas.read_csv(sys.argv[1])",
    "Read and parsed": "Loader().source(config)",
    "Ready to train": "data = Loader().prepare(config, 'float32'); list(describe(data)), data.dataset()",
}
# (rows, columns of numbers, columns of categories), beside a target
TABLES = [(1_000_000, 49, 0), (1_000_000, 39, 10), (10_000, 4_999, 0), (2_000, 4_999, 0)]


def write(path: Path, rows: int, numbers: int, categories: int) -> None:
    rng, words = np.random.default_rng(0), pa.array([f"kind {letter}" for letter in "abcdefgh"])
    for start in range(0, rows, step := min(rows, 50_000)):
        columns = {f"number {n}": rng.normal(0, 100, step).round(4) for n in range(numbers)}
        columns |= {f"category {n}": words.take(rng.integers(8, size=step)) for n in range(categories)}
        with path.open("ab") as file:
            options = pyarrow.csv.WriteOptions(include_header=not start)
            pyarrow.csv.write_csv(pa.table(columns | {"target": rng.integers(2, size=step)}), file, options)


def _measure(job: str, path: Path) -> list[float]:
    return list(map(float, subprocess.check_output([sys.executable, "-c", _MEASURED.format(job), path]).split()))


def main() -> None:
    header(["Rows, numbers, categories", *_JOBS])
    for shape in TABLES:
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder) / "table.csv", *shape)
            rounds = [[_measure(job, path) for job in _JOBS.values()] for _ in range(3)]
        medians = [[statistics.median(each) for each in zip(*job, strict=True)] for job in zip(*rounds, strict=True)]
        cells = (f"{seconds:.2f} s ({seconds / medians[0][0]:.1f}x), {size:.2f} GB" for seconds, size in medians)
        row(", ".join(f"{each:,}" for each in shape), *cells)


if __name__ == "__main__":
    main()
