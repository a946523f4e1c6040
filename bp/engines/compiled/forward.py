"""Prediction in compiled code, whose bits depend neither on the processor nor on which rows are predicted together.

The networks take a block of rows one after another, so that each one's weights stay in the cache.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bp.arrays import HostArray
from bp.engines.compiled.calls import Buffer, Finisher, Panels
from bp.engines.compiled.memory import aligned, row_stride
from bp.engines.interface import dense_layers
from bp.extended import Extended
from bp.network import Network
from bp.prediction import Forward
from bp.tables import Expansion, Inputs, as_compact

_BLOCK = 1024  # rows


class _Layer(NamedTuple):
    block: Extended
    vectors: list[HostArray]  # its biases, and then those of any norm
    matrix: HostArray  # (inputs, units). The first layer's is in the wide layer, and this is empty


def _layers_of(forward: Forward, number: int) -> list[_Layer]:
    first, *later = dense_layers(forward.network, "cpu")
    layers = [_Layer(first, [each[number, 0] for each in forward.vectors], np.empty((0, first.units)))]
    for block, (w, *vectors) in zip(later, forward.later, strict=True):
        layers.append(_Layer(block, [each[number, 0] for each in vectors], w[number].T))
    return layers


def _without(idle: HostArray, first: _Layer, second: _Layer, dtype: str) -> tuple[_Layer, _Layer]:
    """The outputs of these first units are the same for every row, so they become part of the second layer's biases."""
    outputs, biases = Buffer.padded(first.vectors[0][idle], dtype), Buffer.padded(second.vectors[0], dtype)
    Finisher(replace(first.block, units=len(idle)), [outputs.array], dtype).finish(outputs, outputs, 1)
    Panels(second.matrix[idle], dtype).multiply(outputs, biases, biases, 1)
    narrower = replace(first.block, units=first.block.units - len(idle))
    return (
        first._replace(block=narrower, vectors=[np.delete(first.vectors[0], idle)]),
        second._replace(vectors=[biases.array, *second.vectors[1:]], matrix=np.delete(second.matrix, idle, axis=0)),
    )


class _Network:
    """One of the networks, from its first layer's z on."""

    def __init__(self, forward: Forward, number: int, dtype: str) -> None:
        (first, *later), width = _layers_of(forward, number), forward.width // forward.count
        self.columns = np.arange(number * width, (number + 1) * width)  # of the wide layer, that it needs
        # An `l1` often leaves most first units without a weight. Only a norm or a residual needs them in their places.
        idle = np.flatnonzero(~forward.has_weights[self.columns[: first.block.units]])
        if len(idle) and later and not first.block.norm and not later[0].block.is_residual:
            first, later[0] = _without(idle, first, later[0], dtype)
            self.columns = np.delete(self.columns, idle)
        self._first = Finisher(first.block, first.vectors, dtype)
        self._later = [(Panels(each.matrix, dtype), Finisher(each.block, each.vectors, dtype)) for each in later]
        self._path = slice(first.block.units, len(self.columns)) if forward.network.has_linear_path else None
        self.biases = np.zeros(len(self.columns), dtype)  # a linear path has none
        self.biases[: first.block.units] = first.vectors[0]

    def __call__(self, z: Buffer, spare: Buffer, out: HostArray) -> None:
        """Fills `out` with the last layer's z. Both buffers are written over."""
        rows, outputs = out.shape
        out[...] = z.array[:rows, self._path] if self._path else 0.0
        self._first.finish(z, spare, rows)
        for matrix, layer in self._later:
            below, z, spare = z, spare, z
            matrix.multiply(below, layer.biases, z, rows)
            layer.finish(z, below, rows)
        out += z.array[:rows, :outputs]


