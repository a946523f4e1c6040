"""What a model said of some labelled rows, and the scores that follow from it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bp import blas, detection, exact, prediction
from bp.arrays import HostArray
from bp.objectives import Objective, Scores
from bp.problem import with_exposure
from bp.targets import Target
from bp_pipelines.assessment.paired import RowScore
from bp_pipelines.data.source import Part
from bp_pipelines.inference.decision import Decision, Residuals
from bp_pipelines.inference.predictor import Predictor


def _finite(scores: Scores, prefix: str) -> Scores:
    return {prefix + name: value for name, value in scores.items() if math.isfinite(value)}


@dataclass(frozen=True)
class Outcomes:
    objective: Objective
    decision: Decision
    actual: HostArray
    weights: HostArray | None
    answers: HostArray  # class probabilities, or numbers in the target's units
    likeliest: HostArray  # each row's prediction, if there were no threshold
    losses: HostArray
    called: HostArray | None = None  # each row's class, by a threshold that other rows chose

    @property
    def target(self) -> Target:
        return self.objective.target

    @property
    def predicted(self) -> HostArray:
        return self.decision.classes(self.answers, self.likeliest) if self.called is None else self.called

    @property
    def loss_weights(self) -> HostArray | None:
        return self.decision.loss_weights(self.actual, self.weights)

    def loss(self) -> float:
        return exact.mean(self.losses, self.loss_weights)

    def scores(self, prefix: str = "") -> Scores:
        """A score that these rows leave undefined is left out."""
        rows = self.actual, self.predicted, self.answers, self.weights
        with np.errstate(all="ignore"):
            scores = {"loss": self.loss()} | self.objective.scores(*rows)
            scores |= self.objective.further_scores(*rows, self.decision.positive)
        return _finite(scores, prefix) | self.own_scores(prefix)

    def own_scores(self, prefix: str) -> Scores:
        """By the user's formulas."""
        rows, scores = (self.answers, self.actual, self.decision.positive), {}
        with np.errstate(all="ignore"):
            for formula in self.decision.metrics:
                scores[formula.name] = exact.mean(self.objective.by_formula(formula, *rows), self.weights)
        return _finite(scores, prefix)

    def common_score(self, other: Objective | None = None) -> tuple[str, RowScore]:
        """Log-loss or RMSE, which suit any model of this target, or else a score that the `other` has too."""
        is_alike = other and (other.loss_name, other.power, other.quantiles) == (
            self.objective.loss_name,
            self.objective.power,
            self.objective.quantiles,
        )
        if is_alike and (own := self.objective.in_own_units(self.answers, self.actual)):
            return own[0], RowScore.mean(own[1], self.weights)
        if self.target.labels:
            losses = Objective.of(self.target).losses_of_answers(self.answers, self.actual)
            return "loss", RowScore.mean(losses, self.weights)
        return "rmse", RowScore.mean(np.square(self.predicted - self.actual).mean(axis=1), self.weights).root()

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

    def residuals(self, every_target: HostArray) -> Residuals:
        if self.target.labels:
            return Residuals()
        found = Residuals.of(self.target, self.actual, self.predicted, self.weights)
        return found.with_bounds_at_zero(every_target, self.actual, self.predicted)


def of_z(
    objective: Objective, z: HostArray, rows: Part, decision: Decision, losses: HostArray | None = None
) -> Outcomes:
    """From one network's last layer. An engine's own `losses` are the same on every processor."""
    z = z.astype(np.float64, copy=False)
    if losses is None:
        with np.errstate(all="ignore"):
            wanted = objective.wanted_outputs(rows.y, "float64")
            losses, _ = objective.loss_and_delta(z, wanted)
    answers = objective.answers(z)
    return Outcomes(objective, decision, rows.y, rows.weights, answers, objective.predictions(answers, z), losses)


def of_answers(objective: Objective, answers: HostArray, rows: Part, decision: Decision) -> Outcomes:
    """From a mean of networks."""
    losses = objective.losses_of_answers(answers, rows.y)
    return Outcomes(objective, decision, rows.y, rows.weights, answers, objective.predictions(answers), losses)


def of_model(model: Predictor, rows: Part) -> Outcomes:
    first = model.members[0]
    with blas.one_thread():
        if len(model.members) > 1:
            return of_answers(model.objective, model.answers(rows.x)[0], rows, model.decision)
        z = prediction.last_z(first.network, first.parameters, first.encoder.inputs.encode(rows.x, first.dtype))
    return of_z(model.objective, with_exposure(z, first.encoder.inputs.exposure_of(rows.x)), rows, model.decision)
