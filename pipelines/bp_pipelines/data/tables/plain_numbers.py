"""Columns of delimited text that are beyond doubt plain numbers, so that their text need never be held.

This changes no result. If a later row shows that such a column is anything else, the file is read again as text.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bp.arrays import HostArray
from bp_pipelines.data.tables.guess_numbers import FEW, shows_decimal_mark
from bp_pipelines.inference import numerals
from bp_pipelines.inference.cells import flags, floats, is_text


@dataclass(frozen=True)
class PlainNumbers:
    types: dict[int, pa.DataType]  # by the column's place
    decimal: str
    missing: frozenset[str]
    gaps_seen: list[str]  # Arrow is told only of these, since each word slows it

    def values(self, table: pa.Table) -> HostArray | None:
        """A row for each of the columns. None if some cell is not a plain number after all."""
        numbers = table.select(list(self.types))
        if is_text(numbers.column(0)):  # Arrow's reader did not take these rows
            text = pa.concat_arrays([column.combine_chunks() for column in numbers.columns])
            has_marks = numerals.matches(text, "[.,]").reshape(len(self.types), -1).any(axis=1)
            values = numerals.plain(text, self.decimal, self.missing)
            is_whole = np.array([kind == pa.int64() for kind in self.types.values()])
            if values is None or (has_marks & is_whole).any():
                return None
            values = values.reshape(len(self.types), -1)
        else:
            (batch,) = numbers.combine_chunks().to_batches()
            values = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T.astype(np.float64, copy=False)
        return None if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) >= 2**53 else values


class GrowingColumns:
    """Room that is never written to takes no memory, so it is asked for generously and the rows are copied once."""

    def __init__(self, columns: int, rows: int) -> None:
        self._room, self._rows = np.empty((columns, rows)), 0

    def add(self, values: HostArray) -> None:
        stop = self._rows + values.shape[1]
        if stop > self._room.shape[1]:
            before, self._room = self._room, np.empty((len(values), 2 * stop))
            self._room[:, : self._rows] = before[:, : self._rows]
        self._room[:, self._rows : stop], self._rows = values, stop

    def columns(self) -> list[pa.Array]:
        return [pa.array(column[: self._rows]) for column in self._room]


def find_plain_numbers(
    head: pa.Table, places: Sequence[int], decimal: str, missing: frozenset[str]
) -> PlainNumbers | None:
    """Those of these columns whose first rows hold many different numbers, all whole or with an undoubted mark."""
    if not places:
        return None
    columns = head.select(places).columns
    cells = pa.concat_arrays([chunk for column in columns for chunk in column.chunks]).fill_null("")
    is_number = numerals.matches(cells, rf"^-?[0-9]{{1,15}}(\{decimal}[0-9]+)?([eE][-+]?[0-9]+)?$")
    is_gap = flags(pc.is_in(cells, pa.array(list(missing), cells.type)))
    values = floats(pc.replace_substring(pc.if_else(pa.array(is_number), cells, None), decimal, "."))
    is_fraction = ~flags(pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-"))) & is_number
    shape = len(places), -1
    in_order = np.sort(values.reshape(shape))
    is_varied = (in_order[:, 1:] > in_order[:, :-1]).sum(axis=1) >= FEW
    is_plain = is_varied & (is_number | is_gap).reshape(shape).all(axis=1)
    is_whole = np.asarray(~is_fraction.reshape(shape).any(axis=1))
    shows_mark = shows_decimal_mark(cells, decimal).reshape(shape).any(axis=1)
    chosen = np.flatnonzero(is_plain & (is_whole | shows_mark)).tolist()
    types = {places[at]: pa.int64() if is_whole[at] else pa.float64() for at in chosen}
    gaps_seen = ["", *pc.unique(cells.filter(is_gap)).to_pylist()]
    return PlainNumbers(types, decimal, missing, gaps_seen) if types else None
