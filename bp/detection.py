"""How well a class is found: precision, recall and their kin, and the threshold at which one of them is best.

These may rank trials or set a threshold, so every sum is taken in a fixed order.
"""

from dataclasses import dataclass

import numpy as np

from bp import exact
from bp.arrays import HostArray


def _share(part: HostArray | float, whole: HostArray | float) -> HostArray:
    """A share of nothing is 0."""
    return np.asarray(part / np.where(whole > 0, whole, 1))


@dataclass(frozen=True)
class Thresholds:
    """What would be found at each distinct probability, from the highest down. Counts are weighted."""

    values: HostArray
    hits: HostArray  # positive rows at or above it
    false_alarms: HostArray  # other rows at or above it

    @staticmethod
    def of(probabilities: HostArray, is_positive: HostArray, weights: HostArray | None = None) -> "Thresholds":
        order = np.argsort(-probabilities, kind="stable")
        falling, counts = probabilities[order], np.ones(len(order)) if weights is None else weights[order]
        is_last_of_a_tie = np.append(falling[1:] != falling[:-1], True)
        hits, false_alarms = (np.cumsum(counts * each[order]) for each in (is_positive, ~is_positive))
        return Thresholds(falling[is_last_of_a_tie], hits[is_last_of_a_tie], false_alarms[is_last_of_a_tie])

    @property
    def precision(self) -> HostArray:
        return _share(self.hits, self.hits + self.false_alarms)

    @property
    def recall(self) -> HostArray:
        return _share(self.hits, self.hits[-1])

    @property
    def false_alarm_rate(self) -> HostArray:
        return _share(self.false_alarms, self.false_alarms[-1])

    @property
    def f1(self) -> HostArray:
        return _share(2 * self.hits, self.hits + self.false_alarms + self.hits[-1])

    @property
    def balanced_accuracy(self) -> HostArray:
        return np.asarray((self.recall + 1 - self.false_alarm_rate) / 2)

    def best(self, score: str) -> float:
        """For `f1` or `balanced_accuracy`. It lies halfway between the last row that it takes and the next."""
        place = int(getattr(self, score).argmax())
        lowest_taken, highest_left = self.values[place], np.append(self.values, 0.0)[place + 1]
        halfway = (lowest_taken + highest_left) / 2
        return float(halfway if halfway > highest_left else lowest_taken)


def _average_precisions(
    y: HostArray, probabilities: HostArray, labels: HostArray, weights: HostArray | None
) -> HostArray:
    """Of each of these classes: the precision at each threshold, times the recall that it adds."""
    columns = -probabilities.T[labels]
    order = np.argsort(columns, stable=weights is not None)  # the order of a tie changes only a sum of weights
    falling, counts = np.take_along_axis(columns, order, 1), np.ones(len(y)) if weights is None else weights[order]
    is_hit = y[order] == labels[:, None]
    hits, false_alarms = (np.cumsum(counts * each, axis=1) for each in (is_hit, ~is_hit))
    recall = _share(hits, hits[:, -1:])
    recall[:, :-1] *= falling[:, 1:] != falling[:, :-1]  # only the last of a tie is a threshold
    gains = np.diff(np.maximum.accumulate(recall, axis=1), prepend=0)
    return exact.row_sums(gains * _share(hits, hits + false_alarms))[:, 0]


def scores(
    y: HostArray, predicted: HostArray, probabilities: HostArray, positive: int | None, weights: HostArray | None = None
) -> dict[str, float]:
    """Of the positive class, or without one their mean over the classes that the rows have."""
    classes, counts = probabilities.shape[1], np.ones(len(y)) if weights is None else weights
    actual, called = np.bincount(y, counts, classes), np.bincount(predicted, counts, classes)
    hits, present = np.bincount(y, counts * (predicted == y), classes), np.flatnonzero(actual)
    found = {"balanced_accuracy": exact.mean(_share(hits, actual)[present])}
    if not len(wanted := present if positive is None else present[present == positive]):
        return found
    each_class = {
        "average_precision": _average_precisions(y, probabilities, wanted, weights),
        "precision": _share(hits, called)[wanted],
        "recall": _share(hits, actual)[wanted],
        "f1": _share(2 * hits, actual + called)[wanted],
    }
    return {name: exact.mean(values) for name, values in each_class.items()} | found
