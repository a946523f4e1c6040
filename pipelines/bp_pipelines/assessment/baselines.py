"""A constant and a linear model, which are scored on the same rows as a result and set beside it."""

from dataclasses import dataclass, replace

import numpy as np
from safetensors.numpy import load, save

import bp
from bp import prediction
from bp.arrays import HostArray
from bp.engines.compiled import library
from bp.losses import FOR_NUMBERS
from bp.objectives import Objective, Scores
from bp.problem import Dataset, Rows, learnt_in_fold, with_exposure
from bp.tables import Densifier, as_compact
from bp.targets import Target
from bp.training import Trainer, initial_state
from bp_pipelines.assessment import scoring
from bp_pipelines.assessment.scoring import Outcomes
from bp_pipelines.config.schema import Architecture
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.source import Part
from bp_pipelines.inference.decision import Decision
from bp_pipelines.inference.encoder import Encoder

FILE_NAME = "baselines.safetensors"  # among a winner's artifacts
_MOST_ROWS, _MOST_CELLS = 30_000, 10_000_000  # the linear model learns from a sample of a larger table
_WIDEST_SOLVED = 1000  # a regression with more inputs is trained by descent, as one on classes is
_PENALTIES = 10.0 ** np.arange(-6, 4)
_UPDATES = 600


def _least_squares(train: Rows, target: Target) -> HostArray:
    """With the ridge penalty that generalised cross-validation prefers, which is next to none on a long table."""
    table, rows = as_compact(train.x), len(train)
    x = Densifier(table.expansion, "float64")(table)
    weights = np.ones(rows) if train.weights is None else train.weights / train.weights.mean()
    y = target.encode(train.y)
    x_mean, y_mean = (np.average(each, axis=0, weights=weights) for each in (x, y))
    x, y = (x - x_mean) * np.sqrt(weights)[:, None], (y - y_mean) * np.sqrt(weights)[:, None]
    spreads, directions = np.linalg.eigh(x.T @ x)
    spreads, along = np.maximum(spreads, 0), directions.T @ (x.T @ y)

    def estimated_error(penalty: float) -> float:
        explained = (along**2).sum(axis=1) * (spreads + 2 * penalty) / (spreads + penalty) ** 2
        free_rows = rows - 1 - (spreads / (spreads + penalty)).sum()
        return float(((y**2).sum() - explained.sum()) / free_rows**2) if free_rows >= 1 else np.inf

    w = (directions @ (along / (spreads + min(_PENALTIES[::-1], key=estimated_error))[:, None])).T
    return np.concatenate([w.ravel(), y_mean - w @ x_mean])


