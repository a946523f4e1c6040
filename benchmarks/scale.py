"""How busy the real scheduler keeps a simulated cluster: `python -m benchmarks.scale [SEARCH...]`."""

import sys
import tempfile
from pathlib import Path

from tests.simulation import carry_on, create
from tests.tables import customers
from tests.virtual_cluster import VirtualCluster

SMALL = ["train.epochs=9", "train.patience=null", "data.bins=0"]
SPACE = ["model.hidden=[4]", "optimizer.lr=tag(log,interval(1e-3,0.3))", "model.dropout=interval(0,0.5)"]
SEARCHES = {
    "default": SMALL,
    "no-lag": [*SMALL, "sweep.lag=0"],
    "tpe": [*SMALL, *SPACE, "sweep.rungs=[0.2,0.4]"],
    "no-folds": [*SMALL, *SPACE, "data.folds=1"],
}
TRIALS = 2000
CLUSTERS = [(1, False), (16, True), (256, False), (256, True), (1024, True)]  # workers, and whether nodes come and go


def main(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        customers(80)[["income", "visits", "churn"]].to_csv(path := Path(folder) / "rows.csv", index=False)
        for name in names or SEARCHES:
            outcomes = []
            for workers, come_and_go in CLUSTERS:
                job = create(Path(folder), *SEARCHES[name], f"sweep.trials={TRIALS}", data=str(path), target="churn")
                sweep = carry_on(job, cluster := VirtualCluster(workers, come_and_go))
                outcomes.append(([trial.fingerprint() for trial in sweep.trials], sweep.best.trial, sweep.ensemble))
                assert outcomes[-1] == outcomes[0]
                print(f"{name}: {workers} workers, {cluster.deaths} tasks lost, {cluster.busy:.1%} busy", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
