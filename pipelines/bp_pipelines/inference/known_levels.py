"""Matching a category's cells to the levels that training saw."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from functools import cached_property

from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.columns import Levels, read_levels
from bp_pipelines.inference.meaning import Meaning


def _value_of(level: str) -> Decimal | str | None:
    """What is left of a level once a program has taken it for a number or a truth value."""
    if level.lower() in ("true", "false"):
        return level.lower()
    try:
        number = Decimal(level)
    except InvalidOperation:
        return None
    return number if number.is_finite() and "_" not in level else None


class KnownLevels:
    def __init__(self, levels: Sequence[str], meaning: Meaning) -> None:
        self._levels, self._meaning = levels, meaning
        self._codes = {meaning.level_key(level): code for code, level in enumerate(levels)}

    @cached_property
    def _by_value(self) -> dict[Decimal | str, list[str]]:
        found = defaultdict(list)
        for level in self._levels:
            if (value := _value_of(level)) is not None:
                found[value].append(level)
                if isinstance(value, Decimal) and (rounded := Decimal(repr(float(value)))) != value:
                    found[rounded].append(level)  # as a column of floats would hold it
        return dict(found)

    def places(self, names: Sequence[str]) -> list[int]:
        """-1 for a level that is not among the known ones."""
        return [self._codes.get(self._meaning.level_key(name), -1) for name in names]

    def read(self, cells: Cells) -> Levels:
        """pandas and spreadsheets turn 007 into 7. Such a cell is given back the one level that it can have been."""
        levels = read_levels(cells, self._meaning)
        names, is_float = list(levels.names), "double" in str(cells.values.type)
        for place, name in enumerate(names):
            is_known = self._meaning.level_key(name) in self._codes
            if (value := _value_of(name)) is None or (is_known and not is_float):
                continue
            alike = self._by_value.get(value, [])
            if len(alike) == 1:
                names[place] = alike[0]
            elif alike and (is_float or cells.distinct.is_number.any()):
                raise cells.error(levels.codes == place, f"may be {alike[0]} or {alike[1]}: give the column as text")
        return Levels(levels.codes, names)
