"""A network is a list of named blocks. Their tensors lie in one flat vector, in order: W1, b1, W2, b2, ...

Two more may follow, which work on its inputs: `linear_path` and `column_scale`.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from bp.arrays import Array, HostArray
from bp.backprop import Dense
from bp.blocks import KINDS, Block, Tensor
from bp.columns import BY_COLUMN, SCALE_RATE, InputColumns
from bp.extended import Extended
from bp.formulas import Formula, activation_of
from bp.norms import NORMS


def for_each_layer(given: Any, depth: int, what: str) -> list[Any]:
    """From one value for all the hidden layers, or one for each."""
    if not isinstance(given, list | tuple):
        return [given] * depth
    if len(given) != depth:
        raise ValueError(f"{what} lists {len(given)} values for {depth} hidden layers: give one, or one for each")
    return list(given)


def is_like_relu(activations: Sequence[str | Formula]) -> bool:
    """Whether at least half of these hidden layers' are, so that the network should start from larger weights."""
    return bool(activations) and 2 * sum(activation_of(each).is_like_relu for each in activations) >= len(activations)


@dataclass(frozen=True)
class Network:
    blocks: tuple[Block, ...]  # the first is always Dense, since only that can look a table's inputs up
    has_linear_path: bool = False  # from the inputs straight to the last z
    scales_columns: bool = False  # all the inputs of each by one learnt factor
    columns: InputColumns | None = None  # if its scales or its start need them, and each input is not one by itself

    @staticmethod
    def of(
        widths: Sequence[int],
        activation: str | Formula | Sequence[str | Formula] = "relu",
        dropout: float | Sequence[float] = 0.0,
        norm: str | None = None,
        residual: bool = False,
        linear_path: bool = False,
        column_scale: bool = False,
        columns: InputColumns | None = None,
    ) -> "Network":
        """`widths` are those of the inputs, of each hidden layer and of the outputs.

        The activation and the dropout are one for all the hidden layers, or one for each.
        """
        if len(widths) < 2 or min(widths) < 1:
            raise ValueError(f"a network needs inputs, outputs and positive widths, not {widths}")
        if norm not in (None, *NORMS):
            raise ValueError(f"unknown norm {norm!r}: choose from {', '.join(NORMS)}")
        depth, hidden = len(widths) - 2, list[Block]()
        each_layer = zip(
            for_each_layer(activation, depth, "activation"), for_each_layer(dropout, depth, "dropout"), strict=True
        )
        for number, (f, rate) in enumerate(each_layer, 1):
            activation_of(f)  # which refuses one that will not do
            if not 0 <= rate < 1:
                raise ValueError(f"dropout must be at least 0 and below 1, not {rate}")
            layer = Dense(str(number), widths[number - 1], widths[number], float(rate), f, is_first=number == 1)
            is_residual = residual and number > 1 and layer.inputs == layer.units
            hidden.append(Extended(**vars(layer), norm=norm, is_residual=is_residual) if norm or is_residual else layer)
        last = Dense(str(depth + 1), widths[-2], widths[-1], is_first=not hidden)
        return Network((*hidden, last), linear_path and depth > 0, column_scale, columns)

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Network":
        blocks = tuple(KINDS[block["kind"]].from_json(block["fields"]) for block in stored["blocks"])
        if any(below.units != above.inputs for below, above in pairwise(blocks)):
            raise ValueError("a layer of the network does not take as many inputs as the one below it gives")
        widths = stored["scaled_columns"]
        return Network(blocks, stored["has_linear_path"], bool(widths), InputColumns(tuple(widths)) if widths else None)

    def to_json(self) -> dict[str, Any]:
        """All that is needed to predict."""
        return {
            "blocks": [{"kind": type(block).__name__, "fields": asdict(block)} for block in self.blocks],
            "has_linear_path": self.has_linear_path,
            "scaled_columns": self.input_columns.widths if self.scales_columns else None,
        }

    @property
    def input_columns(self) -> InputColumns:
        return self.columns or InputColumns.each_alone(self.inputs)

    def __str__(self) -> str:
        return "-".join(map(str, (self.inputs, *(block.units for block in self.blocks))))

    @property
    def is_dense(self) -> bool:
        """Whether all its blocks are of bp's own kinds, which are those that there is compiled code for."""
        return all(type(block) in (Dense, Extended) for block in self.blocks)

    @property
    def inputs(self) -> int:
        return self.blocks[0].inputs

    @property
    def outputs(self) -> int:
        return self.blocks[-1].units

    @cached_property
    def tensors(self) -> list[Tensor]:
        tensors = [tensor for block in self.blocks for tensor in block.tensors()]
        if self.has_linear_path:
            tensors.append(Tensor("linear_path", (self.outputs, self.inputs), decays=True, shrinks=True))
        if self.scales_columns:
            tensors.append(Tensor("column_scale", (len(self.input_columns.widths),), decays=True, rate=SCALE_RATE))
        return tensors

    @cached_property
    def size(self) -> int:
        return sum(math.prod(tensor.shape) for tensor in self.tensors)

    def with_inputs(self, inputs: int, columns: InputColumns | None = None) -> "Network":
        """Without `columns`, each input is one."""
        return replace(self, blocks=(replace(self.blocks[0], inputs=inputs), *self.blocks[1:]), columns=columns)

    def named(self, flat: Array) -> dict[str, Array]:
        """Views of a flat vector, one for each tensor."""
        views, start = {}, 0
        for tensor in self.tensors:
            stop = start + math.prod(tensor.shape)
            views[tensor.name], start = flat[start:stop].reshape(tensor.shape), stop
        return views

    def flags(self, name: Literal["decays", "shrinks", "rate"]) -> HostArray:
        """For each parameter, that field of its tensor."""
        sizes = [math.prod(tensor.shape) for tensor in self.tensors]
        return np.repeat([getattr(tensor, name) for tensor in self.tensors], sizes)

    def by_block(self, flat: Array) -> list[list[Array]]:
        views = self.named(flat)
        return [[views[tensor.name] for tensor in block.tensors()] for block in self.blocks]

    def initial_weights(self, init: str, seed: int) -> HostArray:
        flat = np.zeros(self.size)
        for block, views in zip(self.blocks, self.by_block(flat), strict=True):
            if init == BY_COLUMN and block is self.blocks[0]:
                _, _, *others = replace(block, inputs=1).starting_values(init, seed)
                starting = [*self.input_columns.starting_values(seed, block.units), *others]
            else:
                starting = list(block.starting_values(init, seed))
            for view, values in zip(views, starting, strict=True):
                view += values
        if self.scales_columns:
            self.named(flat)["column_scale"][...] = 1
        return flat
