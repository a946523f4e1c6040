"""The one reader of tables, for training and for prediction: from a file to chunks of named columns."""

import csv
import itertools
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bp_pipelines.config.schema import Data
from bp_pipelines.data.tables.header import HEAD_ROWS, Start, find_start, trimmed
from bp_pipelines.data.tables.rows import Record, Records, delimited_readings, workbook_readings
from bp_pipelines.errors import InputError, brief
from bp_pipelines.inference.cells import NUMBER, TYPED, Conventions, is_typed, plain

_CHUNK_CELLS = 1 << 19
MAX_COLUMNS = 50_000


def position_name(number: int) -> str:
    """For a column without a name. Positions count from 1."""
    return f"column_{number}"


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"{path} is not all in one encoding ({brief(error)}): set data.encoding") from None
    except (
        OSError,
        EOFError,
        KeyError,
        csv.Error,
        zlib.error,
        zipfile.BadZipFile,
        ParseError,
        pa.ArrowException,
    ) as error:
        raise InputError(f"cannot read {path}: {brief(error)}") from None


def _decimal_mark(frame: pd.DataFrame) -> str | None:
    """The one that this file's numbers show, if they show one."""
    shown = set()
    sample = frame.iloc[: max(20, 50_000 // frame.shape[1])]
    columns = [column for _, column in sample.items() if not is_typed(column)]
    if columns:
        text = plain(pd.concat(columns))
        point, comma = (text.str.fullmatch(NUMBER[mark]).to_numpy().reshape(len(columns), -1) for mark in ".,")
        numeric = 2 * (point | comma).sum(axis=1) > (text != "").to_numpy().reshape(len(columns), -1).sum(axis=1)
        shown = {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only[numeric].any()}
    return shown.pop() if len(shown) == 1 else None


def _head(records: Iterator[Record]) -> Iterator[Record]:
    with suppress(InputError):  # quotes may make no sense with this delimiter; if it is the right one, it comes again
        yield from itertools.islice(records, HEAD_ROWS)


class Table:
    """`wanted` are names that its header should hold. If they are positions, it may have no header."""

    def __init__(self, path: Path, config: Data, wanted: Sequence[str], has_header: bool | None = None) -> None:
        self.path, self.empty_rows, self.known_rows = path, 0, 0
        decimal = {"point": ".", "comma": ","}.get(config.decimal)
        self.conventions = Conventions(path.name, config.missing or (), decimal=decimal, decimal_is_given=bool(decimal))
        self._records: Records | None = None
        suffix = path.suffix.lower()
        if suffix in (".xls", ".ods", ".numbers", ".zip", ".json", ".jsonl") or path.is_dir():
            raise InputError(f"{path} is not a kind of table that bp reads: save it as CSV, TSV, xlsx or Parquet")
        with _explained(path):
            if suffix in (".parquet", ".pq"):
                self._open_parquet()
            else:
                self._open_records(config, wanted, has_header if config.header == "auto" else config.header)
        if len(self.names) > MAX_COLUMNS:
            raise InputError(f"{path.name} has {len(self.names):,} columns, over the limit of {MAX_COLUMNS:,}")
        if config.day_first != "auto":
            self.conventions.day_first = dict.fromkeys([*self.names, *wanted], config.day_first)

    def skipped(self) -> list[str]:
        """Notes on rows above a table without a header, where taking them for titles is a guess."""
        if self.has_header or self._first_row == 1:
            return []
        return [f"took the rows above row {self._first_row} of {self.path.name} for titles"]

    def repeated_names(self) -> list[str]:
        return [name for name, count in Counter(self.names).items() if count > 1]

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Indexed by row number in the file. Cells are stripped text, or numbers where the file has types."""
        with _explained(self.path):
            for number, chunk in enumerate(self._text_chunks() if self._records else self._parquet_chunks()):
                if number == 0 and not self.conventions.decimal and self.conventions.delimiter != TYPED:
                    self.conventions.decimal = _decimal_mark(chunk)
                yield chunk

    def _open_parquet(self) -> None:
        import pyarrow.parquet

        self._parquet = pyarrow.parquet.ParquetFile(self.path)
        self._fields = [name for name in self._parquet.schema_arrow.names if not name.startswith("__index_level_")]
        self.names, self.has_header = [name.strip() for name in self._fields], True
        self.conventions.delimiter = TYPED
        self.known_rows = self._parquet.metadata.num_rows

    def _parquet_chunks(self) -> Iterator[pd.DataFrame]:
        def convert(column: pa.Array) -> pd.Series:
            if pa.types.is_float64(column.type) or (pa.types.is_integer(column.type) and not column.null_count):
                return column.to_pandas()
            if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
                return column.to_pandas().map(lambda raw: (raw or b"").decode(errors="backslashreplace")).astype("str")
            # A float32 goes by the decimal that prints it, which is what the same table's CSV holds.
            as_pandas_writes = pa.types.is_boolean(column.type) or pa.types.is_nested(column.type)
            text = column.to_pandas().astype("str") if as_pandas_writes else column.cast(pa.large_string()).to_pandas()
            return text.fillna("").str.strip()

        row = 1
        for batch in self._parquet.iter_batches(max(1024, _CHUNK_CELLS // len(self.names)), columns=self._fields):
            chunk = pd.DataFrame(dict(enumerate(map(convert, batch.columns)))).set_axis(self.names, axis=1)
            yield chunk.set_axis(pd.RangeIndex(row, row := row + len(chunk)))

    def _open_records(self, config: Data, wanted: Sequence[str], has_header: bool | None) -> None:
        self._is_workbook = self.path.suffix.lower() in (".xlsx", ".xlsm")
        readings = (workbook_readings if self._is_workbook else delimited_readings)(self.path, config)
        positions = [int(digits) for name in wanted if (digits := name.removeprefix("column_")).isdecimal()]
        by_position = len(positions) == len(wanted)
        starts: dict[str, Start] = {}
        for key, records in readings.items():
            head = list(_head(records()))
            named = find_start(head, () if has_header is False else wanted)
            if named and by_position and not (named.looks_like_header or has_header):
                plain_start = find_start(head, ())
                named = named if plain_start and plain_start.row == named.row else plain_start
            if named:
                starts[key] = named
        if not starts:
            raise InputError(f"{self.path.name} is empty")
        key = max(
            starts,
            key=lambda key: (starts[key].matches > 0 and starts[key].width > 1, starts[key].matches, starts[key].width),
        )
        start, self._records = starts[key], readings[key]
        alike = [name for name, other in starts.items() if other.matches == start.matches > 0]
        if self._is_workbook and len(alike) > 1:
            sheets = ", ".join(alike)
            raise InputError(f"{self.path.name} has this table on several sheets: choose data.sheet from {sheets}")
        self.conventions.delimiter = TYPED if self._is_workbook else key
        if has_header is None:
            beyond_the_end = any(position > start.width for position in positions)
            has_header = True if not by_position or beyond_the_end else start.looks_like_header
        if has_header is None:
            raise InputError(
                f"row {start.row} of {self.path.name} may be a header or data: set data.header=true or false"
            )
        self.has_header, self._first_row = has_header, start.row + 1 if has_header else start.data_row
        names = start.cells if has_header else [""] * max(start.width, len(start.cells))
        self.names = [name or position_name(number) for number, name in enumerate(names, 1)]

    def _regular(self, records: Iterator[Record]) -> Iterator[Record]:
        width, gaps = len(self.names), []
        for row, cells in records:
            if row < self._first_row:
                continue
            if len(cells) != width or not cells[0].strip():
                used = len(trimmed(cells))
                if not used:
                    gaps.append(row)
                    continue
                if used > width or (len(cells) < width and not self._is_workbook):
                    count, column = max(used, min(len(cells), width)), min(len(cells), width) + 1
                    raise InputError(
                        f"{self.path.name}, row {row}, column {column}: the row has {count} cells and the table has "
                        f"{width} columns. Correct the row, or check data.delimiter"
                    )
                cells = (cells + [""] * width)[:width]
            if gaps and width == 1:  # in a table of one column, an empty row is a missing value
                yield from ((gap, [""]) for gap in gaps)
            elif gaps:
                self.empty_rows += len(gaps)
            gaps.clear()
            yield row, cells

    def _text_chunks(self) -> Iterator[pd.DataFrame]:
        assert self._records
        records, width = self._regular(self._records()), len(self.names)
        while True:
            rows, cells = [], []
            for row, record in itertools.islice(records, max(1024, _CHUNK_CELLS // width)):
                rows.append(row)
                cells += record
            if not rows:
                return
            text = pc.utf8_trim_whitespace(pa.array(cells, pa.large_string()))
            text = text.take(np.arange(len(cells)).reshape(-1, width).T.ravel())
            columns = [text.slice(place * len(rows), len(rows)) for place in range(width)]
            yield (
                pa.table(columns, names=list(map(str, range(width))))
                .to_pandas()
                .set_axis(self.names, axis=1)
                .set_axis(rows)
            )
