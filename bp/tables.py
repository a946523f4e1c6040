"""A table's rows in compact form: one cell stands for all the ramps of a number, or all the levels of a category.

A row's cells are its plain inputs, then a position for each binned number, then a code for each category.

A position's whole part is the number's bin, and its fraction says how far through that bin the number is. So position
2.25 stands for the ramps 1, 1, 0.25, 0, 0, ..., each less its centre. Code 2 stands for the inputs 0, 0, 1, 0, ...,
and a code beyond the last level for zeros alone.
"""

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
    def plain(self) -> HostArray:
        """The other inputs, in order. Each has a cell of its own."""
        return np.delete(np.arange(self.width), self.looked_up)

    @property
    def cells(self) -> int:
        return len(self.plain) + len(self.ramps) + len(self.levels)


@dataclass(frozen=True)
class CompactRows:
    cells: HostArray  # (rows, cells)
    expansion: Expansion

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: slice | HostArray) -> "CompactRows":
        return CompactRows(self.cells[rows], self.expansion)


Inputs: TypeAlias = HostArray | CompactRows


def as_compact(x: Inputs) -> CompactRows:
    """A matrix is a table whose cells are all plain."""
    return x if isinstance(x, CompactRows) else CompactRows(x, Expansion.all_plain(x.shape[1]))


class Expander:
    """Turns a batch of cells into the matrix of inputs that they stand for, or into the `wanted` columns of that.

    Those must include every plain input.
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
