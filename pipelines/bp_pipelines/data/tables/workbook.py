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
_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"([^>]*)><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v>([^<]*)</v>)?</c>')
_CALCULATES_ON_LOADING = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")  # how a control character is stored


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    import openpyxl

    with opened(path) as (file, _, _):
        yield openpyxl.load_workbook(seekable(file), read_only=True, data_only=True)


def sheet_names(path: Path) -> list[str]:
    with _workbook(path) as book:
        return [sheet.title for sheet in book.worksheets]


def _uncalculated(xml: bytes, calculates_on_loading: bool) -> list[tuple[bytes, bytes]]:
    """The column and row of each formula that has no stored value.

    Some programs store 0 for every formula, and ask the spreadsheet to calculate them when it opens the file.
    """
    formulas = _FORMULA.findall(xml)
    has_real_values = {letters for letters, _, _, value in formulas if value not in (b"", b"0")}
    return [
        (letters, row)
        for letters, row, attributes, value in formulas
        if (not value and b't="str"' not in attributes)
        or (value == b"0" and calculates_on_loading and letters not in has_real_values)
    ]


def _cell(value: object) -> str:
    if isinstance(value, str) and "_x00" in value:
        value = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value)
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
        calculates_on_loading = bool(_CALCULATES_ON_LOADING.search(book._archive.read("xl/workbook.xml")))
        special: dict[int, list[tuple[int, int]]] = {}  # by row: a column, and the last row that it is merged with
        for letters, row, *last in (*_MERGED.findall(xml), *_uncalculated(xml, calculates_on_loading)):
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
