"""Columns that are no inputs are held with their long cells cut short, so that they cost next to no memory.

What is left still serves to find headers, totals and dates.
"""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from bp_pipelines.data.tables import vocabulary
from bp_pipelines.inference.cells import is_text

_LONG, _END = 64, 16  # bytes of a cell that is cut, and characters that it keeps at each end
_FEWEST_ROWS = 32


def cut_short(column: pa.Array) -> pa.Array:
    if not is_text(column) or not pc.any(is_long := pc.greater(pc.binary_length(column), _LONG)).as_py():
        return column
    first, last = pc.utf8_slice_codeunits(column, 0, _END), pc.utf8_slice_codeunits(column, -_END)
    return pc.if_else(is_long, pc.binary_join_element_wise(first, last, pa.scalar("…", column.type)), column)


def is_all_but_distinct(column: pa.Array) -> bool:
    return bool(pc.count_distinct(column).as_py() > vocabulary.MOST_DISTINCT * (len(column) - column.null_count))


def likely_identifiers(head: pa.Table, places: Iterable[int]) -> list[int]:
    """Those of these columns whose first cells are long, different from each other, and no text."""

    def is_likely(column: pa.Array) -> bool:
        if not is_text(column) or len(column) - column.null_count < _FEWEST_ROWS:
            return False
        is_long = pc.mean(pc.binary_length(column)).as_py() > _LONG
        return (
            is_long and is_all_but_distinct(column) and not vocabulary.has_several_words(column.drop_null().to_pylist())
        )

    return [place for place in places if is_likely(head.column(place))]
