"""One column's cells as they arrive, from a file or a data frame, before they are given a meaning."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bp.arrays import HostArray
from bp_pipelines.errors import InputError

# A workbook, a JSON file or a column of Python objects may hold numbers among its text. Such a number is kept as text
# behind this mark, so that the number 8.125 is never mistaken for the text 8.125, whose point may group thousands.
# Unicode sets the character aside for uses like this one.
NUMBER_MARK = "\ufdd0"


def as_text(value: Any) -> str:
    """A Python value as a cell."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool):
        return "" if str(value).lower() == "nan" else f"{NUMBER_MARK}{value!s}"
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def is_text(values: pa.Array) -> bool:
    return bool(pa.types.is_string(values.type) or pa.types.is_large_string(values.type))


def flags(values: pa.Array) -> HostArray:
    return np.asarray((values.fill_null(False) if values.null_count else values).to_numpy(zero_copy_only=False), bool)


def floats(values: pa.Array) -> HostArray:
    """With NaN for null. Arrow parses text to the nearest float, which pandas does not always do."""
    as_floats = values if pa.types.is_float64(values.type) else values.cast(pa.float64(), safe=False)
    return np.asarray(as_floats.to_numpy(zero_copy_only=False))


@dataclass(frozen=True)
class Distinct:
    """A column as its distinct cells, in order of appearance. Most of the work on text is done once for each."""

    text: pa.Array  # without padding; an empty cell is ''
    is_number: HostArray  # whether it was a number in its source, and not text
    codes: HostArray  # for each row, its place in the two above

    @cached_property
    def counts(self) -> HostArray:
        return np.bincount(self.codes, minlength=len(self.text))

    def among(self, words: Iterable[str]) -> HostArray:
        return flags(pc.is_in(self.text, pa.array(list(words), self.text.type)))


def _encode(values: pa.Array) -> tuple[pa.Array, HostArray]:
    if len(values) == 1:  # as a served model mostly gets them
        return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values, np.zeros(1, np.int32)
    encoded = values.dictionary_encode(null_encoding="encode")
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    return encoded.dictionary, encoded.indices.to_numpy()


def _typed_as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_float32(values.type):  # it stands for the decimal that prints it, as it would in a CSV file
        values = values.cast(pa.string()).cast(pa.float64())
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type) or pa.types.is_time(values.type):
        return values.cast(pa.large_string())
    return pa.array([as_text(value) for value in values.to_pylist()], pa.large_string())


@dataclass(frozen=True, eq=False)
class Cells:
    values: pa.Array  # text, or the source's own type
    name: str
    source: str
    rows: Any  # how each row is named in an error

    def __len__(self) -> int:
        return len(self.values)

    def where(self, wanted: HostArray) -> "Cells":
        return replace(self, values=self.values.filter(pa.array(wanted)), rows=self.rows[wanted])

    def typed_numbers(self) -> HostArray | None:
        """If the source gives the whole column as numbers."""
        kind = self.values.type
        if pa.types.is_float32(kind) or pa.types.is_decimal(kind):
            return floats(self.values.cast(pa.string()))
        return floats(self.values) if pa.types.is_integer(kind) or pa.types.is_floating(kind) else None

    @cached_property
    def distinct(self) -> Distinct:
        raw, codes = _encode(self.values)
        written = raw if is_text(raw) else _typed_as_text(raw)
        marked = pc.utf8_trim_whitespace(written.fill_null("") if written.null_count else written)
        if not marked.equals(raw):  # some may have become equal
            marked, merged = _encode(marked)
            codes = codes if len(marked) == len(raw) else merged[codes]
        is_number = flags(pc.starts_with(marked, NUMBER_MARK))
        text = pc.utf8_ltrim(marked, NUMBER_MARK) if is_number.any() else marked
        return Distinct(text, is_number, codes)

    def text_at(self, place: int) -> str:
        return str(self.distinct.text[int(self.distinct.codes[place])].as_py())

    def error(self, where: HostArray, problem: str) -> InputError:
        first, others = int(where.argmax()), int(where.sum()) - 1
        cell = f"'{self.text_at(first)[:60]}'" + (f" (and {others:,} more cells)" if others else "")
        return InputError(f"{self.source}, row {self.rows[first]}, column {self.name}: {cell} {problem}")

    def refuse_distinct(self, where: HostArray, problem: str) -> None:
        """`where` has an entry for each distinct cell. Nothing happens if none is true."""
        if where.any():
            raise self.error(where[self.distinct.codes], problem)
