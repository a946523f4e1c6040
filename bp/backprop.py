"""Forward and backward passes. The numbers are those of the equations in docs/maths.md.

Rows are samples: x is (m, inputs), W is (out, in), and z, a and delta are (m, out).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bp import randomness
from bp.activations import Activation
from bp.arrays import Array, ArrayModule, HostArray
from bp.blocks import Block, Tensor, Tensors
from bp.formulas import Formula, activation_of


def activate(xp: ArrayModule, f: Activation, product: Array, b: Array, mask: Array) -> tuple[Array, Array]:
    """A hidden layer's a = f(z) and f'(z), both through its dropout mask."""
    z = product + b  # (1)
    a = f.value(xp, z)  # (1)
    return a * mask, f.slope(xp, z, a) * mask


@dataclass(frozen=True)
class Dense(Block):
    """A fully connected layer."""

    activation: str | Formula | None = None  # the last layer has none, since the objective takes its z
    is_first: bool = False

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Block:
        is_formula = isinstance(fields.get("activation"), dict)
        return cls(**fields | {"activation": Formula.from_json(fields["activation"])} if is_formula else fields)

    def tensors(self) -> list[Tensor]:
        w = Tensor(f"W{self.name}", (self.units, self.inputs), decays=True, shrinks=self.is_first)
        return [w, Tensor(f"b{self.name}", (self.units,))]

    def starting_values(self, init: str, seed: int) -> Sequence[HostArray | float]:
        return randomness.starting_weights(init, seed, f"weights/{self.name}", self.units, self.inputs), 0.0

    def slopes(self, kept: Any) -> Array | None:
        return kept

    def forward(self, tensors: Tensors, x: Array, mask: Array | None) -> Any:
        w, *vectors = tensors
        return self.from_product(x @ w.swapaxes(-1, -2), vectors, mask)  # (1)

    def from_product(self, product: Array, vectors: Tensors, mask: Array | None) -> Any:
        (b,) = vectors
        if self.activation is None:
            return product + b, None  # (1)
        if mask is None:
            return activation_of(self.activation).value(np, product + b), None
        return activate(np, activation_of(self.activation), product, b, mask)

    def backward(self, tensors: Tensors, x: Array, slope: Any, error: Array, out: Tensors) -> Array:
        delta = error if slope is None else error * slope  # (4)
        np.matmul(delta.T, x, out=out[0])  # (5)
        delta.sum(axis=0, out=out[1])  # (5)
        return None if self.is_first else delta @ tensors[0]  # (4)


def forward(
    blocks: Sequence[Block], tensors: Sequence[Tensors], x: Array, masks: Sequence[Array] = ()
) -> tuple[Array, list[tuple[Array, Any]]]:
    """The last layer's z, and each block's input with what that block kept. Only training has masks."""
    trail = []
    for number, block in enumerate(blocks):
        output, kept = block.forward(tensors[number], x, masks[number] if masks else None)
        trail.append((x, kept))
        x = output
    return x, trail


def backward(
    blocks: Sequence[Block],
    tensors: Sequence[Tensors],
    trail: list[tuple[Array, Any]],
    error: Array,
    gradients: Sequence[Tensors],
) -> None:
    """From δL, which the loss gives by (3), fills `gradients` with their sums over the rows."""
    for number in reversed(range(len(blocks))):
        x, kept = trail[number]
        error = blocks[number].backward(tensors[number], x, kept, error, gradients[number])
