"""From a table's parsed rows to the cells that a network takes (see bp/tables.py), for all its columns at once.

Only exactly rounded arithmetic is used.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bp.arrays import HostArray
from bp.tables import Bags, CompactRows, Expander, Expansion
from bp_pipelines.inference.columns import Columns, Levels
from bp_pipelines.inference.dates import part_of
from bp_pipelines.inference.features import Category, Column, Feature, Number
from bp_pipelines.inference.intervals import Intervals
from bp_pipelines.inference.words import Words
from bp_pipelines.machine import cores

_BLOCK_CELLS = 1 << 16  # encoded at a time, so that they stay in cache
_FEWEST_BLOCK_ROWS = 512  # since each column of each block costs a call


def _is_bag(feature: Feature) -> bool:
    return isinstance(feature, Words) or (isinstance(feature, Category) and feature.is_bag)


def _bags(column: Column, feature: Feature, values: Levels) -> Bags:
    if isinstance(feature, Words):
        return feature.of_names(values)[values.codes]
    codes = column.codes_of(values.names)[values.codes]
    has_input = codes < feature.width
    return Bags.of(has_input, codes[has_input], np.ones(np.count_nonzero(has_input), np.float32))


def _expansion(features: Sequence[Feature], fewest: float) -> Expansion:
    """A feature with at least `fewest` ramps or levels has one cell for them all."""
    ramps, levels, bags, centres = [], [], [], list[float]()
    for feature in features:
        start, stop = len(centres), len(centres) + feature.width
        if isinstance(feature, Number) and len(feature.centres) >= fewest:
            ramps.append(range(start + feature.plain_width, stop))
            centres += [0.0] * feature.plain_width + feature.centres
        elif _is_bag(feature):
            bags.append(range(start, stop))
            centres += [0.0] * feature.width
        else:
            levels += [range(start, stop)] if isinstance(feature, Category) and feature.width >= fewest else []
            centres += [0.0] * feature.width
    return Expansion(tuple(ramps), tuple(levels), np.array(centres), tuple(bags))


def _where(conditions: Sequence[object]) -> HostArray:
    return np.flatnonzero([bool(each) for each in conditions])


class _Numbers:
    """Every number's scaled value, flag and position."""

    def __init__(self, numbers: Sequence[Number]) -> None:
        self._fills, self._offsets, self._scales = (
            np.array([getattr(each, name) for each in numbers]).reshape(-1, 1) for name in ("fill", "offset", "scale")
        )
        self._flagged = _where([each.flags_gaps for each in numbers])
        self._scored, self._binned = _where([each.knots for each in numbers]), _where([each.edges for each in numbers])
        scored, binned = ([numbers[place] for place in places] for places in (self._scored, self._binned))
        self._located = np.concatenate([self._scored, self._binned])  # among their knots, and among their edges
        self._intervals = Intervals([each.knots for each in scored] + [each.edges for each in binned])
        self._scores = self._intervals.side_by_side([each.scores[:-1] for each in scored])
        self._rises = self._intervals.side_by_side([np.diff(each.scores).tolist() for each in scored])
        # Each flag follows its value among the plain cells.
        self._value_cells = np.cumsum([0] + [each.plain_width for each in numbers])[:-1]
        self._plain_cells = len(numbers) + len(self._flagged)
        self.cells = self._plain_cells + len(self._binned)

    def encode(self, values: HostArray, out: HostArray) -> None:
        """Both are (numbers or cells, rows)."""
        gaps = np.isnan(values)
        values = np.where(gaps, self._fills, values)
        if len(self._scored) < len(values):
            out[self._value_cells] = (values - self._offsets) / self._scales
        if len(self._flagged):
            out[self._value_cells[self._flagged] + 1] = gaps[self._flagged]
        (places, along), count = self._intervals.locate(values[self._located]), len(self._scored)
        knots, bins = places[:count], places[count:] - self._intervals.starts[count:]
        out[self._value_cells[self._scored]] = self._scores.take(knots) + along[:count] * self._rises.take(knots)
        out[self._plain_cells : self.cells] = bins + along[count:]


class TableCoder:
    """It first gives every feature's ramps or levels one cell, and then expands those that are not to be looked up."""

    def __init__(self, columns: Sequence[Column], fewest_looked_up: int | None) -> None:
        features = [feature for column in columns for feature in column.features]
        self._parts = [(c.name, each.part) for c in columns for each in c.features if isinstance(each, Number)]
        self._categories = [column for column in columns if column.category and not column.category.is_bag]
        self._bags = [(column, each) for column in columns for each in column.features if _is_bag(each)]
        self._numbers = _Numbers([each for each in features if isinstance(each, Number)])
        self.expansion, self._compact = _expansion(features, fewest_looked_up or np.inf), _expansion(features, 1)
        self._to_plain = Expander(self._compact, "float64", self.expansion.plain)
        looked_up = {*self.expansion.ramps, *self.expansion.levels}
        is_kept = [inputs in looked_up for inputs in (*self._compact.ramps, *self._compact.levels)]
        self._kept = len(self._compact.plain) + _where(is_kept)

    def encode(self, rows: Columns, dtype: str, chosen: HostArray | None = None) -> CompactRows:
        """Of the chosen rows, or else of all."""
        count = len(rows if chosen is None else chosen)
        cells, plain = np.empty((count, self.expansion.cells), dtype), len(self.expansion.plain)
        step = max(_FEWEST_BLOCK_ROWS, _BLOCK_CELLS // (self.expansion.cells + 1))
        categories = [(c.codes_of(rows.by_name[c.name].names), rows.by_name[c.name].codes) for c in self._categories]

        def encode_block(start: int) -> None:
            out, block = cells[start : start + step], slice(start, start + step)
            these = block if chosen is None else chosen[block]
            compact = np.empty((self._compact.cells, len(out)))
            if self._parts:
                values = np.array([part_of(rows.by_name[name][these], part) for name, part in self._parts])
                self._numbers.encode(values, compact)
            for cell, (known, codes) in enumerate(categories, self._numbers.cells):
                compact[cell] = known[codes[these]]
            out[:, :plain], out[:, plain:] = self._to_plain(compact.T), compact[self._kept].T

        if count > 8 * step:
            with ThreadPoolExecutor(min(4, cores())) as threads:
                list(threads.map(encode_block, range(0, count, step)))
        else:
            for start in range(0, count, step):
                encode_block(start)
        if not self._bags:
            return CompactRows(cells, self.expansion)
        these = slice(None) if chosen is None else chosen
        bags = [_bags(column, feature, rows.by_name[column.name][these]) for column, feature in self._bags]
        return CompactRows(cells, self.expansion, Bags.side_by_side(bags, [each.width for _, each in self._bags]))
