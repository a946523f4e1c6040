"""Working through rows a block at a time, on all the cores. The blocks are the same for any number of those."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from bp import blas

T = TypeVar("T")
_MOST_THREADS = 8


def for_each_block(work: Callable[[slice], T], rows: int, size: int) -> list[T]:
    """There is one block even of no rows. BLAS keeps to one thread, since more would change its last digits."""
    blocks = [slice(start, start + size) for start in range(0, rows or 1, size)]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with blas.one_thread():
        if min(cores, len(blocks)) == 1:
            return list(map(work, blocks))
        with ThreadPoolExecutor(min(cores, _MOST_THREADS)) as threads:
            return list(threads.map(work, blocks))
