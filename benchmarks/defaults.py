"""bp's defaults against scikit-learn's, on the tables that ship with it. The defaults were not tuned on these.

Each figure is the mean over five 80/20 splits of the test log-loss, or of the RMSE for diabetes.
"""

import contextlib
import tempfile
import warnings

import numpy as np
from sklearn import datasets, ensemble, metrics, model_selection, neural_network, pipeline, preprocessing

import bp_pipelines
from benchmarks.timing import header, row


def scores(name: str, seed: int) -> list[float]:
    frame, numeric = getattr(datasets, f"load_{name}")(as_frame=True).frame, name == "diabetes"
    train, test = model_selection.train_test_split(
        frame, test_size=0.2, random_state=seed, stratify=None if numeric else frame.target
    )
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    ours = bp_pipelines.train("data.test_path=test.csv", data="train.csv", target="target", quiet=True).metrics
    mlp = neural_network.MLPRegressor if numeric else neural_network.MLPClassifier
    trees = ensemble.HistGradientBoostingRegressor if numeric else ensemble.HistGradientBoostingClassifier
    found, x = [], test.drop(columns="target")
    for peer in (pipeline.make_pipeline(preprocessing.StandardScaler(), mlp(random_state=0)), trees(random_state=0)):
        peer.fit(train.drop(columns="target"), train.target)
        found.append(
            metrics.root_mean_squared_error(test.target, peer.predict(x))
            if numeric
            else metrics.log_loss(test.target, peer.predict_proba(x))
        )
    return [*found, ours["test_rmse" if numeric else "test_loss"]]


def main() -> None:
    header(["Table", "scikit-learn MLP", "HistGradientBoosting", "bp"])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), warnings.catch_warnings(action="ignore"):
        for name in ("iris", "wine", "breast_cancer", "digits", "diabetes"):
            row(name, *(f"{mean:.3g}" for mean in np.mean([scores(name, seed) for seed in range(5)], axis=0)))


if __name__ == "__main__":
    main()
