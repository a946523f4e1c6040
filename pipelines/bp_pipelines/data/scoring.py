"""A finished model's scores on one part of the data."""

import numpy as np
from threadpoolctl import threadpool_limits

from bp import exact, metrics, prediction
from bp.arrays import HostArray
from bp.losses import loss_and_delta
from bp.network import Network
from bp.training import Scores
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.inference.encoder import Target
from bp_pipelines.inference.predictor import Predictor

_SMALLEST_PROBABILITY = 1e-300


def scores_of_z(network: Network, z: HostArray, data: Prepared, part: str) -> Scores:
    target, weights = data.encoder.target, data.weights(part)
    y = target.encode(data.targets(part))
    losses, _ = loss_and_delta(np, network.loss, network.output, z, network.targets(y, "float64"))
    scores = {"loss": exact.mean(losses, weights)} | metrics.scores(network, z, y, tuple(target.scale), weights)
    return {name: value for name, value in scores.items() if np.isfinite(value)}


def scores_of_answers(like: Network, answers: HostArray, data: Prepared, part: str) -> Scores:
    """Of a mean of networks' probabilities or numbers. Its loss is the nearest there is to that of `like`."""
    target, widths = data.encoder.target, (1, answers.shape[1])
    if target.labels and like.loss == "cross_entropy":
        return scores_of_z(Network(widths), exact.log(np, np.maximum(answers, _SMALLEST_PROBABILITY)), data, part)
    network = Network(widths, output="identity", loss="huber" if like.loss == "huber" else "squared")
    return scores_of_z(network, target.encode(answers), data, part)


def predictions(network: Network, z: HostArray, target: Target) -> HostArray:
    """Class numbers, or numbers in the target's own units."""
    return prediction.classes(network, z) if target.labels else target.decode(prediction.outputs(network, z))


def score_model(model: Predictor, data: Prepared, part: str) -> tuple[Scores, HostArray]:
    """The scores under their names for that part, and the predictions."""
    (file, rows), first = data.locate(part), model.members[0]
    with threadpool_limits(1, "blas"):
        if len(model.members) == 1 and first.encoder.target == data.encoder.target:
            x = first.encoder.inputs.encode(file.x, first.dtype, rows)
            z = prediction.last_z(first.network, first.parameters, x)
            scores, predicted = scores_of_z(first.network, z, data, part), predictions(first.network, z, model.target)
        else:
            answers, classes = model.answers(file.x[rows])
            scores = scores_of_answers(first.network, answers, data, part)
            predicted = classes if model.target.labels else answers
    return {f"{part}_{name}": value for name, value in scores.items()}, predicted