def _by_descent(network: bp.Network, objective: Objective, train: Rows, start: HostArray) -> HostArray:
    optimizer = bp.Optimizer(lr=0.03, l2=1 / len(train), schedule="cosine")
    epochs = -(-_UPDATES * min(256, len(train)) // len(train))
    engine = "cpu" if library.is_compiled("float32") else "numpy"  # a baseline is not worth a compilation
    plan = bp.Plan(network, objective, optimizer, engine=engine, epochs=epochs, batch_size=256)
    trainer = Trainer(plan, Dataset(train, train[:0]), initial_state(plan, start))
    list(trainer.run())
    return trainer.state().kept.astype(np.float64)


@dataclass(frozen=True)
class Baselines:
    """Each is a network without hidden layers, on numbers that are standardised and categories that are one-hot."""

    encoder: Encoder
    objective: Objective
    parameters: dict[str, HostArray]

    @staticmethod
    def beside(encoder: Encoder, model: Architecture) -> "Baselines":
        """As yet without parameters, for a run with this encoder and this settled config."""
        loss = model.loss if model.loss in FOR_NUMBERS else "auto"
        objective = Objective.of(encoder.target, loss, power=model.power, quantiles=model.quantiles)
        return Baselines(replace(encoder, inputs=encoder.inputs.linear()), objective, {})

    def loaded(self, content: bytes) -> "Baselines":
        return replace(self, parameters=dict(sorted(load(content).items())))

    def save(self) -> bytes:
        return save(self.parameters)

    @property
    def network(self) -> bp.Network:
        return bp.Network.of((self.encoder.inputs.width, self.objective.units))

    def last_z(self, rows: Part) -> dict[str, HostArray]:
        x, exposure = self.encoder.inputs.encode(rows.x, "float64"), self.encoder.inputs.exposure_of(rows.x)
        z = {name: prediction.last_z(self.network, each, x) for name, each in self.parameters.items()}
        return {name: with_exposure(each, exposure) for name, each in z.items()}

    def outcomes(self, z: dict[str, HostArray], rows: Part, decision: Decision) -> dict[str, Outcomes]:
        return {name: scoring.of_z(self.objective, each, rows, decision) for name, each in z.items()}


def _fit(empty: Baselines, data: Prepared, rows: Part, decision: Decision) -> Baselines:
    inputs, objective, network = empty.encoder.inputs, empty.objective, empty.network
    is_solved = objective.loss_name == "squared" and inputs.width <= _WIDEST_SOLVED
    most_rows = max(2000, min(_MOST_ROWS, _MOST_CELLS // (inputs.width if is_solved else data.cells)))
    whole = Rows(rows.y, rows.y, decision.loss_weights(rows.y, rows.weights), exposure=inputs.exposure_of(rows.x))
    whole = whole.as_rates(objective)
    sample = np.arange(len(whole))[:: len(whole) // most_rows + 1]
    table = as_compact(inputs.encode(rows.x, "float64", sample))
    plain = table.expansion.plain
    cells, centre, spread = table.cells, np.zeros(len(plain)), np.ones(len(plain))
    if data.config.scale == "none":
        centre, spread = cells[:, : len(plain)].mean(axis=0), cells[:, : len(plain)].std(axis=0)
        spread[spread == 0] = 1
        cells[:, : len(plain)] = (cells[:, : len(plain)] - centre) / spread
    constant, weights = np.zeros(network.size), None if whole.weights is None else whole.weights / whole.weights.mean()
    network.named(constant)["b1"][...] = objective.constant(objective.target.encode(whole.y), weights)
    train = replace(whole[sample], x=cells if table.expansion.is_all_plain else table)
    linear = _least_squares(train, objective.target) if is_solved else _by_descent(network, objective, train, constant)
    ((w, b),) = network.by_block(linear)
    w[:, plain] /= spread
    b -= w[:, plain] @ centre
    found = {"constant": constant, "linear": linear}
    return replace(empty, parameters={name: each for name, each in found.items() if np.isfinite(each).all()})


def fit(data: Prepared, model: Architecture, decision: Decision) -> Baselines:
    with np.errstate(all="ignore"):  # a linear model that diverges is left out
        return _fit(Baselines.beside(data.encoder, model), data, data.sample("train", 2 * _MOST_ROWS), decision)


def _out_of_fold(fitted: Baselines, data: Prepared, decision: Decision) -> dict[str, HostArray]:
    assert data.folds is not None
    rows, z = data.whole("train"), {}
    for name in fitted.parameters:
        z[name] = np.full((data.count("folds"), fitted.network.outputs), np.nan)
    for fold in range(int(data.config.folds)):
        learnt = rows.take(np.flatnonzero(learnt_in_fold(data.folds, fold, data.rolls)))
        found = _fit(fitted, data, learnt, decision).last_z(rows.take(np.flatnonzero(data.folds == fold)))
        for name in found.keys() & z.keys():
            z[name][data.validated_folds == fold] = found[name]
    return {name: each for name, each in z.items() if np.isfinite(each).all()}


def scores(fitted: Baselines, data: Prepared, part: str, decision: Decision) -> dict[str, Scores]:
    """On the test rows, the validation rows or out of fold."""
    rows, prefix = data.whole(part), "test_" if part == "test" else "valid_"
    with np.errstate(all="ignore"):
        z = _out_of_fold(fitted, data, decision) if part == "folds" else fitted.last_z(rows)
        return {name: each.scores(prefix) for name, each in fitted.outcomes(z, rows, decision).items()}
