"""Finding where a table starts. We know which names to look for, so its header is the row that holds them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from bp_pipelines.data.tables.rows import Record
from bp_pipelines.inference.cells import loosely

HEAD_ROWS = 200


@dataclass(frozen=True)
class Start:
    row: int  # the first full row: the header, or else data
    cells: list[str]  # without the empty ones at its end
    width: int  # of a typical row
    matches: int  # how many of the wanted names it holds
    looks_like_header: bool | None  # None if nothing shows
    data_row: int  # where the data starts, if there is no header


def trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _has_value_shape(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+$(]?[.,]?\d[\d.,:/ eE+T-]*[%)]?", cell))


def _looks_like_header(first: list[str], below: list[list[str]]) -> bool | None:
    if first in ([str(n) for n in range(len(first))], [str(n + 1) for n in range(len(first))]) and len(first) > 2:
        return True
    votes = set()
    for place, cell in enumerate(first):
        column = [row[place] for row in below if place < len(row) and row[place]]
        if _has_value_shape(cell) or cell in column:
            votes.add(False)
        elif len(cell) > 0 and cell not in ("?", "NA") and 2 * sum(map(_has_value_shape, column)) > len(column):
            votes.add(True)
    return votes.pop() if len(votes) == 1 else None


def find_start(head: list[Record], wanted: Sequence[str]) -> Start | None:
    """Rows above the start are titles. None if there is nothing but empty rows."""
    rows = [(row, cells) for row, raw in head if (cells := trimmed(raw))]
    if not rows:
        return None
    counts = Counter(len(cells) for _, cells in rows)
    width = max(counts, key=lambda length: (counts[length] * length, length))
    names = set(map(loosely, wanted))
    full = [
        (row, cells)
        for row, cells in rows
        if 4 * len(cells) >= 3 * width and (not cells[0].startswith("# ") or names & set(map(loosely, cells)))
    ]
    matches = [len(names & set(map(loosely, cells))) for _, cells in full[:30]]
    if not matches:
        return None
    place = matches.index(max(matches))
    row, cells = full[place]
    below, lengths = [cells for _, cells in full[place + 1 :]], {row: len(raw) for row, raw in head}
    width = max(
        len(cells) for each, cells in rows if len(cells) == width or (each > row and lengths[each] == lengths[row])
    )
    # A short row above it is data with gaps at its end, not a title, if it has as many cells and they look like values.
    data_row = row
    for each, short in reversed([record for record in rows if record[0] < row]):
        if lengths[each] != lengths[row] or _looks_like_header(short, [cells, *below]) is not False:
            break
        data_row = each
    return Start(row, cells, width, matches[place], _looks_like_header(cells, below), data_row)
