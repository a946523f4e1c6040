"""Delimited text. Arrow splits each stretch of regular lines, and Python's reader takes whatever is not regular."""

import codecs
import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import chardetng_py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import webencodings

from bp_pipelines.data.opening import LONGEST_LINE, check_line, opened
from bp_pipelines.errors import InputError

Record = tuple[int, list[str]]  # a row's number in its file, and its cells
Block = tuple[int, pa.Table]  # the number of the first of some rows that follow each other, and their cells

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
MOST_FOOTNOTES = 30
_SAMPLE_BYTES, _BLOCK_BYTES, _BLOCKS_AHEAD = 1 << 22, 1 << 21, 2


@dataclass(frozen=True)
class Regular:
    """What regular lines look like."""

    first_row: int
    width: int
    conversion: pyarrow.csv.ConvertOptions  # with a type for each column
    may_be_a_note: Callable[[list[str]], bool]


def detect_encoding(path: Path) -> str:
    with opened(path) as (file, _, _):
        sample = file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES)
    return str(webencodings.decode(sample, chardetng_py.detect(sample, allow_utf8=True))[1].codec_info.name)


def _check_quotes(name: str, row: int, cells: list[str], above: list[str], delimiter: str) -> None:
    """A stray quote swallows the rows below it, and may leave no other trace than lines that look like rows."""
    lines = [line.split(delimiter) for line in delimiter.join(cells).splitlines()[:2]]
    if len(above) < 2 or len(lines) < 2 or any(len(line) < len(above) for line in lines):
        return
    digits = [[any(map(str.isdigit, cell)) for cell in line] for line in lines]
    if not any(digits[0]) or any(first and second for first, second in zip(*digits, strict=False)):
        column = next((place for place, cell in enumerate(cells, 1) if "\n" in cell or "\r" in cell), 1)
        raise InputError(f"{name}, row {row}, column {column}: a quote opens here and runs into the next row")


def _stretches(path: Path, encoding: str, size: int) -> Iterator[bytes]:
    """The file as UTF-8, in pieces that end where a line does."""
    with opened(path) as (file, _, _):
        text = None if codecs.lookup(encoding).name == "utf-8" else io.TextIOWrapper(file, encoding, newline="")
        rest = b""
        while content := text.read(size).encode() if text else file.read(size):
            if content.count(b"\0", 0, 400) > len(content[:400]) // 4:
                raise InputError(f"{path.name} is not text in {encoding}: set data.encoding, perhaps to utf-16-le")
            end = content.rfind(b"\n") + 1 or content.rfind(b"\r", 0, -1) + 1
            if end:
                yield b"".join([rest, memoryview(content)[:end]])
            rest = content[end:] if end else rest + content
            check_line(len(rest), path.name)
        yield rest


def _with_ends_apart(stretches: Iterator[bytes], delimiter: str, regular: Regular) -> Iterator[tuple[bytes, bool]]:
    """Each stretch, and whether Arrow may have it. It gets neither the lines above the data nor notes below it."""
    first = next(stretches)
    cut = sum(
        len(line[0]) for line in itertools.islice(re.finditer(rb"[^\r\n]*(\r\n?|\n)", first), regular.first_row - 1)
    )
    yield first[:cut], False
    held = first[cut:]
    for stretch in stretches:
        if len(stretch) > len(held) // 8:
            yield held, True
        held = stretch if len(stretch) > len(held) // 8 else held + stretch
    lines = held.rstrip(f"\r\n {delimiter}".encode()).rsplit(b"\n", MOST_FOOTNOTES)
    may_have_notes = regular.may_be_a_note(lines[-1].decode(errors="replace").split(delimiter))
    cut = len(held) if not may_have_notes else len(lines[0]) + 1 if len(lines) > MOST_FOOTNOTES else 0
    yield held[:cut], True
    yield held[cut:], False


def _split(content: bytes, delimiter: str, regular: Regular) -> pa.Table | None:
    """None unless each line is one regular row, and Python's reader would find the same cells."""
    if not content:
        return None
    characters = np.frombuffer(content, np.uint8)
    if b'"' in content:
        is_left_open = content.count(b'"', content.rfind(b"\n", 0, -1) + 1) % 2
        follows_a_space = (characters[np.flatnonzero(characters == ord('"')) - 1] == ord(" ")).any()
        if is_left_open or (follows_a_space and re.search(f'(^|[\n{delimiter}]) +"'.encode(), content)):
            return None  # Arrow takes a quote after a space for text
    names = list(map(str, range(regular.width)))
    with suppress(pa.ArrowInvalid):
        reading = pyarrow.csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False)
        parsing = pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False)
        table = pyarrow.csv.read_csv(pa.BufferReader(content), reading, parsing, regular.conversion)
        if table.num_rows == np.count_nonzero(characters[:-1] == ord("\n")) + 1:
            return table
    return None


def _split_ahead(
    stretches: Iterable[tuple[bytes, bool]], delimiter: str, regular: Regular
) -> Iterator[tuple[bytes, pa.Table | None]]:
    with ThreadPoolExecutor(_BLOCKS_AHEAD) as threads:
        waiting = deque[tuple[bytes, Future[pa.Table | None]]]()
        for content, is_for_arrow in stretches:
            waiting.append((content, threads.submit(_split, content if is_for_arrow else b"", delimiter, regular)))
            if len(waiting) > _BLOCKS_AHEAD:
                yield waiting[0][0], waiting.popleft()[1].result()
        yield from ((content, split.result()) for content, split in waiting)


def read(
    path: Path, encoding: str, delimiter: str, regular: Regular | None = None, in_blocks: bool = False
) -> Iterator[Record | Block]:
    """Without `regular`, it lets pass quotes that make no sense with this delimiter."""
    csv.field_size_limit(LONGEST_LINE)
    width = regular.width if regular else 0
    stretches = _stretches(path, encoding, max(_BLOCK_BYTES, min(2048 * width, 1 << 25)) if in_blocks else 1 << 16)
    pieces: Iterator[tuple[bytes, pa.Table | None]] = ((content, None) for content in stretches)
    if regular and in_blocks and width > 1 and delimiter != " ":
        stretches = itertools.chain([next(stretches).removeprefix(codecs.BOM_UTF8)], stretches)
        pieces = _split_ahead(_with_ends_apart(stretches, delimiter, regular), delimiter, regular)
    queued, row, above = deque[str](), 1, [""] * width

    def queue(content: bytes) -> None:
        queued.extend(io.StringIO(content.decode("utf-8-sig" if row == 1 else "utf-8"), newline=""))

    def lines() -> Iterator[str]:
        """A row of several lines may run on into the next stretch."""
        while queued or (piece := next(pieces, None)):
            if queued:
                yield queued.popleft()
            elif piece:
                queue(piece[0])

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True)
    for content, table in pieces:
        if table and regular and row >= regular.first_row:
            yield row, table
            row += table.num_rows
            continue
        queue(content)
        while queued:
            before, cells = reader.line_num, next(reader)
            if regular and reader.line_num > before + 1:
                _check_quotes(path.name, row, cells, above, delimiter)
            yield row, cells
            row, above = row + reader.line_num - before, cells or above


def cells_as_typed(path: Path, encoding: str, delimiter: str, row: int) -> list[str]:
    """Of one line, with the spaces before them that `read` skips."""
    lines = (line for content in _stretches(path, encoding, 1 << 16) for line in content.splitlines())
    return next(csv.reader([next(itertools.islice(lines, row - 1, None)).decode("utf-8-sig")], delimiter=delimiter))
