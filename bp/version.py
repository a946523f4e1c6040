"""Which bp this is."""

import hashlib
from functools import cache
from pathlib import Path

__version__ = "0.1.0"


@cache
def build() -> str:
    """The version and a digest of the core's source, which tells two commits of one version apart."""
    sources = (path.read_text("utf-8") for path in sorted(Path(__file__).parent.rglob("*.py")))
    return f"{__version__}+{hashlib.sha256(''.join(sources).encode()).hexdigest()[:10]}"
