"""Between the network's flat vector of parameters and the panels of the cpu and gpu engines (see their layout.py).

The engines train a gain or a shift as they do the bias of a layer without inputs. So those come after the layers, as
further matrices of one row.
"""

from collections.abc import Iterator
from functools import cached_property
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
    fan_out: int
    start: int


class Piece(NamedTuple):
    """Some rows of a matrix, or all those of a column that is looked up."""

    layer: int
    start: int  # where one panel holds all the units
    rows: int
    width: int


class Packing:
    def __init__(self, network: Network, layers: list[Extended], expansion: Expansion, panel: int, band: int) -> None:
        self._network, self._expansion, self._panel, self._band = network, expansion, panel, band
        shapes: list[tuple[int, str | None, int]] = [(0, None, len(expansion.plain))]
        shapes += [(number, None, layer.inputs) for number, layer in enumerate(layers) if number]
        shapes += [(number, vector, 0) for number, layer in enumerate(layers) for vector in layer.vectors]
        self.matrices, self.lookups_start = list[Matrix](), 0
        for number, vector, fan_in in shapes:
            self.matrices.append(Matrix(number, vector, fan_in, layers[number].units, self.lookups_start))
            self.lookups_start += (1 + padded(fan_in)) * padded(layers[number].units)
        self.size = self.lookups_start + len(expansion.looked_up) * padded(layers[0].units)

    def pieces(self) -> Iterator[Piece]:
        for layer, _, fan_in, fan_out, start in self.matrices:
            for top in range(0, 1 + fan_in, PIECE_ROWS):
                yield Piece(layer, start + top * padded(fan_out), min(PIECE_ROWS, 1 + fan_in - top), padded(fan_out))
        start, width = self.lookups_start, padded(self.matrices[0].fan_out)
        for inputs in (*self._expansion.ramps, *self._expansion.levels):
            yield Piece(0, start, len(inputs), width)
            start += len(inputs) * width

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
        for layer, vector, fan_in, fan_out, start in self.matrices:
            w, first_row = (tensors[kind + blocks[layer].name] for kind in ("W", vector or "b"))
            for panel, units in _panels(packed[start:], 1 + padded(fan_in), fan_out, self._panel):
                yield panel[0], first_row[units], every
                if not vector:
                    yield panel[1 : 1 + fan_in], w[units].T, every if layer else self._expansion.plain
        w, looked_up = tensors[f"W{blocks[0].name}"], self._expansion.looked_up
        for panel, units in _panels(packed[self.lookups_start :], len(looked_up), len(w), self._band):
            yield panel, w[units].T, looked_up


def _panels(packed: HostArray, rows: int, units: int, full_width: int) -> Iterator[tuple[HostArray, slice]]:
    """Each panel without its padding on the right, and the units that it is for."""
    for first in range(0, units, full_width):
        width = min(full_width, padded(units) - first)
        panel = packed[first * rows : (first + width) * rows].reshape(rows, width)
        yield panel[:, : units - first], slice(first, first + width)
