"""Matching a category's cells to the levels that training saw."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from functools import cached_property

from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.columns import Levels, read_levels
from bp_pipelines.inference.meaning import Meaning

_HIDDEN = re.compile(r"<hidden (?P<text>[0-9a-f]{12})(?: (?P<value>[0-9a-f]{12}))?>")


def _value_of(level: str) -> Decimal | str | None:
    """What is left of a level once a program has taken it for a number or a truth value."""
    if level.lower() in ("true", "false"):
        return level.lower()
    try:
        number = Decimal(level)
    except InvalidOperation:
        return None
    return number if number.is_finite() and "_" not in level else None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]


def hidden(level: str, meaning: Meaning) -> str:
    """What is stored in place of a private level: a hash of it, and for a number another of its value as a float."""
    value = _value_of(level)
    of_value = f" {_digest(repr(float(value)))}" if isinstance(value, Decimal) else ""
    return f"<hidden {_digest(meaning.level_key(level))}{of_value}>"


def is_hidden(level: str) -> bool:
    return bool(_HIDDEN.fullmatch(level))


class KnownLevels:
    def __init__(self, levels: Sequence[str], meaning: Meaning) -> None:
        self._levels, self._meaning = levels, meaning
        self._codes = {meaning.level_key(level): code for code, level in enumerate(levels)}
        self._hidden = {found["text"]: code for code, level in enumerate(levels) if (found := _HIDDEN.fullmatch(level))}

    @cached_property
    def _by_value(self) -> dict[Decimal | str, list[str]]:
        found = defaultdict(list)
        for level in self._levels:
            if (value := _value_of(level)) is not None:
                found[value].append(level)
                if isinstance(value, Decimal) and (rounded := Decimal(repr(float(value)))) != value:
                    found[rounded].append(level)  # as a column of floats would hold it
            elif (parts := _HIDDEN.fullmatch(level)) and parts["value"]:
                found[parts["value"]].append(level)
        return dict(found)

    def _place(self, name: str) -> int:
        key = self._meaning.level_key(name)
        return self._codes.get(key, self._hidden.get(_digest(key), -1) if self._hidden else -1)

    def _with_value(self, value: Decimal | str) -> list[str]:
        if self._hidden and isinstance(value, Decimal) and Decimal(as_float := repr(float(value))) == value:
            return self._by_value.get(value, []) + self._by_value.get(_digest(as_float), [])
        return self._by_value.get(value, [])

    def places(self, names: Sequence[str]) -> list[int]:
        """-1 for a level that is not among the known ones."""
        return list(map(self._place, names))

    def read(self, cells: Cells) -> Levels:
        """pandas and spreadsheets turn 007 into 7. Such a cell is given back the one level that it can have been."""
        levels = read_levels(cells, self._meaning)
        names, is_float = list(levels.names), "double" in str(cells.values.type)
        for place, name in enumerate(names):
            if (value := _value_of(name)) is None or (not is_float and self._place(name) >= 0):
                continue
            alike = self._with_value(value)
            if len(alike) == 1:
                names[place] = alike[0]
            elif alike and (is_float or cells.distinct.is_number.any()):
                raise cells.error(levels.codes == place, f"may be {alike[0]} or {alike[1]}: give the column as text")
        return Levels(levels.codes, names)
