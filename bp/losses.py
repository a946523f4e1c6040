"""Losses. Each owns its output error: from the last layer's z and the target y it gives (loss, δL).

Both results are shaped (rows, units); a row's loss is the sum over its units.
"""

from collections.abc import Callable
from functools import partial

from bp.activations import OUTPUTS, Activation, sigmoid, softmax
from bp.arrays import Array, ArrayModule, fused

Loss = Callable[[ArrayModule, Array, Array], tuple[Array, Array]]


def squared(f: Activation, xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
    a = f.value(xp, z)
    error = a - y
    return 0.5 * error * error, error * f.slope(xp, z, a)  # (2), (3)


def huber(xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
    error = z - y
    clipped = xp.where(error > 1.0, 1.0, xp.maximum(error, -1.0))
    return clipped * (error - 0.5 * clipped), clipped


def sigmoid_cross_entropy(xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
    return xp.maximum(z, 0.0) - z * y + xp.log(1.0 + xp.exp(-xp.abs(z))), sigmoid(xp, z) - y


def perceptron(xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
    margin = y * z  # y is ±1, and a margin of 0 is a mistake
    return xp.maximum(-margin, 0.0), xp.where(margin > 0.0, 0.0, -y)


def softmax_cross_entropy(xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
    shifted = z - z.max(axis=1, keepdims=True)
    powers = xp.exp(shifted)
    total = powers.sum(axis=1, keepdims=True)
    return y * (xp.log(total) - shifted), powers / total - y


def softmax_squared(xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
    a = softmax(xp, z)
    error = a - y
    return 0.5 * error * error, a * (error - (error * a).sum(axis=1, keepdims=True))


# Keyed by (loss, output). A pair that is not here is refused.
ELEMENTWISE: dict[tuple[str, str], Loss] = {
    **{("squared", name): partial(squared, f) for name, f in OUTPUTS.items()},
    ("cross_entropy", "sigmoid"): sigmoid_cross_entropy,
    ("perceptron", "identity"): perceptron,
    ("huber", "identity"): huber,
}
LOSSES: dict[tuple[str, str], Loss] = {
    **ELEMENTWISE,
    ("cross_entropy", "softmax"): softmax_cross_entropy,
    ("squared", "softmax"): softmax_squared,
}


def _elementwise(xp: ArrayModule, pair: tuple[str, str], z: Array, y: Array) -> tuple[Array, Array]:
    return ELEMENTWISE[pair](xp, z, y)


def loss_and_delta(xp: ArrayModule, loss: str, output: str, z: Array, y: Array) -> tuple[Array, Array]:
    """Each row's loss, and δL."""
    pair = loss, output
    losses, delta = fused(xp, _elementwise, pair)(z, y) if pair in ELEMENTWISE else LOSSES[pair](xp, z, y)
    return losses.sum(axis=1), delta


def check_pair(loss: str, output: str) -> None:
    if (loss, output) not in LOSSES:
        fitting = [name for kind, name in LOSSES if kind == loss]
        if not fitting:
            raise ValueError(f"unknown loss {loss!r}: choose from {', '.join(sorted({kind for kind, _ in LOSSES}))}")
        raise ValueError(f"loss {loss} needs output {' or '.join(fitting)}, not {output}")
