"""Prediction in compiled code, whose bits depend neither on the processor nor on which rows are predicted together.

The networks take a block of rows one after another, so that each one's weights stay in the cache.
"""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bp.arrays import HostArray
from bp.engines.compiled import library
from bp.engines.compiled.host import host
from bp.engines.compiled.layout import Layer, Product
from bp.engines.compiled.memory import aligned, row_stride
from bp.engines.interface import dense_layers
from bp.engines.packing import padded
from bp.engines.stages import Finish
from bp.extended import Extended
from bp.network import Network
from bp.prediction import Forward
from bp.tables import Expansion, Inputs, as_compact

_BLOCK = 1024  # rows
_PRODUCT = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(Product.ARGUMENTS))
_STAGE = ctypes.CFUNCTYPE(None, ctypes.POINTER(Layer), *[ctypes.c_int64] * 5)


class _Rows(NamedTuple):
    """An array with its address, which NumPy is slow to give. A stride of 0 makes one row stand for all."""

    array: HostArray
    address: int
    stride: int

    @staticmethod
    def of(array: HostArray) -> "_Rows":
        return _Rows(array, array.ctypes.data, array.shape[1] if array.ndim > 1 else 0)

    @staticmethod
    def padded(vector: HostArray, dtype: str) -> "_Rows":
        array = aligned(dtype, padded(vector.size))
        array[: vector.size] = vector.ravel()
        return _Rows.of(array)


class _Matrix:
    def __init__(self, matrix: HostArray, dtype: str, looks_up: bool = False) -> None:
        (self.depth, self._columns), width = matrix.shape, host().panel(dtype)
        self._panels = aligned(dtype, -(-self._columns // width), self.depth, width)
        for panel, first in zip(self._panels, range(0, self._columns, width), strict=True):
            panel[:, : self._columns - first] = matrix[:, first : first + width]
        self._address, self._kernel = self._panels.ctypes.data, library.kernel(Product(looks_up), dtype)
        self._multiply = _PRODUCT(self._kernel.address)

    def multiply(self, shares: _Rows, start: _Rows, out: _Rows, rows: int, places: _Rows | None = None) -> None:
        terms, at = (places.stride, places.address) if places else (self.depth, 0)
        operands = shares.address, at, shares.stride, start.address, start.stride, out.address, out.stride
        self._multiply(self._address, self.depth, self._columns, rows, terms, *operands)


class _Layer:
    def __init__(self, layer: Extended, vectors: Sequence[HostArray], dtype: str) -> None:
        self._units, self._stage = layer.units, None
        self.biases, *of_the_norm = (_Rows.padded(each, dtype) for each in vectors)
        self._of_the_norm = dict(zip(layer.vectors, of_the_norm, strict=True))
        if layer.activation:
            self._kernel = library.kernel(Finish.of(layer, drops=False, trains=False), dtype)
            self._stage = _STAGE(self._kernel.address)

    def finish(self, z: _Rows, below: _Rows, rows: int) -> None:
        """Turns z into the layer's output."""
        if self._stage:
            vectors = {name: each.address for name, each in self._of_the_norm.items()}
            layer = Layer(
                outputs=z.address, stride=z.stride, bypass=below.address, input_stride=below.stride, **vectors
            )
            layer.units = self._units
            self._stage(layer, 0, rows, 0, padded(self._units), 0)


class _Network:
    """One of the networks, from its first layer's z on.

    An `l1` often leaves most first units without any weight. Their outputs are the same for every row, so they are
    added to the next layer's biases once, unless a norm or a residual needs them in their places.
    """

    def __init__(self, forward: Forward, number: int, dtype: str) -> None:
        self._has_linear_path, layers = forward.network.has_linear_path, dense_layers(forward.network, "cpu")
        vectors = [[each[number, 0] for each in own] for own in (forward.vectors, *(v for _, *v in forward.later))]
        matrices, width = [w[number].T for w, *_ in forward.later], forward.width // forward.count
        self.columns = np.arange(number * width, (number + 1) * width)  # of the wide layer, that it needs
        idle = np.flatnonzero(~forward.has_weights[self.columns[: layers[0].units]])
        if len(idle) and matrices and not layers[0].norm and not layers[1].is_residual:
            outputs, biases = _Rows.padded(vectors[0][0][idle], dtype), _Rows.padded(vectors[1][0], dtype)
            _Layer(replace(layers[0], units=len(idle)), [outputs.array], dtype).finish(outputs, outputs, 1)
            _Matrix(matrices[0][idle], dtype).multiply(outputs, biases, biases, 1)
            layers[0], matrices[0] = (
                replace(layers[0], units=layers[0].units - len(idle)),
                np.delete(matrices[0], idle, 0),
            )
            vectors[0][0], vectors[1][0] = np.delete(vectors[0][0], idle), biases.array
            self.columns = np.delete(self.columns, idle)
        self._first, *later = (_Layer(layer, own, dtype) for layer, own in zip(layers, vectors, strict=True))
        self._later = [(_Matrix(matrix, dtype), layer) for matrix, layer in zip(matrices, later, strict=True)]
        self._path = slice(layers[0].units, len(self.columns))
        self.biases = np.zeros(len(self.columns), dtype)  # a linear path has none
        self.biases[: layers[0].units] = vectors[0][0]

    def __call__(self, z: _Rows, spare: _Rows, out: HostArray) -> None:
        rows, outputs = out.shape
        out[...] = z.array[:rows, self._path] if self._has_linear_path else -0.0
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
                _Rows.padded(self.constant[each.columns] + each.biases, "float64"),
                _Matrix(self.of_plain_cells.take(each.columns, axis=1), "float64"),
                _Matrix(self.table.take(each.columns, axis=1), "float64", looks_up=True),
            )
            for each in self._networks("float64")
        ]

    def _networks(self, dtype: str) -> list[_Network]:
        if dtype not in self._by_dtype:
            self._by_dtype[dtype] = [_Network(self, number, dtype) for number in range(self.count)]
        return self._by_dtype[dtype]

    def _buffers(self, dtype: str, rows: int) -> Iterator[_Rows]:
        return map(_Rows.of, aligned(dtype, 2, min(rows, _BLOCK), self._stride))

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
        operands = [(block, _Rows.of(all_places[block]), _Rows.of(all_shares[block])) for block in blocks]
        last, (z, spare) = np.empty((self.count, count, self.network.outputs), dtype), self._buffers(dtype, count)
        for network, out in zip(self._networks(dtype), last, strict=True):
            looked_up = _Matrix(table.take(network.columns, axis=1), dtype, looks_up=True)
            biases = _Rows.padded(network.biases, dtype)
            for block, places, own_shares in operands:
                looked_up.multiply(own_shares, biases, z, len(places.array), places)
                network(z, spare, out[block])
        return last.reshape(self.count, rows, len(shares), -1)

    def __call__(self, x: Inputs) -> HostArray:
        last, table = np.empty((self.count, len(x), self.network.outputs)), as_compact(x)
        z, spare = self._buffers("float64", len(x))
        for start in range(0, len(x), _BLOCK):
            block, outs = table[start : start + _BLOCK], last[:, start : start + _BLOCK]
            cells, rows = _Rows.of(block.cells.astype(np.float64, order="C")), len(block)
            places, shares = map(_Rows.of, self.places_and_shares(cells.array[:, len(self.of_plain_cells) :]))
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
