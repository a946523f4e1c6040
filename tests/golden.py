"""Small runs that between them use every formula. Their hashes are pinned in fixtures/golden.json.

`python -m tests.golden` prints the hashes, so that another processor or build can be compared with the pinned ones.
"""

import hashlib
import json
from pathlib import Path

import numpy as np

import bp
from bp import randomness
from bp.activations import ACTIVATIONS
from bp.engines.compiled.forward import CompiledForward
from bp.losses import LOSSES
from bp.problem import Dataset, Rows
from bp.training import Trainer, initial_state
from tests import compact

FOR_CLASSES = [pair for pair, each in LOSSES.items() if not each.is_for_numbers]
PINNED_FILE = Path(__file__).parent / "fixtures" / "golden.json"
X = randomness.uniform(0, "x", 120 * 37).reshape(120, 37) * 6 - 3
CLASSES = X[:, :21].argmax(axis=1)
TARGETS = {"classes": CLASSES, "two classes": CLASSES % 2, "numbers": X[:, :3] * X[:, 3:6] / 9}
TARGETS |= {"counts": np.floor(X[:, :2] ** 2), "amounts": 0.1 + X[:, 0] ** 2}
USUAL = {
    "hidden": (70, 19),
    "dropout": 0.2,
    "optimizer": bp.Optimizer(schedule="cosine", weight_decay=0.1),
    "epochs": 3,
    "batch_size": 32,
    "shards": 3,
}
OPTIMIZERS = {
    "sgd": bp.Optimizer("sgd", 0.02),
    "sgd with l2": bp.Optimizer("sgd", 0.02, l2=0.01),
    "momentum": bp.Optimizer("sgd", 0.02, momentum=0.9, weight_decay=0.1, schedule="cosine"),
    "adam": bp.Optimizer("adam", 0.003),
    "adam with everything": bp.Optimizer("adam", 0.01, 0.01, 0, 0.3, "cosine", 0.8, 0.99, 1e-6),
    "adam with l1": bp.Optimizer("adam", 0.01, schedule="cosine", l1=0.5),
}
WEIGHTS = X[:90, 0] ** 2
CLIPPED = bp.Optimizer("sgd", 0.1, momentum=0.9, clip=0.3)
ON_INPUTS = {"init": "by_column", "linear_path": True, "column_scale": True}
TABLES = {
    "ramps and levels": ((3, [7, 130, 140, 1], [5, 40]), (70, 19), {}),
    "ramps alone": ((0, [9, 4], []), (150,), {}),
    "levels alone, with no hidden layer": ((0, [], [3, 20]), (), {}),
    "ramps and levels, normed and clipped": ((3, [7, 130], [5, 40]), (70, 70), {"norm": "layer", "optimizer": CLIPPED}),
    "words alone": ((0, [], [], [300, 7]), (70,), {}),
    "everything, by column": ((3, [7, 130], [5, 40], [300, 7]), (70, 70), ON_INPUTS),
    "everything, by column, normed and clipped": (
        (3, [7, 130], [5, 40], [300, 7]),
        (70, 70),
        ON_INPUTS | {"norm": "rms", "residual": True, "optimizer": CLIPPED},
    ),
}
MISH = bp.formula("z * tanh(softplus(z))")
EVERY_OPERATION = bp.formula(
    "where(z > 0, z ** 1.5 / (1 + abs(z)), exp(z) - 1) + log(1 + z ** 2) * sigmoid(-z) + sqrt(max(z, 0) + 1) ** -3"
    " + 0.1 * (-1 <= z <= 1) * min(z, 0.5) + 0.1 * (z != 0) * 2 ** tanh(z)"
)
FOCAL = bp.formula("-y * (1 - a) ** 2 * log(a) - (1 - y) * a ** 2 * log(1 - a)")
LOPSIDED = bp.formula("where(a < y, 4 * (y - a), a - y)")


