"""Scores beside the loss: accuracy and AUC for classes; RMSE, MAE and R² in the target's own units."""

import math

import numpy as np

from bp import exact, prediction
from bp.arrays import HostArray
from bp.network import Network


def _area(scores: HostArray, positive: HostArray, weights: HostArray | None) -> float | None:
    """The chance that a positive row scores above another row. A tie counts as half."""
    hits, others = scores[positive], scores[~positive]
    if weights is None:
        hits, others = np.sort(hits), np.sort(others)
        beaten = others.searchsorted(hits, "left").sum() + others.searchsorted(hits, "right").sum()
        return int(beaten) / (2 * hits.size * others.size) if hits.size and others.size else None
    order = np.argsort(others, kind="stable")
    others, below = others[order], np.cumsum(np.concatenate([[0.0], weights[~positive][order]]))
    if not below[-1] or not weights[positive].any():
        return None
    shares = (below[others.searchsorted(hits, "left")] + below[others.searchsorted(hits, "right")]) / (2 * below[-1])
    return exact.mean(shares, weights[positive])


def auc(y: HostArray, probabilities: HostArray, weights: HostArray | None = None) -> float | None:
    """Area under the ROC curve; for many classes, the mean of each present class against the rest."""
    labels = range(probabilities.shape[1]) if probabilities.shape[1] > 2 else (1,)
    areas = [area for label in labels if (area := _area(probabilities[:, label], y == label, weights)) is not None]
    return math.fsum(areas) / len(areas) if areas else None


def regression_scores(y: HostArray, predicted: HostArray, weights: HostArray | None = None) -> dict[str, float]:
    error = predicted - y
    scores = {"rmse": math.sqrt(exact.mean(error * error, weights)), "mae": exact.mean(np.abs(error), weights)}
    deviation = y - exact.column_means(y, weights)
    variance = exact.column_means(deviation * deviation, weights)
    if variance.all():
        scores["r2"] = exact.mean(1 - exact.column_means(error * error, weights) / variance)
    return scores


def scores(
    network: Network, z: HostArray, y: HostArray, target_scale: tuple[float, ...], weights: HostArray | None = None
) -> dict[str, float]:
    """From the last layer's z. A score that these rows leave undefined is left out."""
    z = z.astype(np.float64, copy=False)
    if y.ndim == 2:
        scale = np.array(target_scale)
        return regression_scores(y * scale, prediction.outputs(network, z) * scale, weights)
    area = auc(y, prediction.probabilities(network, z), weights)
    accuracy = exact.mean(prediction.classes(network, z) == y, weights)
    return {"accuracy": accuracy} if area is None else {"accuracy": accuracy, "auc": area}
