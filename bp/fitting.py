"""Fit and predict on arrays."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bp import prediction, weights
from bp.arrays import HostArray
from bp.formulas import Formula
from bp.losses import FOR_NUMBERS
from bp.network import Network, for_each_layer, is_like_relu
from bp.objectives import Objective, Scores
from bp.problem import Dataset, Plan, Rows, mean_rates
from bp.shards import default_shards
from bp.targets import Target
from bp.training import Progress, Trainer, divergence_message, initial_state

_MANY_CLASSES = 50


class DivergedError(ArithmeticError):
    """A loss or a weight stopped being finite."""


@dataclass(frozen=True)
class Model:
    network: Network
    objective: Objective
    parameters: HostArray
    labels: HostArray | None  # None for regression
    history: list[Scores]
    progress: Progress
    columns: list[Any] | None = None  # if it was fitted on a data frame

    @property
    def weights(self) -> dict[str, HostArray]:
        return self.network.named(self.parameters)

    @property
    def weights_sha256(self) -> str:
        return weights.sha256(self.parameters)

    def predict(self, x: ArrayLike) -> HostArray:
        """Labels, or numbers: (rows,) for one output and (rows, outputs) for several."""
        z = self._z(x)
        predicted = self.objective.predictions(self.objective.answers(z), z)
        if self.labels is not None:
            return np.asarray(self.labels[predicted])
        return predicted[:, 0] if predicted.shape[1] == 1 else predicted

    def predict_proba(self, x: ArrayLike) -> HostArray:
        """A column for each of `labels`."""
        if self.labels is None:
            raise ValueError("a regression has no class probabilities")
        return self.objective.answers(self._z(x))

    def _z(self, x: ArrayLike) -> HostArray:
        inputs = _inputs(_in_order(x, self.columns), self.network.inputs)
        return prediction.last_z(self.network, self.parameters, inputs)


def _in_order(x: Any, columns: list[Any] | None) -> Any:
    """A data frame's columns are matched by name, and any others are left out."""
    if columns is None or not hasattr(x, "columns") or list(x.columns) == columns:
        return x
    if absent := [str(name) for name in columns if name not in x.columns]:
        raise ValueError(f"x has no column {', '.join(absent[:8])}, which the model was fitted on")
    return x[columns]


def _labels(y: HostArray) -> HostArray | None:
    """None if `y` holds numbers to regress on."""
    if y.ndim != 1 or y.dtype.kind == "f":
        return None
    labels = np.unique(y)
    if len(labels) == 1:
        raise ValueError("y has only one class")
    if y.dtype.kind in "iu" and len(labels) > _MANY_CLASSES:
        advice = "If they are amounts, pass y.astype(float); if they are classes, y.astype(str) says so"
        warnings.warn(f"y's whole numbers are taken for {len(labels):,} classes. {advice}", stacklevel=3)
    return labels


def _inputs(x: ArrayLike, width: int | None = None) -> HostArray:
    array = np.asarray(x)
    if array.ndim != 2 or array.dtype.kind not in "biuf" or width not in (None, array.shape[1]):
        raise ValueError(f"x must be numbers shaped (rows, {width or 'inputs'}), not {array.dtype} {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError("x holds a value that is not finite")
    return array


def _row_weights(given: ArrayLike | None, rows: int) -> HostArray | None:
    if given is None:
        return None
    values = np.asarray(given, np.float64)
    if values.shape != (rows,) or not ((values >= 0) & (values <= 1e100)).all() or not values.any():
        raise ValueError(f"sample weights must be {rows} numbers from 0 to 1e100, and not all 0")
    return values


def _rows(labels: HostArray | None, x: HostArray, y: HostArray, sample_weight: ArrayLike | None = None) -> Rows:
    if len(x) != len(y) or not len(x):
        raise ValueError(f"x has {len(x)} rows and y has {len(y)}: they must be equal, and not 0")
    if labels is None and not np.isfinite(y).all():
        raise ValueError("y holds a value that is not finite")
    if labels is not None and not np.isin(y, labels).all():
        raise ValueError(f"validation labels {np.setdiff1d(y, labels)} are not among the training labels")
    encoded = y.reshape(len(y), -1).astype(np.float64) if labels is None else np.searchsorted(labels, y)
    return Rows(x, encoded, _row_weights(sample_weight, len(x)))


def fit(
    x: ArrayLike,
    y: ArrayLike,
    *,
    hidden: Sequence[int] = (64,),
    activation: str | Formula | Sequence[str | Formula] = "relu",
    output: str = "auto",
    loss: str | Formula = "auto",
    power: float | None = None,
    quantiles: Sequence[float] | None = None,
    dropout: float | Sequence[float] = 0.0,
    norm: str | None = None,
    residual: bool = False,
    linear_path: bool = False,
    column_scale: bool = False,
    sample_weight: ArrayLike | None = None,
    valid: tuple[ArrayLike, ...] | None = None,
    init_weights: Mapping[str, HostArray] | None = None,
    threads: int = 1,
    **training: Any,
) -> Model:
    """Trains a network. Floats or a 2-D `y` are numbers to regress on; any other `y` holds class labels.

    `valid` is (x, y) or (x, y, sample weights). `training` takes the fields of `bp.Plan`: `optimizer`, `epochs`,
    `batch_size`, `seed`, `patience` and so on. An activation, the loss and a schedule may each be a `bp.formula`.
    """
    columns = list(x.columns) if hasattr(x, "columns") else None
    x, y = _inputs(x), np.asarray(y)
    labels = None if loss in FOR_NUMBERS else _labels(y)
    train = _rows(labels, x, y, sample_weight)
    held_out = train[:0]
    if valid:
        held_out = _rows(labels, _inputs(_in_order(valid[0], columns), x.shape[1]), np.asarray(valid[1]), *valid[2:])

    target = Target.numbers(train.y.shape[1]) if labels is None else Target.classes(len(labels))
    objective = Objective.of(target, loss, output, power=power, quantiles=quantiles)
    if labels is None:
        is_unsuitable, wanted = objective.unsuitable(np.concatenate([train.y, held_out.y]))
        if is_unsuitable.any():
            raise ValueError(f"the {loss} loss needs a y {wanted}")
        objective = objective.starting_at(mean_rates(train.y, train.weights, None))
    network = Network.of(
        (x.shape[1], *hidden, objective.units), activation, dropout, norm, residual, linear_path, column_scale
    )
    activations = for_each_layer(activation, len(hidden), "activation") or [activation or "relu"]
    training.setdefault("init", "he" if is_like_relu(activations) else "glorot")
    training.setdefault("shards", default_shards(training.get("batch_size", Plan.batch_size)))
    plan = Plan(network, objective, **training)

    state = initial_state(plan, None if init_weights is None else weights.flatten(network, init_weights))
    trainer = Trainer(plan, Dataset(train, held_out), state, threads=threads)
    history = list(trainer.run())
    if trainer.progress.stopped_by == "diverged":
        raise DivergedError(divergence_message(plan, trainer.progress.epoch))
    return Model(network, objective, trainer.state().kept, labels, history, trainer.progress, columns)
