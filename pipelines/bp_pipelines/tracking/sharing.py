"""Where MLflow keeps its files on this machine, a job's equal files are stored once, as hard links to each other.

A model's weights are those of its trials, and most trials have the same encoder. Deleting one file leaves the others.
"""

import filecmp
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlparse

from bp_pipelines.storage import file_sha256

_FEWEST_BYTES = 4096  # a smaller file is not worth it


class SharedFiles:
    def __init__(self, location: str) -> None:
        """`location` is the experiment's, for its artifacts."""
        url = urlparse(location)
        self._folder = Path(unquote(url.path)) if url.scheme in ("", "file") else None
        self._by_hash: dict[str, Path] = {}

    @contextmanager
    def while_logging(self, coming: Path, owner: str) -> Iterator[None]:
        """For a block that logs this folder's files. Their owner is a run's id, or `models/` and a model's id."""
        names = [path.relative_to(coming) for path in coming.rglob("*") if path.is_file()]
        places = [self._folder / owner / "artifacts" / name for name in names] if self._folder else []
        for place in places:  # MLflow writes into a file that is there already, which would change its equals too
            if place.is_file() and place.stat().st_nlink > 1:
                place.unlink()
        yield
        for place in places:
            with suppress(OSError):  # such as where there are no hard links. Then it stays a copy
                if place.stat().st_size >= _FEWEST_BYTES:
                    self._link(place)

    def _link(self, path: Path) -> None:
        earlier = self._by_hash.get(digest := file_sha256(path), path)
        self._by_hash[digest] = path
        if not earlier.samefile(path) and filecmp.cmp(earlier, path, shallow=False):
            link = path.with_name(f".{path.name}.link")
            link.unlink(missing_ok=True)
            link.hardlink_to(earlier)
            link.replace(path)
