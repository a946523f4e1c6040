"""A network's shape, and where its parameters lie in one flat vector: W1, b1, W2, b2, ... with Wl (out, in)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bp import randomness
from bp.activations import ACTIVATIONS
from bp.arrays import Array, HostArray
from bp.losses import check_pair

Layers = list[tuple[Array, Array]]

# From (units in, units out) to the limit of a uniform draw.
INITS: dict[str, Callable[[int, int], float]] = {
    "he": lambda fan_in, fan_out: math.sqrt(6 / fan_in),
    "glorot": lambda fan_in, fan_out: math.sqrt(6 / (fan_in + fan_out)),
    "fan_in": lambda fan_in, fan_out: math.sqrt(1 / fan_in),
    "zeros": lambda fan_in, fan_out: 0.0,
}


@dataclass(frozen=True)
class Network:
    widths: tuple[int, ...]  # inputs, hidden layers, outputs
    activation: str = "relu"
    output: str = "softmax"
    loss: str = "cross_entropy"
    dropout: float = 0.0

    def __post_init__(self) -> None:
        if len(self.widths) < 2 or min(self.widths) < 1:
            raise ValueError(f"a network needs inputs, outputs and positive widths, not {self.widths}")
        if self.activation not in ACTIVATIONS:
            raise ValueError(f"unknown activation {self.activation!r}: choose from {', '.join(ACTIVATIONS)}")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {self.dropout}")
        check_pair(self.loss, self.output)

    @property
    def size(self) -> int:
        return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(self.widths))

    def layers(self, flat: Array) -> Layers:
        """Views of a flat vector, as (W, b) for each layer."""
        layers, start = [], 0
        for fan_in, fan_out in pairwise(self.widths):
            bias = start + fan_in * fan_out
            layers.append((flat[start:bias].reshape(fan_out, fan_in), flat[bias : bias + fan_out]))
            start = bias + fan_out
        return layers

    def initial_weights(self, init: str, seed: int) -> HostArray:
        flat = np.zeros(self.size)
        for number, (w, _) in enumerate(self.layers(flat), 1):
            draws = randomness.uniform(seed, f"weights/{number}", w.size).reshape(w.shape)
            w += (2 * draws - 1) * INITS[init](w.shape[1], w.shape[0])
        return flat

    def targets(self, y: HostArray, dtype: str) -> HostArray:
        """What the output units should give. A 1-D `y` holds class numbers; a 2-D one is the targets already."""
        if y.ndim == 2:
            return np.ascontiguousarray(y, dtype)
        units = self.widths[-1]
        on = y[:, None] == (np.arange(units) if units > 1 else 1)
        return np.where(on, 1, -1).astype(dtype) if self.loss == "perceptron" else on.astype(dtype)


def choose_output(output: str, loss: str, classes: int) -> tuple[str, str]:
    """Settles `auto` in an (output, loss) pair. `classes` is 0 for regression."""
    if loss == "auto":
        loss = "cross_entropy" if classes and output in ("auto", "softmax", "sigmoid") else "squared"
    if output == "auto":
        output = ("softmax" if classes else "sigmoid") if loss == "cross_entropy" else "identity"
    check_pair(loss, output)
    if loss == "perceptron" and not classes:
        raise ValueError("the perceptron loss needs classes, and the target is a number")
    return output, loss


def class_units(output: str, loss: str, classes: int) -> int:
    """One unit for each class, except that a perceptron or a logistic unit tells two classes apart alone."""
    alone = loss == "perceptron" or (loss, output) == ("cross_entropy", "sigmoid")
    return 1 if classes == 2 and alone else classes
