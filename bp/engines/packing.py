"""Between the network's flat vector of parameters and the panels of the cpu and gpu engines (see their layout.py).

The engines train a gain or a shift as they do the bias of a layer without inputs. So those come after the layers, as
further matrices of one row. A linear path is further units of the first layer, after its padding, whose biases stay 0.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from bp.arrays import HostArray
from bp.extended import Extended
from bp.network import Network
from bp.tables import Expansion

PAD = 16
# A gradient's norm is taken in steps whose order no processor changes. Each unit's squares are summed down a piece of
# a matrix. All those sums, end to end, go in turn to the running sums, which are then added from first to last.
PIECE_ROWS, RUNNING_SUMS = 64, 256


def padded(width: int) -> int:
    return -(-width // PAD) * PAD


class Matrix(NamedTuple):
    layer: int
    vector: str | None  # such as `gain`. None is the layer's bias and weights
    fan_in: int  # of the first layer, the plain inputs alone
    fan_out: int  # with any linear path
    start: int


class Piece(NamedTuple):
    """Some rows of a matrix, or all those of a column that is looked up."""

    layer: int
    start: int  # where one panel holds all the units
    rows: int
    width: int


class Packing:
    """After the matrices come the first layer's lookups, then the columns' scales, then a row for each word."""

    def __init__(self, network: Network, layers: list[Extended], expansion: Expansion, panel: int, band: int) -> None:
        self._network, self._expansion, self._panel, self._band = network, expansion, panel, band
        units = layers[0].units
        first = padded(units) + network.outputs if network.has_linear_path else units
        shapes: list[tuple[int, str | None, int, int]] = [(0, None, len(expansion.plain), first)]
        shapes += [(number, None, layer.inputs, layer.units) for number, layer in enumerate(layers) if number]
        shapes += [(number, vector, 0, layer.units) for number, layer in enumerate(layers) for vector in layer.vectors]
        self.matrices, self.lookups_start = list[Matrix](), 0
        for number, vector, fan_in, fan_out in shapes:
            self.matrices.append(Matrix(number, vector, fan_in, fan_out, self.lookups_start))
            self.lookups_start += (1 + padded(fan_in)) * padded(fan_out)
        self.scale_count = len(network.input_columns.widths) if network.scales_columns else 0
        self.scales_start = self.lookups_start + len(expansion.looked_up) * padded(first)
        self.words_start = self.scales_start + padded(self.scale_count)
        self.size = self.words_start + len(expansion.in_bags) * padded(first)

    @cached_property
    def owners(self) -> HostArray:
        """The table's column for each cell, and then for each bag."""
        expansion = self._expansion
        firsts = [inputs.start for inputs in (*expansion.ramps, *expansion.levels, *expansion.bags)]
        return np.asarray(self._network.input_columns.of_inputs[np.array([*expansion.plain, *firsts], np.int64)])

    @property
    def members(self) -> tuple[HostArray, HostArray]:
        """The places in `owners`, column by column, and where each column's begin."""
        return np.argsort(self.owners, kind="stable"), np.cumsum(
            [0, *np.bincount(self.owners, minlength=self.scale_count)]
        )

    def pieces(self) -> Iterator[Piece]:
        """A bag's has no rows here, since those are a batch's words."""
        for layer, _, fan_in, fan_out, start in self.matrices:
            for top in range(0, 1 + fan_in, PIECE_ROWS):
                yield Piece(layer, start + top * padded(fan_out), min(PIECE_ROWS, 1 + fan_in - top), padded(fan_out))
        start, width = self.lookups_start, padded(self.matrices[0].fan_out)
        for inputs in (*self._expansion.ramps, *self._expansion.levels):
            yield Piece(0, start, len(inputs), width)
            start += len(inputs) * width
        yield from [Piece(0, self.words_start, 0, width)] * len(self._expansion.bags)
        if self.scale_count:
            yield Piece(0, self.scales_start, 1, padded(self.scale_count))

    @cached_property
    def layers_of_squares(self) -> HostArray:
        """For each sum of squares, the number of its layer."""
        pieces = list(self.pieces())
        return np.repeat([piece.layer for piece in pieces], [piece.width for piece in pieces])

    def squares_by_layer(self, squares: HostArray) -> dict[str, float]:
        totals = np.bincount(self.layers_of_squares, squares).tolist()
        return {block.name: total for block, total in zip(self._network.blocks, totals, strict=True)}

    def pack(self, flat: HostArray, packed: HostArray) -> None:
        for inside, outside, inputs in self._matching(flat, packed):
            inside[...] = outside[inputs]

    def unpack(self, packed: HostArray, flat: HostArray) -> None:
        for inside, outside, inputs in self._matching(flat, packed):
            outside[inputs] = inside

    def _matching(self, flat: HostArray, packed: HostArray) -> Iterator[tuple[HostArray, HostArray, slice | HostArray]]:
        """A view of the packed parameters, and the rows of a view of the flat ones that hold the same."""
        tensors, blocks, every = self._network.named(flat), self._network.blocks, slice(None)
        expansion, first = self._expansion, self.matrices[0].fan_out
        on_inputs = {0: tensors[f"W{blocks[0].name}"]}  # by the first of their units
        if self._network.has_linear_path:
            on_inputs[padded(blocks[0].units)] = tensors["linear_path"]
        for layer, vector, fan_in, fan_out, start in self.matrices:
            panels = list(_panels(packed[start:], 1 + padded(fan_in), fan_out, self._panel))
            for inside, first_row in _shared_units(panels, {0: tensors[(vector or "b") + blocks[layer].name]}):
                yield inside[0], first_row, every
            weights = {} if vector else {0: tensors[f"W{blocks[layer].name}"]} if layer else on_inputs
            for inside, w in _shared_units(panels, weights):
                yield inside[1 : 1 + fan_in], w.T, every if layer else expansion.plain
        for start, inputs, band in (
            (self.lookups_start, expansion.looked_up, self._band),
            (self.words_start, expansion.in_bags, padded(first)),
        ):
            for inside, w in _shared_units(list(_panels(packed[start:], len(inputs), first, band)), on_inputs):
                yield inside, w.T, inputs
        if self.scale_count:
            yield packed[self.scales_start :][: self.scale_count], tensors["column_scale"], every


def _panels(packed: HostArray, rows: int, units: int, full_width: int) -> Iterator[tuple[HostArray, int]]:
    """Each panel, and the first of its units."""
    for first in range(0, units, full_width):
        width = min(full_width, padded(units) - first)
        yield packed[first * rows : (first + width) * rows].reshape(rows, width), first


def _shared_units(
    panels: list[tuple[HostArray, int]], tensors: dict[int, HostArray]
) -> Iterator[tuple[HostArray, HostArray]]:
    """The columns of a panel and the rows of a tensor that are for the same units. Each goes by its first unit."""
    for (panel, left), (first, tensor) in product(panels, tensors.items()):
        start, stop = max(left, first), min(left + panel.shape[1], first + len(tensor))
        if start < stop:
            yield panel[:, start - left : stop - left], tensor[start - first : stop - first]
