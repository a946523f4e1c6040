"""How a user's rows become a network's inputs, and its outputs the user's values. Stored as JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bp.arrays import HostArray
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.inference import cells, dates
from bp_pipelines.inference.cells import Conventions, Series, loosely
from bp_pipelines.inference.features import Category, Number

_PARSERS = {"number": cells.numbers, "boolean": cells.booleans, "date": dates.dates, "time": dates.times}
_BLOCK_CELLS = 1 << 22  # encoded at a time, so that the float64 copies stay small


def find_column(name: str, available: Sequence[Any]) -> Any | None:
    """Exactly, or else but for case and spacing."""
    alike = [name] if name in available else [each for each in available if loosely(each) == loosely(name)]
    return alike[0] if len(alike) == 1 else None


def select(frame: pd.DataFrame, names: Iterable[str], source: str) -> pd.DataFrame:
    available = list(frame.columns)
    found = {name: find_column(name, available) for name in names}
    if absent := [name for name, column in found.items() if column is None]:
        near = suggest(absent[0], [str(each) for each in available if each not in found.values()])
        listed = ", ".join(absent[:8]) + (", ..." if len(absent) > 8 else "")
        raise InputError(f"{source} has no column {listed}" + (f": {near}" if near.endswith("?") else ""))
    if twice := [name for name, column in found.items() if available.count(column) > 1]:
        raise InputError(f"{source} has two columns named {twice[0]}")
    return frame[list(found.values())].set_axis(list(found), axis=1)


def parse(column: Series, kind: str, unit: str, conventions: Conventions) -> Series:
    """Floats with NaN for gaps; or a category's levels, with '' for gaps."""
    if not cells.is_typed(column):
        column = cells.as_text(column)
        column = column.str.removesuffix(unit).str.rstrip() if unit else column
    if kind == "category":
        levels = cells.levels(column)
        return levels.where(~cells.is_missing(levels, conventions), "").astype("category")
    return pd.Series(cells.strictly(_PARSERS[kind](column, conventions), column, conventions, kind), column.index)


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # number, boolean, date, time or category
    unit: str  # that follows each number
    features: list[Number] | list[Category]


@dataclass(frozen=True)
class Habits:
    """How the training file was written. Another file is read the same way where it does not show otherwise."""

    missing: list[str] = field(default_factory=list)
    delimiter: str | None = None
    decimal: str | None = None
    day_first: dict[str, bool] = field(default_factory=dict)
    positions: list[str] = field(default_factory=list)  # every column's name, if the file had no header

    def inform(self, conventions: Conventions) -> None:
        conventions.missing = tuple(dict.fromkeys([*conventions.missing, *self.missing]))
        conventions.usual_day_first = self.day_first
        if conventions.delimiter in (None, self.delimiter):
            conventions.decimal = conventions.decimal or self.decimal


@dataclass(frozen=True)
class TableInputs:
    columns: list[Column]
    habits: Habits

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def width(self) -> int:
        return sum(feature.width for column in self.columns for feature in column.features)

    def parse(self, frame: pd.DataFrame, conventions: Conventions) -> pd.DataFrame:
        self.habits.inform(conventions)
        frame = select(frame, self.names, conventions.source)
        return pd.DataFrame({c.name: parse(frame[c.name], c.kind, c.unit, conventions) for c in self.columns})

    def encode(self, parsed: pd.DataFrame, dtype: str) -> HostArray:
        encoded, step = np.empty((len(parsed), self.width), dtype), max(1024, _BLOCK_CELLS // self.width)
        for start in range(0, len(parsed), step):
            rows, at = parsed.iloc[start : start + step], 0
            for column in self.columns:
                for feature in column.features:
                    feature.encode(rows[column.name], encoded[start : start + step, at : at + feature.width])
                    at += feature.width
        return encoded

    def without_ramps(self) -> "TableInputs":
        def plain(feature: Any) -> Any:
            return replace(feature, edges=[], centres=[]) if isinstance(feature, Number) else feature

        return replace(self, columns=[replace(c, features=list(map(plain, c.features))) for c in self.columns])

    def unseen(self, parsed: pd.DataFrame) -> dict[str, Series]:
        """The cells of each category that hold a level which training did not see."""
        found = {
            column.name: parsed[column.name][feature.codes(parsed[column.name]) < 0]
            for column in self.columns
            for feature in column.features
            if isinstance(feature, Category)
        }
        return {name: levels for name, levels in found.items() if len(levels)}


@dataclass(frozen=True)
class ArrayInputs:
    offset: list[float]
    scale: list[float]

    @property
    def names(self) -> list[str]:
        return [f"x{number}" for number in range(self.width)]

    @property
    def width(self) -> int:
        return len(self.offset)

    def parse(self, frame: pd.DataFrame, conventions: Conventions) -> HostArray:
        """Arrays have no names, so columns are taken in order unless they are called x0, x1, ..."""
        if "x0" in frame.columns:
            frame = select(frame, self.names, conventions.source)
        if frame.shape[1] != self.width:
            raise InputError(f"{conventions.source} has {frame.shape[1]} columns, and the model takes {self.width}")
        x = np.column_stack([parse(column, "number", "", conventions) for _, column in frame.items()])
        for place in np.flatnonzero(np.isnan(x).any(axis=0)):
            raise conventions.error(frame.iloc[:, place], np.isnan(x[:, place]), "is a gap, which arrays cannot have")
        return x

    def encode(self, x: HostArray, dtype: str) -> HostArray:
        encoded, offset, scale = np.empty(x.shape, dtype), np.array(self.offset), np.array(self.scale)
        for start in range(0, len(x), step := max(1, _BLOCK_CELLS // self.width)):
            encoded[start : start + step] = (x[start : start + step] - offset) / scale
        return encoded

    def unseen(self, parsed: HostArray) -> dict[str, Series]:
        return {}


@dataclass(frozen=True)
class Target:
    name: str
    labels: list[str]  # as they were written; empty for regression
    offset: list[float]  # one for each output of a regression
    scale: list[float]

    def encode(self, y: HostArray) -> HostArray:
        """From class numbers, or from numbers in the user's units."""
        return y if self.labels else (y - np.array(self.offset)) / np.array(self.scale)

    def decode(self, outputs: HostArray) -> HostArray:
        return np.asarray(outputs * np.array(self.scale) + np.array(self.offset))

    def typed_labels(self) -> HostArray:
        """As integers, floats or booleans, if that is what they all spell."""
        for kind in (int, float, "True".__eq__):
            try:
                values = [kind(label) for label in self.labels]
            except ValueError:
                continue
            if list(map(str, values)) == self.labels and "nan" not in self.labels:
                return np.array(values)
        return np.array(self.labels, object)


@dataclass(frozen=True)
class Encoder:
    inputs: ArrayInputs | TableInputs
    target: Target

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Encoder":
        inputs, target = stored["inputs"], Target(**stored["target"])
        if "columns" not in inputs:
            return Encoder(ArrayInputs(**inputs), target)
        columns = []
        for column in inputs["columns"]:
            kind: Any = Category if column["kind"] == "category" else Number
            columns.append(Column(**column | {"features": [kind(**feature) for feature in column["features"]]}))
        return Encoder(TableInputs(columns, Habits(**inputs["habits"])), target)
