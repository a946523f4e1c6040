"""Whether one model's score really differs from another's: the difference with a 95% interval, from pairs."""

import math
from dataclasses import dataclass

import numpy as np

from bp.arrays import HostArray

_UPPER_SHARE = 0.975


@dataclass(frozen=True)
class Difference:
    """The first's score less the second's. One pair gives no interval."""

    difference: float
    low: float | None = None
    high: float | None = None

    @property
    def is_clear(self) -> bool:
        """Whether its interval leaves out 0."""
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


def _by_student(difference: float, variance: float, degrees_of_freedom: float) -> Difference:
    from scipy.special import stdtrit

    reach = float(stdtrit(degrees_of_freedom, _UPPER_SHARE)) * math.sqrt(variance)
    return Difference(difference, difference - reach, difference + reach)


def with_interval(difference: float, errors: HostArray) -> Difference:
    """`errors` are what each pair adds to the difference's error, and sum to 0."""
    if (pairs := len(errors)) < 2:
        return Difference(difference)
    return _by_student(difference, np.square(errors).sum() * pairs / (pairs - 1), pairs - 1)


def of_repeats(first: HostArray, second: HostArray) -> Difference:
    """Of two settings' mean scores. Each has a score for each of the same seeds."""
    gaps = first - second
    return with_interval(float(gaps.mean()), (gaps - gaps.mean()) / len(gaps))


def of_unpaired_repeats(first: HostArray, second: HostArray) -> Difference:
    """By Welch's method. Each setting has at least two scores."""
    variances = [each.var(ddof=1) / len(each) for each in (first, second)]
    unevenness = variances[0] ** 2 / (len(first) - 1) + variances[1] ** 2 / (len(second) - 1)
    degrees_of_freedom = sum(variances) ** 2 / unevenness if unevenness else 1
    return _by_student(float(first.mean() - second.mean()), sum(variances), degrees_of_freedom)


@dataclass(frozen=True)
class RowScore:
    """A score, and to first order what each row adds to its error."""

    value: float
    errors: HostArray

    @staticmethod
    def mean(values: HostArray, weights: HostArray | None) -> "RowScore":
        shares = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
        mean = float((shares * values).sum())
        return RowScore(mean, shares * (values - mean))

    def root(self) -> "RowScore":
        root = math.sqrt(self.value)
        return RowScore(root, self.errors / (2 * root or 1))


def of_rows(first: RowScore, second: RowScore) -> Difference:
    """Of two scores on the same rows, which are taken to be independent of each other."""
    return with_interval(first.value - second.value, first.errors - second.errors)
