"""What a person should hear about rows to predict: columns that are empty, out of range, or have changed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.inference.columns import Levels
from bp_pipelines.inference.drift import FEWEST_ROWS, Drift
from bp_pipelines.inference.features import Category, Column
from bp_pipelines.inference.meaning import Meaning

_EXAMPLES = 3
# A few rows lie just beyond the training range by chance. It is worth a word if this many do, and this share.
_MANY_ROWS, _LARGE_SHARE = 5, 0.1
_GAPS_TO_PANDAS = {"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A", "<NA>"}


def _shown(value: float, meaning: Meaning) -> str:
    return str(np.datetime64(int(value), "D")) if meaning.kind == "date" else f"{value:,.6g}"


@dataclass
class _Found:
    """Rows of one column that have something in common."""

    rows: int = 0
    examples: dict[str, None] = field(default_factory=dict)

    def add(self, rows: int, examples: list[str]) -> None:
        self.rows += rows
        if len(self.examples) < _EXAMPLES:
            self.examples |= dict.fromkeys(examples)

    def line(self, name: str, what: str) -> str:
        examples = ", ".join(list(self.examples)[:_EXAMPLES])
        return f"in {self.rows:,} {'row' if self.rows == 1 else 'rows'}, {name} {what}, such as {examples}"


class _OfNumbers:
    def __init__(self, column: Column) -> None:
        self._name, self._meaning = column.name, column.meaning
        self.gaps, self._beyond, self._far = 0, _Found(), _Found()

    def look_at(self, values: HostArray) -> None:
        """Far means beyond the training range by more than half of that range."""
        low, high = self._meaning.lowest, self._meaning.highest
        self.gaps += int(np.isnan(values).sum())
        if low is None or high is None or not len(beyond := values[(values < low) | (values > high)]):
            return
        far = beyond[np.abs(beyond - (low + high) / 2) > high - low]
        for found, these in ((self._beyond, beyond), (self._far, far)):
            found.add(len(these), [_shown(value, self._meaning) for value in these[:_EXAMPLES]])

    def lines(self, rows: int, from_a_frame: bool) -> list[str]:
        low, high = self._meaning.lowest, self._meaning.highest
        if low is None or high is None or not self._beyond.rows:
            return []
        seen = f"its training range of {_shown(low, self._meaning)} to {_shown(high, self._meaning)}"
        lines = [self._far.line(self._name, f"is far outside {seen}")] if self._far.rows else []
        if self._beyond.rows > self._far.rows and self._beyond.rows >= max(_MANY_ROWS, _LARGE_SHARE * rows):
            lines.append(self._beyond.line(self._name, f"is outside {seen}"))
        return lines


class _OfLevels:
    def __init__(self, column: Column, category: Category) -> None:
        self._column, self._category = column, category
        self.gaps, self._unknown = 0, _Found()
        # Levels that pandas reads as gaps, for as long as the rows show no sign of having kept them.
        self._maybe_lost = _GAPS_TO_PANDAS.intersection(column.meaning.not_missing)

    def look_at(self, levels: Levels) -> None:
        self._maybe_lost.difference_update(levels.names)
        places = self._column.known_levels.places(levels.names)
        if all(levels.names) and -1 not in places:
            return
        is_gap = np.array([not name for name in levels.names], bool)[levels.codes]
        unknown = levels.codes[(np.array(places, np.int64)[levels.codes] < 0) & ~is_gap]
        self.gaps += int(is_gap.sum())
        self._unknown.add(len(unknown), [repr(levels.names[code]) for code in np.unique(unknown)[:_EXAMPLES]])

    def lines(self, rows: int, from_a_frame: bool) -> list[str]:
        """Rare levels cannot be told from new ones, so they count only if they are twice as common as in training."""
        name, lines = self._column.name, []
        if self._unknown.rows > 2 * self._category.rare_share * rows:
            seen = "saw rarely or never" if self._category.has_rest else "did not see"
            lines.append(self._unknown.line(name, f"has a category that training {seen}"))
        if from_a_frame and self.gaps and self._maybe_lost:
            lines.append(
                f"{name} has {self.gaps:,} gaps, and a gap may be its level {min(self._maybe_lost)!r}, which pandas "
                "reads as missing: read the file with keep_default_na=False"
            )
        return lines


class _OfText:
    def __init__(self) -> None:
        self.gaps = 0

    def look_at(self, texts: Levels) -> None:
        self.gaps += int(np.array([not name for name in texts.names], bool)[texts.codes].sum())

    def lines(self, rows: int, from_a_frame: bool) -> list[str]:
        return []


def _watcher(column: Column) -> _OfNumbers | _OfLevels | _OfText:
    """A new level is no surprise in a column whose words are read."""
    return _OfText() if column.words else _OfLevels(column, column.category) if column.category else _OfNumbers(column)


class Notices:
    """Adds up over the chunks of one input."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._rows = 0
        self._by_name = {each.name: _watcher(each) for each in columns}
        self._columns, self._drifts = columns, dict[str, Drift]()

    def look_at(self, rows: Any) -> None:
        self._rows += len(rows)
        for name, column in self._by_name.items():
            column.look_at(rows.by_name[name])
        for each in self._columns if self._rows >= FEWEST_ROWS else ():
            if each.usual:
                self._drifts.setdefault(each.name, Drift(each.usual)).look_at(*each.with_gaps(rows.by_name[each.name]))

    def _moved(self) -> list[str]:
        lines = []
        for each in (each for each in self._columns if each.name in self._drifts):
            if changes := self._drifts[each.name].changes(
                each.category.levels if each.category else [], len(self._drifts)
            ):
                lines.append(f"{each.name} has moved from training: {', and '.join(changes)}")
        return lines

    def lines(self, from_a_frame: bool = False) -> list[str]:
        lines = []
        for name, column in self._by_name.items():
            if column.gaps == self._rows > 0:
                lines.append(f"{name} is empty in every row")
            lines += column.lines(self._rows, from_a_frame)
        return lines + self._moved()
