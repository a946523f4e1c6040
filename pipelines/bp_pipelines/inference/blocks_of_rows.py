"""Working through rows a block at a time, on all the cores. The blocks are the same for any number of those."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from bp import blas
from bp_pipelines.machine import cores

T = TypeVar("T")
_MOST_THREADS = 8


def for_each_block(work: Callable[[slice], T], rows: int, size: int) -> list[T]:
    """There is one block even of no rows. BLAS keeps to one thread, since more would change its last digits."""
    blocks = [slice(start, start + size) for start in range(0, rows or 1, size)]
    with blas.one_thread():
        if len(blocks) == 1:
            return list(map(work, blocks))
        with ThreadPoolExecutor(min(cores(), _MOST_THREADS)) as threads:
            return list(threads.map(work, blocks))
