"""Choosing trials whose mean prediction is best on the validation rows, in arithmetic that every processor repeats."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from bp import exact
from bp.arrays import HostArray

_SMALLEST_PROBABILITY = 1e-15


def errors(answers: HostArray, y: HostArray) -> HostArray:
    """All that the choice needs of a trial: the probability of each row's own class, or each output's residual."""
    return np.asarray(answers[np.arange(len(y)), y] if y.ndim == 1 else answers - y)


def _loss(mean: HostArray, weights: HostArray | None, metric: str) -> float:
    if mean.ndim == 1:
        return -exact.mean(exact.log(np, np.maximum(mean, _SMALLEST_PROBABILITY)), weights)
    return exact.mean(np.abs(mean) if metric == "valid_mae" else mean * mean, weights)


def choose(
    candidates: Mapping[int, HostArray], weights: HostArray | None, metric: str, picks: int, most_trials: int
) -> dict[int, float]:
    """Each chosen trial's share, largest first. `candidates` has trials' `errors`; of two that tie, the first is taken.

    Each pick adds the trial that lowers the loss most, and may be one that was picked before. The picks are then cut
    where the loss was lowest.
    """
    picked, losses, total = list[int](), list[float](), np.zeros(1)
    for count in range(1, picks + 1):
        allowed = [trial for trial in candidates if trial in picked or len(set(picked)) < most_trials]
        with_each = [_loss((total + candidates[trial]) / count, weights, metric) for trial in allowed]
        losses.append(min(with_each))
        picked.append(allowed[with_each.index(losses[-1])])
        total = total + candidates[picked[-1]]
    kept = picked[: losses.index(min(losses)) + 1]
    return {trial: count / len(kept) for trial, count in Counter(kept).most_common()}
