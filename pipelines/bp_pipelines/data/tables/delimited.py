"""Delimited text. Arrow splits each stretch of regular lines, and Python's reader takes whatever is not regular."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import chardetng_py
import pyarrow as pa
import pyarrow.csv
import webencodings

from bp_pipelines.data.opening import opened
from bp_pipelines.errors import InputError

Record = tuple[int, list[str]]  # a row's number in its file, and its cells
Block = tuple[int, pa.Table]  # the number of the first of some rows that follow each other, and their cells

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
LONGEST_LINE = 1 << 24
_SAMPLE_BYTES, _BLOCK_CHARACTERS = 1 << 22, 1 << 24
_EMPTY_IS_NULL = {"null_values": [""], "strings_can_be_null": True, "check_utf8": False}
_LAST_LINES = 30  # may be footnotes, so they go through Python's reader


def detect_encoding(path: Path) -> str:
    with opened(path) as (file, _, _):
        sample = file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES)
    return str(webencodings.decode(sample, chardetng_py.detect(sample, allow_utf8=True))[1].codec_info.name)


def lines(file: IO[str], name: str) -> Iterator[str]:
    while line := file.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            raise InputError(f"{name} has a line of over {LONGEST_LINE:,} characters, which is the limit")
        yield line


def _check_quotes(name: str, row: int, cells: list[str], above: list[str], delimiter: str) -> None:
    """A stray quote swallows the rows below it, and may leave no other trace than lines that look like rows."""
    lines = [line.split(delimiter) for line in delimiter.join(cells).splitlines()[:2]]
    if len(above) < 2 or len(lines) < 2 or any(len(line) < len(above) for line in lines):
        return
    digits = [[any(map(str.isdigit, cell)) for cell in line] for line in lines]
    if not any(digits[0]) or any(first and second for first, second in zip(*digits, strict=False)):
        column = next((place for place, cell in enumerate(cells, 1) if "\n" in cell or "\r" in cell), 1)
        raise InputError(f"{name}, row {row}, column {column}: a quote opens here and runs into the next row")


def _split(text: str, delimiter: str, width: int) -> pa.Table | None:
    """None unless each line is one row of `width` cells, and Python's reader would find the same cells."""
    if ' "' in text and re.search(f'(^|[\n{delimiter}]) +"', text):  # Arrow takes a quote after a space for text
        return None
    names = list(map(str, range(width)))
    content = text.encode() + b"\n"  # a quote that is still open swallows this empty line, and so is noticed
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(1 << 21, 2048 * width)),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), **_EMPTY_IS_NULL),
        )
        if table.num_rows == content.count(b"\n"):
            return table.slice(0, table.num_rows - 1)
    return None


def read(path: Path, encoding: str, delimiter: str, width: int = 0, first_row: int = 1) -> Iterator[Record | Block]:
    """Given the usual number of cells in a row, it returns stretches of such rows from `first_row` on as blocks."""
    csv.field_size_limit(LONGEST_LINE)
    with opened(path) as (binary, _, _), io.TextIOWrapper(binary, encoding, newline="") as file:
        rest, row, above = lines(file, path.name), 1, [""] * width
        text = "".join(itertools.islice(rest, first_row)).removeprefix("\ufeff")
        while text:
            more = file.read(_BLOCK_CHARACTERS if width else 1 << 12) + next(rest, "")
            if row > first_row and width > 1 and delimiter != " ":
                cut = len(text)
                for _ in range(0 if more.count("\n", 0, 1 << 22) > _LAST_LINES else _LAST_LINES):
                    cut = text.rfind("\n", 0, max(0, cut - 1)) + 1
                if cut and (table := _split(text[:cut], delimiter, width)):
                    yield row, table
                    text, row = text[cut:], row + table.num_rows
            # A row of several lines may run on into what follows.
            start, own, following = row, io.StringIO(text, newline="").readlines(), _Following(more, rest)
            reader = csv.reader(itertools.chain(own, following), delimiter=delimiter, skipinitialspace=True)
            while reader.line_num < len(own):
                cells = next(reader)
                if width and start + reader.line_num > row + 1:
                    _check_quotes(path.name, row, cells, above, delimiter)
                yield row, cells
                row, above = start + reader.line_num, cells or above
            text = following.unread() or next(rest, "")


class _Following:
    """The lines after a stretch of text, of which some may be used."""

    def __init__(self, text: str, rest: Iterator[str]) -> None:
        self._text, self._rest, self._used = text, rest, 0

    def __iter__(self) -> Iterator[str]:
        for line in itertools.chain(io.StringIO(self._text, newline=""), self._rest):
            self._used += len(line)
            yield line

    def unread(self) -> str:
        return self._text[self._used :]
