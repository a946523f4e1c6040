"""The fitted encoding of one column, as it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.columns import Levels, Values, read
from bp_pipelines.inference.drift import Usual
from bp_pipelines.inference.known_levels import KnownLevels
from bp_pipelines.inference.meaning import Meaning
from bp_pipelines.inference.words import Words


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


@dataclass(frozen=True)
class Category:
    """One input for each common level, and one for all the rest if training rows had any. Missing is the level ''."""

    levels: list[str]
    has_rest: bool
    # The share of the training rows that had one of the rest. Those levels are often private, so none is kept.
    rare_share: float = field(default=0.0, compare=False)
    is_bag: bool = False  # then an update moves only the weights of the levels in its batch

    @property
    def width(self) -> int:
        return len(self.levels) + self.has_rest


Feature = Number | Category | Words


@dataclass(frozen=True)
class Column:
    name: str
    meaning: Meaning
    features: list[Feature]  # numbers; or a category, its words, or both in that order. An exposure has none
    usual: Usual | None = field(default=None, compare=False)

    @property
    def category(self) -> Category | None:
        return next((each for each in self.features if isinstance(each, Category)), None)

    @property
    def words(self) -> Words | None:
        return next((each for each in self.features if isinstance(each, Words)), None)

    @cached_property
    def known_levels(self) -> KnownLevels:
        return KnownLevels(self.category.levels if self.category else [], self.meaning)

    def codes_of(self, levels: Sequence[str]) -> HostArray:
        """Each common level has its own code. The next one is for all the rare and the unseen."""
        assert self.category
        rest = len(self.category.levels)
        return np.array([rest if code < 0 else code for code in self.known_levels.places(levels)], np.int64)

    def with_gaps(self, values: Values) -> tuple[HostArray, HostArray]:
        """Each row's number or code, and whether it is a gap."""
        if not isinstance(values, Levels):
            return values, np.isnan(values)
        codes = self.codes_of(values.names)[values.codes] if self.category else values.codes
        return codes, np.array([not name for name in values.names], bool)[values.codes]

    def read(self, cells: Cells, meaning: Meaning | None = None) -> Values:
        """`meaning` is for a file in another dialect than the training file's."""
        if not self.category:
            return read(cells, meaning or self.meaning)
        column = replace(self, meaning=meaning) if meaning and meaning != self.meaning else self
        return column.known_levels.read(cells)
