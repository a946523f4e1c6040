"""Calling the kernels of prediction. Nothing here checks a size, so the caller must give large enough buffers."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bp.arrays import HostArray
from bp.engines.compiled import library
from bp.engines.compiled.host import host
from bp.engines.compiled.layout import Layer, Product
from bp.engines.compiled.memory import aligned
from bp.engines.packing import padded
from bp.engines.stages import Finish
from bp.extended import Extended

_PRODUCT = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(Product.ARGUMENTS))
_STAGE = ctypes.CFUNCTYPE(None, ctypes.POINTER(Layer), *[ctypes.c_int64] * 5)


class Buffer(NamedTuple):
    """An array with its address, which NumPy is slow to give. A stride of 0 makes one row stand for all."""

    array: HostArray
    address: int
    stride: int

    @staticmethod
    def of(array: HostArray) -> "Buffer":
        array = np.ascontiguousarray(array)
        return Buffer(array, array.ctypes.data, array.shape[1] if array.ndim > 1 else 0)

    @staticmethod
    def padded(vector: HostArray, dtype: str) -> "Buffer":
        array = aligned(dtype, padded(vector.size))
        array[: vector.size] = vector.ravel()
        return Buffer.of(array)


class Panels:
    """A matrix, laid out for its product."""

    def __init__(self, matrix: HostArray, dtype: str, looks_up: bool = False) -> None:
        (self.depth, self._columns), width = matrix.shape, host().panel(dtype)
        self._panels = aligned(dtype, -(-self._columns // width), self.depth, width)
        for panel, first in zip(self._panels, range(0, self._columns, width), strict=True):
            panel[:, : self._columns - first] = matrix[:, first : first + width]
        self._address, self._kernel = self._panels.ctypes.data, library.kernel(Product(looks_up), dtype)
        self._multiply = _PRODUCT(self._kernel.address)

    def multiply(self, shares: Buffer, start: Buffer, out: Buffer, rows: int, places: Buffer | None = None) -> None:
        """`out = start + shares @ matrix`, for so many rows. `places` says which row of the matrix each share takes."""
        terms, at = (places.stride, places.address) if places else (self.depth, 0)
        operands = shares.address, at, shares.stride, start.address, start.stride, out.address, out.stride
        self._multiply(self._address, self.depth, self._columns, rows, terms, *operands)


class Finisher:
    """A layer's biases, with its norm, its activation and its residual."""

    def __init__(self, layer: Extended, vectors: Sequence[HostArray], dtype: str) -> None:
        self._units, self._stage = layer.units, None
        self.biases, *of_the_norm = (Buffer.padded(each, dtype) for each in vectors)
        self._of_the_norm = dict(zip(layer.vectors, of_the_norm, strict=True))
        if layer.activation:
            self._kernel = library.kernel(Finish.of(layer, drops=False, trains=False), dtype)
            self._stage = _STAGE(self._kernel.address)

    def finish(self, z: Buffer, below: Buffer, rows: int) -> None:
        """Turns z into the layer's output."""
        if self._stage:
            vectors = {name: each.address for name, each in self._of_the_norm.items()}
            layer = Layer(
                outputs=z.address, stride=z.stride, bypass=below.address, input_stride=below.stride, **vectors
            )
            layer.units = self._units
            self._stage(layer, 0, rows, 0, padded(self._units), 0)
