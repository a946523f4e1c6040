"""Finding the interval that a value lies in, for many columns at once."""

from collections.abc import Sequence

import numpy as np

from bp.arrays import HostArray


class Intervals:
    """A binary search without branches. It is several times faster than `searchsorted` on each column."""

    def __init__(self, edges: Sequence[Sequence[float]]) -> None:
        """Each column's edges rise, and there are at least two."""
        halvings = (max(map(len, edges), default=2) - 2).bit_length()
        self._steps, self.room = [1 << power for power in reversed(range(halvings))], 1 << halvings
        self.starts = np.arange(len(edges))[:, None] * self.room
        self.lows = self.side_by_side([each[:-1] for each in edges])
        self.widths = self.side_by_side([np.diff(each).tolist() for each in edges])

    def side_by_side(self, values: Sequence[Sequence[float]]) -> HostArray:
        """From a value for each interval of each column, a table for `locate`'s places."""
        table = np.full((len(values), self.room), np.inf)
        for row, each in zip(table, values, strict=True):
            row[: len(each)] = each
        return table.ravel()

    def locate(self, values: HostArray) -> tuple[HostArray, HostArray]:
        """`values` is (columns, rows). Returns each one's place, and how far along its interval it is, from 0 to 1.

        A place less its column's start is the interval's number. The first and the last also take all beyond them.
        """
        places = np.repeat(self.starts, values.shape[1], axis=1)
        for step in self._steps:
            places += (self.lows[step:].take(places, mode="clip") <= values) * step
        along = (values - self.lows.take(places, mode="clip")) / self.widths.take(places, mode="clip")
        return places, along.clip(0, 1)
