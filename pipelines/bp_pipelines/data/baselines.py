"""What a constant and a linear model score on the same held-out rows, to set beside a result."""

from dataclasses import replace

import numpy as np

import bp
from bp import exact, metrics, prediction
from bp.arrays import HostArray
from bp.engines.compiled import library
from bp.losses import loss_and_delta
from bp.network import choose_output
from bp.problem import Dataset, Rows
from bp.training import Scores, Trainer, initial_state
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.inference.encoder import TableInputs

_MOST_CELLS = 10_000_000
_UPDATES = 600


def held_out_scores(network: bp.Network, z: HostArray, rows: Rows, data: Prepared) -> Scores:
    losses, _ = loss_and_delta(np, network.loss, network.output, z, network.targets(rows.y, "float64"))
    others = metrics.scores(network, z, rows.y, tuple(data.encoder.target.scale), rows.weights)
    scores = {"loss": exact.mean(losses, rows.weights)} | others
    return {name: value for name, value in scores.items() if np.isfinite(value)}


def _constant(train: Rows, classes: int) -> HostArray:
    """The last layer's z that is best for all these rows."""
    weights = None if train.weights is None or not train.weights.any() else train.weights / train.weights.mean()
    if classes:
        return np.asarray(np.log(np.bincount(train.y, weights, classes) + 1e-3))
    return np.asarray(np.average(train.y, axis=0, weights=weights))


def baselines(data: Prepared) -> dict[str, Scores]:
    """On the test rows, or else the validation rows. The linear model learns from a sample of a large table."""
    part = next((part for part in ("test", "valid") if data.count(part)), None)
    if part is None:
        return {}
    inputs, target, classes = data.encoder.inputs, data.encoder.target, len(data.source.labels)
    inputs = inputs.without_ramps() if isinstance(inputs, TableInputs) else inputs
    sample = data.sample("train", max(2000, min(30_000, _MOST_CELLS // inputs.expansion.cells)))
    train = Rows(inputs.encode(sample.x, "float32"), target.encode(sample.y), sample.weights)
    held_out = replace(data, encoder=replace(data.encoder, inputs=inputs), dtype="float32").rows(part)
    units, constant = classes or train.y.shape[1], _constant(train, classes)
    output, loss = choose_output("auto", "auto", classes)
    network = bp.Network((inputs.width, units), "relu", output, loss)
    found = {"constant": held_out_scores(network, np.tile(constant, (len(held_out), 1)), held_out, data)}
    optimizer = bp.Optimizer(lr=0.03, l2=1 / len(train), schedule="cosine")
    epochs = -(-_UPDATES * min(256, len(train)) // len(train))
    engine = "cpu" if library.is_compiled("float32") else "numpy"  # a baseline is not worth a compilation
    plan = bp.Plan(network, optimizer, engine=engine, epochs=epochs, batch_size=256)
    start = np.concatenate([np.zeros(network.size - units), constant])
    trainer = Trainer(plan, Dataset(train, train[:0], classes), initial_state(plan, start))
    if list(trainer.run()) and trainer.progress.stopped_by != "diverged":
        z = prediction.last_z(network, trainer.state().kept, held_out.x)
        found["linear"] = held_out_scores(network, z, held_out, data)
    return {model: {f"{part}_{name}": value for name, value in scores.items()} for model, scores in found.items()}
