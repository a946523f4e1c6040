"""Activations, each beside its derivative. A slope is given both the unit's z and its output, a = f(z)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from bp.arrays import Array, ArrayModule

# GELU is z·Φ(z). Its usual approximation by tanh is the same as z·sigmoid(_LINEAR·z + _CUBIC·z³).
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR


@dataclass(frozen=True)
class Activation:
    value: Callable[[ArrayModule, Array], Array]
    slope: Callable[[ArrayModule, Array, Array], Array]
    is_like_relu: bool = False  # it lets about half of its inputs through, so it starts from larger weights
    is_often_zero: bool = False  # and its slope with it, so the cpu engine skips those units
    never_falls: bool = True  # only then can it be an output, since the largest z must be the largest output


def sigmoid(xp: ArrayModule, z: Array) -> Array:
    small = xp.exp(-xp.abs(z))  # at most 1, so nothing overflows
    return xp.where(z < 0.0, small, 1.0) / (1.0 + small)


def _gated(opening: Callable[[Array], Array], opening_slope: Callable[[Array], Array]) -> Activation:
    """z·sigmoid(opening(z))."""

    def gate(xp: ArrayModule, z: Array) -> Array:
        u = opening(z)
        return xp.where(u < -40.0, 0.0, sigmoid(xp, u))  # below 1e-17 it shuts, or it would reach denormal numbers

    def slope(xp: ArrayModule, z: Array, a: Array) -> Array:
        share = gate(xp, z)
        return share + a * (1.0 - share) * opening_slope(z)

    return Activation(lambda xp, z: z * gate(xp, z), slope, is_like_relu=True, never_falls=False)


ACTIVATIONS = {
    "relu": Activation(
        lambda xp, z: xp.maximum(z, 0.0), lambda xp, z, a: xp.sign(a), is_like_relu=True, is_often_zero=True
    ),
    "sigmoid": Activation(sigmoid, lambda xp, z, a: a * (1.0 - a)),
    "tanh": Activation(lambda xp, z: xp.tanh(z), lambda xp, z, a: 1.0 - a * a),
    "identity": Activation(lambda xp, z: z, lambda xp, z, a: 0.0 * a + 1.0),
    "silu": _gated(lambda z: z, lambda z: 1.0),
    "gelu": _gated(lambda z: z * (_LINEAR + _CUBIC * z * z), lambda z: _LINEAR + 3 * _CUBIC * z * z),
}
OUTPUTS = {name: f for name, f in ACTIVATIONS.items() if f.never_falls}


def softmax(xp: ArrayModule, z: Array) -> Array:
    powers = xp.exp(z - z.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
