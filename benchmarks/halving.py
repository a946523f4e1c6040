"""What successive halving saves on Fashion-MNIST: the same random search, with pruning and without."""

import contextlib
import tempfile
import time

import bp_pipelines
from benchmarks.timing import header, row

SEARCH = [
    *("data=fashion_mnist", "sweep.method=random", "sweep.trials=27", "train.epochs=18", "model.width=64,128"),
    *("optimizer.lr=tag(log,interval(1e-4,1e-2))", "model.dropout=interval(0,0.5)"),
    "optimizer.weight_decay=tag(log,interval(0.01,1))",
]


def main() -> None:
    header(["sweep.halving", "Epochs", "Seconds", "Winner", "Its test accuracy"])
    for halving in ("true", "false"):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            started = time.perf_counter()
            sweep = bp_pipelines.sweep(SEARCH, f"sweep.halving={halving}", quiet=True)
        assert sweep.best
        epochs, accuracy = sum(trial.epochs for trial in sweep.trials), sweep.best.metrics["test_accuracy"]
        row(halving, epochs, time.perf_counter() - started, f"trial {sweep.best.trial}", f"{accuracy:.4f}")


if __name__ == "__main__":
    main()
