"""What a constant and a linear model score on the same held-out rows, to set beside a result."""

from dataclasses import replace

import numpy as np

import bp
from bp import prediction
from bp.arrays import HostArray
from bp.engines.compiled import library
from bp.network import choose_output
from bp.problem import Dataset, Rows
from bp.tables import Inputs, as_table
from bp.training import Scores, Trainer, initial_state
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.scoring import scores_of_z
from bp_pipelines.inference.encoder import TableInputs

_MOST_CELLS = 10_000_000
_UPDATES = 600


def _constant(train: Rows, classes: int) -> HostArray:
    """The last layer's z that is best for all these rows."""
    weights = None if train.weights is None or not train.weights.any() else train.weights / train.weights.mean()
    if classes:
        return np.asarray(np.log(np.bincount(train.y, weights, classes) + 1e-3))
    return np.asarray(np.average(train.y, axis=0, weights=weights))


def _last_z(network: bp.Network, train: Rows, x: Inputs, classes: int) -> dict[str, HostArray]:
    """Of each baseline, once it has learnt from these rows. The linear model learns from a sample of a large table."""
    most_rows = max(2000, min(30_000, _MOST_CELLS // as_table(x).expansion.cells))
    constant, train = _constant(train, classes), train[:: len(train) // most_rows + 1]
    optimizer = bp.Optimizer(lr=0.03, l2=1 / len(train), schedule="cosine")
    epochs = -(-_UPDATES * min(256, len(train)) // len(train))
    engine = "cpu" if library.is_compiled("float32") else "numpy"  # a baseline is not worth a compilation
    plan = bp.Plan(network, optimizer, engine=engine, epochs=epochs, batch_size=256)
    start = np.concatenate([np.zeros(network.size - len(constant)), constant])
    trainer = Trainer(plan, Dataset(train, train[:0], classes), initial_state(plan, start))
    list(trainer.run())
    linear = prediction.last_z(network, trainer.state().kept, x)
    return {"constant": np.tile(constant, (len(x), 1)), "linear": linear}


def baselines(data: Prepared) -> dict[str, Scores]:
    """On the test rows, or else on the validation rows or out of fold."""
    name, part = ("test", "test") if data.count("test") else ("valid", data.validated)
    if not data.count(part):
        return {}
    inputs, target, classes = data.encoder.inputs, data.encoder.target, len(data.source.labels)
    inputs = inputs.without_ramps() if isinstance(inputs, TableInputs) else inputs
    network = bp.Network((inputs.width, classes or len(target.scale)), "relu", *choose_output("auto", "auto", classes))
    held_out = replace(data, encoder=replace(data.encoder, inputs=inputs), dtype="float32").rows(part)
    with np.errstate(all="ignore"):  # a linear model that diverges has no scores
        if part == "train" and data.folds is not None:
            found = {model: np.empty((len(held_out), network.widths[-1])) for model in ("constant", "linear")}
            for inside in (data.folds == fold for fold in range(int(data.config.folds))):
                for model, z in _last_z(network, held_out[~inside], held_out[inside].x, classes).items():
                    found[model][inside] = z
        else:
            sample = data.sample("train", 30_000)
            train = Rows(inputs.encode(sample.x, "float32"), target.encode(sample.y), sample.weights)
            found = _last_z(network, train, held_out.x, classes)
    scores = {model: scores_of_z(network, z, data, part) for model, z in found.items() if np.isfinite(z).all()}
    return {model: {f"{name}_{score}": value for score, value in each.items()} for model, each in scores.items()}