def cases():
    """Each case's name, its target, and how it differs from the usual settings."""
    for activation in ACTIVATIONS:
        for loss, output in FOR_CLASSES:
            formulas = {"activation": activation, "loss": loss, "output": output, "counts_mistakes": False}
            yield f"{activation}, {loss} on {output}", "classes", formulas
    for name, optimizer in OPTIMIZERS.items():
        yield name, "classes", {"optimizer": optimizer}
    for shards in (1, 2, 7):
        yield f"{shards} shards", "classes", {"shards": shards}
    for init in ("he", "glorot", "fan_in", "zeros"):
        yield f"init {init}", "classes", {"init": init}
    yield "no dropout", "classes", {"dropout": 0.0}
    yield "no hidden layer", "classes", {"hidden": ()}
    yield "no shuffle", "classes", {"shuffle": False}
    yield "summed updates", "classes", {"reduction": "sum", "optimizer": bp.Optimizer("sgd", 0.001)}
    yield "balanced classes", "classes", {"class_weight": "balanced", "weighs_valid_classes": False}
    yield "balanced classes, in validation too", "classes", {"class_weight": "balanced"}
    yield "one logistic unit", "two classes", {"output": "sigmoid"}
    yield "one perceptron", "two classes", {"loss": "perceptron", "counts_mistakes": False}
    yield "one perceptron, judged by its mistakes", "two classes", {"loss": "perceptron"}
    yield "regression", "numbers", {}
    for loss, target in {"poisson": "counts", "tweedie": "counts", "gamma": "amounts", "quantile": "amounts"}.items():
        yield f"{loss} on {target}", target, {"loss": loss}
    yield "wide enough to skip zeros", "classes", {"hidden": (150, 140), "batch_size": 90, "shards": 1}
    yield "row weights", "classes", {"sample_weight": WEIGHTS, "valid": (X[:40], CLASSES[:40], WEIGHTS[:40])}
    both = {"sample_weight": WEIGHTS, "class_weight": "balanced", "weighs_valid_classes": False}
    yield "row and class weights", "classes", both
    deep = {"hidden": (70, 70, 70, 19, 19), "residual": True}
    yield "layer norm", "classes", {"norm": "layer"}
    yield "rms norm", "classes", {"norm": "rms", "activation": "gelu"}
    yield "residuals", "classes", deep | {"init": "fan_in"}
    yield "residuals and layer norm", "classes", deep | {"norm": "layer", "activation": "silu"}
    yield "wide residuals", "classes", {"hidden": (140, 140, 140), "residual": True, "batch_size": 90, "shards": 1}
    yield "layers that differ", "classes", {"activation": ("tanh", "relu"), "dropout": (0.0, 0.4)}
    yield "label smoothing", "classes", {"label_smoothing": 0.1}
    yield "clipping", "classes", {"optimizer": CLIPPED}
    yield "warm-up, then linear", "classes", {"optimizer": bp.Optimizer(schedule="linear", warmup=0.3)}
    yield "a formula as the schedule", "classes", {"optimizer": bp.Optimizer(schedule=bp.formula("exp(-3 * t)"))}
    yield "formulas as activations", "classes", {"activation": (MISH, EVERY_OPERATION)}
    yield "a formula as the activation after a norm", "classes", {"activation": MISH, "norm": "rms"}
    for target, loss in (("classes", FOCAL), ("two classes", FOCAL), ("numbers", LOPSIDED)):
        yield f"a formula as the loss on {target}", target, {"loss": loss}


def models(**more):
    """Each case's name, its weights and its history. The last few train on a table by lookup."""
    for name, target, settings in cases():
        y = TARGETS[target]
        model = bp.fit(X[:90], y[:90], **USUAL | {"valid": (X[:40], y[:40])} | settings | more)
        yield name, model.parameters, model.history
    for name, (shape, hidden, own) in TABLES.items():
        rows = Rows(compact.table(120, *shape), CLASSES % 3)
        settings = {"dropout": 0.2, "optimizer": OPTIMIZERS["adam with l1"], "epochs": 3, "shards": 3}
        settings["columns"] = compact.columns_of(rows.x.expansion)
        plan = compact.plan((rows.x.expansion.width, *hidden, 3), **settings | own | more)
        trainer = Trainer(plan, Dataset(rows[:90], rows[80:]), initial_state(plan))
        history = list(trainer.run())
        yield f"lookup of {name}", trainer.state().kept, history


def digest(*arrays):
    return hashlib.sha256(b"".join(np.ascontiguousarray(array).tobytes() for array in arrays)).hexdigest()[:16]


def hashes(dtypes=("float32", "float64"), **more):
    """Of each case's weights and loss curves."""
    found = {}
    for dtype in dtypes:
        for name, weights, history in models(dtype=dtype, **more):
            curves = [[scores["train_loss"], scores["valid_loss"]] for scores in history]
            found[f"{dtype}, {name}"] = digest(weights, curves)
    return found


def predictions():
    """The hashes of what some untrained networks predict for a table."""
    x, found = compact.table(100, 5, [6, 9], [4, 7]), {}
    for activation, norm in zip(ACTIVATIONS, (None, "layer", "rms") * len(ACTIVATIONS), strict=False):
        network = bp.Network.of((x.expansion.width, 37, 37, 70, 3), activation, 0, norm, True, linear_path=True)
        weights = randomness.uniform(0, "weights", network.size) - 0.5
        network.named(weights)["W1"][::3] = 0
        z = CompiledForward(network, [weights, -weights], x.expansion)(x)
        found[f"predictions/{activation}"] = hashlib.sha256(z.tobytes()).hexdigest()[:16]
    return found


def pinned(section):
    return json.loads(PINNED_FILE.read_text())[section]


if __name__ == "__main__":
    print(json.dumps(hashes(), indent=1))
