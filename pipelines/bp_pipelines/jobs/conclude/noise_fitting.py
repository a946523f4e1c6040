"""Learning where a regression's errors are large, from its errors on the rows that it was validated on.

The rows are cut into halves. Each trains a small network, by which the other half's errors are divided. So the
interval's size still comes from errors that nothing was fitted to. All of it has the same bits on every processor.
"""

import math
from dataclasses import replace

import numpy as np

from bp import exact, randomness
from bp.arrays import HostArray
from bp.network import Network
from bp.objectives import Objective
from bp.optimizers import Optimizer
from bp.problem import Dataset, Plan, Rows
from bp.targets import Target
from bp.training import Trainer, initial_state
from bp_pipelines.assessment.scoring import Outcomes
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.inference.decision import Residuals
from bp_pipelines.inference.encoder import Encoder, TableInputs
from bp_pipelines.inference.features import Category, Feature, Number
from bp_pipelines.inference.members import Member
from bp_pipelines.inference.noise import Noise
from bp_pipelines.inference.predictor import Predictor

_FEWEST_ROWS, _MOST_ROWS = 100, 40_000
_POWERS, _STRETCHES = (0.25, 0.5, 0.75, 1.0), (0.6, 0.8, 1.0, 1.2, 1.5)
_FLOOR, _SMALLEST_ERROR = 0.05, 0.01  # as shares of the mean target, and of the mean error
_CLEAR_GAIN = 2.5  # standard errors. Without it, the width stays even
_HIDDEN, _UPDATES, _MOST_EPOCHS = (32, 32), 1200, 100
_OPTIMIZER = Optimizer("adam", 0.005, weight_decay=0.1, schedule="cosine", l1=0.1)


def applies(data: Prepared) -> bool:
    is_wanted = data.splitter.defaults.intervals_follow_noise and not data.source.labels
    return is_wanted and data.count(data.validated) >= _FEWEST_ROWS


def _costs(errors: HostArray, logarithms: HostArray, weights: HostArray | None) -> HostArray:
    """Each row's negative log-likelihood under Laplace's law, if its scale is the best multiple of this one."""
    relative = errors * exact.exp(np, -logarithms)
    best = exact.column_means(relative, weights)
    return exact.row_sums(relative / best + logarithms + exact.log(np, best))[:, 0]


def _clearly_best(errors: HostArray, weights: HostArray | None, tried: dict[float, HostArray]) -> float:
    """Of the logarithms that are `tried`. It is 0 unless they do clearly better than an even scale."""
    even = _costs(errors, np.zeros_like(errors), weights)
    gains = {key: even - _costs(errors, each, weights) for key, each in tried.items()}
    best = max(gains, key=lambda key: exact.mean(gains[key], weights))
    mean = exact.mean(gains[best], weights)
    spread = math.sqrt(exact.mean((gains[best] - mean) ** 2, weights) / len(errors))
    return best if mean > _CLEAR_GAIN * spread else 0.0


def _small_encoder(data: Prepared) -> Encoder | None:
    """Without ramps, words and large categories, which a few noisy errors cannot support."""
    inputs, target = data.encoder.inputs, Target.numbers(len(data.encoder.target.scale))
    if not isinstance(inputs, TableInputs):
        return Encoder(inputs, target)

    def kept(features: list[Feature]) -> list[Feature]:
        numbers: list[Feature] = [replace(each, edges=[], centres=[]) for each in features if isinstance(each, Number)]
        return numbers + [each for each in features if isinstance(each, Category) and not each.is_bag]

    columns = [replace(each, features=found, usual=None) for each in inputs.columns if (found := kept(each.features))]
    return Encoder(replace(inputs, columns=columns), target) if columns else None


def _cross_fitted(encoder: Encoder, rows: Rows, halves: HostArray, engine: str) -> tuple[list[Member], HostArray]:
    """The two networks, and for each row the z of the one that did not learn from it. They begin as a constant."""
    inputs, target, members, z = encoder.inputs, encoder.target, [], np.zeros_like(rows.y)
    network = Network.of((inputs.width, *_HIDDEN, len(target.scale)), columns=inputs.input_columns)
    for half in (0, 1):
        train, valid = rows[np.flatnonzero(halves != half)], rows[np.flatnonzero(halves == half)]
        batch = 64 if len(train) < 4000 else 256
        epochs = min(_MOST_EPOCHS, math.ceil(_UPDATES * batch / len(train)))
        plan = Plan(network, Objective.of(target, "gamma"), _OPTIMIZER, half, engine, "by_column", epochs, batch)
        start = network.initial_weights(plan.init, plan.seed)
        network.by_block(start)[-1][0][...] = 0
        trainer = Trainer(
            replace(plan, patience=max(3, epochs // 4)), Dataset(train, valid), initial_state(plan, start)
        )
        list(trainer.run())
        z[halves == half] = trainer.validation().z
        members.append(Member(0.5, encoder, network, Objective.of(target), trainer.state().kept))
    return members, z


def with_noise(model: Predictor, validated: Outcomes, data: Prepared, engine: str) -> Predictor:
    """`validated` are its outcomes on all the validated rows. If their noise is even, it is returned as it is."""
    places = np.sort(randomness.permutation(0, "noise", len(validated.actual))[:_MOST_ROWS])
    outcomes, target, (file, rows) = validated.take(places), validated.target, data.locate(data.validated)
    predicted, weights, noise = outcomes.predicted, outcomes.weights, Noise()
    errors = np.abs(target.encode(outcomes.actual) - target.encode(predicted))
    if not (np.isfinite(errors).all() and errors.any(axis=0).all()):
        return model
    errors = errors / exact.column_means(errors) + _SMALLEST_ERROR
    if errors.shape[1] == 1 and data.source.main.y.min() >= 0 and (floor := _FLOOR * exact.mean(outcomes.actual)):
        tried = {power: Noise(power, floor).by_prediction(predicted) for power in _POWERS}
        noise = Noise(_clearly_best(errors, weights, tried), floor)
    logarithms = noise.by_prediction(predicted)
    errors = errors * exact.exp(np, -logarithms)
    halves = np.arange(len(places)) % 2 if data.split.halves is None else data.split.halves[places]
    if (encoder := _small_encoder(data)) and 0 < np.count_nonzero(halves) < len(halves):
        x = encoder.inputs.encode(file.x, "float32", rows[places])
        own_rows = Rows(x, errors / exact.column_means(errors, weights), weights)
        members, z = _cross_fitted(encoder, own_rows, halves, "numpy" if engine == "numpy" else "cpu")
        # Stopping early leaves the networks' differences too small, which a stretch makes up for.
        if np.isfinite(z).all() and (stretch := _clearly_best(errors, weights, {s: s * z for s in _STRETCHES})):
            members = [replace(each, weight=each.weight * stretch) for each in members]
            limits = stretch * float(z.min()), stretch * float(z.max())
            noise, logarithms = replace(noise, limits=limits, members=members), logarithms + stretch * z
    if not noise.power and not noise.members:
        return model
    found = Residuals.of(target, outcomes.actual, predicted, weights, exact.exp(np, logarithms))
    return replace(model, noise=noise, residuals=replace(model.residuals, levels=found.levels, sizes=found.sizes))
