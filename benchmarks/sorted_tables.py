"""What a table loses if it merely happens to be sorted by some date, so that `bp train` splits it by time.

    python -m benchmarks.sorted_tables FOLDER [TABLE[:DATE_COLUMN]...]

FOLDER is as for benchmarks.tables. The training rows are sorted by the date column, or else by made-up dates that say
nothing. The test rows are from all dates. The peer is the same command with `data.split_by_time=null`.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tables import file_of, ours
from benchmarks.timing import header, row


def write_sorted(table: Path, column: str, folder: Path) -> None:
    rng = np.random.default_rng(0)
    for part in ("train", "test"):
        rows = pd.read_csv(file_of(table, part), dtype=str, keep_default_na=False)
        if column not in rows:
            rows[column] = (pd.Timestamp("2020") + pd.to_timedelta(rng.integers(1000, size=len(rows)), "D")).astype(str)
        rows.sort_values(column, key=pd.to_datetime, kind="stable").to_csv(folder / f"{part}.csv", index=False)


def main() -> None:
    source = Path(sys.argv[1]).absolute()
    tables = pd.read_csv(source / "tables.csv", dtype=str, index_col="table")
    header(["Table", "Sorted by", "Split at random", "Split by time"])
    shares = []
    for table, _, column in (each.partition(":") for each in sys.argv[2:] or tables.index):
        with tempfile.TemporaryDirectory() as folder:
            write_sorted(source / table, column or "made_up", Path(folder))
            run = "train", Path(folder), tables.target[table], tables.task[table]
            at_random, by_time = ours(*run, "data.split_by_time=null").loss, ours(*run).loss
        shares.append(by_time / at_random)
        row(table, column or "Made-up dates", f"{at_random:.5g}", f"{shares[-1]:.3f}")
    row("Geometric mean", "", "", f"{statistics.geometric_mean(shares):.3f}")


if __name__ == "__main__":
    main()
