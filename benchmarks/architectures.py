"""Trains a network with a norm, residuals and a formula in float64, and compares its weights with PyTorch's.

It also times the compiling of a new formula. It needs `pip install torch`.
"""

import time
from typing import Any

import numpy as np

import bp
from benchmarks.contenders import MISH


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


def seconds_to_compile(text: str) -> float:
    began = time.perf_counter()
    bp.fit([[0.0], [1.0]], [0, 1], activation=bp.formula(f"{text} + {time.time() % 1!r}"), norm="layer", epochs=1)
    return time.perf_counter() - began


def main() -> None:
    for engine in ("cpu", "numpy"):
        differences = {norm: f"{difference_from_pytorch(norm, engine):.1e}" for norm in ("layer", "rms")}
        print(f"{engine} against PyTorch: {differences}")
    _, usual, largest = map(seconds_to_compile, ("z", MISH, "softplus(" * 97 + "z" + ")" * 97))  # the first warms up
    print(f"a new formula takes {usual:.2f} s to compile, and one at the size limit {largest:.2f} s")


if __name__ == "__main__":
    main()
