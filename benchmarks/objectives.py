"""Test loss of `bp train` and CatBoost at their defaults, under the same loss. Needs `pip install catboost skrub`.

    python -m benchmarks.objectives LOSS:FOLDER:TARGET...

A FOLDER has train.csv and test.csv. CatBoost has no gamma loss, so it gets Tweedie's with a power of 1.99. Its target
is divided by the mean, since it starts from 1. Both are scored by scikit-learn.
"""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance

import bp_pipelines
from benchmarks.tables import file_of, for_catboost
from benchmarks.timing import header, row

LEVELS, POWERS = (0.05, 0.5, 0.95), {"poisson": 1, "tweedie": 1.5, "gamma": 2}
THEIR_NAMES = {
    "poisson": "Poisson",
    "tweedie": "Tweedie:variance_power=1.5",
    "gamma": "Tweedie:variance_power=1.99",
    "quantile": f"MultiQuantile:alpha={','.join(map(str, LEVELS))}",
}


def _score(loss: str, y: pd.Series, predicted: np.ndarray) -> float:
    if loss == "quantile":
        return float(np.mean([mean_pinball_loss(y, q, alpha=a) for q, a in zip(predicted.T, LEVELS, strict=True)]))
    return float(mean_tweedie_deviance(y, predicted.ravel(), power=POWERS[loss]))


def _catboost(loss: str, train: pd.DataFrame, test: pd.DataFrame, target: str) -> np.ndarray:
    from catboost import CatBoostRegressor

    columns, mean = pd.concat([train, test], ignore_index=True).drop(columns=target), abs(train[target].mean())
    x = pd.concat([for_catboost(column, len(train)) for _, column in columns.items()], axis=1)
    options = {"cat_features": list(x.select_dtypes("category")), "verbose": 0, "allow_writing_files": False}
    model = CatBoostRegressor(loss_function=THEIR_NAMES[loss], **options).fit(x[: len(train)], train[target] / mean)
    return np.asarray(model.predict(x[len(train) :]) * mean)


def _ours(loss: str, folder: Path, test: pd.DataFrame, target: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as empty, chdir(empty):
        keys = f"model.loss={loss}", "data.test_fraction=0"
        run = bp_pipelines.train(keys, data=file_of(folder, "train"), target=target, quiet=True)
        predicted = bp_pipelines.load_model(run).predict(test)
    return np.array(predicted.filter(like="quantile" if loss == "quantile" else "prediction"))


def main() -> None:
    header(["Loss", "Table", "Target", "CatBoost", "bp"])
    for loss, name, target in (each.split(":") for each in sys.argv[1:]):
        folder = Path(name).absolute()
        train, test = (pd.read_csv(file_of(folder, part)) for part in ("train", "test"))
        found = _catboost(loss, train, test, target), _ours(loss, folder, test, target)
        theirs, ours = (_score(loss, test[target], each) for each in found)
        row(loss, folder.name, target, f"{theirs:.4g}", f"{ours / theirs:.3f}")


if __name__ == "__main__":
    main()
