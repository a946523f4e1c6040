"""Reading cells by their column's meaning. Training, `bp predict` and a served model all come through here."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from bp.arrays import HostArray
from bp.tables import Bags
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.inference import dates, numerals
from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.meaning import Meaning, loosely

BOOLEANS = {"true": 1, "yes": 1, "y": 1, "t": 1, "1": 1, "false": 0, "no": 0, "n": 0, "f": 0, "0": 0}
_FIXES = "Correct it, or see data.missing, data.categorical and data.ignore (data.task for a target)"


@dataclass(frozen=True)
class Levels:
    """The values of a category or of a text. A gap is the level ''."""

    codes: HostArray
    names: Sequence[str]
    bags: dict[str, Bags] = field(default_factory=dict, compare=False)  # the names' words, by the latest vocabularies

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Levels":
        return Levels(self.codes[rows], self.names, self.bags)


Values = HostArray | Levels  # anything but a category or a text is floats, with NaN for a gap


@dataclass(frozen=True)
class Columns:
    """Rows that have been read, by column. Indexing takes rows, as it does on an array."""

    by_name: dict[str, Any]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice | HostArray) -> "Columns":
        length = len(range(self.length)[rows]) if isinstance(rows, slice) else len(rows)
        return Columns({name: values[rows] for name, values in self.by_name.items()}, length)


def joined(first: Values, second: Values, meaning: Meaning) -> Values:
    """One column's values in two files, one below the other."""
    if not isinstance(first, Levels) or not isinstance(second, Levels):
        return np.concatenate([np.asarray(first), np.asarray(second)])
    names = {meaning.level_key(name): name for name in (*second.names, *first.names)}
    places = {key: place for place, key in enumerate(names)}
    codes = [np.array([places[meaning.level_key(name)] for name in each.names])[each.codes] for each in (first, second)]
    return Levels(np.concatenate(codes), list(names.values()))


def find_columns(
    names: Iterable[str], available: Sequence[Any], source: str, others: Collection[str] = ()
) -> dict[str, int]:
    """Each name's place. It is matched exactly, or else but for case and spacing.

    A loose match is not taken if it could as well be another column: one of these `names`, or one of the `others`.
    """
    exact: dict[Any, list[int]] = {}
    for place, each in enumerate(available):
        exact.setdefault(each, []).append(place)
    found = {name: exact.get(name) for name in names}
    if None in found.values():
        alike: dict[str, list[int]] = {}
        for place, each in enumerate(available):
            alike.setdefault(loosely(each), []).append(place)
        claims = Counter(map(loosely, {*found, *others}))
        for name in (name for name, places in found.items() if not places and claims[loosely(name)] == 1):
            found[name] = alike.get(loosely(name))
    if absent := [name for name, places in found.items() if not places]:
        near = suggest(absent[0], [str(each) for each in available if each not in found])
        listed = ", ".join(absent[:8]) + (", ..." if len(absent) > 8 else "")
        raise InputError(f"{source} has no column {listed}" + (f": {near}" if near.endswith("?") else ""))
    if twice := [name for name, places in found.items() if places and len(places) > 1]:
        raise InputError(f"{source} has two columns named {twice[0]}")
    return {name: places[0] for name, places in found.items() if places}


def read_levels(cells: Cells, meaning: Meaning) -> Levels:
    places: dict[str, int] = {}
    names, codes = list[str](), list[int]()
    for text in cells.distinct.text.to_pylist():
        name = "" if text in meaning.missing or text.removesuffix(".0") in meaning.also_missing else text
        codes.append(places.setdefault(meaning.level_key(name), len(places)))
        if len(places) > len(names):
            names.append(name)
    return Levels(np.array(codes, np.int32)[cells.distinct.codes], names)


def _parse(cells: Cells, meaning: Meaning) -> HostArray:
    if meaning.kind == "number":
        return numerals.read_numbers(cells, meaning)
    if meaning.kind == "date":
        return dates.read_dates(cells, meaning)
    if meaning.kind == "boolean":
        spellings = (text.lower().removesuffix(".0") for text in cells.distinct.text.to_pylist())
        return np.asarray(np.array([BOOLEANS.get(each, np.nan) for each in spellings], float)[cells.distinct.codes])
    return np.asarray(dates.hours(cells.distinct.text, meaning)[cells.distinct.codes])


def numbers_for_gaps(meaning: Meaning) -> list[float]:
    """So -200 also covers -200.0 and -200,0."""
    if meaning.kind != "number" or not meaning.also_missing:
        return []
    words = Cells(pa.array([word.replace(",", ".") for word in meaning.also_missing]), "", "", None)
    return [float(each) for each in numerals.both_ways(words.distinct, Meaning("number"))["."] if not np.isnan(each)]


def checked(values: HostArray, cells: Cells, meaning: Meaning) -> HostArray:
    """Parsed values, with NaN for missing cells alone. Any other cell that did not parse is an error."""
    unread = ~np.isfinite(values)
    if np.count_nonzero(unread) > cells.values.null_count:
        gaps = cells.where(unread)
        stray = ~gaps.distinct.among(meaning.missing)[gaps.distinct.codes]
        if stray.any():
            is_infinite = np.isinf(values[unread][stray][0]) or "inf" in gaps.text_at(int(stray.argmax())).lower()[:4]
            unit = f" in {meaning.unit}" if meaning.unit else ""
            if meaning.kind == "date":
                unit = f" in the format {meaning.format}" if meaning.format else " that bp can read without data.dates"
            problem = "is infinite" if is_infinite else f"is not a {meaning.kind}{unit}"
            raise gaps.error(
                stray, f"{problem}, so it cannot be an exposure" if meaning.is_exposure else f"{problem}.\n{_FIXES}"
            )
        values = np.where(unread, np.nan, values)
    if meaning.also_missing and meaning.kind != "number":
        values = np.where(cells.distinct.among(meaning.also_missing)[cells.distinct.codes], np.nan, values)
    if stand_ins := numbers_for_gaps(meaning):
        values = np.where(np.isin(values, stand_ins), np.nan, values)
    if meaning.is_exposure and (is_wrong := ~(values >= 0)).any():
        raise cells.error(is_wrong, "is a gap or negative, which an exposure cannot be")
    return values


def read_floats(cells: Cells, meaning: Meaning) -> HostArray:
    return checked(_parse(cells, meaning), cells, meaning)


def read(cells: Cells, meaning: Meaning) -> Values:
    return read_levels(cells, meaning) if meaning.has_levels else read_floats(cells, meaning)
