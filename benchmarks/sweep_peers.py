"""The same sweep in two other stacks, each as a whole command: `python -m benchmarks.sweep_peers tune|joblib`."""

import itertools
import sys
from pathlib import Path
from typing import Any

import bp_pipelines  # noqa: F401  (for its switches, which keep Ray and MLflow from calling out)

GRID: dict[str, list[Any]] = {
    "lr": [0.0003, 0.001, 0.003, 0.01],
    "hidden": [(32,), (64,), (64, 32), (128, 64)],
    "activation": ["relu", "tanh"],
}
EPOCHS, BATCH = 50, 32


def _digits() -> Any:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    x, y = load_digits(return_X_y=True)
    return train_test_split((x / 16).astype("float32"), y, train_size=1257, test_size=270, random_state=0, stratify=y)


def _fit_with_scikit_learn(point: dict[str, Any], x: Any, y: Any) -> list[float]:
    import warnings

    from sklearn.neural_network import MLPClassifier

    sizes = {"batch_size": BATCH, "max_iter": EPOCHS, "n_iter_no_change": EPOCHS}
    model = MLPClassifier(point["hidden"], activation=point["activation"], learning_rate_init=point["lr"], **sizes)
    with warnings.catch_warnings(action="ignore"):
        return list(model.fit(x, y).loss_curve_)


def with_joblib() -> None:
    """It logs only the params and the training curve, each trial's in one batch while the others train."""
    from joblib import Parallel, delayed
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    x, _, y, _ = _digits()
    points = [dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())]
    curves = Parallel(n_jobs=2, return_as="generator")(delayed(_fit_with_scikit_learn)(point, x, y) for point in points)
    client = MlflowClient("sqlite:///mlflow.db")
    for point, curve in zip(points, curves, strict=True):
        run_id = client.create_run("0").info.run_id
        metrics = [Metric("train_loss", loss, 0, epoch) for epoch, loss in enumerate(curve, 1)]
        client.log_batch(run_id, metrics, [Param(key, str(value)) for key, value in point.items()])
        client.set_terminated(run_id)


def _fit_with_pytorch(point: dict[str, Any], data: Any) -> None:
    import torch
    from ray import tune

    torch.set_num_threads(1)
    x, valid_x, y, valid_y = map(torch.from_numpy, data)
    unit = torch.nn.ReLU if point["activation"] == "relu" else torch.nn.Tanh
    stack = [
        part for shape in itertools.pairwise((64, *point["hidden"], 10)) for part in (torch.nn.Linear(*shape), unit())
    ]
    model, loss = torch.nn.Sequential(*stack[:-1]), torch.nn.functional.cross_entropy
    optimizer = torch.optim.Adam(model.parameters(), point["lr"], fused=True)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            loss(model(x[rows]), y[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            tune.report({"valid_loss": loss(model(valid_x), valid_y).item()})


def with_tune() -> None:
    import ray
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    ray.init("local", num_cpus=2, include_dashboard=False)
    logger = MLflowLoggerCallback(f"sqlite:///{Path.cwd()}/mlflow.db", experiment_name="tune")
    results = tune.Tuner(
        tune.with_parameters(_fit_with_pytorch, data=_digits()),
        param_space={key: tune.grid_search(values) for key, values in GRID.items()},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(Path.cwd()), callbacks=[logger], verbose=0),
    ).fit()
    assert not results.errors


if __name__ == "__main__":
    {"tune": with_tune, "joblib": with_joblib}[sys.argv[1]]()
