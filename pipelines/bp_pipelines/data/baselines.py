"""What a constant and a linear model score on the same held-out rows, to set beside a result."""

import numpy as np

import bp
from bp import exact, metrics, prediction
from bp.arrays import HostArray
from bp.losses import loss_and_delta
from bp.problem import Dataset, Rows
from bp.training import Scores, Trainer, initial_state
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.inference.encoder import TableInputs

_MOST_CELLS = 10_000_000
_UPDATES = 600


def held_out_scores(network: bp.Network, z: HostArray, y: HostArray, data: Prepared) -> Scores:
    losses, _ = loss_and_delta(np, network.loss, network.output, z, network.targets(y, "float64"))
    scores = {"loss": exact.mean(losses)} | metrics.scores(network, z, y, tuple(data.encoder.target.scale))
    return {name: value for name, value in scores.items() if np.isfinite(value)}


def _without_ramps(data: Prepared, part: str, most_rows: int) -> Rows:
    inputs, raw = data.encoder.inputs, data.part(part)
    raw = raw.take(np.arange(0, len(raw.y), len(raw.y) // most_rows + 1))
    if isinstance(inputs, TableInputs):
        inputs = inputs.without_ramps()
    return Rows(inputs.encode(raw.x, "float32"), data.encoder.target.encode(raw.y))


def baselines(data: Prepared) -> dict[str, Scores]:
    """On the test rows, or else the validation rows. The linear model learns from a sample of a large table."""
    part = next((part for part in ("test", "valid") if data.count(part)), None)
    if part is None:
        return {}
    train = _without_ramps(data, "train", max(2000, min(30_000, _MOST_CELLS // data.encoder.inputs.width * 4)))
    held_out, classes = _without_ramps(data, part, data.count(part) + 1), len(data.source.labels)
    units = classes or train.y.shape[1]
    network = bp.Network(
        (train.x.shape[1], units), "relu", *(("softmax", "cross_entropy") if classes else ("identity", "squared"))
    )
    constant = np.log(np.bincount(train.y, minlength=classes) + 1e-3) if classes else train.y.mean(axis=0)
    found = {"constant": held_out_scores(network, np.tile(constant, (len(held_out), 1)), held_out.y, data)}
    optimizer = bp.Optimizer(lr=0.03, l2=1 / len(train), schedule="cosine")
    epochs = -(-_UPDATES * min(256, len(train)) // len(train))
    plan = bp.Plan(network, optimizer, engine="numpy", epochs=epochs, batch_size=256)
    start = np.concatenate([np.zeros(network.size - units), constant])
    trainer = Trainer(plan, Dataset(train, Rows(train.x[:0], train.y[:0]), classes), initial_state(plan, start))
    if list(trainer.run()) and trainer.progress.stopped_by != "diverged":
        z = prediction.last_z(network, trainer.state().kept, held_out.x)
        found["linear"] = held_out_scores(network, z, held_out.y, data)
    return {model: {f"{part}_{name}": value for name, value in scores.items()} for model, scores in found.items()}
