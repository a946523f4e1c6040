"""One engine's use of the GPU: its memory, its launches and its graphs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np

from bp.arrays import Array, HostArray
from bp.engines.gpu import library

Sizes = tuple[int, ...]
_PIECE = 1 << 22  # numbers that are converted and uploaded together
_REPEATS_IN_A_GRAPH = 32


def blocks_for(count: int, each: int) -> int:
    return -(-count // each)


def check_memory(needed: int) -> None:
    """What an earlier trial left in CuPy's pool is free too."""
    free = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
    if needed > free:
        raise MemoryError(
            f"the network and its data need about {needed / 1e9:,.1f} GB of GPU memory, and {free / 1e9:,.1f} GB "
            "is free: lower model.hidden or train.batch_size, or raise cluster.gpus"
        )


class Device:
    """Work goes to the calling thread's own stream, so the engines of several threads run side by side."""

    def __init__(self, dtype: str) -> None:
        device = cupy.cuda.Device()
        device.use()
        self.dtype, self.processors = dtype, int(device.attributes["MultiProcessorCount"])
        self._kernel, self._stream = self.load(library.common_source(dtype)), cupy.cuda.Stream.ptds
        self._arrays = list[Array]()  # structures hold only their addresses
        self._graphs = dict[tuple[str, int], Any]()
        self._branches = list[Any]()  # the streams that have yet to be joined

    def load(self, source: str) -> library.Kernels:
        return library.kernels(source, cupy.cuda.Device().id)

    def zeros(self, *shape: int, dtype: Any = None) -> Array:
        """It lives as long as this does."""
        with self._stream:
            self._arrays.append(cupy.zeros(shape, dtype or self.dtype))
        return self._arrays[-1]

    def upload(self, host: HostArray, dtype: Any = None) -> Array:
        array = self.zeros(*host.shape, dtype=dtype)
        self.write(array, host)
        return array

    def write(self, array: Array, host: HostArray) -> None:
        """In pieces, so that a large table is not converted whole on the host."""
        rows = max(1, _PIECE // max(1, host[:1].size))
        for start in range(0, len(host), rows):
            piece = np.ascontiguousarray(host[start : start + rows], array.dtype)
            array[start : start + len(piece)].set(piece, self._stream)

    def read(self, array: Array) -> HostArray:
        """Waits for all the work before it."""
        host: HostArray = array.get(self._stream)
        return host

    def copy(self, target: Array, source: Array) -> None:
        target.data.copy_from_device_async(source.data, source.nbytes, self._stream)

    def launch(
        self, name: str, grid: Sizes, threads: int, *arguments: Any, among: library.Kernels | None = None
    ) -> None:
        """It is one of the common kernels, unless it is `among` others."""
        if all(grid):
            (among or self._kernel)(name)(grid, (threads,), arguments, stream=self._stream)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """What is launched here follows the work before it, and runs beside what comes after, until `join`."""
        main, self._stream = self._stream, cupy.cuda.Stream(non_blocking=True)
        self._stream.wait_event(main.record())
        self._branches.append(self._stream)
        try:
            yield
        finally:
            self._stream = main

    def join(self) -> None:
        while self._branches:
            self._stream.wait_event(self._branches.pop().record())

    def replay(self, name: str, launches: Callable[[], None], times: int = 1) -> None:
        """Does what `launches` does, which must be the same whenever it has this name, so many times over."""
        for done in range(0, times, _REPEATS_IN_A_GRAPH):
            repeats = min(_REPEATS_IN_A_GRAPH, times - done)
            if (name, repeats) not in self._graphs:
                self._graphs[name, repeats] = self._record(launches, repeats)
            self._graphs[name, repeats].launch(self._stream)

    def _record(self, launches: Callable[[], None], repeats: int) -> Any:
        usual, self._stream = self._stream, cupy.cuda.Stream(non_blocking=True)
        self._stream.begin_capture()
        try:
            for _ in range(repeats):
                launches()
        finally:
            graph, self._stream = self._stream.end_capture(), usual
        return graph
