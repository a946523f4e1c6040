"""Objectives for a number that is not best told by its mean on an even scale: rates and amounts, and quantiles."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bp import exact
from bp.arrays import HostArray
from bp.formulas import Formula
from bp.objectives import Criterion, Regression, Scores
from bp.targets import LARGEST_EXPONENT

USUAL_POWER, USUAL_QUANTILES = 1.5, (0.05, 0.5, 0.95)


class Deviance(Regression):
    """The mean is exposure · exp(z), and the loss is half of Tweedie's deviance, in the target's own units."""

    @property
    def variance_power(self) -> float:
        return {"poisson": 1.0, "gamma": 2.0}.get(self.loss_name) or self.power or USUAL_POWER

    @cached_property
    def loss_parameters(self) -> HostArray:
        one, two = 1 - self.variance_power, 2 - self.variance_power
        return np.outer([one, two, 1 / one, 1 / two] if one and two else [], np.ones(self.units))

    @property
    def scale_of_loss(self) -> tuple[object, ...]:
        return "deviance", self.variance_power, self.units

    def unsuitable(self, y: HostArray) -> tuple[HostArray, str]:
        return (y <= 0, "above 0") if self.loss_name == "gamma" else (y < 0, "of 0 or more")

    def starting_at(self, means: HostArray) -> "Deviance":
        if not means.all():
            raise ValueError(f"the {self.loss_name} loss needs a target that is not 0 in every training row")
        return replace(self, start=tuple(exact.log(np, means).tolist()))

    def weights_of_exposure(self, exposure: HostArray) -> HostArray:
        """A row's loss is this many times that of its rate."""
        return np.asarray(exact.exp(np, (2 - self.variance_power) * exact.log(np, exposure)))

    def outputs(self, z: HostArray) -> HostArray:
        return np.asarray(exact.exp(np, np.minimum(z, LARGEST_EXPONENT)))

    def constant(self, encoded: HostArray, weights: HostArray | None) -> HostArray:
        return np.asarray(np.log(super().constant(encoded, weights)))

    def in_own_units(self, answers: HostArray, y: HostArray) -> tuple[str, HostArray]:
        return "loss", self.losses_of_answers(answers, y)

    def further_scores(
        self, y: HostArray, predicted: HostArray, answers: HostArray, weights: HostArray | None, positive: int | None
    ) -> Scores:
        deviance = 2 * exact.mean(self.losses_of_answers(answers, y), weights) / self.units
        return {"deviance": deviance, "total_ratio": exact.mean(answers, weights) / (exact.mean(y, weights) or np.nan)}


def with_the_median(quantiles: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(sorted({*quantiles, 0.5}))


class Quantiles(Regression):
    """It has an output for each level and for the median, which is the prediction. Its answers are those, sorted."""

    @property
    def levels(self) -> tuple[float, ...]:
        return with_the_median(self.quantiles)

    @property
    def further_outputs(self) -> dict[str, int]:
        return {f"quantile_{level!r}": self.levels.index(level) for level in self.quantiles}

    @cached_property
    def loss_parameters(self) -> HostArray:
        return np.array([self.levels])

    @property
    def scale_of_loss(self) -> tuple[object, ...]:
        return *super().scale_of_loss, self.levels

    def wanted_outputs(self, y: HostArray, dtype: str) -> HostArray:
        return np.repeat(super().wanted_outputs(y, dtype), self.units, axis=1)

    def answers(self, z: HostArray) -> HostArray:
        """Sorting never raises the loss, and a mean of sorted answers is sorted."""
        answers = super().answers(np.sort(z, axis=1))
        return np.maximum(answers, 0) if self.never_negative else answers

    def predictions(self, answers: HostArray, z: HostArray | None = None) -> HostArray:
        return answers[:, [self.levels.index(0.5)]]

    def by_formula(self, formula: Formula, answers: HostArray, y: HostArray, positive: int | None) -> HostArray:
        return super().by_formula(formula, self.predictions(answers), y, positive)

    def constant(self, encoded: HostArray, weights: HostArray | None) -> HostArray:
        return np.asarray(np.quantile(encoded[:, 0], self.levels, weights=weights, method="inverted_cdf"))

    def in_own_units(self, answers: HostArray, y: HostArray) -> tuple[str, HostArray]:
        """The mean over the levels that were asked for."""
        losses, _ = self.loss.formula(exact.PORTABLE, answers, y, *self.loss_parameters)
        return "pinball", exact.row_sums(losses[:, list(self.further_outputs.values())])[:, 0] / len(self.quantiles)

    def further_scores(
        self, y: HostArray, predicted: HostArray, answers: HostArray, weights: HostArray | None, positive: int | None
    ) -> Scores:
        covered = {
            name.replace("quantile", "coverage"): exact.mean(y[:, 0] <= answers[:, place], weights)
            for name, place in self.further_outputs.items()
        }
        return {"pinball": exact.mean(self.in_own_units(answers, y)[1], weights)} | covered

    def _usual_criterion(self, metric: str) -> Criterion:
        usual = super()._usual_criterion(metric)
        return replace(usual, condensed=lambda answers, y: usual.condensed(self.predictions(answers), y))
