"""Scores beside the loss: accuracy and AUC for classes; RMSE, MAE and R² in the target's own units."""

import math

import numpy as np

from bp import exact
from bp.arrays import HostArray


def _area(hits: HostArray, everything: HostArray) -> float | None:
    """The chance that a positive row scores above another row, where a tie counts as half. `everything` is sorted."""
    beaten = int((everything.searchsorted(hits, "left") + everything.searchsorted(hits, "right")).sum()) - hits.size**2
    return beaten / (2 * hits.size * (everything.size - hits.size)) if 0 < hits.size < everything.size else None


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
    columns = probabilities.T[first:]
    if weights is None:
        own = probabilities[np.arange(len(y)), y]
        found = [_area(np.sort(own[y == label]), each) for label, each in enumerate(np.sort(columns), first)]
    else:
        found = [_weighted_area(each, y == label, weights) for label, each in enumerate(columns, first)]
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
