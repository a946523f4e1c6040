"""The rows of a workbook's sheets."""

import datetime
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bp_pipelines.data.opening import opened, seekable
from bp_pipelines.data.tables.delimited import Record
from bp_pipelines.errors import InputError
from bp_pipelines.inference.cells import as_text

UNCALCULATED = "\ufdd1"  # stands in a cell whose formula has no stored value
_MOST_ROWS = 1_048_576
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_FORMULA_ALONE = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    import openpyxl

    with opened(path) as (file, _, _):
        yield openpyxl.load_workbook(seekable(file), read_only=True, data_only=True)


def sheet_names(path: Path) -> list[str]:
    with _workbook(path) as book:
        return [sheet.title for sheet in book.worksheets]


def _cell(value: object) -> str:
    is_a_day = isinstance(value, datetime.datetime) and value.time() == datetime.time()
    return str(value)[:10] if is_a_day else as_text(value)


def read(path: Path, name: str) -> Iterator[Record]:
    """A merged cell's value is repeated in each of its rows."""
    from openpyxl.utils import column_index_from_string

    with _workbook(path) as book:
        sheet = book[name]
        sheet.reset_dimensions()  # some programs store them wrong
        with sheet._get_source() as source:  # openpyxl's fast reader tells of neither merged cells nor formulas
            xml = source.read()
        special: dict[int, list[tuple[int, int]]] = {}  # by row: a column, and the last row that it is merged with
        for letters, row, *last in (*_MERGED.findall(xml), *_FORMULA_ALONE.findall(xml)):
            place = column_index_from_string(letters.decode()) - 1
            special.setdefault(int(row), []).append((place, int(last[0]) if last else 0))
        held: dict[int, tuple[str, int]] = {}  # by column: a value, and the last row that it holds for
        for row, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if row > _MOST_ROWS:
                raise InputError(
                    f"{path.name} has a row beyond {_MOST_ROWS:,}, which is the last that a sheet can have"
                )
            cells = list(map(_cell, values))
            for place, last in special.get(row, ()):
                held[place] = ("".join(cells[place : place + 1]), last) if last else (UNCALCULATED, row)
            held = {place: (value, last) for place, (value, last) in held.items() if last >= row}
            for place, (value, _) in held.items():
                cells += [""] * (place + 1 - len(cells))
                cells[place] = value
            yield row, cells
