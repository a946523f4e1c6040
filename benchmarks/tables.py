"""Test loss and seconds of `bp train`, `bp sweep`, CatBoost and HistGradientBoosting. Needs `pip install catboost`.

    python -m benchmarks.tables FOLDER [TABLE...]

FOLDER/tables.csv has the columns table, target and task (classification or regression), and each table has
FOLDER/TABLE/train.csv and test.csv. The loss is log-loss or RMSE. All run at their defaults on every core, with text
columns as categories. bp's seconds are its whole command's, with MLflow; the peers' are fitting and predicting alone.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, metrics

from benchmarks.timing import header, row

_MANY_CATEGORIES = 50  # columns. CatBoost's statistics of their combinations take minutes, so it one-hot encodes them


def catboost(x: pd.DataFrame, has_classes: bool) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    categories = list(x.select_dtypes("category"))
    options = {"one_hot_max_size": 255} if len(categories) > _MANY_CATEGORIES else {}
    kind = CatBoostClassifier if has_classes else CatBoostRegressor
    return kind(cat_features=categories, verbose=0, allow_writing_files=False, **options)


def hist_gradient_boosting(x: pd.DataFrame, has_classes: bool) -> Any:
    kind = ensemble.HistGradientBoostingClassifier if has_classes else ensemble.HistGradientBoostingRegressor
    return kind(
        categorical_features=[each.dtype == "category" and each.nunique() <= 255 for _, each in x.items()],
        random_state=0,
    )


def peer(make: Callable[[pd.DataFrame, bool], Any], folder: Path, target: str, task: str) -> float:
    train, test = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "test"))
    x = pd.concat([train, test]).drop(columns=target)
    x = x.assign(
        **{name: x[name].fillna("").astype("category") for name in x.select_dtypes(exclude=["number", "bool"])}
    )
    model = make(x, task == "classification")
    if make is hist_gradient_boosting:  # which takes a category with too many levels as its codes
        x = x.assign(**{name: x[name].cat.codes for name in x.select_dtypes("category")})
    model.fit(x[: len(train)], train[target])
    if task == "regression":
        return float(metrics.root_mean_squared_error(test[target], model.predict(x[len(train) :])))
    return float(metrics.log_loss(test[target], model.predict_proba(x[len(train) :]), labels=np.unique(train[target])))


def ours(command: str, folder: Path, target: str, task: str, *overrides: str) -> float:
    arguments = [
        "--data",
        folder / "train.csv",
        "--target",
        target,
        f"data.test_path={folder / 'test.csv'}",
        *overrides,
    ]
    with tempfile.TemporaryDirectory() as empty:
        program = [sys.executable, "-P", "-m", "bp_pipelines", command, *arguments, f"data.task={task}", "--json"]
        scores = json.loads(subprocess.run(program, cwd=empty, capture_output=True, check=True).stdout)["metrics"]
    return float(scores["test_rmse" if task == "regression" else "test_loss"])


CONTENDERS = {
    "CatBoost": partial(peer, catboost),
    "HistGradientBoosting": partial(peer, hist_gradient_boosting),
    "bp train": partial(ours, "train"),
    "bp sweep": partial(ours, "sweep"),
}


def main() -> None:
    folder, wanted = Path(sys.argv[1]).absolute(), sys.argv[2:]
    header(["Table", "Rows", *CONTENDERS])
    shares = []
    for table, target, task in pd.read_csv(folder / "tables.csv", dtype=str)[["table", "target", "task"]].to_numpy():
        if wanted and table not in wanted:
            continue
        losses, seconds = [], []
        for contender in CONTENDERS.values():
            started = time.perf_counter()
            losses.append(contender(folder / table, target, task))
            seconds.append(time.perf_counter() - started)
        shares.append([loss / losses[0] for loss in losses])
        shown = [f"{losses[0]:.5g}", *(f"{share:.3f}" for share in shares[-1][1:])]
        cells = (f"{text} ({each:.0f} s)" for text, each in zip(shown, seconds, strict=True))
        row(table, f"{len(pd.read_csv(folder / table / 'train.csv')):,}", *cells)
    row("Geometric mean", "", *(f"{statistics.geometric_mean(each):.3f}" for each in zip(*shares, strict=True)))
    row(
        "Ahead of CatBoost on",
        "",
        "",
        *(sum(share < 1 for share in each) for each in list(zip(*shares, strict=True))[1:]),
    )


if __name__ == "__main__":
    main()
