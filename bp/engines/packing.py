"""Between the network's flat vector of parameters and the panels of the cpu and gpu engines (see their layout.py)."""

from collections.abc import Iterator

import numpy as np

from bp.arrays import HostArray
from bp.network import Network
from bp.tables import Expansion

PAD = 16


def padded(width: int) -> int:
    return -(-width // PAD) * PAD


class Packing:
    def __init__(self, network: Network, expansion: Expansion, panel: int, band: int) -> None:
        self._network, self._expansion, self._panel, self._band = network, expansion, panel, band
        # The first layer multiplies only the plain inputs.
        self.shapes = [(block.inputs, block.units) for block in network.with_inputs(len(expansion.plain)).blocks]
        sizes = [(1 + padded(fan_in)) * padded(fan_out) for fan_in, fan_out in self.shapes]
        sizes.append(len(expansion.looked_up) * padded(network.blocks[0].units))
        *self.starts, self.lookups_start, self.size = np.cumsum([0, *sizes]).tolist()

    def pack(self, flat: HostArray, packed: HostArray) -> None:
        for inside, outside, inputs in self._matching(flat, packed):
            inside[...] = outside[inputs]

    def unpack(self, packed: HostArray, flat: HostArray) -> None:
        for inside, outside, inputs in self._matching(flat, packed):
            outside[inputs] = inside

    def _matching(self, flat: HostArray, packed: HostArray) -> Iterator[tuple[HostArray, HostArray, slice | HostArray]]:
        """A view of the packed parameters, and the rows of a view of the flat ones that hold the same."""
        layers, looked_up, every = self._network.by_block(flat), self._expansion.looked_up, slice(None)
        for number, ((w, b), start, (fan_in, _)) in enumerate(zip(layers, self.starts, self.shapes, strict=True)):
            for panel, units in _panels(packed[start:], 1 + padded(fan_in), len(b), self._panel):
                yield panel[0], b[units], every
                yield panel[1 : 1 + fan_in], w[units].T, self._expansion.plain if number == 0 else every
        w, b = layers[0]
        for panel, units in _panels(packed[self.lookups_start :], len(looked_up), len(b), self._band):
            yield panel, w[units].T, looked_up


def _panels(packed: HostArray, rows: int, units: int, full_width: int) -> Iterator[tuple[HostArray, slice]]:
    """Each panel without its padding on the right, and the units that it is for."""
    for first in range(0, units, full_width):
        width = min(full_width, padded(units) - first)
        panel = packed[first * rows : (first + width) * rows].reshape(rows, width)
        yield panel[:, : units - first], slice(first, first + width)
