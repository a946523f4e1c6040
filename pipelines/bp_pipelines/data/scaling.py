"""Centres and spreads of training rows, added up in a fixed order."""

import numpy as np

from bp import exact
from bp.arrays import HostArray


def moments(x: HostArray) -> tuple[HostArray, HostArray]:
    """Each column's mean and variance."""

    def column_sums(values: HostArray, centre: HostArray, squared: bool) -> HostArray:
        sums = np.zeros(x.shape[1])
        for start in range(0, len(values), 256):
            block = values[start : start + 256] - centre
            sums += np.cumsum(block * block if squared else block, axis=0)[-1]
        return sums

    first = x[0].astype(np.float64)  # measured from here, a constant column's variance is exactly 0
    mean = first + column_sums(x, first, squared=False) / len(x)
    return mean, column_sums(x, mean, squared=True) / len(x)


def fit_scaling(x: HostArray, method: str) -> tuple[list[float], list[float]]:
    """(offset, scale) for each column. `shared` gives all columns one scale, which suits pixels."""
    if method == "none":
        return [0.0] * x.shape[1], [1.0] * x.shape[1]
    mean, variance = moments(x)
    if method == "shared":
        variance[:] = exact.mean(variance)
    return mean.tolist(), np.where(variance > 0, np.sqrt(variance), 1.0).tolist()
