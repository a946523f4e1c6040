"""Scores beside the loss: accuracy and AUC for classes; RMSE, MAE and R² in the target's own units."""

import math

import numpy as np

from bp import exact, prediction
from bp.arrays import HostArray
from bp.network import Network


def auc(y: HostArray, probabilities: HostArray) -> float | None:
    """Area under the ROC curve; for many classes, the mean of each present class against the rest."""
    areas = []
    for label in range(probabilities.shape[1]) if probabilities.shape[1] > 2 else (1,):
        column, positive = probabilities[:, label], y == label
        hits, others = column[positive], np.sort(column[~positive])
        if hits.size and others.size:
            beaten = others.searchsorted(hits, "left").sum() + others.searchsorted(hits, "right").sum()
            areas.append(int(beaten) / (2 * hits.size * others.size))
    return math.fsum(areas) / len(areas) if areas else None


def regression_scores(y: HostArray, predicted: HostArray) -> dict[str, float]:
    error = predicted - y
    scores = {"rmse": math.sqrt(exact.mean(error * error)), "mae": exact.mean(np.abs(error))}
    deviation = y - exact.column_means(y)
    variance = exact.column_means(deviation * deviation)
    if variance.all():
        scores["r2"] = exact.mean(1 - exact.column_means(error * error) / variance)
    return scores


def scores(network: Network, z: HostArray, y: HostArray, target_scale: tuple[float, ...]) -> dict[str, float]:
    """From the last layer's z. A score that these rows leave undefined is left out."""
    z = z.astype(np.float64, copy=False)
    if y.ndim == 2:
        scale = np.array(target_scale)
        return regression_scores(y * scale, prediction.outputs(network, z) * scale)
    area = auc(y, prediction.probabilities(network, z))
    accuracy = int((prediction.classes(network, z) == y).sum()) / len(y)
    return {"accuracy": accuracy} if area is None else {"accuracy": accuracy, "auc": area}
