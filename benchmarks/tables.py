"""Test loss and seconds of `bp train`, `bp sweep` and CatBoost. Needs `pip install catboost skrub`.

    python -m benchmarks.tables FOLDER... [--only TABLE...] [--without CONTENDER...]

Each FOLDER is a suite. Its tables.csv has the columns table, target and task (classification or regression), and each
table has FOLDER/TABLE/train.csv and test.csv, which may be compressed. The loss is log-loss or RMSE. All run at their
defaults, and the seconds are processor time. bp's are its whole command's, with MLflow, on every core. CatBoost's are
encoding, fitting and predicting alone, on one thread. It gets categories as such, dates in parts, and text as the 30
numbers of skrub's StringEncoder.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
from sklearn import metrics
from threadpoolctl import threadpool_limits

from benchmarks.timing import header, row

# CatBoost's statistics of categories take minutes beyond these, so it is then told to one-hot encode.
_MANY_CATEGORIES, _MANY_CLASSES = 50, 4
_LEVELS_OF_TEXT = 100


class Outcome(NamedTuple):
    loss: float
    processor_seconds: float
    peak_gigabytes: float = 0.0  # of bp's largest process


def file_of(folder: Path, part: str) -> Path:
    return next(folder.glob(f"{part}.csv*"))


def for_catboost(column: pd.Series, training_rows: int) -> pd.DataFrame:
    from skrub import DatetimeEncoder, StringEncoder

    if pd.api.types.is_numeric_dtype(column):
        return column.to_frame()
    if column.dropna().str.match(r"\d{4}-\d\d-\d\d|\d\d/\d\d/\d{4}").all():
        return DatetimeEncoder(add_weekday=True).fit_transform(pd.to_datetime(column))
    column = column.fillna("")
    if column.nunique() > _LEVELS_OF_TEXT and column.drop_duplicates().str.contains(r"[ |]").mean() > 0.25:
        return StringEncoder(random_state=0).fit(column[:training_rows]).transform(column)
    return column.astype("category").to_frame()


def catboost(folder: Path, target: str, task: str) -> Outcome:
    from catboost import CatBoostClassifier, CatBoostRegressor

    train, test = (pd.read_csv(file_of(folder, part)) for part in ("train", "test"))
    started, columns = time.process_time(), pd.concat([train, test], ignore_index=True).drop(columns=target)
    with threadpool_limits(1):
        x = pd.concat([for_catboost(column, len(train)) for _, column in columns.items()], axis=1)
    categories, classes = list(x.select_dtypes("category")), np.unique(train[target])
    is_slow = len(categories) > _MANY_CATEGORIES or (task == "classification" and len(classes) > _MANY_CLASSES)
    options = {"cat_features": categories, "thread_count": 1} | ({"one_hot_max_size": 255} if is_slow else {})
    kind = CatBoostRegressor if task == "regression" else CatBoostClassifier
    model = kind(verbose=0, allow_writing_files=False, **options).fit(x[: len(train)], train[target])
    if task == "regression":
        loss = metrics.root_mean_squared_error(test[target], model.predict(x[len(train) :]))
    else:
        loss = metrics.log_loss(test[target], model.predict_proba(x[len(train) :]), labels=classes)
    return Outcome(float(loss), time.process_time() - started)


def _busy_seconds() -> float:
    """Of the whole machine, since Ray's workers are not the command's children."""
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system)


def ours(command: str, folder: Path, target: str, task: str, *overrides: str) -> Outcome:
    data = ["--data", file_of(folder, "train"), "--target", target, f"data.test_path={file_of(folder, 'test')}"]
    program = [sys.executable, "-P", "-m", "bp_pipelines", command, *data, *overrides, f"data.task={task}", "--json"]
    before = _busy_seconds()
    with (
        tempfile.TemporaryDirectory() as empty,
        subprocess.Popen(program, cwd=empty, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process,
    ):
        scores = json.load(process.stdout)["metrics"]
        peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1e6
    return Outcome(float(scores["test_rmse" if task == "regression" else "test_loss"]), _busy_seconds() - before, peak)


CONTENDERS = {"CatBoost": catboost, "bp train": partial(ours, "train"), "bp sweep": partial(ours, "sweep")}


def compare(folder: Path, wanted: list[str], contenders: list[str]) -> None:
    header(["Table", "Training rows", *contenders])
    outcomes = []
    for table, target, task in pd.read_csv(folder / "tables.csv", dtype=str)[["table", "target", "task"]].to_numpy():
        if wanted and table not in wanted:
            continue
        outcomes.append(found := [CONTENDERS[name](folder / table, target, task) for name in contenders])
        shown = [f"{found[0].loss:.5g}", *(f"{each.loss / found[0].loss:.3f}" for each in found[1:])]
        cells = (f"{text} ({each.processor_seconds:.0f} s)" for text, each in zip(shown, found, strict=True))
        row(table, f"{len(pd.read_csv(file_of(folder / table, 'train'))):,}", *cells)
    if outcomes:
        losses, seconds, peaks = np.array(outcomes).T
        shares = losses / losses[0]
        row("Geometric mean", "", *(f"{statistics.geometric_mean(each):.3f}" for each in shares))
        row(f"Ahead of {contenders[0]} on", "", "", *(shares[1:] < 1).sum(axis=1))
        row("Seconds in all", "", *(f"{each:,.0f}" for each in seconds.sum(axis=1)))
        row("Largest process", "", *(f"{each:.1f} GB" if each else "" for each in peaks.max(axis=1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--only", nargs="+", default=[])
    parser.add_argument("--without", nargs="+", default=[], choices=CONTENDERS)
    asked = parser.parse_args()
    for folder in asked.folders:
        compare(folder.absolute(), asked.only, [name for name in CONTENDERS if name not in asked.without])


if __name__ == "__main__":
    main()
