"""A table's rows in compact form: one cell stands for all the ramps of a number, or all the levels of a category.

A row's cells are its plain inputs, then a position for each binned number, then a code for each category.

A position's whole part is the number's bin, and its fraction says how far through that bin the number is. So position
2.25 stands for the ramps 1, 1, 0.25, 0, 0, ..., each less its centre. Code 2 stands for the inputs 0, 0, 1, 0, ...,
and a code beyond the last level for zeros alone.

A column of text has no cell but a bag: those few of its many inputs that are not 0, with their values. They are called
words, though the levels of a large category are kept in the same way. An update moves only the weights of its
batch's words.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from bp.arrays import HostArray

_RAMP, _LEVEL = 1, 2  # kinds of input; a plain one is 0


@dataclass(frozen=True, eq=False)
class Expansion:
    """Which of the network's inputs each cell stands for."""

    ramps: tuple[range, ...]  # the inputs of each binned number
    levels: tuple[range, ...]  # and of each category
    centres: HostArray  # for every input; 0 unless it is a ramp
    bags: tuple[range, ...] = ()  # the inputs of each

    @staticmethod
    def all_plain(width: int) -> "Expansion":
        return Expansion((), (), np.zeros(width))

    @property
    def width(self) -> int:
        return len(self.centres)

    @cached_property
    def looked_up(self) -> HostArray:
        """The inputs of all the ramps and then all the levels."""
        return np.array([number for inputs in (*self.ramps, *self.levels) for number in inputs], np.int64)

    @cached_property
    def in_bags(self) -> HostArray:
        """The input of each word."""
        return np.concatenate([np.arange(0), *(np.arange(each.start, each.stop) for each in self.bags)])

    @cached_property
    def bag_of_word(self) -> HostArray:
        return np.repeat(np.arange(len(self.bags), dtype=np.int32), list(map(len, self.bags)))

    @property
    def is_all_plain(self) -> bool:
        return len(self.plain) == self.width

    @cached_property
    def plain(self) -> HostArray:
        """The other inputs, in order. Each has a cell of its own."""
        return np.delete(np.arange(self.width), np.concatenate([self.looked_up, self.in_bags]))

    @property
    def cells(self) -> int:
        return len(self.plain) + len(self.ramps) + len(self.levels)


@dataclass(frozen=True)
class Bags:
    """Each row's words and their values, with the rows end to end."""

    starts: HostArray  # int64: where each row begins, and where the last ends
    words: HostArray  # int32, counted through all the bags. No row has one twice
    values: HostArray

    @staticmethod
    def of(counts: HostArray, words: HostArray, values: HostArray) -> "Bags":
        """`counts` says how many words each row has."""
        return Bags(
            np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]), words.astype(np.int32, copy=False), values
        )

    @staticmethod
    def below_each_other(parts: Sequence["Bags"]) -> "Bags":
        return Bags.of(
            *(np.concatenate([getattr(each, name) for each in parts]) for name in ("counts", "words", "values"))
        )

    @staticmethod
    def side_by_side(parts: Sequence["Bags"], sizes: Sequence[int]) -> "Bags":
        """Each part counts its words from 0, and has so many."""
        if len(parts) == 1:
            return parts[0]
        counts = sum(each.counts for each in parts)
        total, filled, first = int(np.sum(counts)), np.zeros(len(parts[0]), np.int64), 0
        whole = Bags.of(np.asarray(counts), np.empty(total, np.int32), np.empty(total, parts[0].values.dtype))
        for part, size in zip(parts, sizes, strict=True):
            places = _runs(whole.starts[:-1] + filled, part.counts)
            whole.words[places], whole.values[places] = part.words + first, part.values
            filled, first = filled + part.counts, first + size
        return whole

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, rows: slice | HostArray) -> "Bags":
        starts = self.starts[:-1][rows]
        places = _runs(starts, counts := self.starts[1:][rows] - starts)
        return Bags.of(counts, self.words[places], self.values[places])

    @property
    def counts(self) -> HostArray:
        return np.diff(self.starts)

    def rows(self) -> HostArray:
        """The row of each word."""
        return np.repeat(np.arange(len(self)), self.counts)

    def waits(self, vocabulary: int, batch: int, l1: float) -> HostArray:
        """For each word, about how many updates there are to one that has it. That one shrinks it for them all.

        It never does so by more than the rate, which is about one of Adam's steps, or a rare word could not be learnt.
        """
        rows_with = np.maximum(np.bincount(self.words, minlength=vocabulary), 1)
        return np.asarray(np.maximum(np.minimum(len(self) / (batch * rows_with), 1 / (l1 or 1)), 1))

    def most_in(self, rows: int) -> int:
        """The most words that so many of the rows have together."""
        return int(np.sort(self.counts)[-rows:].sum())


