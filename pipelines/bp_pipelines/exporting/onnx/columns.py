"""A graph's inputs, and from those the cells of each encoder, as in inference/table_coder.py."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from bp.engines.tracing import Symbol
from bp_pipelines.errors import InputError
from bp_pipelines.exporting.onnx.graph import REAL, TEXT, WHOLE, Graph
from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.columns import BOOLEANS, numbers_for_gaps, read_floats
from bp_pipelines.inference.encoder import ArrayInputs, TableInputs
from bp_pipelines.inference.features import Column, Number
from bp_pipelines.inference.intervals import Intervals
from bp_pipelines.inference.known_levels import is_hidden

_SECONDS = {"date": 86_400.0, "time": 3600.0, "duration": 3600.0}  # in each kind's unit
_DAYS_IN_400_YEARS, _YEAR_0_TO_1970 = 146_097, 719_468  # the second counts from the first of March
_BRANCHES = 16
_MOST_PADDED = 1000  # levels, which are also known with a space on either side


def _check(column: Column) -> None:
    if column.words:
        how = "data.ignore" if column.meaning.kind == "text" else "data.categorical"
        raise InputError(f"ONNX cannot cut the column {column.name} into words: train with it in {how}")
    if column.category and any(map(is_hidden, column.category.levels)):
        raise InputError(
            f"the column {column.name} has private levels, which are stored as hashes, and ONNX cannot make those: "
            "train with it in data.ignore"
        )


def _as_cells(texts: Sequence[str], name: str) -> Cells:
    return Cells(pa.array(texts, pa.string()), name, "the model", range(len(texts)))


def _codes(column: Column) -> dict[str, int]:
    """Of each way to write a level or a gap. bp itself reads them, so the graph agrees with it on all of these."""
    assert column.category
    levels = column.category.levels
    texts = [*levels, *(unicodedata.normalize(form, each) for each in levels for form in ("NFC", "NFD"))]
    texts += [each.removesuffix(".0") + ending for each in levels if each[-1:].isdecimal() for ending in ("", ".0")]
    texts += [padded for each in levels[:_MOST_PADDED] for padded in (f" {each}", f"{each} ")]
    texts = list(dict.fromkeys([*texts, *sorted(column.meaning.missing)]))
    codes, _ = column.with_gaps(column.read(_as_cells(texts, column.name)))
    return dict(zip(texts, codes.tolist(), strict=True))


@dataclass
class Encoded:
    """Each is shaped (rows, cells)."""

    plain: Symbol | None = None
    positions: Symbol | None = None  # of the numbers that have ramps
    codes: list[Symbol] = field(default_factory=list)  # each shaped (rows), as are the next
    words: list[Symbol] = field(default_factory=list)  # the codes of large categories


class Columns:
    def __init__(self, graph: Graph, inputs: ArrayInputs | TableInputs) -> None:
        self._graph, self._given = graph, dict[str, Symbol]()
        if isinstance(inputs, ArrayInputs):
            self._given["x"] = graph.input("x", REAL, inputs.width)
        for column in inputs.columns if isinstance(inputs, TableInputs) else ():
            _check(column)
            dtype = TEXT if column.meaning.kind in ("category", "boolean") else REAL
            self._given[column.name] = graph.input(column.name, dtype)

    def code(self, column: Column) -> Symbol:
        assert column.category
        return self._graph.looked_up(self._given[column.name], _codes(column), len(column.category.levels))

    def number(self, column: Column) -> Symbol:
        """In bp's own unit, with NaN for a gap."""
        graph, value, meaning = self._graph, self._given[column.name], column.meaning
        if meaning.kind == "boolean":
            texts = [
                *dict.fromkeys(way for each in BOOLEANS for way in (each, each.upper(), each.title())),
                "1.0",
                "0.0",
            ]
            truths = np.nan_to_num(read_floats(_as_cells(texts, column.name), meaning), nan=2).astype(int).tolist()
            return graph.take(
                graph.of([0, 1, np.nan]), graph.looked_up(value, dict(zip(texts, truths, strict=True)), 2)
            )
        for stand_in in numbers_for_gaps(meaning):
            value = graph.where(graph.equal(value, stand_in), np.nan, value)
        if meaning.is_exposure:
            value = graph.where(value < 0.0, np.nan, value)
        return value / _SECONDS[meaning.kind] if meaning.kind in _SECONDS else value

    def _part(self, column: Column, part: str) -> Symbol:
        """As in inference/dates.py."""
        graph, days = self._graph, self.number(column)

        def remainder(value: Symbol, divisor: float) -> Symbol:
            return value - graph.node("Floor", value / divisor) * divisor

        if part == "value":
            return days
        if part == "hour":
            return graph.rint((days - graph.floor(days)) * 1440.0) / 60.0  # type: ignore[no-any-return]
        if part == "weekday":
            return remainder(graph.floor(days) + 3.0, 7.0)
        # Years begin in March here, so that a leap day is the last of its year.
        day = remainder(graph.floor(days) + float(_YEAR_0_TO_1970), _DAYS_IN_400_YEARS)
        leap_days = graph.floor(day / 1460.0) - graph.floor(day / 36_524.0) + graph.floor(day / 146_096.0)
        year = graph.floor((day - leap_days) / 365.0)
        day_of_year = day - (year * 365.0 + graph.floor(year / 4.0) - graph.floor(year / 100.0))
        return remainder(graph.floor((day_of_year * 5.0 + 2.0) / 153.0) + 2.0, 12.0)

    def _locate(self, intervals: Intervals, values: Symbol) -> tuple[Symbol, Symbol]:
        """As `Intervals.locate`, but the values are (rows, columns). It takes few nodes, each with several halvings."""
        graph, lows = self._graph, self._graph.of(intervals.lows)
        places, span = graph.of(intervals.starts.T, WHOLE), intervals.room
        while True:
            step = max(1, span // _BRANCHES)
            tried = graph.with_axis(places, 2) + graph.of(range(step, span, step) or [0], WHOLE)
            passed = graph.total((graph.with_axis(values, 2) >= graph.take(lows, tried)).astype(WHOLE), 2)
            places, span = places + graph.node("Mul", passed, graph.of(step * (span > 1), WHOLE)), step
            if step == 1:
                break
        along = (values - graph.take(lows, places)) / graph.take(graph.of(intervals.widths), places)
        return places, graph.clip(along, 0, 1)

    def _numbers(self, parts: Sequence[tuple[Column, Number]]) -> Encoded:
        graph, numbers = self._graph, [number for _, number in parts]
        raw = graph.side_by_side([self._part(column, number.part) for column, number in parts])
        is_present = graph.equal(raw, raw)
        values = graph.where(is_present, raw, graph.of([each.fill for each in numbers]))
        scaled = (values - graph.of([each.offset for each in numbers])) / graph.of([each.scale for each in numbers])
        offered, found = [scaled, 1.0 - is_present.astype(REAL)], Encoded()
        scored, binned = ([at for at, each in enumerate(numbers) if getattr(each, name)] for name in ("knots", "edges"))
        if scored or binned:
            intervals = Intervals([numbers[at].knots for at in scored] + [numbers[at].edges for at in binned])
            places, along = self._locate(intervals, graph.take(values, scored + binned, axis=1))
            # A position is interpolated between the bins' numbers, as a normal score is between those of the knots.
            ends = [numbers[at].scores for at in scored] + [range(len(numbers[at].edges)) for at in binned]
            lower = graph.take(graph.of(intervals.side_by_side([each[:-1] for each in ends])), places)
            rises = graph.take(graph.of(intervals.side_by_side([np.diff(each).tolist() for each in ends])), places)
            offered.append(interpolated := lower + along * rises)
            found.positions = graph.between(interpolated, len(scored), len(ends), 1) if binned else None
        of_scored = {at: 2 * len(numbers) + place for place, at in enumerate(scored)}
        cells = [[of_scored.get(at, at), *[len(numbers) + at] * each.flags_gaps] for at, each in enumerate(numbers)]
        found.plain = graph.take(graph.joined(offered), np.concatenate(cells), axis=1)
        return found

    def encoded(self, inputs: ArrayInputs | TableInputs) -> Encoded:
        """With one cell for all the ramps of each number, and for all the levels of each category."""
        if isinstance(inputs, ArrayInputs):
            return Encoded((self._given["x"] - self._graph.of(inputs.offset)) / self._graph.of(inputs.scale))
        parts = [(column, each) for column in inputs.columns for each in column.features if isinstance(each, Number)]
        found = self._numbers(parts) if parts else Encoded()
        for column in inputs.columns:
            if column.category:
                (found.words if column.category.is_bag else found.codes).append(self.code(column))
        return found
