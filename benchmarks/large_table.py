"""Time and peak memory until a CSV of 50 columns is ready to train, beside pandas merely reading it."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.timing import header, row

_MEASURED = """
import resource, sys, time
started = time.perf_counter()
{}
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
"""
_OURS = """
from bp_pipelines.config.schema import Data
from bp_pipelines.data.loader import Loader
from bp_pipelines.reporting.data_summary import describe
data = Loader().prepare(Data(name="file", path=sys.argv[1], target="target"), "float32")
list(describe(data)), data.dataset()
"""
_PANDAS = "import pandas; pandas.read_csv(sys.argv[1])"


def write(path: Path, rows: int) -> None:
    rng, words = np.random.default_rng(0), pa.array([f"kind {letter}" for letter in "abcdefgh"])
    for start in range(0, rows, 50_000):
        columns = {f"number {n}": rng.normal(0, 100, 50_000).round(4) for n in range(39)}
        columns |= {f"category {n}": words.take(rng.integers(8, size=50_000)) for n in range(10)}
        with path.open("ab") as file:
            options = pyarrow.csv.WriteOptions(include_header=not start)
            pyarrow.csv.write_csv(pa.table(columns | {"target": rng.integers(2, size=50_000)}), file, options)


def main() -> None:
    header(["Rows", "bp, s", "bp, GB", "pandas.read_csv, s", "pandas, GB"])
    for rows in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder) / "table.csv", rows)
            runs = [
                subprocess.check_output([sys.executable, "-c", _MEASURED.format(job), path]) for job in (_OURS, _PANDAS)
            ]
        row(f"{rows:,}", *(f"{float(figure):.2f}" for run in runs for figure in run.split()))


if __name__ == "__main__":
    main()
