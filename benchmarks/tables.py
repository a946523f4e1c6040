"""Test loss and seconds of `bp train`, `bp sweep` and CatBoost. Needs `pip install catboost skrub`.

    python -m benchmarks.tables FOLDER... [--only TABLE...] [--without CONTENDER...] [--sweep-of COMMIT]

Each FOLDER is a suite. Its tables.csv has the columns table, target and task (classification or regression), and each
table has FOLDER/TABLE/train.csv and test.csv, which may be compressed. The loss is log-loss or RMSE. All run at their
defaults. bp's seconds are its whole command's, with MLflow, on every core. CatBoost's are encoding, fitting and
predicting alone, on one thread. It gets categories as such, dates in parts, and text as the 30 numbers of skrub's
StringEncoder.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics
from threadpoolctl import threadpool_limits

from benchmarks import running
from benchmarks.timing import header, row

# CatBoost's statistics of categories take minutes beyond these, so it is then told to one-hot encode.
_MANY_CATEGORIES, _MANY_CLASSES = 50, 4
_LEVELS_OF_TEXT = 100


class Outcome(NamedTuple):
    loss: float
    seconds: float
    processor_seconds: float
    peak_gigabytes: float = 0.0  # of bp's largest process
    megabytes: float = 0.0  # that bp's store has grown to

    @property
    def costs(self) -> str:
        return f"{self.seconds:.0f} s" + (f", {self.megabytes:.0f} MB" if self.megabytes else "")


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
    seconds = time.process_time() - started
    return Outcome(float(loss), seconds, seconds)


def ours(
    command: str, folder: Path, target: str, task: str, *overrides: str, environment: running.Environment | None = None
) -> Outcome:
    data = ["--data", file_of(folder, "train"), "--target", target, f"data.test_path={file_of(folder, 'test')}"]
    with tempfile.TemporaryDirectory() as empty:
        done = running.run(empty, command, *data, *overrides, f"data.task={task}", "--json", environment=environment)
        megabytes = running.megabytes_under(empty)
    loss = done.json["metrics"]["test_rmse" if task == "regression" else "test_loss"]
    return Outcome(float(loss), done.seconds, done.processor_seconds, done.peak_gigabytes, megabytes)


Contender = Callable[[Path, str, str], Outcome]
CONTENDERS = {"CatBoost": catboost, "bp train": partial(ours, "train"), "bp sweep": partial(ours, "sweep")}


def compare(folder: Path, wanted: list[str], contenders: dict[str, Contender]) -> None:
    header(["Table", "Training rows", *contenders])
    outcomes = []
    for table, target, task in pd.read_csv(folder / "tables.csv", dtype=str)[["table", "target", "task"]].to_numpy():
        if wanted and table not in wanted:
            continue
        outcomes.append(found := [each(folder / table, target, task) for each in contenders.values()])
        shown = [f"{found[0].loss:.5g}", *(f"{each.loss / found[0].loss:.3f}" for each in found[1:])]
        cells = (
            f"{text} ({each.seconds:.0f} s, {each.megabytes:.0f} MB)" for text, each in zip(shown, found, strict=True)
        )
        row(
            table,
            f"{len(pd.read_csv(file_of(folder / table, 'train'))):,}",
            *(each.replace(", 0 MB", "") for each in cells),
        )
    if outcomes:
        losses, seconds, processor_seconds, peaks, megabytes = np.array(outcomes).T
        shares = losses / losses[0]
        row("Geometric mean", "", *(f"{statistics.geometric_mean(each):.3f}" for each in shares))
        row(f"Ahead of {next(iter(contenders))} on", "", "", *(shares[1:] < 1).sum(axis=1))
        for name, values in {
            "Seconds": seconds,
            "Processor seconds": processor_seconds,
            "MB": megabytes,
        }.items():
            row(f"{name} in all", "", *(f"{each:,.0f}" if each else "" for each in values.sum(axis=1)))
        row("Largest process", "", *(f"{each:.1f} GB" if each else "" for each in peaks.max(axis=1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--only", nargs="+", default=[])
    parser.add_argument("--without", nargs="+", default=[], choices=CONTENDERS)
    parser.add_argument("--sweep-of", metavar="COMMIT", help="also run that commit's sweep")
    asked = parser.parse_args()
    contenders: dict[str, Contender] = {name: each for name, each in CONTENDERS.items() if name not in asked.without}
    with running.earlier(asked.sweep_of) if asked.sweep_of else nullcontext() as environment:
        contenders |= (
            {f"bp sweep at {asked.sweep_of}": partial(ours, "sweep", environment=environment)} if environment else {}
        )
        for folder in asked.folders:
            compare(folder.absolute(), asked.only, contenders)


if __name__ == "__main__":
    main()
