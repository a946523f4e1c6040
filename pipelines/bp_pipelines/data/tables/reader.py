"""The one reader of tables, for training and for prediction: from a file and its layout to chunks of columns."""

import csv
import itertools
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bp.arrays import HostArray
from bp_pipelines.data.opening import check_expansion
from bp_pipelines.data.tables import delimited, typed, workbook
from bp_pipelines.data.tables.delimited import Block, Record
from bp_pipelines.data.tables.frames import Held, Origin
from bp_pipelines.data.tables.header import is_footnote, trimmed
from bp_pipelines.data.tables.layout import Layout
from bp_pipelines.data.tables.plain_numbers import PlainNumbers
from bp_pipelines.errors import InputError, brief
from bp_pipelines.inference.cells import Cells, flags, is_text
from bp_pipelines.storage import files_under

_CHUNK_CELLS = 1 << 19
_UNREADABLE = (OSError, EOFError, KeyError, ValueError, csv.Error, ParseError, pa.ArrowException)
_UNREADABLE_ARCHIVE = (zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, RuntimeError)
_ABOUT_AN_ENCODING = ". If that is wrong, set data.encoding"


def with_accented_text(note: str, text: str) -> str:
    """A note on an encoding gets some text as it was read, by which a person can tell whether the guess was right."""
    return note.replace(_ABOUT_AN_ENCODING, f", in which it has {text[:40]!r}{_ABOUT_AN_ENCODING}") if text else note


@contextmanager
def explained(path: Origin) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(f"{path} is not all in one encoding ({brief(error)}): set data.encoding") from None
    except _UNREADABLE + _UNREADABLE_ARCHIVE as error:
        raise InputError(f"cannot read {path}: {brief(error)}") from None


@dataclass(frozen=True)
class Chunk:
    table: pa.Table
    rows: HostArray  # their numbers in the file


