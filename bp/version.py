"""Which bp this is."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

__version__ = "0.5.0"


def digest_of(paths: Iterable[Path], folder: Path) -> str:
    """Of these files' text and their names within the folder, so that it is the same wherever bp is installed."""
    named = sorted((path.relative_to(folder).as_posix(), path.read_text("utf-8")) for path in paths)
    return hashlib.sha256(repr(named).encode()).hexdigest()[:10]


@cache
def core_digest() -> str:
    folder = Path(__file__).parent
    return digest_of([*folder.rglob("*.py"), *folder.rglob("*.cu")], folder)
