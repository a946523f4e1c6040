"""Things that are slow to make, and so are made once for each machine."""

import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("BP_CACHE_DIR") or user_cache_path("bp"))


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    """The content of the cache's file of this name. If it is missing or damaged, it is made again.

    Processes that start together wait for the first one. If the cache cannot be written to, each makes its own.
    """
    path, checksum = cache_folder() / name, cache_folder() / f"{name}.sha256"
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(FileLock(cache_folder() / f"{name}.lock"))
        with suppress(OSError):
            content = path.read_bytes()
            if hashlib.sha256(content).hexdigest().encode() == checksum.read_bytes():
                return content
        content = make()
        with suppress(OSError):
            path.write_bytes(content)
            checksum.write_text(hashlib.sha256(content).hexdigest())
        return content
