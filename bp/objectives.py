"""An objective owns all that depends on the task: the target, the output, the loss, the scores and the baselines.

`y` is a target in the user's terms: class numbers (rows,), or numbers (rows, outputs). A model's `answers` are class
probabilities, or numbers in the target's own units. Members of a model are combined by a weighted mean of those.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bp import detection, exact, metrics
from bp.activations import OUTPUTS
from bp.arrays import HostArray
from bp.losses import LOSSES, NAMES, SMALLEST_PROBABILITY, Loss
from bp.targets import Target

Scores = dict[str, float]
_SMALLEST_PROBABILITY_OF_A_PICK = 1e-15


def choose_loss(loss: str, output: str, has_classes: bool) -> tuple[str, str]:
    """Settles `auto` in a loss and an output, and checks that they fit."""
    if loss == "auto":
        loss = "cross_entropy" if has_classes and output in ("auto", "softmax", "sigmoid") else "squared"
    if not (fitting := [each for name, each in LOSSES if name == loss]):
        raise ValueError(f"unknown loss {loss!r}: choose from {', '.join(NAMES)}")
    if output == "auto":
        preferred = ("identity", "softmax" if has_classes else "sigmoid", *fitting)
        output = next(each for each in preferred if each in fitting)
    if output not in fitting:
        raise ValueError(f"loss {loss} needs output {' or '.join(fitting)}, not {output}")
    if LOSSES[loss, output].takes_signs and not has_classes:
        raise ValueError(f"the {loss} loss needs classes, and the target is a number")
    return loss, output


@dataclass(frozen=True)
class Criterion:
    """What an ensemble's members are picked by."""

    # From a member's answers and y to all that `losses` needs of them. It can be averaged in place of the answers.
    condensed: Callable[[HostArray, HostArray], HostArray]
    losses: Callable[[HostArray, HostArray], HostArray]  # from such a mean, and y


@dataclass(frozen=True)
class Objective(ABC):
    target: Target
    loss_name: str
    output: str
    units: int  # of the last layer

    usual_loss: ClassVar[str]  # which is also that of the baselines
    ranking_scores: ClassVar[tuple[str, ...]]  # beside the loss. The first is for trials whose losses differ in kind
    linear_model: ClassVar[str]  # what its linear baseline is called

    @staticmethod
    def of(target: Target, loss: str = "auto", output: str = "auto", units: int | None = None) -> "Objective":
        loss, output = choose_loss(loss, output, bool(target.labels))
        if not target.labels:
            return Regression(target, loss, output, len(target.scale))
        one_unit_will_do = len(target.labels) == 2 and LOSSES[loss, output].is_for_classes and output != "softmax"
        return Classification(target, loss, output, units or (1 if one_unit_will_do else len(target.labels)))

    @property
    def loss(self) -> Loss:
        return LOSSES[self.loss_name, self.output]

    @property
    def scale_of_loss(self) -> tuple[object, ...]:
        """Two objectives' losses can be compared only if this is the same."""
        return self.loss_name, self.output, self.units, tuple(self.target.scale), self.target.log_shift

    def loss_and_delta(self, z: HostArray, wanted: HostArray) -> tuple[HostArray, HostArray]:
        """Each row's loss, and δL."""
        losses, delta = self.loss.formula(np, z, wanted)
        return losses.sum(axis=1), delta

    def outputs(self, z: HostArray) -> HostArray:
        """The output units' values. The same z gives the same bits on every processor."""
        if self.output != "softmax":
            return np.asarray(OUTPUTS[self.output].value(exact.PORTABLE, z))
        powers = exact.exp(np, z - z.max(axis=1, keepdims=True))
        return np.asarray(powers / exact.row_sums(powers))

    def criterion(self, metric: str, by_own_loss: bool) -> Criterion:
        """For an ensemble of trials that are ranked by `metric`."""
        if by_own_loss and metric == "valid_loss" and self.loss_name != self.usual_loss:
            return Criterion(lambda answers, y: answers, self.losses_of_answers)
        return self._usual_criterion(metric)

    def _losses_of_outputs(self, outputs: HostArray, wanted: HostArray) -> HostArray:
        with np.errstate(all="ignore"):
            losses, _ = (self.loss.of_outputs or self.loss.formula)(exact.PORTABLE, outputs, wanted)
        return exact.row_sums(losses)[:, 0]

    @abstractmethod
    def wanted_outputs(self, encoded: HostArray, dtype: str) -> HostArray:
        """What the output units should give for these encoded targets."""

    @abstractmethod
    def answers(self, z: HostArray) -> HostArray: ...

    @abstractmethod
    def predictions(self, answers: HostArray, z: HostArray | None = None) -> HostArray:
        """In the form of y. A single network has a z, which decides between classes without any rounding."""

    @abstractmethod
    def losses_of_answers(self, answers: HostArray, y: HostArray) -> HostArray:
        """Each row's, for a mean of networks."""

    @abstractmethod
    def scores(self, y: HostArray, predicted: HostArray, answers: HostArray, weights: HostArray | None) -> Scores:
        """Those that are taken after each epoch. A score that these rows leave undefined is left out."""

    def further_scores(
        self, y: HostArray, predicted: HostArray, answers: HostArray, weights: HostArray | None, positive: int | None
    ) -> Scores:
        """Those that only a finished model gets."""
        return {}

    @abstractmethod
    def constant(self, encoded: HostArray, weights: HostArray | None) -> HostArray:
        """The z of the baseline that gives one answer for all these rows."""

    @abstractmethod
    def _usual_criterion(self, metric: str) -> Criterion: ...


