"""How a user's rows become a network's inputs, and its outputs the user's values. Stored as JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.columns import Columns, Values, read_floats
from bp_pipelines.inference.features import Category, Number
from bp_pipelines.inference.known_levels import KnownLevels
from bp_pipelines.inference.meaning import Meaning

_BLOCK_CELLS = 1 << 22  # encoded at a time, so that the float64 copies stay small


@dataclass(frozen=True)
class Column:
    name: str
    meaning: Meaning
    features: list[Number] | list[Category]

    @cached_property
    def known_levels(self) -> KnownLevels:
        (category,) = self.features
        assert isinstance(category, Category)
        return KnownLevels([*category.levels, *category.rare], self.meaning)

    def read(self, cells: Cells, meaning: Meaning | None = None) -> Values:
        """`meaning` is for a file in another dialect than the training file's."""
        if self.meaning.kind != "category":
            return read_floats(cells, meaning or self.meaning)
        column = replace(self, meaning=meaning) if meaning and meaning != self.meaning else self
        return column.known_levels.read(cells)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "meaning": self.meaning.to_json(), "features": list(map(vars, self.features))}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Column":
        meaning = Meaning.from_json(stored["meaning"])
        kind: Any = Category if meaning.kind == "category" else Number
        return Column(stored["name"], meaning, [kind(**feature) for feature in stored["features"]])


@dataclass(frozen=True)
class TableInputs:
    columns: list[Column]
    encoding: str | None = None  # of the training file, if that was text and not Unicode
    positions: list[str] = field(default_factory=list)  # every column's name, if the file had no header

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def width(self) -> int:
        return sum(feature.width for column in self.columns for feature in column.features)

    def read(self, cells: Mapping[str, Cells], meanings: Mapping[str, Meaning] | None = None) -> Columns:
        by_name = {c.name: c.read(cells[c.name], meanings[c.name] if meanings else None) for c in self.columns}
        return Columns(by_name, len(cells[self.columns[0].name]))

    def encode(self, rows: Columns, dtype: str) -> HostArray:
        encoded, step = np.empty((len(rows), self.width), dtype), max(1024, _BLOCK_CELLS // self.width)
        values = {
            c.name: c.known_levels.codes(rows.by_name[c.name]) if c.meaning.kind == "category" else rows.by_name[c.name]
            for c in self.columns
        }
        for start in range(0, len(rows), step):
            block, at = slice(start, start + step), 0
            for column in self.columns:
                for feature in column.features:
                    feature.encode(values[column.name][block], encoded[block, at : at + feature.width])
                    at += feature.width
        return encoded

    def without_ramps(self) -> "TableInputs":
        def plain(feature: Any) -> Any:
            return replace(feature, edges=[], centres=[]) if isinstance(feature, Number) else feature

        return replace(self, columns=[replace(c, features=list(map(plain, c.features))) for c in self.columns])

    def to_json(self) -> dict[str, Any]:
        columns = [column.to_json() for column in self.columns]
        return {"columns": columns, "encoding": self.encoding, "positions": self.positions}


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

    def read(self, cells: Mapping[str, Cells], meanings: Mapping[str, Meaning] | None = None) -> HostArray:
        columns = [read_floats(cells[name], meanings[name] if meanings else Meaning("number")) for name in self.names]
        for name, values in zip(self.names, columns, strict=True):
            if (gaps := np.isnan(values)).any():
                raise cells[name].error(gaps, "is a gap, which arrays cannot have")
        return np.column_stack(columns)

    def encode(self, x: HostArray, dtype: str) -> HostArray:
        encoded, offset, scale = np.empty(x.shape, dtype), np.array(self.offset), np.array(self.scale)
        for start in range(0, len(x), step := max(1, _BLOCK_CELLS // self.width)):
            encoded[start : start + step] = (x[start : start + step] - offset) / scale
        return encoded

    def to_json(self) -> dict[str, Any]:
        return {"offset": self.offset, "scale": self.scale}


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
        return {"inputs": self.inputs.to_json(), "target": vars(self.target)}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Encoder":
        inputs, target = stored["inputs"], Target(**stored["target"])
        if "columns" not in inputs:
            return Encoder(ArrayInputs(**inputs), target)
        columns = list(map(Column.from_json, inputs["columns"]))
        return Encoder(TableInputs(columns, inputs["encoding"], inputs["positions"]), target)
