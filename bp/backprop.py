"""Forward and backward passes. The numbers are those of the equations in docs/maths.md.

Rows are samples: x is (m, inputs), W is (out, in), and z, a and delta are (m, out).
"""

from collections.abc import Sequence

from bp.activations import ACTIVATIONS, Activation
from bp.arrays import Array, ArrayModule, fused
from bp.network import Layers


def activate(xp: ArrayModule, f: Activation, product: Array, b: Array, mask: Array) -> tuple[Array, Array]:
    """A hidden layer's a = f(z) and f'(z), both through its dropout mask."""
    z = product + b  # (1)
    a = f.value(xp, z)
    return a * mask, f.slope(xp, z, a) * mask


def forward(
    xp: ArrayModule, activation: str, layers: Layers, x: Array, masks: Sequence[Array] = ()
) -> tuple[Array, list[Array], list[Array]]:
    """The last layer's z, each layer's input, and each hidden layer's f'(z)."""
    inputs, slopes = [x], []
    for number, (w, b) in enumerate(layers[:-1]):
        mask = masks[number] if masks else x.dtype.type(1)
        a, slope = fused(xp, activate, ACTIVATIONS[activation])(inputs[-1] @ w.T, b, mask)  # (1)
        inputs.append(a)
        slopes.append(slope)
    w, b = layers[-1]
    return inputs[-1] @ w.T + b, inputs, slopes  # (1)


def backward(
    xp: ArrayModule, layers: Layers, inputs: list[Array], slopes: list[Array], delta: Array, gradients: Layers
) -> None:
    """From δL, which the loss gives by (3), fills `gradients` with their sums over the rows."""
    for number in reversed(range(len(layers))):
        xp.matmul(delta.T, inputs[number], out=gradients[number][0])  # (5)
        delta.sum(axis=0, out=gradients[number][1])  # (5)
        if number:
            delta = (delta @ layers[number][0]) * slopes[number - 1]  # (4)
