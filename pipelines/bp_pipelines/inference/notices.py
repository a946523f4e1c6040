"""What a person should hear about rows to predict: columns that are empty, far out of range, or hold new levels."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.inference.columns import Levels
from bp_pipelines.inference.features import Column
from bp_pipelines.inference.meaning import Meaning

_EXAMPLES = 3


def _shown(value: float, meaning: Meaning) -> str:
    return str(np.datetime64(int(value), "D")) if meaning.kind == "date" else f"{value:,.6g}"


class Notices:
    """Adds up over the chunks of one input."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns, self._rows = columns, 0
        self._gaps: Counter[str] = Counter()
        self._strange: Counter[str] = Counter()
        self._examples: dict[str, dict[str, None]] = defaultdict(dict)

    def look_at(self, rows: Any) -> None:
        self._rows += len(rows)
        for column in self._columns:
            values = rows.by_name[column.name]
            if isinstance(values, Levels):
                self._look_at_levels(column, values)
            else:
                self._look_at_numbers(column, values)

    def _look_at_levels(self, column: Column, levels: Levels) -> None:
        places = column.known_levels.places(levels.names)
        if all(levels.names) and -1 not in places:
            return
        is_gap = np.array([not name for name in levels.names], bool)[levels.codes]
        unseen = levels.codes[(np.array(places, np.int64)[levels.codes] < 0) & ~is_gap]
        self._gaps[column.name] += int(is_gap.sum())
        if len(unseen):
            self._add(column.name, len(unseen), [repr(levels.names[code]) for code in np.unique(unseen)[:_EXAMPLES]])

    def _look_at_numbers(self, column: Column, values: HostArray) -> None:
        """Far means beyond the training range by more than half of that range."""
        low, high = column.meaning.lowest, column.meaning.highest
        self._gaps[column.name] += int(np.isnan(values).sum())
        if low is not None and high is not None and len(far := values[np.abs(values - (low + high) / 2) > high - low]):
            self._add(column.name, len(far), [_shown(value, column.meaning) for value in far[:_EXAMPLES]])

    def _add(self, name: str, rows: int, examples: list[str]) -> None:
        self._strange[name] += rows
        if len(self._examples[name]) < _EXAMPLES:
            self._examples[name] |= dict.fromkeys(examples)

    def lines(self) -> list[str]:
        lines = []
        for column in self._columns:
            name, meaning = column.name, column.meaning
            if self._gaps[name] == self._rows > 0:
                lines.append(f"{name} is empty in every row")
            if not (count := self._strange[name]):
                continue
            if meaning.lowest is None or meaning.highest is None:
                what = "has a category that training did not see"
            else:
                seen = f"{_shown(meaning.lowest, meaning)} to {_shown(meaning.highest, meaning)}"
                what = f"is far outside its training range of {seen}"
            examples = ", ".join(list(self._examples[name])[:_EXAMPLES])
            lines.append(f"in {count:,} {'row' if count == 1 else 'rows'}, {name} {what}, such as {examples}")
        return lines
