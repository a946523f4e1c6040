"""Centres and spreads of training rows, added up in a fixed order."""

import numpy as np

from bp import exact
from bp.arrays import HostArray

_RUN = 256  # rows


def moments(x: HostArray) -> tuple[HostArray, HostArray]:
    """Each column's mean and variance."""

    def column_sums(values: HostArray, centre: HostArray, squared: bool) -> HostArray:
        """Each run of rows is added up in order, and then those sums are."""
        sums, step = np.zeros((1, x.shape[1])), _RUN * max(1, _RUN // x.shape[1])
        for start in range(0, len(values), step):
            terms = values[start : start + step] - centre
            terms = terms * terms if squared else terms
            whole, rest = np.split(terms, [len(terms) // _RUN * _RUN])
            runs = np.cumsum(whole.reshape(-1, _RUN, x.shape[1]), axis=1)[:, -1]
            sums = np.cumsum(np.concatenate([sums, runs, np.cumsum(rest, axis=0)[-1:]]), axis=0)[-1:]
        return np.asarray(sums[0])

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
