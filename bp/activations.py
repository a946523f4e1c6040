"""Activations, each beside its derivative. A slope is written in terms of the unit's output, a = f(z)."""

from collections.abc import Callable
from dataclasses import dataclass

from bp.arrays import Array, ArrayModule


@dataclass(frozen=True)
class Activation:
    value: Callable[[ArrayModule, Array], Array]
    slope: Callable[[ArrayModule, Array], Array]


def sigmoid(xp: ArrayModule, z: Array) -> Array:
    small = xp.exp(-xp.abs(z))  # at most 1, so nothing overflows
    return xp.where(z < 0.0, small, 1.0) / (1.0 + small)


ACTIVATIONS = {
    "relu": Activation(lambda xp, z: xp.maximum(z, 0.0), lambda xp, a: xp.sign(a)),
    "sigmoid": Activation(sigmoid, lambda xp, a: a * (1.0 - a)),
    "tanh": Activation(lambda xp, z: xp.tanh(z), lambda xp, a: 1.0 - a * a),
    "identity": Activation(lambda xp, z: z, lambda xp, a: 0.0 * a + 1.0),
}


def softmax(xp: ArrayModule, z: Array) -> Array:
    powers = xp.exp(z - z.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
