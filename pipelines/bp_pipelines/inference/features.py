"""How one column's values become inputs of the network. Only exactly rounded arithmetic is used."""

from dataclasses import dataclass

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.inference.dates import part_of


def locate(values: HostArray, edges: HostArray) -> tuple[HostArray, HostArray]:
    """The interval that each value lies in, and how far along it, from 0 to 1."""
    interval = np.clip(np.searchsorted(edges, values, "right") - 1, 0, len(edges) - 2)
    return interval, np.clip((values - edges[interval]) / (edges[interval + 1] - edges[interval]), 0, 1)


@dataclass(frozen=True)
class Number:
    """A scaled value, a flag if training rows had gaps, and a centred ramp from 0 to 1 across each bin."""

    part: str  # value; or a date's weekday, month or hour
    fill: float
    flags_gaps: bool
    offset: float
    scale: float
    knots: list[float]  # if there are any, the value is interpolated between their scores instead
    scores: list[float]
    edges: list[float]
    centres: list[float]

    @property
    def plain_width(self) -> int:
        return 1 + self.flags_gaps

    @property
    def width(self) -> int:
        return self.plain_width + len(self.centres)

    def encode(self, column: HostArray, out: HostArray) -> None:
        values = part_of(column, self.part)
        gaps = np.isnan(values)
        values = np.where(gaps, self.fill, values)
        if self.knots:
            (interval, along), scores = locate(values, np.array(self.knots)), np.array(self.scores)
            out[:, 0] = scores[interval] + along * (scores[interval + 1] - scores[interval])
        else:
            out[:, 0] = (values - self.offset) / self.scale
        if self.flags_gaps:
            out[:, 1] = gaps
        if self.centres:
            interval, along = locate(values, np.array(self.edges))
            ramps = np.clip((interval + along)[:, None] - np.arange(len(self.centres)), 0, 1)
            out[:, self.plain_width :] = ramps - np.array(self.centres)


@dataclass(frozen=True)
class Category:
    """One input for each common level, and one for all the rest if training rows had any. Missing is the level ''."""

    levels: list[str]
    has_rest: bool
    rare: list[str]  # so that they are not reported as unseen; a long list is cut

    @property
    def width(self) -> int:
        return len(self.levels) + self.has_rest

    def encode(self, codes: HostArray, out: HostArray) -> None:
        """`codes` are places among the levels and then the rare ones, or -1."""
        rest = len(self.levels)
        out[...] = np.where(codes < 0, rest, np.minimum(codes, rest))[:, None] == np.arange(self.width)
