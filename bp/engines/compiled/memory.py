"""Arrays as the compiled code likes them."""

import math

import numpy as np

from bp.arrays import HostArray
from bp.engines.compiled.layout import CHUNK
from bp.engines.packing import PAD, padded


def aligned(dtype: str, *shape: int) -> HostArray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + 64 + 8 * CHUNK, np.uint8)  # a mask is made from a whole chunk, even at a row's end
    return block[-block.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def row_stride(width: int) -> int:
    """Room for the leading 1, and an odd number of cache lines, so that rows do not fight over cache sets."""
    return ((padded(width) // PAD + 1) | 1) * PAD
