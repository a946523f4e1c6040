"""Files that appear whole or not at all, and JSON that carries its format number."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from bp_pipelines.errors import InputError

FORMAT = 1
Json = dict[str, Any]


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, value: Json) -> None:
    write_atomically(path, json.dumps({"format": FORMAT} | value, ensure_ascii=False, allow_nan=False).encode())


def parse_json(text: str | bytes, name: str) -> Json:
    value: Json = json.loads(text)
    if (number := value.pop("format")) > FORMAT:
        raise InputError(f"{name} has format {number}, and this bp reads up to {FORMAT}: upgrade bp")
    return value


def read_json(path: Path) -> Json:
    return parse_json(path.read_bytes(), path.name)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