class TableFile:
    def __init__(self, path: Origin, layout: Layout) -> None:
        self.path, self.layout, self.names = path, layout, layout.column_names
        self.empty_rows, self.footnotes = 0, list[int]()
        self.accented = next((name for name in self.names if not name.isascii()), "")  # or else a cell

    def stored_size(self) -> int:
        if isinstance(self.path, Held):
            return int(self.path.table.get_total_buffer_size())
        return sum(each.stat().st_size for each in files_under(self.path))

    def cells(self, chunk: Chunk, place: int, name: str | None = None) -> Cells:
        return Cells(chunk.table.column(place), name or self.names[place], self.path.name, chunk.rows)

    def check_formulas(self, cells: Cells) -> None:
        if self.layout.format == "workbook" and (found := flags(pc.equal(cells.values, workbook.UNCALCULATED))).any():
            raise InputError(
                f"{cells.source}, row {cells.rows[found.argmax()]}, column {cells.name}: its formulas have no stored "
                "values.\nOpen the workbook in a spreadsheet and save it, or add the column to data.ignore"
            )

    def notes(self) -> list[str]:
        """On how the file was read, once it has been. They may be stored, so they quote no cell."""
        notes, name = list(self.layout.notes), self.path.name
        if encoding := self.layout.legacy_encoding:
            notes.insert(0, f"read {name} as {encoding}{_ABOUT_AN_ENCODING}")
        if self.footnotes:
            notes.append(f"left out the notes below the table in {name}: row {', '.join(map(str, self.footnotes))}")
        return notes

    def _regular_lines(self, numbers: PlainNumbers | None) -> delimited.Regular:
        width, types = max(self.layout.usual_width, len(self.names)), numbers.types if numbers else {}
        conversion = pyarrow.csv.ConvertOptions(
            column_types={str(place): types.get(place, pa.string()) for place in range(width)},
            decimal_point=numbers.decimal if numbers else ".",
            null_values=numbers.gaps_seen if numbers else [""],
            strings_can_be_null=not numbers,
        )
        return delimited.Regular(
            self.layout.first_row, width, conversion, lambda cells: is_footnote(cells, width, True)
        )

    def _pieces(self, numbers: PlainNumbers | None, in_blocks: bool) -> Iterator[Record | Block]:
        path, layout = self.path, self.layout
        if isinstance(path, Held):
            return iter([(1, path.table.select(layout.names))])
        if layout.format == "parquet":
            return typed.parquet_blocks(path, layout.names, max(1024, _CHUNK_CELLS // len(self.names)))
        if layout.format == "jsonl":
            return typed.json_records(path, layout.names)
        if layout.format == "workbook":
            return workbook.read(path, str(layout.key))
        return delimited.read(path, str(layout.encoding), str(layout.key), self._regular_lines(numbers), in_blocks)

    def head(self, rows: int) -> Chunk | None:
        """About this many of the first rows. None if they are all empty."""
        count = 1 if self.layout.format == "parquet" else self.layout.first_row + rows
        with explained(self.path):
            return next(self._gathered(self._regular(itertools.islice(self._pieces(None, False), count))), None)

    def chunks(self, numbers: PlainNumbers | None = None) -> Iterator[Chunk]:
        """Of delimited text, `numbers` are converted wherever they can be. Any other column stays text."""
        path, layout, size = self.path, self.layout, 0
        self.empty_rows, on_disk = 0, self.stored_size()
        with explained(path):
            for chunk in self._gathered(self._regular(self._pieces(numbers, True))):
                if layout.format != "delimited":  # which is watched as it is decompressed
                    check_expansion(size := size + chunk.table.get_total_buffer_size(), on_disk, path.name)
                if layout.legacy_encoding and not self.accented:
                    text = filter(is_text, chunk.table.columns)
                    accented = (each.filter(pc.invert(pc.string_is_ascii(each))) for each in text)
                    self.accented = next((each[0].as_py() for each in accented if len(each)), "")
                yield chunk

    def _fitted(self, first: int, table: pa.Table) -> Chunk:
        """A block without its empty rows, and without the empty columns at its right."""
        rows = np.arange(first, first + table.num_rows)
        is_empty = np.full(table.num_rows, self.layout.format != "parquet")
        for place in reversed(range(table.num_columns)):
            if place < len(self.names) and not is_empty.any():
                break
            column = table.column(place)
            is_filled = flags(
                pc.not_equal(pc.utf8_trim_whitespace(column), "") if is_text(column) else column.is_valid()
            )
            if place >= len(self.names) and is_filled.any():
                raise self._ragged(int(rows[is_filled.argmax()]), place + 1)
            is_empty &= ~is_filled
        self.empty_rows += int(is_empty.sum())
        table = table.select(range(len(self.names))) if table.num_columns > len(self.names) else table
        return Chunk(table.filter(pa.array(~is_empty)), rows[~is_empty]) if is_empty.any() else Chunk(table, rows)

    def _ragged(self, row: int, count: int) -> InputError:
        return InputError(
            f"{self.path.name}, row {row}, column {min(count, len(self.names)) + 1}: the row has {count} cells and the "
            f"table has {len(self.names)} columns. Correct the row, or check data.delimiter"
        )

    def _regular(self, pieces: Iterable[Record | Block]) -> Iterator[Record | Chunk]:
        """Rows that may be footnotes are held back. If the table goes on below them, they are data after all."""
        width, last, held = len(self.names), self.layout.first_row - 1, list[Record]()
        for row, cells in pieces:
            is_block = not isinstance(cells, list)
            if not is_block and (row < self.layout.first_row or not any(map(str.strip, cells))):
                continue
            if (
                not is_block
                and len(held) < delimited.MOST_FOOTNOTES
                and is_footnote(cells, width, row > last + len(held) + 1)
            ):
                held.append((row, cells))
                continue
            for number, each in [*held, (row, cells)]:
                if width == 1:  # in a table of one column, an empty row is a missing value
                    yield from ((gap, [""]) for gap in range(last + 1, number))
                else:
                    self.empty_rows += number - last - 1
                yield (number, self._padded(number, each)) if isinstance(each, list) else self._fitted(number, each)
                last = number if isinstance(each, list) else number + each.num_rows - 1
            held = []
        self.footnotes = [row for row, _ in held]

    def _padded(self, row: int, cells: list[str]) -> list[str]:
        width = len(self.names)
        if len(cells) == width:
            return cells
        used, named = len(trimmed(cells)), len(trimmed(self.layout.names)) or width
        if used > width or (len(cells) < named and self.layout.format != "workbook"):
            raise self._ragged(row, max(used, min(len(cells), width)))
        return (cells + [""] * width)[:width]

    def _gathered(self, pieces: Iterable[Record | Chunk]) -> Iterator[Chunk]:
        width, rows, cells, size = len(self.names), list[int](), list[str](), 0
        for piece in itertools.chain(pieces, [None]):
            if isinstance(piece, tuple):
                rows.append(piece[0])
                cells += piece[1]
                size += sum(map(len, piece[1]))
            if rows and (not isinstance(piece, tuple) or len(cells) + size // 32 > max(_CHUNK_CELLS, 256 * width)):
                by_column = pa.array(cells, pa.string()).take(np.arange(len(cells)).reshape(-1, width).T.ravel())
                by_column = pc.if_else(pc.equal(by_column, ""), None, by_column)
                columns = [by_column.slice(place * len(rows), len(rows)) for place in range(width)]
                yield Chunk(pa.table(columns, list(map(str, range(width)))), np.array(rows))
                rows, cells, size = [], [], 0
            if isinstance(piece, Chunk) and len(piece.rows):
                yield piece
