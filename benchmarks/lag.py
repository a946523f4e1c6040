"""Whether a search that lags keeps its lead on a random one: `python -m benchmarks.lag FOLDER TABLE...`.

FOLDER is as for benchmarks.tables. Each search tries 120 short trials of the default space. The last is a search of
2,000 trials in small: it lags by the same share of its budget.
A cell has the winner's out-of-fold loss and the ensemble's test loss, as shares of those of the random search.
"""

import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pandas as pd

from benchmarks.timing import header, row
from bp_pipelines.api import launching
from bp_pipelines.cluster.placement import open_executor
from bp_pipelines.config.request import Request
from bp_pipelines.config.schema import Sweep
from bp_pipelines.jobs.driver import work
from bp_pipelines.records.history import History
from bp_pipelines.records.job import JobOnDisk
from bp_pipelines.records.spec import Lag
from bp_pipelines.reporting.observer import Observer

TRIALS, LARGE = 120, 2000


def searched(path: Path, target: str, overrides: list[str], lag: Lag | None = None) -> History:
    spec, config = launching.new_spec(Request(overrides, str(path), target), "sweep")
    spec = spec.model_copy(update={"lag": lag or spec.lag})
    with tempfile.TemporaryDirectory() as outputs, closing(JobOnDisk.create(spec, config, Path(outputs))) as job:
        work(job, lambda demand: open_executor(config.cluster, demand, Observer().say), Observer())
    return job.history


def _losses(folder: Path, target: str, task: str, method: str, lag: Lag) -> list[float]:
    given = [f"data.task={task}", f"data.test_path={folder / 'test.csv'}", "train.updates=1000", "model.width=64"]
    history = searched(folder / "train.csv", target, [*given, f"sweep.trials={TRIALS}", f"sweep.method={method}"], lag)
    name = "rmse" if task == "regression" else "loss"
    assert history.best is not None and history.ensemble
    return [history.results[history.best].metrics[f"valid_{name}"], history.ensemble.metrics[f"test_{name}"]]


def main() -> None:
    folder, shares = Path(sys.argv[1]).absolute(), []
    tables = pd.read_csv(folder / "tables.csv", dtype=str, index_col="table")
    small, large = (Lag.of(Sweep(method="local", trials=trials)) for trials in (TRIALS, LARGE))
    lags = {"No lag": Lag(), "Its own lag": small}
    lags["That of a large search"] = large.model_copy(update={"least": large.least * TRIALS // LARGE})
    header(["Table", *lags])
    for table in sys.argv[2:]:
        facts = folder / table, tables.target[table], tables.task[table]
        random = _losses(*facts, "random", Lag())
        found = [_losses(*facts, "local", lag) for lag in lags.values()]
        shares.append([[ours / theirs for ours, theirs in zip(each, random, strict=True)] for each in found])
        row(table, *("{:.3f}, {:.3f}".format(*cell) for cell in shares[-1]))
    means = [map(statistics.geometric_mean, zip(*column, strict=True)) for column in zip(*shares, strict=True)]
    row("Geometric mean", *("{:.3f}, {:.3f}".format(*cell) for cell in means))


if __name__ == "__main__":
    main()