def _runs(starts: HostArray, counts: HostArray) -> HostArray:
    """So many consecutive numbers from each start, end to end."""
    places = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    places += np.arange(len(places))
    return places


@dataclass(frozen=True)
class CompactRows:
    cells: HostArray  # (rows, cells)
    expansion: Expansion
    bags: Bags | None = None  # if the expansion has any

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: slice | HostArray) -> "CompactRows":
        return CompactRows(self.cells[rows], self.expansion, self.bags and self.bags[rows])


Inputs: TypeAlias = HostArray | CompactRows


def as_compact(x: Inputs) -> CompactRows:
    """A matrix is a table whose cells are all plain."""
    return x if isinstance(x, CompactRows) else CompactRows(x, Expansion.all_plain(x.shape[1]))


class Expander:
    """Turns a batch of cells into the matrix of inputs that they stand for, or into the `wanted` columns of that.

    Those must include every plain input, and no word.
    """

    def __init__(self, expansion: Expansion, dtype: str, wanted: HostArray | slice = slice(None)) -> None:
        sources, places, kinds = np.zeros((3, expansion.width), np.int64)
        sources[expansion.plain] = np.arange(len(expansion.plain))
        columns = [(inputs, _RAMP) for inputs in expansion.ramps] + [(inputs, _LEVEL) for inputs in expansion.levels]
        for cell, (inputs, kind) in enumerate(columns, len(expansion.plain)):
            sources[inputs], places[inputs], kinds[inputs] = cell, np.arange(len(inputs)), kind
        self._sources, self._is_ramp, self._is_level = sources[wanted], kinds[wanted] == _RAMP, kinds[wanted] == _LEVEL
        self._places, self._centres = places[wanted].astype(dtype), expansion.centres[wanted].astype(dtype)
        self._all_are_plain = not kinds[wanted].any()

    def __call__(self, cells: HostArray) -> HostArray:
        if self._all_are_plain:
            return cells[:, : len(self._sources)]
        inputs = cells.take(self._sources, axis=1)
        beyond = inputs - self._places  # a place counts its column's ramps or levels
        ramps, levels = np.clip(beyond, 0.0, 1.0) - self._centres, (np.abs(beyond) < 0.5).astype(cells.dtype)
        return np.where(self._is_level, levels, np.where(self._is_ramp, ramps, inputs))


class Densifier:
    """Turns rows into the whole matrix of their inputs."""

    def __init__(self, expansion: Expansion, dtype: str) -> None:
        self._expansion, self._others = expansion, np.delete(np.arange(expansion.width), expansion.in_bags)
        self._expand = Expander(expansion, dtype, self._others)

    def __call__(self, rows: CompactRows) -> HostArray:
        if not rows.bags:
            return self._expand(rows.cells)
        inputs = np.zeros((len(rows), self._expansion.width), rows.cells.dtype)
        inputs[:, self._others] = self._expand(rows.cells)
        inputs[rows.bags.rows(), self._expansion.in_bags[rows.bags.words]] = rows.bags.values
        return inputs