class Classification(Objective):
    usual_loss, linear_model = "cross_entropy", "Logistic regression"
    ranking_scores = ("accuracy", "auc", "average_precision", "f1", "balanced_accuracy")

    def wanted_outputs(self, encoded: HostArray, dtype: str) -> HostArray:
        is_on = encoded[:, None] == (np.arange(self.units) if self.units > 1 else 1)
        return np.asarray(np.where(is_on, 1, -1) if self.loss.takes_signs else is_on, dtype)

    def answers(self, z: HostArray) -> HostArray:
        """Outputs that are not probabilities are clipped and rescaled, so that each row sums to 1."""
        if self.loss.takes_signs:
            return np.asarray(self._likeliest(z)[:, None] == np.arange(max(2, self.units)), np.float64)
        if self.output == "softmax":
            return self.outputs(z)
        a = np.clip(self.outputs(z), SMALLEST_PROBABILITY, 1)
        return np.hstack([1 - a, a]) if self.units == 1 else a / exact.row_sums(a)

    def predictions(self, answers: HostArray, z: HostArray | None = None) -> HostArray:
        return np.asarray(answers.argmax(axis=1)) if z is None else self._likeliest(z)

    def _likeliest(self, z: HostArray) -> HostArray:
        """Every output rises with z."""
        if self.units > 1:
            return np.asarray(z.argmax(axis=1))
        if self.loss.takes_signs or self.output == "sigmoid":
            return np.asarray(z[:, 0] > 0, np.int64)
        return np.asarray(self.outputs(z)[:, 0] > 0.5, np.int64)

    def losses_of_answers(self, answers: HostArray, y: HostArray) -> HostArray:
        if self.loss_name == self.usual_loss:
            return _log_losses(_of_own_class(answers, y), SMALLEST_PROBABILITY)
        return self._losses_of_outputs(answers, np.eye(answers.shape[1])[y])

    def scores(self, y: HostArray, predicted: HostArray, answers: HostArray, weights: HostArray | None) -> Scores:
        return metrics.class_scores(y, predicted, answers, weights)

    def further_scores(
        self, y: HostArray, predicted: HostArray, answers: HostArray, weights: HostArray | None, positive: int | None
    ) -> Scores:
        return detection.scores(y, predicted, answers, positive, weights)

    def constant(self, encoded: HostArray, weights: HostArray | None) -> HostArray:
        return np.asarray(np.log(np.bincount(encoded, weights, len(self.target.labels)) + 1e-3))

    def _usual_criterion(self, metric: str) -> Criterion:
        return Criterion(_of_own_class, lambda mean, y: _log_losses(mean, _SMALLEST_PROBABILITY_OF_A_PICK))


def _of_own_class(probabilities: HostArray, y: HostArray) -> HostArray:
    return np.asarray(probabilities[np.arange(len(y)), y])


def _log_losses(probabilities: HostArray, smallest: float) -> HostArray:
    return np.asarray(-exact.log(np, np.maximum(probabilities, smallest)))


class Regression(Objective):
    usual_loss, linear_model = "squared", "Least squares"
    ranking_scores = ("rmse", "mae", "r2")

    def wanted_outputs(self, encoded: HostArray, dtype: str) -> HostArray:
        return np.ascontiguousarray(encoded, dtype)

    def answers(self, z: HostArray) -> HostArray:
        return self.target.decode(self.outputs(z))

    def predictions(self, answers: HostArray, z: HostArray | None = None) -> HostArray:
        return answers

    def losses_of_answers(self, answers: HostArray, y: HostArray) -> HostArray:
        return self._losses_of_outputs(self.target.encode(answers), self.target.encode(y))

    def scores(self, y: HostArray, predicted: HostArray, answers: HostArray, weights: HostArray | None) -> Scores:
        return metrics.regression_scores(y, predicted, weights)

    def constant(self, encoded: HostArray, weights: HostArray | None) -> HostArray:
        return np.asarray(np.average(encoded, axis=0, weights=weights))

    def _usual_criterion(self, metric: str) -> Criterion:
        target = self.target

        def errors(answers: HostArray, y: HostArray) -> HostArray:
            """The loss weighs logarithms, or several targets, otherwise than their own units do."""
            is_as_learnt = metric == "valid_loss" and (target.log_shift is not None or target.several)
            return np.asarray(target.encode(answers) - target.encode(y) if is_as_learnt else answers - y)

        return Criterion(errors, lambda mean, y: np.abs(mean) if metric == "valid_mae" else mean * mean)


RANKING_METRICS = [f"valid_{name}" for name in ("loss", *Classification.ranking_scores, *Regression.ranking_scores)]


def cost(metric: str, score: float) -> float:
    """The score, turned so that lower is better."""
    return -score if metric.removeprefix("valid_") in (*Classification.ranking_scores, "r2") else score
