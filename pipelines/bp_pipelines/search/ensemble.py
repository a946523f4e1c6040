"""Choosing trials whose mean prediction is best on the validation rows, in arithmetic that every processor repeats."""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from bp.arrays import HostArray

LossOfAMean = Callable[[HostArray], float]


def pick(
    candidates: Mapping[int, HostArray], loss_of: LossOfAMean, picks: int, most_trials: int
) -> tuple[list[int], list[float]]:
    """The picks in their order, and the loss after each.

    Each adds the trial that lowers the loss most, and may have been picked before. Of two that tie, the first wins.
    """
    picked, losses, total = list[int](), list[float](), np.zeros(1)
    for count in range(1, picks + 1):
        allowed = [trial for trial in candidates if trial in picked or len(set(picked)) < most_trials]
        with_each = [loss_of((total + candidates[trial]) / count) for trial in allowed]
        losses.append(min(with_each))
        picked.append(allowed[with_each.index(losses[-1])])
        total = total + candidates[picked[-1]]
    return picked, losses


def choose(candidates: Mapping[int, HostArray], loss_of: LossOfAMean, picks: int, most_trials: int) -> dict[int, float]:
    """Each chosen trial's share, largest first. The picks are cut where the loss was lowest."""
    picked, losses = pick(candidates, loss_of, picks, most_trials)
    kept = picked[: losses.index(min(losses)) + 1]
    return {trial: count / len(kept) for trial, count in Counter(kept).most_common()}
