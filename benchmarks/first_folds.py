"""What pruning after a trial's first folds costs a small table: `python -m benchmarks.first_folds FOLDER TABLE...`.

FOLDER is as for benchmarks.tables. A random search trains all five folds of 48 trials on a sample of each table. Then
waves of twelve are drawn from those, the folds are put in a random order, and each choice of rungs is played through.
A cell has how often the wave's best trial was pruned, and by how much the best that is left is worse, out of fold.
"""

import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.lag import searched
from benchmarks.timing import header, row

ROWS, RUNGS = (200, 600, 1800), ((1, 2), (2,), (2, 3), (3,))
SPACE = [
    "optimizer.lr=tag(log,interval(3e-4,3e-2))",
    "model.dropout=interval(0,0.5)",
    "model.depth=0,1,2",
    "model.width=32",
]
SPACE += [
    "optimizer.weight_decay=tag(log,interval(0.01,2))",
    "sweep.method=random",
    "sweep.trials=48",
    "train.updates=600",
]


def _losses(folder: Path, target: str, task: str, rows: int) -> np.ndarray:
    """By trial and fold."""
    with tempfile.TemporaryDirectory() as place:
        table = pd.read_csv(folder / "train.csv", dtype=str)
        table.sample(min(rows, len(table)), random_state=0).to_csv(path := Path(place) / "rows.csv", index=False)
        keys = [*SPACE, f"data.task={task}", "data.test_fraction=0", "sweep.halving=false", "sweep.ensemble=false"]
        results = searched(path, target, [*keys, "cluster.parallel_trials=1"]).results.values()
    return np.array([[fold.metrics["valid_loss"] for fold in each.folds] for each in results if each.metrics])


def _shortfalls(losses: np.ndarray, rungs: tuple[int, ...]) -> np.ndarray:
    rng, found = np.random.default_rng(0), []
    for _ in range(1000):
        left = wave = losses[rng.choice(len(losses), 12, replace=False)][:, rng.permutation(losses.shape[1])]
        for folds in rungs:
            left = left[np.argsort(left[:, :folds].mean(axis=1))[: math.ceil(len(left) / 3)]]
        found.append(left.mean(axis=1).min() / wave.mean(axis=1).min() - 1)
    return np.array(found)


def main() -> None:
    folder = Path(sys.argv[1]).absolute()
    tables = pd.read_csv(folder / "tables.csv", dtype=str, index_col="table")
    header(["Rows", *(f"After {' and '.join(map(str, each))}" for each in RUNGS)])
    for rows in ROWS:
        losses = [_losses(folder / name, tables.target[name], tables.task[name], rows) for name in sys.argv[2:]]
        found = [np.concatenate([_shortfalls(each, rungs) for each in losses]) for rungs in RUNGS]
        row(f"{rows:,}", *(f"{np.mean(each > 1e-12):.0%}, {each.mean():.2%}" for each in found))


if __name__ == "__main__":
    main()
