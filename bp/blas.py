"""BLAS rounds differently for each thread count, so bp's products use one thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

thread_pools = cache(ThreadpoolController)
_changing, _limits = threading.Lock(), list[Any]()


@contextmanager
def one_thread() -> Iterator[None]:
    """The limit is the process's. Threads may overlap here, and the last to leave puts back what the first found."""
    with _changing:
        _limits.append(thread_pools().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _changing:
            _limits.pop().restore_original_limits()
