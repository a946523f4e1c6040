"""Whether a search that lags is still better than a random one: `python -m benchmarks.lag FOLDER TABLE...`.

FOLDER is as for benchmarks.tables. Each search tries 120 short trials of the default space. One that lags is a search
of 2,000 trials in small: it lags by the same share of its budget. A cell has the winner's out-of-fold loss and the
ensemble's test loss, as shares of those of the random search with the same pruning.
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
from bp_pipelines.records.job import JobOnDisk
from bp_pipelines.records.spec import Lag
from bp_pipelines.reporting.observer import Observer

TRIALS, LARGE = 120, 2000
PRUNING = {"local": [], "tpe": ["sweep.halving=true"]}


def _losses(folder: Path, target: str, task: str, overrides: list[str], lag: Lag) -> list[float]:
    given = [f"data.task={task}", f"data.test_path={folder / 'test.csv'}", "train.updates=1500", *overrides]
    spec, config = launching.new_spec(
        Request([*given, f"sweep.trials={TRIALS}"], str(folder / "train.csv"), target), "sweep"
    )
    with (
        tempfile.TemporaryDirectory() as outputs,
        closing(JobOnDisk.create(spec.model_copy(update={"lag": lag}), config, Path(outputs))) as job,
    ):
        work(job, lambda demand: open_executor(config.cluster, demand, Observer().say), Observer())
    winner, ensemble, name = (
        job.history.winners_result(),
        job.history.ensemble,
        "rmse" if task == "regression" else "loss",
    )
    assert winner
    assert ensemble
    return [winner.metrics[f"valid_{name}"], ensemble.metrics[f"test_{name}"]]


def main() -> None:
    folder, shares = Path(sys.argv[1]).absolute(), []
    tables = pd.read_csv(folder / "tables.csv", dtype=str, index_col="table")
    header(["Table", *(f"{method}, {how}" for method in PRUNING for how in ("no lag", "lagging"))])
    for table in sys.argv[2:]:
        shares.append(cells := [])
        facts = folder / table, tables.target[table], tables.task[table]
        for method, pruning in PRUNING.items():
            random = _losses(*facts, ["sweep.method=random", *pruning], Lag())
            large = Lag.of(Sweep(method=method, trials=LARGE, halving=bool(pruning)))
            for lag in (Lag(), large.model_copy(update={"least": large.least * TRIALS // LARGE})):
                losses = _losses(*facts, [f"sweep.method={method}", *pruning], lag)
                cells.append([ours / theirs for ours, theirs in zip(losses, random, strict=True)])
        row(table, *("{:.3f}, {:.3f}".format(*cell) for cell in cells))
    means = [map(statistics.geometric_mean, zip(*column, strict=True)) for column in zip(*shares, strict=True)]
    row("Geometric mean", *("{:.3f}, {:.3f}".format(*cell) for cell in means))


if __name__ == "__main__":
    main()
