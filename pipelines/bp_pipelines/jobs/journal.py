"""An append-only file of JSON lines, which one process writes while others follow it."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from bp_pipelines.storage import Json


class Writer:
    def __init__(self, path: Path) -> None:
        reader = Reader(path)
        for _ in reader.new():
            pass
        self.size = reader.offset
        self._file = path.open("ab", buffering=0)
        self._file.truncate(self.size)  # a line that a crash or a full disk cut short

    def append(self, entry: Json) -> None:
        line = json.dumps(entry, allow_nan=False, separators=(",", ":")).encode() + b"\n"
        written = 0
        try:
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            self._file.truncate(self.size)
            raise
        self.size += written

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


class Reader:
    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path, self.offset = path, offset

    def new(self) -> Iterator[Json]:
        """The whole lines that have not been read yet."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self.offset += len(line)
                yield json.loads(line)
