"""A hidden layer with more than the textbook's: a norm before its activation, or a residual connection around it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bp import norms
from bp.arrays import Array, HostArray
from bp.backprop import Dense
from bp.blocks import Tensor, Tensors


def _row_means(values: Array) -> Array:
    return values.mean(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Extended(Dense):
    norm: str | None = None
    is_residual: bool = False  # it adds its input to its output, after dropout

    @property
    def vectors(self) -> dict[str, float]:
        """Its tensors beside W and b, with the values that they start from."""
        return {"gain": 1.0, "shift": 0.0} if self.norm == "layer" else {"gain": 1.0} if self.norm else {}

    def tensors(self) -> list[Tensor]:
        return [*super().tensors(), *(Tensor(f"{kind}{self.name}", (self.units,)) for kind in self.vectors)]

    def starting_values(self, init: str, seed: int) -> list[HostArray | float]:
        return [*super().starting_values(init, seed), *self.vectors.values()]

    def forward(self, tensors: Tensors, x: Array, mask: Array | None) -> Any:
        a, kept = super().forward(tensors, x, mask)
        return a + x if self.is_residual else a, kept

    def from_product(self, product: Array, vectors: Tensors, mask: Array | None) -> Any:
        if not self.norm:
            a, slope = super().from_product(product, vectors, mask)
            return a, (slope, None, None)
        b, gain, *shift = vectors
        normalised, factor = norms.normalise(np, self.norm, _row_means, product + b, gain)
        a, slope = super().from_product(gain * normalised, shift or [0.0], mask)
        return a, (slope, normalised, factor)

    def slopes(self, kept: Any) -> Array | None:
        return kept[0]

    def backward(self, tensors: Tensors, x: Array, kept: Any, error: Array, out: Tensors) -> Array:
        slope, normalised, factor = kept
        delta = error * slope
        if self.norm:
            for gradient, terms in zip(out[2:], (delta * normalised, delta), strict=False):
                terms.sum(axis=0, out=gradient)
            delta = norms.pass_back(self.norm, _row_means, delta, normalised, factor)
        below = super().backward(tensors, x, None, delta, out)
        return below + error if self.is_residual else below
