"""Seconds of each command and its Python call, beside CatBoost's: `python -m benchmarks.commands [ROWS...]`.

The table is made up, with 10 numbers, 4 categories and a price to predict, and no default was chosen on it. Each
contender runs once, on every core, after a first run has filled bp's cache and loaded its libraries.
It needs `pip install catboost onnx`.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir, suppress
from functools import partial
from typing import NamedTuple
from urllib.request import urlopen

import numpy as np
import pandas as pd

import bp_pipelines
from benchmarks import running
from benchmarks.timing import header, row
from tests.project import free_port, wait_for

ROWS = 200, 200_000
LEVELS = {"branch": 3, "colour": 8, "region": 40, "product": 400}
TABLE = "--data train.csv --target price"


class Task(NamedTuple):
    name: str
    command: str | Callable[[], object] | None  # what follows `bp`, or what runs it
    call: Callable[[], object] | None
    peer: Callable[[], object] | None = None


def made_up(rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 10)).round(3)
    codes = {name: rng.integers(count, size=rows) for name, count in LEVELS.items()}
    price = 3 * np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + np.abs(x[:, 3]) + sum(map(np.cos, codes.values()))
    x[rng.random(x.shape) < 0.02] = np.nan
    numbers = {f"measure_{place}": column for place, column in enumerate(x.T)}
    categories = {name: np.char.add(name[0], each.astype(str)) for name, each in codes.items()}
    return pd.DataFrame(numbers | categories | {"price": (price + rng.normal(size=rows)).round(2)})


def open_the_ui() -> None:
    def answers() -> bool:
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
            return True
        return False

    port, quiet = free_port(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*running.BP, "ui", "--port", str(port)], start_new_session=True, **quiet) as server:
        try:
            wait_for(answers)
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def tasks(train: pd.DataFrame, new: pd.DataFrame) -> Iterator[Task]:
    """In an order that lets `last` name the run or the sweep that each one needs."""
    from catboost import CatBoostRegressor, Pool

    def pool(frame: pd.DataFrame) -> Pool:
        return Pool(frame.drop(columns="price"), frame["price"], cat_features=list(LEVELS))

    api, peer = bp_pipelines, CatBoostRegressor(verbose=False, allow_writing_files=False)
    yield Task(
        "`BPRegressor.fit`",
        None,
        lambda: api.BPRegressor().fit(train.drop(columns="price"), train["price"]),
    )
    yield Task(
        "`train`",
        f"train {TABLE}",
        lambda: api.train(data=train, target="price", quiet=True),
        lambda: peer.fit(pool(train)),
    )
    predict = "predict last new.csv -o predictions.csv"
    yield Task("`predict`", predict, lambda: api.load_model().predict(new), lambda: peer.predict(pool(new)))
    yield Task("With an interval", f"{predict} --interval 0.9", lambda: api.load_model().predict(new, interval=0.9))
    yield Task(
        "With reasons",
        f"{predict} --reasons 3",
        lambda: api.load_model().predict(new, reasons=3),
        lambda: peer.get_feature_importance(pool(new), type="ShapValues"),
    )
    yield Task(
        "`evaluate`",
        "evaluate last new.csv",
        lambda: api.evaluate("last", new),
        lambda: peer.eval_metrics(pool(new), ["RMSE", "MAE", "R2"], eval_period=peer.tree_count_),
    )
    yield Task(
        "`explain`",
        "explain last new.csv",
        lambda: api.explain("last", new),
        lambda: peer.get_feature_importance(pool(new), type="LossFunctionChange"),
    )
    for kind in ("onnx", "zip", "safetensors"):
        yield Task(f"`export` as {kind}", f"export last -o a.{kind}", lambda kind=kind: api.export("last", f"b.{kind}"))
    yield Task(
        "`predict` from that bundle", predict.replace("last", "a.zip"), lambda: api.load_model("a.zip").predict(new)
    )
    yield Task("`reproduce`", "reproduce last", lambda: api.reproduce(quiet=True))
    yield Task("`sweep`", f"sweep {TABLE}", lambda: api.sweep(data=train, target="price", quiet=True))
    yield Task("`predict` by its ensemble", predict, lambda: api.load_model().predict(new))
    yield Task("`report`", "report last -o report.html", lambda: api.report())
    yield Task("`export` as zip", "export last -o c.zip", lambda: api.export("last", "d.zip"))
    yield Task(
        "`resume` for one more trial",
        "resume last sweep.trials=25",
        lambda: api.resume("last", "sweep.trials=26", quiet=True),
    )
    yield Task("`runs`", "runs", None)
    yield Task("`ui`, until it answers", open_the_ui, None)


def seconds(call: Callable[[], object] | None) -> str:
    if call is None:
        return ""
    started = time.perf_counter()
    call()
    return f"{time.perf_counter() - started:.2f}"


def as_a_call(command: str | Callable[[], object] | None) -> Callable[[], object] | None:
    return partial(running.run, ".", *command.split()) if isinstance(command, str) else command


def main() -> None:
    header(["Rows", "Task", "Command", "Python call", "CatBoost"])
    with tempfile.TemporaryDirectory() as folder, chdir(folder), warnings.catch_warnings(action="ignore"):
        bp_pipelines.load_model(bp_pipelines.train(data=made_up(100, seed=2), target="price", quiet=True))
        for rows in map(int, sys.argv[1:] or ROWS):
            train, new = made_up(rows, seed=0), made_up(rows, seed=1)
            train.to_csv("train.csv", index=False)
            new.to_csv("new.csv", index=False)
            for task in tasks(train, new):
                row(f"{rows:,}", task.name, *map(seconds, (as_a_call(task.command), task.call, task.peer)))


if __name__ == "__main__":
    main()
