"""Fitting a model's meanings to another file, which may write its numbers and dates in another way.

That is decided once for the whole file. If the file contradicts the model and a cell can be read either way, it stops.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from bp_pipelines.config.schema import Data
from bp_pipelines.data.tables.guess_dates import disagree, given_order
from bp_pipelines.data.tables.guess_numbers import GIVEN_MARKS
from bp_pipelines.errors import first_few
from bp_pipelines.inference import dates, numerals
from bp_pipelines.inference.cells import Cells, is_text
from bp_pipelines.inference.meaning import Meaning, loosely
from bp_pipelines.inference.numerals import OTHER_MARK

Chunks = Callable[[], Iterable[Mapping[str, Cells]]]  # each call starts from the top of the file
_MARK_NAMES = {".": "decimal points", ",": "decimal commas"}


def _with_mark(meaning: Meaning, decimal: str) -> Meaning:
    return replace(meaning, decimal=decimal, thousands=OTHER_MARK[decimal])


def _as_told(name: str, meaning: Meaning, config: Data) -> Meaning:
    meaning = replace(meaning, also_missing=tuple(dict.fromkeys([*meaning.also_missing, *(config.missing or ())])))
    if meaning.kind == "number" and config.decimal != "auto":
        return _with_mark(meaning, GIVEN_MARKS[config.decimal])
    if meaning.kind != "date":
        return meaning
    formats = [pattern for column, pattern in config.dates if pattern and loosely(column) == loosely(name)]
    if formats or given_order(config):
        meaning = replace(meaning, format=next(iter(formats), None), order=None if formats else given_order(config))
    return replace(meaning, earliest_year=config.earliest_year or meaning.earliest_year)


def _text(chunks: Chunks, meanings: Mapping[str, Meaning]) -> Iterator[tuple[str, Cells, Meaning]]:
    for chunk in chunks() if meanings else ():
        yield from ((name, chunk[name], meaning) for name, meaning in meanings.items() if is_text(chunk[name].values))


def _marks_shown(cells: Cells, meaning: Meaning) -> set[str]:
    ways = numerals.both_ways(cells.distinct, meaning)
    return {mark for mark in ".," if numerals.needs(ways, mark).any()}


def _shows_another_mark(cells: Cells, meaning: Meaning) -> bool:
    is_as_usual = meaning.decimal and numerals.plain(cells.values, meaning.decimal, meaning.missing) is not None
    return not is_as_usual and bool(_marks_shown(cells, meaning) - {meaning.decimal})


def _numbers(chunks: Chunks, meanings: Mapping[str, Meaning]) -> dict[str, Meaning]:
    """Those that change. A column that shows no mark of its own goes by the others, if they agree."""
    if not any(_shows_another_mark(cells, meaning) for _, cells, meaning in _text(chunks, meanings)):
        return {}
    shown: dict[str, set[str]] = defaultdict(set)
    for name, cells, meaning in _text(chunks, meanings):
        shown[name] |= _marks_shown(cells, meaning)
    in_file = set().union(*shown.values())
    marks = {name: own or (in_file if len(in_file) == 1 else set()) for name, own in shown.items()}
    differing = {name: meanings[name] for name, own in marks.items() if own - {meanings[name].decimal}}
    for name, cells, meaning in _text(chunks, differing):
        ways = numerals.both_ways(cells.distinct, meaning)
        foreign = _MARK_NAMES[min(marks[name] - {meaning.decimal})]
        problem = f"can be read in two ways: this file has {foreign}, unlike training.\nSet data.decimal=point or comma"
        for mark in filter(None, (meaning.decimal, meaning.thousands)):
            cells.refuse_distinct(numerals.is_decimal_in(ways, mark), problem)
    return {name: _with_mark(meaning, *marks[name]) for name, meaning in differing.items() if len(marks[name]) == 1}


def _dates(chunks: Chunks, meanings: Mapping[str, Meaning]) -> dict[str, Meaning]:
    """Those that change."""
    possible = {name: list(dates.ORDERS) for name in meanings}
    for name, cells, meaning in _text(chunks, meanings):
        ways = dates.every_way(cells.distinct.text, meaning)
        is_a_date = ~np.isnan(np.fmax.reduce(list(ways.values())))
        possible[name] = [order for order in possible[name] if not np.isnan(ways[order][is_a_date]).any()]
    differing = {
        name: each
        for name, each in meanings.items()
        if 0 < len(possible[name]) < 3 and each.order not in possible[name]
    }
    for name, cells, meaning in _text(chunks, differing):
        ways, orders = dates.every_way(cells.distinct.text, meaning), possible[name]
        cells.refuse_distinct(disagree(ways, orders), dates.order_question(orders, name))
        if meaning.order:
            theirs, ours = dates.ORDERS[orders[0]], dates.ORDERS[meaning.order]
            problem = f"can be read in two ways: this file's dates are {theirs}, and training's were {ours}.\n"
            cells.refuse_distinct(
                disagree(ways, [orders[0], meaning.order]), f"{problem}Set data.day_first or data.dates"
            )
    return {
        name: replace(each, order=possible[name][0]) for name, each in differing.items() if len(possible[name]) == 1
    }


def adapt(
    meanings: Mapping[str, Meaning], chunks: Chunks, config: Data, source: str
) -> tuple[dict[str, Meaning], list[str]]:
    """The meanings by which to read the file, and notes on how they differ from training's."""
    told = {name: _as_told(name, meaning, config) for name, meaning in meanings.items()}
    open_numbers = {name: each for name, each in told.items() if each.kind == "number" and config.decimal == "auto"}
    open_dates = {name: each for name, each in told.items() if each.kind == "date" and not given_order(config)}
    changed, by_way = _numbers(chunks, open_numbers) | _dates(chunks, open_dates), defaultdict(list)
    for name, meaning in changed.items():
        is_date = meaning.kind == "date"
        way = dates.ORDERS[str(meaning.order)] if is_date else f"with {_MARK_NAMES[str(meaning.decimal)]}"
        by_way[way].append(name)
    notes = [
        f"unlike the training file, {source} is read {way} in {first_few(names, 8)}" for way, names in by_way.items()
    ]
    return told | changed, notes
