"""An append-only file of JSON lines, which one process writes while others follow it."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import pydantic_core

from bp_pipelines.errors import Damaged
from bp_pipelines.storage import Json, unseal, with_checksum


class LineReader:
    def __init__(self, path: Path, offset: int = 0, checksum: int = 0) -> None:
        self.path, self.offset = path, offset
        self.checksum = checksum  # of the file up to the offset

    def raw(self) -> Iterator[bytes]:
        """The lines that have not been read yet. A last line with no end is still being written, or was cut short."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self.offset += len(line)
                self.checksum = zlib.crc32(line, self.checksum)
                yield line

    def new(self) -> Iterator[Json | None]:
        """The same lines, parsed. A damaged one is None."""
        for line in self.raw():
            try:
                value = unseal(line)
            except Damaged:
                value = None
            yield value


class LineWriter:
    def __init__(self, path: Path) -> None:
        self.size = sum(map(len, LineReader(path).raw()))
        self._file = path.open("ab", buffering=0)
        self._file.truncate(self.size)  # drops a line that a crash or a full disk cut short

    def append(self, value: Json) -> None:
        line, written = with_checksum(pydantic_core.to_json(value)), 0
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
