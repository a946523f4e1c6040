"""What a model's answers are turned into: a class by a threshold, or an interval around a number."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bp.arrays import HostArray
from bp.formulas import Formula
from bp.problem import loss_weights
from bp.targets import Target
from bp_pipelines.errors import InputError
from bp_pipelines.inference.columns import Columns, Levels
from bp_pipelines.inference.encoder import TableInputs

_LEVELS = sorted([number / 100 for number in range(1, 100)] + [0.975, 0.995, 0.998, 0.999])
_OFTEN, _MOST_BANDS, _ANY_PREDICTION = 0.1, 20, 1e300


@dataclass(frozen=True)
class Decision:
    """How answers are turned into classes, and how they are scored."""

    positive: int | None = None  # of two classes, the one that is looked for
    threshold: float | None = None  # its probability from which it is predicted
    class_weights: list[float] | None = None  # in the loss
    metrics: tuple[Formula, ...] = ()  # the user's own

    def loss_weights(self, y: HostArray, own_weights: HostArray | None) -> HostArray | None:
        return loss_weights(y, own_weights, None if self.class_weights is None else np.array(self.class_weights))

    def classes(self, probabilities: HostArray, likeliest: HostArray) -> HostArray:
        if self.positive is None or self.threshold is None:
            return likeliest
        return np.where(probabilities[:, self.positive] >= self.threshold, self.positive, 1 - self.positive)


@dataclass(frozen=True)
class Residuals:
    """How far off a regression was on rows that it did not learn from, on the scale on which it learnt."""

    levels: list[float] = field(default_factory=list)  # as far up as those rows can tell
    sizes: list[list[float]] = field(default_factory=list)  # for each output, the error that each level stays within
    never_negative: list[bool] = field(default_factory=list)  # for each output, whether no target was
    often_zero_below: list[float] = field(
        default_factory=list
    )  # for each output, the predictions whose rows often were 0

    @staticmethod
    def of(
        target: Target, actual: HostArray, predicted: HostArray, weights: HostArray | None, factors: Any = 1.0
    ) -> "Residuals":
        """As in split conformal prediction, a new row is counted as one more, with an error beyond all the others.

        Each error is first divided by its row's factor.
        """
        weights = np.ones(len(actual)) if weights is None else weights / weights.mean()
        levels, sizes = [level for level in _LEVELS if level <= len(actual) / (len(actual) + 1)], []
        for errors in (np.abs(target.encode(actual) - target.encode(predicted)) / factors).T:
            order = np.argsort(errors, kind="stable")
            places = np.cumsum(weights[order]).searchsorted(np.array(levels) * (len(actual) + 1) - 1e-9)
            sizes.append([float(f"{size:.6g}") for size in errors[order].take(places, mode="clip")])
        return Residuals(levels, sizes) if np.isfinite(sizes).all() else Residuals()

    def with_bounds_at_zero(self, every_target: HostArray, actual: HostArray, predicted: HostArray) -> "Residuals":
        """A lower bound above 0 would call a claim nearly certain where most such policies have none."""
        never_negative, below = every_target.min(axis=0) >= 0, []
        for is_so, zeros, values in zip(never_negative, (actual == 0).T, predicted.T, strict=True):
            bands = np.array_split(np.argsort(values, kind="stable"), np.clip(len(values) // 50, 1, _MOST_BANDS))
            ends = [*(float(values[band[-1]]) for band in bands[:-1]), _ANY_PREDICTION]
            often = [end for band, end in zip(bands, ends, strict=True) if is_so and zeros[band].mean() > _OFTEN]
            below.append(float(f"{max(often, default=-_ANY_PREDICTION):.6g}"))
        return replace(self, never_negative=never_negative.tolist(), often_zero_below=below)

    @property
    def floors(self) -> HostArray:
        """Below which no bound goes."""
        return np.where(self.never_negative or False, 0.0, -np.inf)

    def check(self, level: float) -> None:
        if not 0 < level < 1:
            raise InputError(f"an interval's level is between 0 and 1, such as 0.9, and not {level:g}")
        if not self.levels:
            raise InputError(
                "this model has no residuals for an interval. It needs folds or validation rows. "
                "If an older bp trained it with those, bp reproduce gives it residuals"
            )
        if level > self.levels[-1]:
            raise InputError(f"this model's validation rows allow an interval of at most {self.levels[-1]:g}")

    def scaled(self, factors: HostArray) -> "Residuals":
        """There is a factor for each output."""
        return replace(self, sizes=[(np.array(each) * factors[at]).tolist() for at, each in enumerate(self.sizes)])

    def size(self, level: float) -> HostArray:
        """For each output."""
        return np.array([np.interp(level, self.levels, each) for each in self.sizes])


@dataclass(frozen=True)
class UnseenIds:
    """A column of ids that repeat, such as a patient's, and how far off the model is for one that it has not learnt."""

    column: str
    residuals: Residuals
    known: list[float] = field(default_factory=list)  # the ids that repeat in training, if it is a column of numbers

    def among(self, rows: Columns, inputs: TableInputs) -> HostArray:
        """Whether each row's id is unseen. If the column is no input, any of them may be."""
        column = next((each for each in inputs.columns if each.name == self.column), None)
        if column is None:
            return np.ones(len(rows), bool)
        values = rows.by_name[self.column]
        if not isinstance(values, Levels):
            return ~np.isin(values, self.known)
        places = column.known_levels.places(values.names)
        is_unseen = [place < 0 or not name for place, name in zip(places, values.names, strict=True)]
        return np.array(is_unseen, bool)[values.codes]
