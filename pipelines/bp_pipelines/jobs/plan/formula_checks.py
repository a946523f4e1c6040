"""Trying a user's losses and metrics on the data's own targets, so that a slip stops the job before it trains."""

import numpy as np

from bp.arrays import HostArray
from bp.formula_losses import short_of_certain
from bp.formulas import Formula
from bp.objectives import Objective
from bp_pipelines.data.prepared import DataFacts
from bp_pipelines.errors import InputError

_PREDICTIONS = 201  # that are tried, across the targets' range


def _check_finite(formula: Formula, a: HostArray, y: HostArray, is_the_loss: bool) -> None:
    """`a` and `y` have the dtype that the formula is worked out in."""
    places = (formula.value, formula.slope) if is_the_loss else (formula.value,)
    is_finite = np.logical_and.reduce([np.isfinite(formula.run(np, place, a=a, y=y)) for place in places])
    if not is_finite.all():
        at = is_finite.argmin()
        is_far = np.isfinite(formula(a=y[at : at + 1] * 0.999, y=y[at : at + 1])).all()
        advice = "A part of it may overflow" if is_far else "where(condition, one, other) can treat such rows apart"
        raise InputError(f"the formula {formula} is not finite for y = {y[at]:g} and a = {a[at]:g}. {advice}")


def _check_direction(formula: Formula, low: float, high: float, classes: int) -> None:
    """The best prediction for a high target must not do as well for a low one.

    With many classes, the softmax itself lowers the others' probabilities, so a formula need only reward the right one.
    """
    a = np.linspace(low, high, _PREDICTIONS)
    a = short_of_certain(np, a) if classes else a
    for_low, for_high = (np.nan_to_num(formula(a=a, y=np.full_like(a, y)), nan=np.inf) for y in (low, high))
    best = for_high.argmin()
    if low < high and (best == 0 or (classes <= 2 and not for_low[:best].min() < for_low[best])):
        also = ". For two classes it needs a term for y = 0 too, as in -y * log(a) - (1 - y) * log(1 - a)"
        raise InputError(
            f"the formula {formula} does not reward a prediction for being near y, and a loss must: check its signs"
            f"{also if classes == 2 else ''}"
        )


def check(metrics: tuple[Formula, ...], objective: Objective, data: DataFacts, dtype: str) -> None:
    classes = len(data.target.labels)
    for targets in map(np.array, [(0.0, 1.0)] if classes else data.target_examples):
        for formula in metrics:
            is_the_loss = formula == objective.formula
            y = targets.astype(dtype if is_the_loss else np.float64)
            _check_finite(
                formula, np.full_like(y, (targets.min() + 2 * targets.mean() + targets.max()) / 4), y, is_the_loss
            )
        if objective.formula:
            _check_direction(objective.formula, targets.min(), targets.max(), classes)
