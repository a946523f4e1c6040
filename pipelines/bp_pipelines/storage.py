"""Files that appear whole or not at all, and JSON that carries its format number or its checksum."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from bp_pipelines.errors import Damaged

FORMAT = 5
Json = dict[str, Any]
_CHECKSUM = b',"crc32":"'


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


def document(value: Json) -> bytes:
    """JSON with the number of today's format."""
    return json.dumps({"format": FORMAT} | value, ensure_ascii=False, allow_nan=False).encode()


def seal(value: Json) -> bytes:
    """One line of JSON. Equal values give equal bytes in every release, so an id can be made from them."""
    return with_checksum(json.dumps(value, allow_nan=False, separators=(",", ":")).encode())


def with_checksum(line: bytes) -> bytes:
    """A line of JSON gains a last field, which is a checksum of all that stands before it."""
    body = line[:-1]
    return b'%s%s%08x"}\n' % (body, _CHECKSUM, zlib.crc32(body))


def unseal(line: bytes) -> Json:
    """A line that has no checksum is taken if it is JSON."""
    body, found, rest = line.rpartition(_CHECKSUM)
    if found and rest.rstrip() != b'%08x"}' % zlib.crc32(body):
        raise Damaged("its checksum is wrong")
    try:
        value = json.loads(body + b"}" if found else line)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise Damaged("it is not JSON")
    return value


def checksums(folder: Path) -> dict[str, int]:
    """Of each file under the folder."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): zlib.crc32(path.read_bytes()) for path in files}


def files_under(path: Path) -> list[Path]:
    """The file itself, or a folder's files in order. Names that start with . or _ are not data."""
    if not path.is_dir():
        return [path]
    files = (each for each in path.rglob("*") if each.is_file())
    return sorted(each for each in files if not any(part[0] in "._" for part in each.relative_to(path).parts))


def moved(path: str, places: Mapping[str, str]) -> str:
    """Where it is now. `places` are by the old paths, and a file may have moved with a folder that holds it."""
    for old in (Path(path), *Path(path).parents):
        if str(old) in places:
            return str(places[str(old)] / Path(path).relative_to(old))
    return path


def file_sha256(path: Path) -> str:
    """A folder's covers the names and the content of its files."""
    if path.is_dir():
        listing = [(each.relative_to(path).as_posix(), file_sha256(each)) for each in files_under(path)]
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
