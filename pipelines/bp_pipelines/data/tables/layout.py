"""Deciding how a file lays out its table: its format, encoding, delimiter or sheet, header and first row."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from bp_pipelines.config.schema import Data
from bp_pipelines.data.tables import delimited, header, typed, workbook
from bp_pipelines.data.tables.formats import format_of
from bp_pipelines.data.tables.frames import Held, Origin, declared_categories
from bp_pipelines.errors import InputError
from bp_pipelines.inference.cells import NUMBER_MARK

MAX_COLUMNS = 50_000
_HEAD_CHARACTERS = 400_000


@dataclass(frozen=True)
class Layout:
    format: str
    names: list[str]  # '' for a column that has none
    has_header: bool = True
    first_row: int = 1  # of the data
    encoding: str | None = None
    key: str | None = None  # the delimiter, or the sheet
    usual_width: int = 0  # of a row, with any empty cells at its end
    notes: Sequence[str] = ()
    known_rows: int = 0  # if the file says how many it has
    padded: Sequence[str] = ()  # the header's cells that have spaces around them, as they stand
    categories: Sequence[str] = ()  # the columns that its schema declares to be categorical

    @property
    def column_names(self) -> list[str]:
        return [name.strip() or f"column_{number}" for number, name in enumerate(self.names, 1)]

    @property
    def delimiter(self) -> str | None:
        return self.key if self.format == "delimited" else None

    @property
    def legacy_encoding(self) -> str | None:
        return None if not self.encoding or self.encoding.lower().startswith("utf") else self.encoding


def _head(records: Iterable[delimited.Record | delimited.Block]) -> list[delimited.Record]:
    head: list[delimited.Record] = []
    for row, cells in itertools.islice(records, header.HEAD_ROWS):
        head.append((row, [cell.removeprefix(NUMBER_MARK) for cell in cells[: MAX_COLUMNS + 1]]))
        if len(head) >= 10 and len(head) * sum(map(len, cells)) > _HEAD_CHARACTERS:
            break
    return head


def _heads(path: Path, config: Data, encoding: str | None) -> dict[str, list[delimited.Record]]:
    """The first rows, for each sheet or for each delimiter that the file might have."""
    if encoding is None:
        names = workbook.sheet_names(path)
        if config.sheet and config.sheet not in names:
            raise InputError(f"{path.name} has no sheet {config.sheet}: choose data.sheet from {', '.join(names)}")
        return {name: _head(workbook.read(path, name)) for name in names if config.sheet in (None, name)}
    delimiters = ",;\t|" if config.delimiter == "auto" else delimited.DELIMITERS[config.delimiter]
    return {each: _head(delimited.read(path, encoding, each)) for each in delimiters}


def _checked(layout: Layout, path: Origin) -> Layout:
    if not layout.names:
        raise InputError(f"{path.name} is empty")
    if len(layout.names) > MAX_COLUMNS:
        raise InputError(f"{path.name} has {len(layout.names):,} columns, over the limit of {MAX_COLUMNS:,}")
    return layout


def _of_schema(schema: pa.Schema, rows: int) -> Layout:
    names = [name for name in schema.names if not name.startswith("__index_level_")]
    return Layout("parquet", names, known_rows=rows, categories=declared_categories(schema))


def find_layout(
    path: Origin, config: Data, wanted: Sequence[str], has_header: bool | None, usual_encoding: str | None = None
) -> Layout:
    """`wanted` are names that its header should hold. If they are positions, it may have no header.

    `usual_encoding` is the training file's. It is taken for a file that is not Unicode, which may be too short to tell.
    """
    if isinstance(path, Held):
        return _checked(_of_schema(path.table.schema, path.table.num_rows), path)
    kind = format_of(path)
    if kind == "parquet":
        with typed.parquet(path) as (files, schema):
            return _checked(_of_schema(schema, sum(each.metadata.num_rows for each in files)), path)
    if kind == "jsonl":
        return _checked(
            Layout(kind, list({name: None for _, value in typed.json_objects(path) for name in value})), path
        )
    encoding = None
    if kind == "delimited":
        encoding = config.encoding or delimited.detect_encoding(path)
        encoding = encoding if config.encoding or encoding.startswith("utf") else usual_encoding or encoding
    heads, has_header = _heads(path, config, encoding), has_header if config.header == "auto" else config.header
    key, start = header.choose_start(heads, wanted, has_header, path.name, is_workbook=kind == "workbook")
    names, first_row, notes = header.names_and_first_row(heads[key], start, path.name)
    cells = delimited.cells_as_typed(path, encoding, key, start.row) if encoding else dict(heads[key])[start.row]
    padded = [cell for cell in cells if cell != cell.strip() and cell.strip() in names]
    has_header = bool(start.is_header)
    return _checked(
        Layout(kind, names, has_header, first_row, encoding, key, start.usual_width, notes, 0, padded), path
    )