class CompiledForward(Forward):
    def __init__(self, network: Network, weights: Sequence[HostArray], expansion: Expansion) -> None:
        super().__init__(network, weights, expansion)
        self._by_dtype: dict[str, list[_Network]] = {}
        self._stride = row_stride(max(self.width // self.count, *(block.units for block in network.blocks)))
        self._first_layers = [
            (
                Buffer.padded(self.constant[each.columns] + each.biases, "float64"),
                Panels(self.of_plain_cells.take(each.columns, axis=1), "float64"),
                Panels(self.table.take(each.columns, axis=1), "float64", looks_up=True),
            )
            for each in self._networks("float64")
        ]

    def _networks(self, dtype: str) -> list[_Network]:
        if dtype not in self._by_dtype:
            self._by_dtype[dtype] = [_Network(self, number, dtype) for number in range(self.count)]
        return self._by_dtype[dtype]

    def _buffers(self, dtype: str, rows: int) -> Iterator[Buffer]:
        return map(Buffer.of, aligned(dtype, 2, min(rows, _BLOCK), self._stride))

    def from_product(self, product: HostArray) -> HostArray:
        last = np.empty((self.count, len(product), self.network.outputs), product.dtype)
        (z, spare), product = self._buffers(product.dtype.name, len(product)), np.ascontiguousarray(product)
        for network, out in zip(self._networks(product.dtype.name), last, strict=True):
            for start in range(0, len(product), _BLOCK):
                own = product[start : start + _BLOCK].take(network.columns, axis=1)
                np.add(own, network.biases, out=z.array[: len(own), : len(network.columns)])
                network(z, spare, out[start : start + _BLOCK])
        return last

    def from_mixtures(self, start: HostArray, parts: HostArray, shares: HostArray) -> HostArray:
        """The parts are looked up, so that only one block of mixtures exists at a time."""
        (rows, terms, _), dtype, count = parts.shape, parts.dtype.name, len(parts) * len(shares)
        table = np.concatenate([start[:, None], parts], axis=1).reshape(-1, self.width)
        all_places = np.arange(len(table)).reshape(rows, 1 + terms).repeat(len(shares), axis=0)
        all_shares = np.tile(np.insert(shares, 0, 1, axis=1), (rows, 1)).astype(dtype, order="C")
        blocks = [slice(first, first + _BLOCK) for first in range(0, count, _BLOCK)]
        operands = [(block, Buffer.of(all_places[block]), Buffer.of(all_shares[block])) for block in blocks]
        last, (z, spare) = np.empty((self.count, count, self.network.outputs), dtype), self._buffers(dtype, count)
        for network, out in zip(self._networks(dtype), last, strict=True):
            looked_up = Panels(table.take(network.columns, axis=1), dtype, looks_up=True)
            biases = Buffer.padded(network.biases, dtype)
            for block, places, own_shares in operands:
                looked_up.multiply(own_shares, biases, z, len(places.array), places)
                network(z, spare, out[block])
        return last.reshape(self.count, rows, len(shares), -1)

    def __call__(self, x: Inputs) -> HostArray:
        last, table = np.empty((self.count, len(x), self.network.outputs)), as_compact(x)
        z, spare = self._buffers("float64", len(x))
        for start in range(0, len(x), _BLOCK):
            block, outs = table[start : start + _BLOCK], last[:, start : start + _BLOCK]
            cells, rows = Buffer.of(block.cells.astype(np.float64, order="C")), len(block)
            places, shares = map(Buffer.of, self.places_and_shares(cells.array[:, len(self.of_plain_cells) :]))
            of_words = self.of_bags(block.bags, block.bags.values) if block.bags else None
            each = zip(self._networks("float64"), self._first_layers, outs, strict=True)
            for network, (constant, plain, looked_up), out in each:
                plain.multiply(cells, constant, z, rows)
                if places.stride:
                    looked_up.multiply(shares, z, z, rows, places)
                if of_words is not None:
                    z.array[:rows, : len(network.columns)] += of_words.take(network.columns, axis=1)
                network(z, spare, out)
        return last
