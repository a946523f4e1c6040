"""Whether a column's values or gaps have moved from training. It needs no labels."""

import math
from dataclasses import dataclass

import numpy as np

from bp.arrays import HostArray

FEWEST_ROWS = 100
_LEAST_SHIFT = 0.08  # of the rows
_CHANCE = 1e-4  # that any column of a file like the training rows is named
_PARTS = 20  # that a column's values are cut into


@dataclass(frozen=True)
class Usual:
    """How a column's training rows were spread."""

    rows: int
    gaps: float  # their share
    edges: list[float]  # of numbers
    shares: list[float]  # of the other rows: up to each edge, or with each of the commonest levels

    @staticmethod
    def of_numbers(values: HostArray, with_values: bool) -> "Usual":
        present = np.sort(values[~np.isnan(values)])
        edges = np.unique(present[np.arange(1, _PARTS) * len(present) // _PARTS]) if with_values else np.empty(0)
        shares = present.searchsorted(edges, "right") / max(1, len(present))
        return Usual(len(values), _rounded(1 - len(present) / len(values)), edges.tolist(), list(map(_rounded, shares)))

    @staticmethod
    def of_levels(codes: HostArray, is_gap: HostArray, levels: int) -> "Usual":
        counts = np.bincount(codes[~is_gap], minlength=levels)[: min(levels, _PARTS)]
        shares = counts / max(1, int(np.count_nonzero(~is_gap)))
        return Usual(len(codes), _rounded(is_gap.mean()), [], list(map(_rounded, shares)))


def _rounded(share: float) -> float:
    return round(float(share), 4)


def _is_beyond_chance(shift: float, rows: float, training_rows: float, tries: float) -> bool:
    """By Hoeffding's bound, for the largest of so many shares' shifts."""
    if min(rows, training_rows) < 1:
        return False
    return shift > max(_LEAST_SHIFT, math.sqrt(math.log(2 * tries / _CHANCE) / 2 * (1 / rows + 1 / training_rows)))


class Drift:
    """Adds up over the chunks of one column."""

    def __init__(self, usual: Usual) -> None:
        self._usual, self._rows, self._gaps, self._counts = usual, 0, 0, np.zeros(len(usual.shares))

    def look_at(self, values: HostArray, is_gap: HostArray) -> None:
        """They are numbers, or the codes of levels."""
        present, count = values[~is_gap], len(self._counts)
        self._rows, self._gaps = self._rows + len(values), self._gaps + len(values) - len(present)
        if self._usual.edges:
            self._counts += np.sort(present).searchsorted(self._usual.edges, "right")
        elif count:
            self._counts += np.bincount(np.minimum(present, count), minlength=count)[:count]

    def changes(self, levels: list[str], columns: int) -> list[str]:
        """In words. `columns` is how many are being looked at."""
        usual, present, said = self._usual, self._rows - self._gaps, []
        gaps = self._gaps / max(1, self._rows)
        if present and _is_beyond_chance(abs(gaps - usual.gaps), self._rows, usual.rows, columns):
            said.append(f"{gaps:.0%} of its cells are empty, against {usual.gaps:.0%} in training")
        if not present or not usual.shares:
            return said
        shifts = self._counts / present - usual.shares
        # Of two levels that trade places, the one that has grown says more.
        place = int(np.argmax(np.abs(shifts) + 1e-3 * (shifts > 0)))
        counts = present, usual.rows * (1 - usual.gaps)
        # Many levels may each move a little, so all those that have grown are also taken together.
        together = 0 if usual.edges else (np.abs(shifts).sum() + abs(shifts.sum())) / 2
        has_spread_moved = together > 2 * _LEAST_SHIFT and _is_beyond_chance(
            together, *counts, columns * 2 ** len(shifts)
        )
        if has_spread_moved or _is_beyond_chance(abs(shifts[place]), *counts, columns):
            now, then = self._counts[place] / present, usual.shares[place]
            if usual.edges:
                now, then = 1 - now, 1 - then
            what = f"above {usual.edges[place]:,.6g}" if usual.edges else repr(levels[place])
            said.append(f"{now:.0%} of its values are {what}, against {then:.0%} in training")
        return said
