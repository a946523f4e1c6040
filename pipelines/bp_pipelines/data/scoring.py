"""What a model said of some labelled rows, and the scores that follow from it."""

import math
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from bp import detection, exact, metrics, prediction
from bp.arrays import HostArray
from bp.losses import loss_and_delta
from bp.network import Network
from bp.training import Scores
from bp_pipelines.data.source import Part
from bp_pipelines.inference.decision import Decision, Residuals
from bp_pipelines.inference.encoder import Target
from bp_pipelines.inference.predictor import Predictor

_SMALLEST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class Outcomes:
    target: Target
    decision: Decision
    actual: HostArray
    weights: HostArray | None
    answers: HostArray  # class probabilities, or numbers in the target's units
    likeliest: HostArray  # each row's class, if there are classes
    losses: HostArray
    called: HostArray | None = None  # each row's class, by a threshold that other rows chose

    @property
    def predicted(self) -> HostArray:
        if self.called is not None:
            return self.called
        return self.decision.classes(self.answers, self.likeliest) if self.target.labels else self.answers

    @property
    def loss_weights(self) -> HostArray | None:
        return self.decision.loss_weights(self.actual, self.weights)

    def loss(self) -> float:
        return exact.mean(self.losses, self.loss_weights)

    def scores(self, prefix: str = "") -> Scores:
        """A score that these rows leave undefined is left out."""
        with np.errstate(all="ignore"):
            scores = {"loss": self.loss()}
            if self.target.labels:
                rows = self.actual, self.predicted, self.answers
                scores |= metrics.class_scores(*rows, self.weights)
                scores |= detection.scores(*rows, self.decision.positive, self.weights)
            else:
                scores |= metrics.regression_scores(self.actual, self.answers, self.weights)
        return {prefix + name: value for name, value in scores.items() if math.isfinite(value)}

    def thresholds(self, label: int) -> detection.Thresholds:
        return detection.Thresholds.of(self.answers[:, label], self.actual == label, self.weights)

    def take(self, rows: HostArray) -> "Outcomes":
        arrays = {name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def with_threshold(self, given: float | str | None, halves: HostArray | None = None) -> "Outcomes":
        """It is a probability, or the name of the score that it is to be best for on these rows.

        Given `halves`, each half of the rows is scored at the threshold that is best on the other, if each has both
        classes.
        """
        if not isinstance(given, str):
            return replace(self, decision=replace(self.decision, threshold=given))
        chosen = self.with_threshold(self.thresholds(self.decision.positive or 0).best(given))
        if halves is None or any(len(np.unique(self.actual[halves == half])) < 2 for half in (0, 1)):
            return chosen
        by_first, by_second = (self.take(halves == half).with_threshold(given).decision for half in (0, 1))
        classes = [each.classes(self.answers, self.likeliest) for each in (by_second, by_first)]
        return replace(chosen, called=np.where(halves == 0, *classes))

    def residuals(self) -> Residuals:
        return Residuals() if self.target.labels else Residuals.of(self.target, self.actual, self.answers, self.weights)


def _losses(network: Network, z: HostArray, encoded: HostArray) -> HostArray:
    with np.errstate(all="ignore"):
        return np.asarray(loss_and_delta(np, network.loss, network.output, z, network.targets(encoded, "float64"))[0])


def answers_of(network: Network, z: HostArray, target: Target) -> HostArray:
    return prediction.probabilities(network, z) if target.labels else target.decode(prediction.outputs(network, z))


def of_z(
    network: Network, z: HostArray, rows: Part, target: Target, decision: Decision, losses: HostArray | None = None
) -> Outcomes:
    """From one network's last layer. An engine's own `losses` are the same on every processor."""
    z = z.astype(np.float64, copy=False)
    losses = _losses(network, z, target.encode(rows.y)) if losses is None else losses
    answers, likeliest = answers_of(network, z, target), prediction.classes(network, z)
    return Outcomes(target, decision, rows.y, rows.weights, answers, likeliest, losses)


def of_answers(like: Network, answers: HostArray, rows: Part, target: Target, decision: Decision) -> Outcomes:
    """From a mean of networks' probabilities or numbers. Its loss is the nearest there is to that of `like`."""
    if target.labels and like.loss == "cross_entropy":
        losses = -exact.log(np, np.maximum(answers[np.arange(len(answers)), rows.y], _SMALLEST_PROBABILITY))
    elif like.loss == "cross_entropy":  # of a target from 0 to 1
        said, y = target.encode(answers), target.encode(rows.y)
        logs = [exact.log(np, np.maximum(each, _SMALLEST_PROBABILITY)) for each in (said, 1 - said)]
        losses = -exact.row_sums(y * logs[0] + (1 - y) * logs[1])[:, 0]
    else:
        network = Network((1, answers.shape[1]), output="identity", loss="huber" if like.loss == "huber" else "squared")
        losses = _losses(network, target.encode(answers), target.encode(rows.y))
    return Outcomes(target, decision, rows.y, rows.weights, answers, answers.argmax(axis=1), losses)


def of_model(model: Predictor, rows: Part) -> Outcomes:
    first = model.members[0]
    with threadpool_limits(1, "blas"):
        if len(model.members) > 1:
            return of_answers(first.network, model.answers(rows.x)[0], rows, model.target, model.decision)
        z = prediction.last_z(first.network, first.parameters, first.encoder.inputs.encode(rows.x, first.dtype))
    return of_z(first.network, z, rows, model.target, model.decision)
