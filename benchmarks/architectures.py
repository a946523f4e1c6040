"""Norms, residuals and formulas beside the same networks in JAX and PyTorch. Needs `pip install torch jax optax`.

It first trains a network with all of them in float64, and compares the weights with PyTorch's. It then times
`bp train` (its train_seconds / updates) against a jitted epoch in JAX, on one core of Linux.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any
from unittest import mock

import numpy as np

import bp
from benchmarks.contenders import RATE, Case
from benchmarks.timing import header, row
from bp import readings
from bp.engines.compiled import library
from bp.problem import Dataset
from bp.training import Trainer, initial_state
from tests import compact

MISH = "z * tanh(softplus(z))"
CASES = [(Case((64, 64, 64, 10), batch=32, updates=56), 400), (Case((784, 256, 256, 10), batch=128, updates=100), 15)]
VARIANTS = {
    "ReLU": [],
    "Layer norm and residuals": ["model.norm=layer", "model.residual=true"],
    "Mish as a formula": [f"formulas.mish={MISH}", "model.activation=mish"],
}
ROUNDS = 3
CORES = os.sched_getaffinity(0)


def difference_from_pytorch(norm: str, engine: str) -> float:
    """The largest in any weight, after 60 updates of AdamW with clipping, a warm-up and label smoothing."""
    import torch
    from torch.nn import functional

    rng, widths, batch, epochs = np.random.default_rng(0), (9, 20, 20, 7, 4), 16, 10
    x, y = rng.normal(size=(96, widths[0])), rng.integers(widths[-1], size=96)
    network = bp.Network.of(widths, norm=norm, residual=True)
    start = network.named(network.initial_weights("he", 0))
    optimizer = bp.Optimizer(lr=0.01, weight_decay=0.1, schedule="linear", warmup=0.1, clip=0.5)
    shape: dict[str, Any] = {"hidden": widths[1:-1], "activation": bp.formula(MISH), "norm": norm, "residual": True}
    run: dict[str, Any] = {
        "epochs": epochs,
        "batch_size": batch,
        "shuffle": False,
        "dtype": "float64",
        "engine": engine,
    }
    ours = bp.fit(x, y, **shape, **run, optimizer=optimizer, label_smoothing=0.1, init_weights=start).weights

    theirs = {name: torch.tensor(values, requires_grad=True) for name, values in start.items()}
    groups = [
        {
            "params": [each for name, each in theirs.items() if name.startswith("W") == decays],
            "weight_decay": 0.1 * decays,
        }
        for decays in (True, False)
    ]
    adamw = torch.optim.AdamW(groups, 0.01)
    schedule = torch.optim.lr_scheduler.LambdaLR(adamw, lambda done: min((done + 1) / 6, (60 - done) / 54))
    for a, labels in list(zip(torch.tensor(x).split(batch), torch.tensor(y).split(batch), strict=True)) * epochs:
        for n in range(1, len(widths) - 1):
            z, gain = functional.linear(a, theirs[f"W{n}"], theirs[f"b{n}"]), theirs[f"gain{n}"]
            if norm == "layer":
                z = functional.layer_norm(z, gain.shape, gain, theirs[f"shift{n}"])
            else:
                z = functional.rms_norm(z, gain.shape, gain, 1e-5)
            a = functional.mish(z) + (a if n > 1 and a.shape == z.shape else 0)
        adamw.zero_grad()
        functional.cross_entropy(
            functional.linear(a, theirs["W4"], theirs["b4"]), labels, label_smoothing=0.1
        ).backward()
        gradients = [each.grad for each in theirs.values()]
        size = torch.nn.utils.get_total_norm(gradients)
        torch.nn.utils.clip_grads_with_norm_(theirs.values(), 0.5, size - 1e-6)  # which adds that much to the norm
        adamw.step()
        schedule.step()
    return max(float(np.abs(ours[name] - each.detach().numpy()).max()) for name, each in theirs.items())


def in_jax(case: Case, epochs: int, variant: str) -> Callable[[], float]:
    import jax
    import jax.numpy as jnp
    import optax

    has_norm, adam, rng = variant.startswith("Layer norm"), optax.adam(RATE), np.random.default_rng(0)
    activation = (lambda z: z * jnp.tanh(jax.nn.softplus(z))) if variant.startswith("Mish") else jax.nn.relu
    norms = [(jnp.ones(width), jnp.zeros(width)) if has_norm else () for width in case.widths[1:-1]]
    start, x, y = (jax.tree.map(jnp.asarray, case.layers()), norms), jnp.array(case.rows.x), jnp.array(case.rows.y)
    is_residual = [has_norm and n > 0 and below == above for n, (below, above) in enumerate(pairwise(case.widths))]

    def loss(parameters: Any, a: Any, labels: Any) -> Any:
        (*hidden, (last_w, last_b)), norms = parameters
        for (w, b), norm, adds in zip(hidden, norms, is_residual, strict=False):
            z = a @ w + b
            z = jax.nn.standardize(z, epsilon=1e-5) * norm[0] + norm[1] if norm else z
            a = activation(z) + a if adds else activation(z)
        return optax.softmax_cross_entropy_with_integer_labels(a @ last_w + last_b, labels).mean()

    @jax.jit
    def epoch(state: Any, batches: Any, x: Any, y: Any) -> Any:
        def update(state: Any, rows: Any) -> Any:
            change, moments = adam.update(jax.grad(loss)(state[0], x[rows], y[rows]), state[1])
            return (optax.apply_updates(state[0], change), moments), None

        return jax.lax.scan(update, state, batches)[0]

    def seconds_for_an_update() -> float:
        state, began = (start, adam.init(start)), time.perf_counter()
        for _ in range(epochs):
            state = epoch(state, rng.permutation(len(x)).reshape(-1, case.batch), x, y)
        jax.block_until_ready(state)
        return (time.perf_counter() - began) / (epochs * case.updates)

    return seconds_for_an_update


def by_the_command(case: Case, epochs: int, variant: str) -> float:
    overrides = [
        "+experiment=plain",
        "data.scale=none",
        "data.valid_fraction=0",
        "data.test_fraction=0",
        "model.init=he",
    ]
    overrides += [f"model.hidden={list(case.widths[1:-1])}", f"train.batch_size={case.batch}", f"train.epochs={epochs}"]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/rows.npz", x=case.rows.x, y=case.rows.y)
        command = [
            sys.executable,
            "-P",
            "-m",
            "bp_pipelines",
            "train",
            "--data",
            "rows.npz",
            "--json",
            "cluster.threads=1",
        ]
        os.sched_setaffinity(0, CORES)  # else the command's sender would take turns with its training
        done = subprocess.run([*command, *overrides, *VARIANTS[variant]], cwd=folder, capture_output=True, check=True)
        os.sched_setaffinity(0, {min(CORES)})
    run = json.loads(done.stdout)
    return float(run["train_seconds"] / run["updates"])


def cost_of_readings(case: Case, epochs: int) -> float:
    """As a share of the time without them. Each epoch's time is the least of several runs."""
    plan = compact.plan(case.widths, epochs=epochs, batch_size=case.batch)

    def seconds() -> list[float]:
        trainer = Trainer(plan, Dataset(case.rows, case.rows[:0]), initial_state(plan))
        return list(np.diff([0, *(trainer.progress.seconds for _ in trainer.run())]))

    without = mock.patch.object(readings, "watched_updates", lambda *_: range(0))(seconds)
    read, unread = np.min([(seconds(), without()) for _ in range(15)], axis=0).sum(axis=1)
    return float(read / unread - 1)


