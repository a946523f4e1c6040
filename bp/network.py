"""A network is a list of named blocks. Their tensors lie in one flat vector, in order: W1, b1, W2, b2, ..."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from bp.activations import ACTIVATIONS
from bp.arrays import Array, HostArray
from bp.backprop import Dense
from bp.blocks import KINDS, Block, Tensor


@dataclass(frozen=True)
class Network:
    blocks: tuple[Block, ...]  # the first is always Dense, since only that can look a table's inputs up

    @staticmethod
    def of(widths: Sequence[int], activation: str = "relu", dropout: float = 0.0) -> "Network":
        """`widths` are those of the inputs, of each hidden layer and of the outputs."""
        if len(widths) < 2 or min(widths) < 1:
            raise ValueError(f"a network needs inputs, outputs and positive widths, not {widths}")
        if activation not in ACTIVATIONS:
            raise ValueError(f"unknown activation {activation!r}: choose from {', '.join(ACTIVATIONS)}")
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {dropout}")
        *hidden, last = (
            Dense(str(number), inputs, units, dropout, activation, is_first=number == 1)
            for number, (inputs, units) in enumerate(pairwise(widths), 1)
        )
        return Network((*hidden, replace(last, activation=None, dropout=0.0)))

    @staticmethod
    def from_json(blocks: list[dict[str, Any]]) -> "Network":
        return Network(tuple(KINDS[block["kind"]](**block["fields"]) for block in blocks))

    def to_json(self) -> list[dict[str, Any]]:
        return [{"kind": type(block).__name__, "fields": asdict(block)} for block in self.blocks]

    def __str__(self) -> str:
        return "-".join(map(str, (self.inputs, *(block.units for block in self.blocks))))

    @property
    def inputs(self) -> int:
        return self.blocks[0].inputs

    @property
    def outputs(self) -> int:
        return self.blocks[-1].units

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [tensor for block in self.blocks for tensor in block.tensors()]

    @cached_property
    def size(self) -> int:
        return sum(math.prod(tensor.shape) for tensor in self.tensors)

    def with_inputs(self, inputs: int) -> "Network":
        return Network((replace(self.blocks[0], inputs=inputs), *self.blocks[1:]))

    def named(self, flat: Array) -> dict[str, Array]:
        """Views of a flat vector, one for each tensor."""
        views, start = {}, 0
        for tensor in self.tensors:
            stop = start + math.prod(tensor.shape)
            views[tensor.name], start = flat[start:stop].reshape(tensor.shape), stop
        return views

    def flags(self, name: Literal["decays", "shrinks"]) -> HostArray:
        """For each parameter, whether that is true of its tensor."""
        sizes = [math.prod(tensor.shape) for tensor in self.tensors]
        return np.repeat([getattr(tensor, name) for tensor in self.tensors], sizes)

    def by_block(self, flat: Array) -> list[list[Array]]:
        views = self.named(flat)
        return [[views[tensor.name] for tensor in block.tensors()] for block in self.blocks]

    def initial_weights(self, init: str, seed: int) -> HostArray:
        flat = np.zeros(self.size)
        for block, views in zip(self.blocks, self.by_block(flat), strict=True):
            for view, values in zip(views, block.starting_values(init, seed), strict=True):
                view += values
        return flat
