"""Scores beside the loss: accuracy and AUC for classes; RMSE, MAE and R² in the target's own units."""

import math

import numpy as np

from bp import exact
from bp.arrays import HostArray


def _areas(columns: HostArray, is_hit: HostArray) -> list[float]:
    """For each column of probabilities, the chance that a hit scores above another row, where a tie counts as half.

    A probability's bits sort as it does, and have a bit to spare. So one sort puts each hit behind the rows that it
    beats or ties with, and its place counts them.
    """
    rows, one = columns.shape[1], np.uint64(1)
    marked = np.ascontiguousarray(columns, np.float64).view(np.uint64) << one | is_hit
    marked.sort()
    places, are_hits = np.arange(rows), (marked & one).view(np.int64)
    hits, at_most = are_hits.sum(axis=1), are_hits @ places
    below = at_most
    if ((marked[:, 1:] ^ marked[:, :-1]) == one).any():
        below = (~np.sort(marked ^ one) & one).view(np.int64) @ places
    counted = zip(hits.tolist(), (below + at_most).tolist(), strict=True)
    return [(twice - n * (n - 1)) / (2 * n * (rows - n)) for n, twice in counted if 0 < n < rows]


def _weighted_area(scores: HostArray, positive: HostArray, weights: HostArray) -> float | None:
    hits, others = scores[positive], scores[~positive]
    order = np.argsort(others, kind="stable")
    others, below = others[order], np.cumsum(np.concatenate([[0.0], weights[~positive][order]]))
    if not below[-1] or not weights[positive].any():
        return None
    shares = (below[others.searchsorted(hits, "left")] + below[others.searchsorted(hits, "right")]) / (2 * below[-1])
    return exact.mean(shares, weights[positive])


def auc(y: HostArray, probabilities: HostArray, weights: HostArray | None = None) -> float | None:
    """Area under the ROC curve; for many classes, the mean of each present class against the rest."""
    first = 0 if probabilities.shape[1] > 2 else 1
    columns, is_hit = probabilities.T[first:], y == np.arange(first, probabilities.shape[1])[:, None]
    if weights is None:
        areas = _areas(columns, is_hit)
    else:
        found = (_weighted_area(each, own, weights) for each, own in zip(columns, is_hit, strict=True))
        areas = [area for area in found if area is not None]
    return math.fsum(areas) / len(areas) if areas else None


def regression_scores(y: HostArray, predicted: HostArray, weights: HostArray | None = None) -> dict[str, float]:
    error = predicted - y
    scores = {"rmse": math.sqrt(exact.mean(error * error, weights)), "mae": exact.mean(np.abs(error), weights)}
    deviation = y - exact.column_means(y, weights)
    variance = exact.column_means(deviation * deviation, weights)
    if variance.all():
        scores["r2"] = exact.mean(1 - exact.column_means(error * error, weights) / variance)
    return scores


def class_scores(
    y: HostArray, predicted: HostArray, probabilities: HostArray, weights: HostArray | None = None
) -> dict[str, float]:
    accuracy, area = exact.mean(predicted == y, weights), auc(y, probabilities, weights)
    return {"accuracy": accuracy} if area is None else {"accuracy": accuracy, "auc": area}
