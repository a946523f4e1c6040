"""Finding where a table starts and ends. We know which names to look for, so its header is the row that holds them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bp_pipelines.data.tables.delimited import Record
from bp_pipelines.errors import InputError
from bp_pipelines.inference.meaning import MISSING, loosely

HEAD_ROWS = 200
_VOTING_COLUMNS, _MOST_EXTRA_HEADERS, _ROWS_TO_KNOW_LEVELS = 100, 2, 20
_VALUE = re.compile(r"[-+$(]?[.,]?\d[\d.,:/ eE+T-]{0,60}[%)]?")


@dataclass(frozen=True)
class Start:
    row: int  # the first full row: the header, or else data
    cells: list[str]  # without the empty ones at its end
    width: int  # of a typical row, likewise
    usual_width: int  # with them
    matches: int  # how many of the wanted names it holds
    is_header: bool | None  # None if nothing shows
    data_row: int  # where the data starts, if there is no header


def trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_closed(column: list[str]) -> bool:
    """Whether a new word would stand out in it, since it holds numbers, or a few levels that all recur."""
    sample, counts = column[:30], Counter(column)
    if 2 * sum(bool(_VALUE.fullmatch(each)) for each in sample) > len(sample):
        return True
    return len(column) >= _ROWS_TO_KNOW_LEVELS and 4 * len(counts) <= len(column) and min(counts.values()) > 1


def _votes(first: list[str], below: list[list[str]]) -> list[bool]:
    """True for each cell that cannot be a value of its column, and False for each that looks like one."""
    votes = []
    for place, cell in enumerate(first[:_VOTING_COLUMNS]):
        column = [row[place] for row in below if place < len(row) and row[place]]
        if _VALUE.fullmatch(cell) or cell in column:
            votes.append(False)
        elif cell not in MISSING and _is_closed(column):
            votes.append(True)
    return votes


def _looks_like_header(first: list[str], below: list[list[str]]) -> bool | None:
    if first in ([str(n) for n in range(len(first))], [str(n + 1) for n in range(len(first))]) and len(first) > 2:
        return True
    votes = set(_votes(first, below))
    return votes.pop() if len(votes) == 1 else None


def _find_start(head: list[Record], wanted: Sequence[str]) -> Start | None:
    """Rows above the start are titles. None if there is nothing but empty rows."""
    rows = [(row, cells) for row, raw in head if (cells := trimmed(raw))]
    counts, names = Counter(len(cells) for _, cells in rows), set(map(loosely, wanted))
    width = max(counts, key=lambda length: (counts[length] * length, length), default=0)
    full, matches = list[Record](), list[int]()
    for row, cells in rows:
        is_searched = len(full) < 30 and (not full or matches[-1] < len(names) > max(matches))
        found = len(names.intersection(map(loosely, cells))) if is_searched else 0
        # A header may leave a column of row names, or of flags, without a name.
        is_full = 4 * len(cells) >= 3 * width or (found and 1 < len(cells) == width - 1)
        if is_full and (found or not cells[0].startswith("# ")):
            full.append((row, cells))
            matches.append(found)
    if not full:
        return None
    place = matches.index(max(matches))
    row, cells = full[place]
    below, lengths = [cells for _, cells in full[place + 1 :]], {row: len(raw) for row, raw in head}
    usual_width = Counter(lengths[each] for each, _ in full[place + 1 :] or full).most_common(1)[0][0]
    width = max(
        len(cells) for each, cells in rows if len(cells) == width or (each > row and lengths[each] == lengths[row])
    )
    # A short row above it is data with gaps at its end, not a title, if it has as many cells and they look like values.
    data_row = row
    for each, short in reversed([record for record in rows if record[0] < row]):
        if lengths[each] != lengths[row] or _looks_like_header(short, [cells, *below]) is not False:
            break
        data_row = each
    return Start(row, cells, width, usual_width, matches[place], _looks_like_header(cells, below), data_row)


def choose_start(
    heads: dict[str, list[Record]], wanted: Sequence[str], has_header: bool | None, source: str, is_workbook: bool
) -> tuple[str, Start]:
    """The delimiter or sheet whose first rows make the best table, and where that table starts."""
    positions = [int(digits) for name in wanted if (digits := name.removeprefix("column_")).isdecimal()]
    by_position, starts = len(positions) == len(wanted), {}
    for key, head in heads.items():
        start = _find_start(head, () if has_header is False else wanted)
        if start and by_position and not (start.is_header or has_header):  # the number was found among the data
            first_full = _find_start(head, ())
            start = start if first_full and first_full.row == start.row else first_full
        if start:
            starts[key] = start
    if not starts:
        raise InputError(f"{source} is empty")
    key, start = max(
        starts.items(), key=lambda each: (each[1].matches > 0 < each[1].width - 1, each[1].matches, each[1].width)
    )
    alike = [name for name, other in starts.items() if other.matches == start.matches > 0]
    if is_workbook and len(alike) > 1:
        raise InputError(f"{source} has this table on several sheets: choose data.sheet from {', '.join(alike)}")
    if has_header is None:
        has_header = True if not by_position or max(positions, default=0) > start.width else start.is_header
    if has_header is None:
        raise InputError(f"row {start.row} of {source} may be a header or data: set data.header=true or false")
    return key, replace(start, is_header=has_header)


def _has_row_names(start: Start, raw_width: int, below: list[list[str]]) -> bool:
    """R writes a name or a number before each row, and nothing for it in the header."""
    if start.width != raw_width + 1 or max(map(len, below), default=0) != start.width:
        return False

    def tells_rows_apart(place: int) -> bool:
        cells = ["".join(row[place : place + 1]) for row in below]
        return len(set(cells)) == len(cells) and all(each.isdecimal() or not _VALUE.fullmatch(each) for each in cells)

    # If the header starts with an id, the first cell may be that, and the extra cell be at the end of the row.
    return tells_rows_apart(0) and (not re.search(r"(?i)id$|name$", start.cells[0]) or tells_rows_apart(1))


def _describes_columns(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row holds units or longer names: words that cannot be values, and nothing that looks like one."""
    votes = _votes(row, below)
    return all(votes) and len(votes) >= (1 if any(re.fullmatch(r"[\[(].+[\])]", cell) for cell in row) else 2)


