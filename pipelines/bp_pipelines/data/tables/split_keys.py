"""The columns that a split may go by: those that the config names, dates in order, and ids that repeat."""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data.source import SplitKeys
from bp_pipelines.data.tables import guess_dates, guessing
from bp_pipelines.data.tables.named import IGNORED, named_column
from bp_pipelines.data.tables.open_file import OpenFile
from bp_pipelines.errors import InputError
from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.columns import Levels
from bp_pipelines.inference.meaning import MISSING, Meaning

_FEWEST_DATES, _MOST_GAPS = 20, 0.05
_FEWEST_IDS, _SHARE_THAT_REPEATS = 10, 0.2
_HEAD = 200
# Dates from about 1980 to 2060, in each of the formats that are a number.
_AS_NUMBERS = {"excel": (29_000, 58_500), "unix": (3e8, 2.9e9), "%Y%m%d": (19_800_000, 20_600_000)}


def _with_gaps_filled(times: HostArray) -> HostArray | None:
    """If the rows are in order, one with no time has that of its neighbour. None if they are not."""
    is_gap = np.isnan(times)
    if is_gap.mean() > _MOST_GAPS or not guessing.is_in_order(times[~is_gap]):
        return None
    return np.asarray(pd.Series(times).ffill().bfill()) if is_gap.any() else times


def _refuse_gaps(cells: Cells, meaning: Meaning, key: str) -> None:
    cells.refuse_distinct(cells.distinct.among(meaning.missing), f"is a gap, and data.{key} needs a value in every row")


def _named(file: OpenFile, name: str, key: str) -> Cells:
    return file.cells[named_column(name, list(file.cells), f"data.{key}", file.table.path.name)]


def _given_times(cells: Cells, file: OpenFile, config: Data, meanings: Mapping[str, Meaning]) -> HostArray:
    known = meanings.get(cells.name)
    meaning, values = guessing.understand(cells, config, file.marks, known if known and known.kind == "date" else None)
    if meaning.kind not in ("date", "number"):
        raise InputError(f"data.split_by_time needs a column of dates or numbers, and {cells.name} is neither")
    if (filled := _with_gaps_filled(times := np.asarray(values))) is None:
        _refuse_gaps(cells, meaning, "split_by_time")
    return times if filled is None else filled


def _given_groups(cells: Cells, file: OpenFile, config: Data) -> HostArray:
    meaning, values = guessing.understand(cells, config, file.marks, Meaning("category"))
    _refuse_gaps(cells, meaning, "split_by_group")
    assert isinstance(values, Levels)
    return np.asarray(pd.factorize(values.codes)[0])


def _ignored_dates(file: OpenFile, config: Data, meanings: Mapping[str, Meaning]) -> Iterator[tuple[str, HostArray]]:
    """Rows are no less in order for their dates not being an input."""
    for cells in (cells for name, cells in file.cells.items() if meanings.get(name) == IGNORED):
        guess = guess_dates.kind_of(replace(cells, values=cells.values[:_HEAD]).distinct, Meaning("number"))
        if guess and guess.kind == "date":
            with suppress(InputError):  # a column may be ignored because it cannot be read
                yield cells.name, np.asarray(guessing.understand(cells, config, file.marks, guess)[1])


def _in_order(dates: Iterator[tuple[str, HostArray]]) -> dict[str, HostArray]:
    """The first of these columns by which the rows are in order, if there is one."""
    for name, days in dates:
        if (filled := _with_gaps_filled(days)) is not None and len(pd.unique(filled)) >= _FEWEST_DATES:
            return {name: filled}
    return {}


def _repeating_ids(cells: Cells) -> HostArray | None:
    """A row with a gap has an id of its own."""
    if pc.count_distinct(cells.values.cast("string")).as_py() > (1 - _SHARE_THAT_REPEATS / 2) * len(cells):
        return None
    distinct = cells.distinct
    is_gap = distinct.among(MISSING)
    repeating = distinct.counts[(distinct.counts > 1) & ~is_gap]
    if len(repeating) < _FEWEST_IDS or repeating.sum() < _SHARE_THAT_REPEATS * len(cells):
        return None
    return np.asarray(pd.factorize(np.where(is_gap[distinct.codes], -1 - np.arange(len(cells)), distinct.codes))[0])


def from_cells(file: OpenFile, config: Data, meanings: Mapping[str, Meaning], labels: Container[str]) -> SplitKeys:
    """`meanings` are those that are known before any guess, and `labels` name the targets and the weights.

    Of several ids that repeat, the one with most values is taken.
    """
    times = _in_order(_ignored_dates(file, config, meanings))
    keys = SplitKeys(times, next(iter(times), None))
    if column := config.time_column:
        given = _given_times(_named(file, column, "split_by_time"), file, config, meanings)
        keys = replace(keys, times=times | {column: given})
    if config.split_by_group:
        return replace(keys, groups=_given_groups(_named(file, config.split_by_group, "split_by_group"), file, config))
    for cells in (
        cells for name, cells in file.cells.items() if name not in labels and guessing.NAMED_AS_ID.search(name)
    ):
        if (ids := _repeating_ids(cells)) is not None and (keys.ids is None or ids.max() > keys.ids.max()):
            keys = replace(keys, repeated_id=cells.name, ids=ids)
    return keys


def about_dates_as_numbers(columns: Mapping[str, guessing.Understood]) -> Iterator[str]:
    """A spreadsheet or a database may have turned the dates into numbers, which nothing tells from any others."""
    for name, (meaning, values) in columns.items():
        if meaning.kind != "number" or meaning.lowest is None or meaning.highest is None:
            continue
        formats = [each for each, (low, high) in _AS_NUMBERS.items() if low <= meaning.lowest <= meaning.highest < high]
        if formats and _in_order(iter([(name, np.asarray(values))])):
            yield (
                f"the rows are in order of {name}, whose numbers may be dates. If they are, add "
                f"'data.dates={{{name}:{formats[0]}}}', so that the rows are split by time"
            )


def with_order(keys: SplitKeys, columns: Mapping[str, guessing.Understood]) -> SplitKeys:
    """Once the inputs have been read, their dates come before any that are ignored."""
    found = _in_order((name, np.asarray(days)) for name, (meaning, days) in columns.items() if meaning.kind == "date")
    return replace(keys, times=found | keys.times, ordered_by=next(iter(found), keys.ordered_by))
