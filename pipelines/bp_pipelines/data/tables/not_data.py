"""Finding the rows among a table's data that are not data: totals, and more headers."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from bp.arrays import HostArray
from bp_pipelines.data.tables.guess_numbers import FEW, FileMarks
from bp_pipelines.inference import numerals
from bp_pipelines.inference.cells import NUMBER_MARK, Cells, as_text, flags, is_text
from bp_pipelines.inference.meaning import MISSING, Meaning, loosely

_TOTAL = "totals?|totaal|total[et]|sum|summe|gesamt|ergebnis|suma|soma|razem|toplam|итого|всего|[合总總総小][计計]"
_AVERAGE = "average|mean|avg|mittelwert|durchschnitt|moyenne|平均"
_MENTIONS_A_TOTAL = rf"(?i)(^|\PL|sub|zwischen|ins|gesamt)({_TOTAL}|{_AVERAGE})($|\PL)|[合总總総小][计計]"
_IS_A_TOTAL = re.compile(f"(grand |sub)?({_TOTAL}):?")
_LABEL_COLUMNS, _SUMMED_COLUMNS, _MOST_COLUMNS, _HEAD = 4, 8, 60, 200


def _cell(cells: Cells, place: int) -> str:
    return as_text(cells.values[place].as_py()).removeprefix(NUMBER_MARK).strip()


def _numbers(columns: Sequence[Cells], marks: FileMarks) -> Iterator[HostArray]:
    """The first few columns that are mostly numbers, with NaN for any other cell."""
    meaning, found = Meaning("number", decimal=marks.usual or "."), 0
    for cells in columns[:_MOST_COLUMNS]:
        values = cells.typed_numbers()
        if values is None and is_text(cells.values) and numerals.matches(cells.values[:_HEAD], r"\d\W*$").mean() > 0.5:
            values = numerals.plain(cells.values, str(meaning.decimal), MISSING)
            if values is None:
                values = numerals.choose(numerals.both_ways(cells.distinct, meaning), meaning)[0][cells.distinct.codes]
        if values is not None and np.isfinite(values).mean() > 0.5 and (found := found + 1) <= _SUMMED_COLUMNS:
            yield np.where(np.isfinite(values), values, np.nan)


def _adds_up(candidates: HostArray, columns: list[HostArray], needed: float) -> HostArray:
    """For each candidate row, whether this share of its numbers are the sum or the mean of a run of other rows.

    The run is the rows just above it, those just below it, or all of them.
    """
    bounds, rows = np.concatenate([[-1], candidates, [len(columns[0])]]), len(columns[0])
    agreeing, filled = np.zeros(len(candidates)), np.zeros(len(candidates))
    starts = np.array([bounds[:-2] + 1, candidates + 1, np.zeros_like(candidates)])
    stops = np.array([candidates, bounds[2:], np.full_like(candidates, rows)])
    for values in columns:
        own, others = values[candidates], values.copy()
        others[candidates] = np.nan
        with np.errstate(all="ignore"):
            running = [np.concatenate([[0], np.cumsum(each)]) for each in (np.nan_to_num(others), ~np.isnan(others))]
            sums, counts = (each[stops] - each[starts] for each in running)
            is_close = np.isclose(own, sums, rtol=2e-3, atol=0) | np.isclose(own, sums / counts, rtol=2e-3, atol=0)
        agreeing += is_close.any(axis=0) & (own != 0)
        filled += np.abs(own) > 0
    return (agreeing > 0) & (agreeing >= needed * filled)


def totals(columns: Sequence[Cells], marks: FileMarks) -> HostArray:
    """Their places. A word such as Total can be a real value, so the row's numbers must bear it out."""
    rows, labels = len(columns[0]), [cells for cells in columns[:_LABEL_COLUMNS] if is_text(cells.values)]
    found = []
    for cells in labels:
        is_numeric = (
            numerals.plain(cells.values[:_HEAD], ".", MISSING) is not None and cells.values[:_HEAD].null_count < 1
        )
        if is_numeric and re.search(r"\d", _cell(cells, -1)):
            continue
        candidates = np.flatnonzero(numerals.matches(cells.distinct.text, _MENTIONS_A_TOTAL)[cells.distinct.codes])
        if 0 < len(candidates) <= rows // 2 and (numbers := list(_numbers(columns, marks))):
            confirmed = _adds_up(candidates, numbers, needed=0.5)
            found += list(candidates[confirmed]) if confirmed.mean() >= 2 / 3 else []
    last = [_cell(cells, -1) for cells in columns[:_MOST_COLUMNS]]
    place = next((place for place, text in enumerate(last) if text), 0)
    if _IS_A_TOTAL.fullmatch(loosely(last[place])):
        distinct = columns[place].distinct
        found += [rows - 1] * int(distinct.counts[distinct.codes[-1]] == 1)
    elif not last[0] and rows > FEW and not found and (numbers := list(_numbers(columns, marks))):
        is_largest = all(not abs(values[-1]) < np.nanmax(np.abs(values[:-1])) for values in numbers)
        found += [rows - 1] * int(is_largest and _adds_up(np.array([rows - 1]), numbers, needed=1)[0])
    return np.unique(np.array(found, np.int64))


def _is_second_header(columns: Sequence[Cells], target: Cells) -> bool:
    """Whether the first row has words that never recur, in the target and another column whose levels all do."""
    first = _cell(target, 0)
    if len(target) <= FEW or not re.search(r"[^\W\d]", first) or first in target.values[1:_HEAD].to_pylist():
        return False
    levelled = 0
    for cells in columns[:_MOST_COLUMNS]:
        distinct = cells.distinct
        if _cell(cells, 0) not in MISSING:
            if distinct.counts[0] > 1 or not re.search(r"[^\W\d]", _cell(cells, 0)):
                return False
            levelled += bool((distinct.counts[1:] > 1).all())
    return levelled >= 2 and bool(target.distinct.counts[0] == 1 < target.distinct.counts[1:].min())


def headers(columns: Sequence[Cells], target: Cells) -> HostArray:
    """The places of a second header, and of the header's repeats in a file that was joined from several."""
    if not is_text(target.values):
        return np.empty(0, np.int64)
    named = flags(pc.equal(target.values, target.name)).nonzero()[0].tolist()
    repeats = [at for at in named if sum(_cell(cells, at) == cells.name for cells in columns[:_MOST_COLUMNS]) > 1]
    return np.unique(np.array(repeats + [0] * _is_second_header(columns, target), np.int64))