def names_and_first_row(head: list[Record], start: Start, source: str) -> tuple[list[str], int, list[str]]:
    """Also notes on whatever in this is a guess."""
    if not start.is_header:
        titles = [f"took the rows above row {start.data_row} of {source} for titles"] if start.data_row > 1 else []
        return [""] * max(start.width, len(start.cells)), start.data_row, titles
    raw_width, notes = len(dict(head)[start.row]), []
    below = [(row, cells) for row, raw in head if row > start.row and (cells := trimmed(raw))]
    names, first_row = start.cells + [""] * (raw_width - len(start.cells)), start.row + 1
    if _has_row_names(start, raw_width, [cells for _, cells in below]):
        names = ["", *names]
        notes.append(f"took the first cell of each row of {source} for its name, since the header is one cell short")
    for number, (row, cells) in enumerate(below[:_MOST_EXTRA_HEADERS], 1):
        if not _describes_columns(cells, [each for _, each in below[_MOST_EXTRA_HEADERS:] or below[number:]]):
            break
        first_row = row + 1
        notes.append(f"left out row {row} of {source}, which describes the columns")
    return names, first_row, notes


def is_footnote(cells: list[str], width: int, follows_a_gap: bool) -> bool:
    """Whether a row would be a note, if no data came below it. A note is prose, and fills few cells."""
    if width == 1 or (len(cells) == width and cells[-1] and not follows_a_gap):
        return False
    filled = [cell.strip() for cell in cells if cell.strip()]
    if not filled or not re.search(r"[^\W\d]{2}", filled[0]) or _VALUE.fullmatch(filled[0]):
        return False
    is_prose = bool(re.search(r"\w.* \S+ |: |^[*#(]", filled[0]))
    if len(filled) == 1:
        return len(cells) == 1 or follows_a_gap or (is_prose and width > 2)
    return follows_a_gap and (is_prose or len(cells) != width) and not any(map(_VALUE.fullmatch, filled[1:]))
