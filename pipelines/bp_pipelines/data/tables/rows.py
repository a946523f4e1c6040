"""The rows of a delimited file or a workbook, as lists of text with their row numbers."""

import csv
import datetime
import gzip
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, cast

from charset_normalizer import from_bytes

from bp_pipelines.config.schema import Data
from bp_pipelines.errors import InputError

Record = tuple[int, list[str]]
Records = Callable[[], Iterator[Record]]  # each call starts from the top

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]
_SAMPLE_BYTES = 1 << 24
_LONGEST_CELL = 1 << 24


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def _encoding(path: Path) -> str:
    with _open(path) as file:
        sample = file.read(_SAMPLE_BYTES)
    whole_lines = sample if len(sample) < _SAMPLE_BYTES else sample[: sample.rfind(b"\n")]
    fitting = from_bytes(whole_lines, cp_isolation=_ENCODINGS, threshold=1)
    if not fitting:
        raise InputError(f"{path} is not text in UTF-8, UTF-16, Windows-1252 or GB18030: set data.encoding")
    # Text is hardly ever valid UTF-8 by accident, yet a table of symbols can score better as something else.
    return "utf_8_sig" if any("utf_8" in each.could_be_from_charset for each in fitting) else fitting[0].encoding


def _delimited(path: Path, encoding: str, delimiter: str) -> Iterator[Record]:
    csv.field_size_limit(_LONGEST_CELL)
    with io.TextIOWrapper(_open(path), encoding, newline="") as file:
        reader, row, above = csv.reader(file, delimiter=delimiter, skipinitialspace=True), 1, [""]
        for cells in reader:
            if reader.line_num > row:
                _check_quotes(path, row, cells, above, delimiter)
            yield row, cells
            row, above = reader.line_num + 1, cells or above


def _check_quotes(path: Path, row: int, cells: list[str], above: list[str], delimiter: str) -> None:
    """A stray quote swallows the rows below it, and may leave no other trace than lines that look like rows."""
    lines = [line.split(delimiter) for line in delimiter.join(cells).splitlines()[:2]]
    if len(above) < 2 or len(lines) < 2 or any(len(line) < len(above) for line in lines):
        return
    digits = [[any(map(str.isdigit, cell)) for cell in line] for line in lines]
    if not any(digits[0]) or any(first and second for first, second in zip(*digits, strict=False)):
        column = next((place for place, cell in enumerate(cells, 1) if "\n" in cell or "\r" in cell), 1)
        raise InputError(f"{path.name}, row {row}, column {column}: a quote opens here and runs into the next row")


def delimited_readings(path: Path, config: Data) -> dict[str, Records]:
    """By delimiter."""
    encoding = config.encoding or _encoding(path)
    delimiters = ",;\t|" if config.delimiter == "auto" else DELIMITERS[config.delimiter]
    return {delimiter: partial(_delimited, path, encoding, delimiter) for delimiter in delimiters}


def _cell_text(value: object) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)


def _sheet(path: Path, name: str) -> Iterator[Record]:
    import openpyxl

    with path.open("rb") as file:
        sheet = openpyxl.load_workbook(file, read_only=True, data_only=True)[name]
        sheet.reset_dimensions()  # some programs store them wrong
        for row, values in enumerate(sheet.iter_rows(values_only=True), 1):
            yield row, list(map(_cell_text, values))


def workbook_readings(path: Path, config: Data) -> dict[str, Records]:
    """By sheet."""
    import openpyxl

    with path.open("rb") as file:
        names = [sheet.title for sheet in openpyxl.load_workbook(file, read_only=True).worksheets]
    if config.sheet and config.sheet not in names:
        raise InputError(f"{path.name} has no sheet {config.sheet}: choose data.sheet from {', '.join(names)}")
    return {name: partial(_sheet, path, name) for name in names if config.sheet in (None, name)}
