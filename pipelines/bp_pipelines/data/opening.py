"""Opening a data file through whatever compresses it, and refusing one that expands beyond reason."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from bp_pipelines.errors import InputError

# A file may expand to this size whatever its own, and beyond that to this many times its own.
_ANY_FILE_MAY_EXPAND_TO, _MOST_EXPANSION = 1 << 26, 500
_MOST_LAYERS = 3
LONGEST_LINE = 1 << 24
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}


def check_expansion(expanded: int, stored: int, name: str) -> None:
    if expanded > max(_ANY_FILE_MAY_EXPAND_TO, _MOST_EXPANSION * stored):
        raise InputError(
            f"{name} expands to over {_MOST_EXPANSION} times its size, which is the limit: save it uncompressed"
        )


def check_line(length: int, name: str) -> None:
    if length >= LONGEST_LINE:
        raise InputError(f"{name} has a line of over {LONGEST_LINE:,} characters, which is the limit")


def check_archive(archive: zipfile.ZipFile, name: str) -> None:
    entries = archive.infolist()
    check_expansion(sum(each.file_size for each in entries), sum(each.compress_size for each in entries), name)


class _Watched(io.RawIOBase):
    """A decompressed stream, which is checked against how much of the file on disk has been used."""

    def __init__(self, stream: Any, on_disk: IO[bytes], name: str) -> None:
        self._stream, self._on_disk, self._name, self._size = stream, on_disk, name, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._stream.read(min(len(buffer), 1 << 24))
        buffer[: len(content)] = content
        self._size += len(content)
        check_expansion(self._size, self._on_disk.tell(), self._name)
        return len(content)


def seekable(file: IO[bytes]) -> IO[bytes]:
    return file if file.seekable() else io.BytesIO(file.read())


def _only_file(names: list[str], archive: str) -> str:
    files = [name for name in names if not re.search(r"/$|(^|/)(__MACOSX/|\._|\.DS_Store)", name)]
    if len(files) != 1:
        raise InputError(f"{archive} holds {len(files)} files ({', '.join(files[:5])}): take the table out of it")
    return files[0]


@contextmanager
def opened(path: Path) -> Iterator[tuple[IO[bytes], str, bytes]]:
    """The innermost file, its name, and its first bytes. Layers are told by their content, whatever they are called."""
    with ExitStack() as stack:
        on_disk = stack.enter_context(path.open("rb"))
        file: Any = on_disk
        name = path.name
        for _ in range(_MOST_LAYERS):
            start = file.peek(512)[:512]
            if decompress := next((each for magic, each in _DECOMPRESSORS.items() if re.match(magic, start)), None):
                inner, name = decompress(file), PurePosixPath(name).stem
            elif start[257:262] == b"ustar":
                tar = stack.enter_context(tarfile.open(fileobj=seekable(file)))
                name = _only_file([each.name for each in tar if each.isfile()], path.name)
                inner = tar.extractfile(name)
            elif start.startswith(b"PK\x03\x04") and not name.lower().endswith((".ods", ".numbers", ".npz", ".xlsb")):
                check_archive(archive := zipfile.ZipFile(file := seekable(file)), path.name)
                if "xl/workbook.xml" in archive.namelist():
                    break
                inner = archive.open(name := _only_file(archive.namelist(), path.name))
            else:
                break
            file = io.BufferedReader(_Watched(stack.enter_context(inner), on_disk, path.name), 1 << 16)
        yield file, name, start
