"""Centres and spreads of training rows, added up in a fixed order."""

import numpy as np

from bp import exact
from bp.arrays import HostArray
from bp_pipelines.errors import InputError

LARGEST = 1e150  # so that no sum of squares overflows
_RUN = 256  # rows
_SAMPLE = 10_000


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


def have_one_range(x: HostArray, rows: HostArray) -> bool:
    """Whether most columns that vary cover at least half the range of all together, as an image's pixels do."""
    sample = x[rows[:: len(rows) // _SAMPLE + 1]]
    lowest, highest = sample.min(axis=0).astype(np.float64), sample.max(axis=0).astype(np.float64)
    spans = (highest - lowest)[highest > lowest]
    return bool(2 * np.count_nonzero(2 * spans >= highest.max() - lowest.min()) > len(spans))


def fit_scaling(x: HostArray, method: str) -> tuple[list[float], list[float]]:
    """(offset, scale) for each column. `shared` gives all columns one scale, which suits pixels."""
    if method == "none":
        return [0.0] * x.shape[1], [1.0] * x.shape[1]
    if max(-float(x.min()), float(x.max())) > LARGEST:
        raise InputError(f"the data holds a number beyond {LARGEST:g}, which is too large to compute with")
    mean, variance = moments(x)
    if method == "shared":
        variance[:] = exact.mean(variance)
    if (
        method == "guarded"
    ):  # a column that is nearly always 0 has a tiny variance, which would blow up its other values
        share = np.count_nonzero(x, axis=0) / len(x)
        variance = np.where((share > 0) & (share < 0.5), variance / np.maximum(2 * share, 1e-300), variance)
    return mean.tolist(), np.where(variance > 0, np.sqrt(variance), 1.0).tolist()