def seconds_to_compile(text: str) -> float:
    library.work("float32")  # the engine itself is compiled once, whatever the formulas
    began = time.perf_counter()
    bp.fit([[0.0], [1.0]], [0, 1], activation=bp.formula(f"{text} + {time.time() % 1!r}"), norm="layer", epochs=1)
    return time.perf_counter() - began


def main() -> None:
    os.sched_setaffinity(0, {min(CORES)})  # JAX has no other way to be held to one core
    for engine in ("cpu", "numpy"):
        print(
            f"{engine} against PyTorch:",
            {norm: f"{difference_from_pytorch(norm, engine):.1e}" for norm in ("layer", "rms")},
        )
    usual, largest = map(seconds_to_compile, (MISH, "softplus(" * 97 + "z" + ")" * 97))
    print(f"a new formula takes {usual:.2f} s to compile, and one at the size limit {largest:.2f} s")
    for (case, _), epochs in zip(CASES, (40, 3), strict=True):
        print(f"the readings of each layer cost {cost_of_readings(case, epochs):.1%} on {case}")
    header(["Network, batch", "With", "JAX", "bp train", "Against JAX"])
    for case, epochs in CASES:
        for variant in VARIANTS:
            peer = in_jax(case, epochs, variant)
            peer()
            theirs, ours = (
                np.min([(peer(), by_the_command(case, epochs, variant)) for _ in range(ROUNDS)], axis=0) * 1e6
            )
            row(case, variant, theirs, ours, f"{theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
