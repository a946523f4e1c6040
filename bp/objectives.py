"""An objective owns all that depends on the task: the target, the output, the loss, the scores and the baselines.

`y` is a target in the user's terms: class numbers (rows,), or numbers (rows, outputs). A model's `answers` are class
probabilities, or numbers in the target's own units. Members of a model are combined by a weighted mean of those.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from bp import detection, exact, metrics
from bp.activations import OUTPUTS
from bp.arrays import HostArray
from bp.formula_losses import FormulaLoss, short_of_certain
from bp.formulas import LOSS, Formula, FormulaError
from bp.losses import DEVIANCES, LOSSES, NAMES, SMALLEST_PROBABILITY, Loss, through_softmax
from bp.targets import Target

Scores = dict[str, float]
_SMALLEST_PROBABILITY_OF_A_PICK = 1e-15


def _output_for_a_formula(formula: Formula, output: str, classes: int) -> str:
    formula.check_is(LOSS)
    if formula.is_stepwise:
        raise FormulaError(f"the formula {formula} has a slope of 0 everywhere, so it can be a metric but not a loss")
    fitting = ("sigmoid", "softmax") if classes else tuple(OUTPUTS)
    if output == "auto":
        return "softmax" if classes > 2 else "sigmoid" if classes else "identity"
    if output not in fitting:
        raise ValueError(f"loss {formula} needs output {' or '.join(fitting)}, not {output}")
    return output


def choose_loss(loss: str | Formula, output: str, classes: int) -> tuple[str, str]:
    """Settles `auto` in a loss and an output, and checks that they fit. Numbers have no classes."""
    if isinstance(loss, Formula):
        return loss.name, _output_for_a_formula(loss, output, classes)
    has_classes = classes > 0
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
    if LOSSES[loss, output].is_for_numbers and has_classes:
        raise ValueError(f"the {loss} loss needs a number, and the target has classes")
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
    formula: Formula | None = None  # if the loss is one of the user's
    positive: int = 1  # of two classes, the one that such a formula is about
    power: float | None = None  # of the tweedie loss
    quantiles: tuple[float, ...] = ()
    never_negative: bool = False  # whether no training row's target is, so that no quantile should be
    start: tuple[float, ...] = ()  # the last layer's biases, if they do not start at 0

    usual_loss: ClassVar[str]  # which is also that of the baselines
    ranking_scores: ClassVar[tuple[str, ...]]  # beside the loss. The first is for trials whose losses differ in kind
    linear_model: ClassVar[str]  # what its linear baseline is called

    @staticmethod
    def of(
        target: Target,
        loss: str | Formula = "auto",
        output: str = "auto",
        units: int | None = None,
        positive: int = 1,
        power: float | None = None,
        quantiles: Sequence[float] | None = None,
        never_negative: bool = False,
    ) -> "Objective":
        from bp.regressions import USUAL_QUANTILES, Deviance, Quantiles, with_the_median

        formula, classes = loss if isinstance(loss, Formula) else None, len(target.labels)
        name, output = choose_loss(loss, output, classes)
        if output == "exp":
            if power is not None and not 1 < power < 2:
                raise ValueError(f"the tweedie loss needs a power between 1 and 2, not {power}")
            return Deviance(target, name, output, len(target.scale), power=power)
        if name == "quantile" and not formula:
            levels = tuple(sorted(set(quantiles or USUAL_QUANTILES)))
            if len(target.scale) > 1 or not all(0 < level < 1 for level in levels):
                raise ValueError("the quantile loss needs one target, and levels between 0 and 1")
            return Quantiles(
                target, name, output, len(with_the_median(levels)), quantiles=levels, never_negative=never_negative
            )
        if not classes:
            return Regression(target, name, output, len(target.scale), formula)
        one_unit_will_do = classes == 2 and output != "softmax" and (formula or LOSSES[name, output].is_for_classes)
        units = units or (1 if one_unit_will_do else classes)
        return Classification(target, name, output, units, formula, positive if formula else 1)

    @property
    def formula_loss(self) -> FormulaLoss | None:
        is_for_classes, learns_logarithms = bool(self.target.labels), self.target.log_shift is not None
        return FormulaLoss(self.formula, self.output, is_for_classes, learns_logarithms) if self.formula else None

    @property
    def loss(self) -> Loss:
        own = self.formula_loss
        return Loss(own, own.of_outputs, nearest_score=self.loss_name) if own else LOSSES[self.loss_name, self.output]

    @cached_property
    def loss_parameters(self) -> HostArray:
        """Shaped (parameters, units)."""
        if not (own := self.formula_loss):
            return np.empty((0, self.units))
        if self.target.labels:
            return own.parameters_for_classes(len(self.target.labels), self.units, self.positive)
        return own.parameters_for_numbers(self.target)

    @property
    def scale_of_loss(self) -> tuple[object, ...]:
        """Two objectives' losses can be compared only if this is the same."""
        if self.formula:  # it is in the target's own units
            return self.formula.steps, self.positive
        return self.loss_name, self.output, self.units, tuple(self.target.scale), self.target.log_shift

    @property
    def further_outputs(self) -> dict[str, int]:
        """Those of a regression's answers that go beside its prediction, by their names."""
        return {}

    def unsuitable(self, y: HostArray) -> tuple[HostArray, str]:
        """Whether each target is one that the loss cannot take, and in words which it can."""
        return np.zeros(y.shape, bool), ""

    def starting_at(self, means: HostArray) -> "Objective":
        """For training rows whose targets have these means."""
        return self

    def weights_of_exposure(self, exposure: HostArray) -> HostArray:
        raise ValueError(f"an exposure needs the loss {', '.join(DEVIANCES)}")

    def in_own_units(self, answers: HostArray, y: HostArray) -> tuple[str, HostArray] | None:
        """The name and each row's value of a score that compares two models of this objective better than RMSE does."""
        return None

    def loss_and_delta(self, z: HostArray, wanted: HostArray) -> tuple[HostArray, HostArray]:
        """Each row's loss, and δL."""
        loss = self.loss
        formula = (
            partial(through_softmax, loss.formula) if self.output == "softmax" and loss.is_elementwise else loss.formula
        )
        losses, delta = formula(np, z, wanted, *self.loss_parameters.astype(z.dtype))
        return losses.sum(axis=1), delta

    def outputs(self, z: HostArray) -> HostArray:
        """The output units' values. The same z gives the same bits on every processor."""
        if self.output != "softmax":
            return np.asarray(OUTPUTS[self.output].value(exact.PORTABLE, z))
        z = np.asfortranarray(z)  # NumPy is slow along short rows
        powers = exact.exp(np, z - z.max(axis=1, keepdims=True))
        return np.ascontiguousarray(powers / exact.row_sums(powers))

    def criterion_of_formula(self, formula: Formula, positive: int | None) -> Criterion:
        return Criterion(lambda answers, y: answers, partial(self.by_formula, formula, positive=positive))

    def criterion(self, metric: str, by_own_loss: bool) -> Criterion:
        """For an ensemble of trials that are ranked by a built-in metric."""
        if by_own_loss and metric == "valid_loss" and self.loss_name != self.usual_loss:
            return Criterion(lambda answers, y: answers, self.losses_of_answers)
        return self._usual_criterion(metric)

    def losses_of_outputs(self, outputs: HostArray, wanted: HostArray) -> HostArray:
        """Each row's. The outputs are in the same terms as the wanted ones."""
        with np.errstate(all="ignore"):
            formula = self.loss.of_outputs or self.loss.formula
            losses, _ = formula(exact.PORTABLE, outputs, wanted, *self.loss_parameters)
        return exact.row_sums(losses)[:, 0]

    def losses_of_answers(self, answers: HostArray, y: HostArray) -> HostArray:
        """Each row's, for a mean of networks."""
        if self.formula:
            return self.by_formula(self.formula, answers, y, self.positive)
        return self._built_in_losses(answers, y)

    def by_formula(self, formula: Formula, answers: HostArray, y: HostArray, positive: int | None) -> HostArray:
        """Each row's value of a formula in `a` and `y`."""
        classes = len(self.target.labels)
        if classes:
            wanted = [1 if positive is None else positive] if classes == 2 else np.arange(classes)
            answers, y = short_of_certain(np, answers[:, wanted]), y[:, None] == wanted
        return exact.row_sums(formula(a=answers, y=y.astype(np.float64)))[:, 0]

    @abstractmethod
    def wanted_outputs(self, y: HostArray, dtype: str) -> HostArray:
        """What the loss sets each output unit beside."""

    @abstractmethod
    def answers(self, z: HostArray) -> HostArray: ...

    @abstractmethod
    def predictions(self, answers: HostArray, z: HostArray | None = None) -> HostArray:
        """In the form of y. A single network has a z, which decides between classes without any rounding."""

    @abstractmethod
    def _built_in_losses(self, answers: HostArray, y: HostArray) -> HostArray: ...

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

    def wanted_outputs(self, y: HostArray, dtype: str) -> HostArray:
        is_about_one_class = self.units == 1 or (self.formula and len(self.target.labels) == 2)
        is_on = y[:, None] == (np.full(self.units, self.positive) if is_about_one_class else np.arange(self.units))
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

    def _built_in_losses(self, answers: HostArray, y: HostArray) -> HostArray:
        if self.loss_name == self.usual_loss:
            return _log_losses(_of_own_class(answers, y), SMALLEST_PROBABILITY)
        return self.losses_of_outputs(answers, np.eye(answers.shape[1])[y])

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

    def wanted_outputs(self, y: HostArray, dtype: str) -> HostArray:
        return np.ascontiguousarray(y if self.formula else self.target.encode(y), dtype)

    def answers(self, z: HostArray) -> HostArray:
        return self.target.decode(self.outputs(z))

    def predictions(self, answers: HostArray, z: HostArray | None = None) -> HostArray:
        return answers

    def _built_in_losses(self, answers: HostArray, y: HostArray) -> HostArray:
        return self.losses_of_outputs(self.target.encode(answers), self.target.encode(y))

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
SCORES = (
    *(name.removeprefix("valid_") for name in RANKING_METRICS),
    "precision",
    "recall",
    "coverage",
    "interval_width",
)


def cost(metric: str, score: float) -> float:
    """The score, turned so that lower is better."""
    return -score if metric.removeprefix("valid_") in (*Classification.ranking_scores, "r2") else score
