"""Finding the rows among a table's data that are not data: totals, and more headers."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache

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
_IS_A_STATISTIC = re.compile(rf"(grand |sub)?({_TOTAL}|{_AVERAGE}|median|(max|min)(imum)?|count|std|stdev):?")
_LABEL_COLUMNS, _SUMMED_COLUMNS, _MOST_COLUMNS, _HEAD, _FOOTER_ROWS = 4, 8, 60, 200, 10
_ROUNDING = 2e-3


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
        if values is not None and np.isfinite(values).mean() > 0.5:
            yield values
            if (found := found + 1) == _SUMMED_COLUMNS:
                return


def _is_close(values: HostArray, others: HostArray) -> HostArray:
    return np.asarray(np.isclose(values, others, rtol=_ROUNDING, atol=0) & (values != 0))


def _adds_up(candidates: HostArray, columns: list[HostArray], is_named_so: bool) -> HostArray:
    """For each candidate row, whether its numbers are the sums of the other rows above it, below it, or everywhere.

    For a row that is called a total, half of its numbers are enough, and means will do as well as sums.
    """
    rows = len(columns[0])
    bounds = np.concatenate([[-1], candidates, [rows]])
    agreeing, filled = np.zeros(len(candidates)), np.zeros(len(candidates))
    starts = np.array([bounds[:-2] + 1, candidates + 1, np.zeros_like(candidates)])
    stops = np.array([candidates, bounds[2:], np.full_like(candidates, rows)])
    for values in columns:
        own, others = values[candidates], values.copy()
        others[candidates] = np.nan
        running = [np.concatenate([[0], np.cumsum(each)]) for each in (np.nan_to_num(others), ~np.isnan(others))]
        sums, counts = (each[stops] - each[starts] for each in running)
        fits = (
            _is_close(own, sums) | _is_close(own, sums / counts) if is_named_so else _is_close(own, sums) & (counts > 1)
        )
        agreeing, filled = agreeing + fits.any(axis=0), filled + (np.abs(own) > 0)
    return np.asarray((agreeing > 0) & (agreeing >= (0.5 if is_named_so else 1) * filled))


def _subtotals(labels: Cells, numbers: Callable[[], list[HostArray]]) -> Iterator[int]:
    """Rows that mention a total, or have All or nothing for a label. Most of them must add up for any to count."""
    text, codes = labels.distinct.text, labels.distinct.codes
    named, unnamed = (
        np.flatnonzero(found[codes]) if (found := numerals.matches(text, pattern)).any() else codes[:0]
        for pattern in (_MENTIONS_A_TOTAL, "(?i)^(all|overall)?$")
    )
    if 0 < len(named) <= len(labels) // 2 and numbers():
        confirmed = _adds_up(named, numbers(), is_named_so=True)
        yield from named[confirmed] if confirmed.mean() >= 2 / 3 else ()
    if 1 < len(unnamed) <= len(labels) // 2 and numbers():
        is_named = np.isin(np.arange(len(labels)), named)
        confirmed = _adds_up(unnamed, [np.where(is_named, np.nan, each) for each in numbers()], is_named_so=False)
        yield from unnamed[confirmed] if confirmed.mean() >= 2 / 3 else ()


def _stands_out(numbers: list[HostArray], place: int) -> bool:
    """A quick test that nearly every ordinary row fails."""
    for values in numbers:
        sizes = np.abs(values[:_HEAD][np.isfinite(values[:_HEAD])])
        if len(sizes) and abs(values[place]) > 3 * np.quantile(sizes, 0.7):
            return True
    return False


def _is_grand_total(own: list[float], others: list[HostArray]) -> bool:
    """Whatever it is called: half of its numbers are their columns' sums, and one of those dwarfs every other row."""
    is_sum = [bool(_is_close(np.array(value), np.nansum(rest))) for value, rest in zip(own, others, strict=True)]
    dwarfs = [abs(value) > 3 * np.fmax.reduce(np.abs(rest), initial=0) for value, rest in zip(own, others, strict=True)]
    return any(np.logical_and(is_sum, dwarfs)) and 2 * sum(is_sum) >= sum(abs(value) > 0 for value in own)


def _is_statistic(own: list[float], above: list[HostArray]) -> bool:
    agreeing = 0
    for value, rest in zip(own, (each[~np.isnan(each)] for each in above), strict=True):
        if len(rest) > 1:
            known = [rest.sum(), rest.mean(), np.median(rest), rest.max(), rest.min(), len(rest), rest.std(ddof=1)]
            agreeing += bool(_is_close(np.array(value), np.array(known)).any())
    return 2 * agreeing >= max(1, sum(abs(value) > 0 for value in own))


def _footer(columns: Sequence[Cells], numbers: Callable[[], list[HostArray]], counted: HostArray) -> Iterator[int]:
    """A grand total near the end with all that follows it, or else last rows that are named as statistics."""
    rows = len(counted)

    def split_at(place: int) -> tuple[list[float], list[HostArray]]:
        return [values[place] for values in numbers()], [values[:place][counted[:place]] for values in numbers()]

    for place in range(max(FEW // 2, rows - _FOOTER_ROWS), rows):
        if _stands_out(numbers(), place) and _is_grand_total(*split_at(place)):
            yield from range(place, rows)
            return
    first = rows
    while first > max(1, rows - _FOOTER_ROWS) and _is_named_as_a_statistic(columns, first - 1):
        first -= 1
    for place in range(first, rows):
        has_gaps = not all(_cell(cells, place) for cells in columns[:_MOST_COLUMNS])
        if has_gaps or _is_statistic(split_at(place)[0], split_at(first)[1]):
            yield place


def _is_named_as_a_statistic(columns: Sequence[Cells], place: int) -> bool:
    """Its first cell is such a word, and is the only one in its column."""
    label = next((cells for cells in columns[:_MOST_COLUMNS] if _cell(cells, place)), None)
    if label is None or not _IS_A_STATISTIC.fullmatch(loosely(_cell(label, place))):
        return False
    return bool(label.distinct.counts[label.distinct.codes[place]] == 1)


def totals(columns: Sequence[Cells], marks: FileMarks) -> HostArray:
    """Their places. A word such as Total can be a real value, so the row's numbers must bear it out."""
    numbers, counted = cache(lambda: list(_numbers(columns, marks))), np.ones(len(columns[0]), bool)
    with np.errstate(all="ignore"):
        for labels in columns[:_LABEL_COLUMNS]:
            if is_text(labels.values):
                counted[list(_subtotals(labels, numbers))] = False
        counted[list(_footer(columns, numbers, counted))] = False
        if len(counted) > FEW // 2 and _stands_out(numbers(), 0):
            below = [values[1:][counted[1:]] for values in numbers()]
            counted[0] &= not _is_grand_total([values[0] for values in numbers()], below)
    return np.flatnonzero(~counted)


def headers(columns: Sequence[Cells], target: Cells) -> HostArray:
    """The places of the header's repeats in a file that was joined from several."""
    if not is_text(target.values):
        return np.empty(0, np.int64)
    named = flags(pc.equal(target.values, target.name)).nonzero()[0].tolist()
    repeats = [at for at in named if sum(_cell(cells, at) == cells.name for cells in columns[:_MOST_COLUMNS]) > 1]
    return np.array(repeats, np.int64)
