"""How a user's rows become a network's inputs, and its outputs the user's values. Stored as JSON."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bp.arrays import HostArray
from bp.columns import InputColumns
from bp.tables import Expansion, Inputs
from bp.targets import Target
from bp_pipelines import storage
from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.columns import Columns, read_floats
from bp_pipelines.inference.features import Category, Column, Feature, Number
from bp_pipelines.inference.meaning import Meaning
from bp_pipelines.inference.table_coder import TableCoder
from bp_pipelines.serial import to_json

_BLOCK_CELLS = 1 << 22  # encoded at a time, so that the float64 copies stay small
_HASHED_OF_A_NUMBER = ("part", "fill", "flags_gaps", "offset", "scale", "knots", "scores", "edges", "centres")


@dataclass(frozen=True)
class TableInputs:
    columns: list[Column]
    encoding: str | None = None  # of the training file, if that was text and not Unicode
    positions: list[str] = field(default_factory=list)  # every column's name, if the file had no header
    fewest_looked_up: int | None = None  # a feature with fewer ramps or levels is expanded; with None, all are
    weight: str | None = None  # the column of row weights, which a file to predict may lack
    # The training file's other columns whose names differ from one of these only in case or spacing.
    twins: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def input_names(self) -> list[str]:
        """Without an exposure's."""
        return [column.name for column in self.columns if column.features]

    @cached_property
    def exposure(self) -> str | None:
        return next((column.name for column in self.columns if column.meaning.is_exposure), None)

    def exposure_of(self, rows: Columns) -> HostArray | None:
        return rows.by_name[self.exposure] if self.exposure else None

    @cached_property
    def width(self) -> int:
        return sum(feature.width for column in self.columns for feature in column.features)

    @cached_property
    def input_columns(self) -> InputColumns:
        """A large category's levels count as words."""
        steps, start = [(each.start, each.stop) for each in self.expansion.bags], 0
        for feature in (feature for column in self.columns for feature in column.features):
            if isinstance(feature, Number) and feature.centres:
                steps.append((start + feature.plain_width, start + feature.width))
            start += feature.width
        widths = (sum(each.width for each in column.features) for column in self.columns if column.features)
        return InputColumns(tuple(widths), tuple(steps))

    def read(self, cells: Mapping[str, Cells], meanings: Mapping[str, Meaning] | None = None) -> Columns:
        by_name = {c.name: c.read(cells[c.name], meanings[c.name] if meanings else None) for c in self.columns}
        return Columns(by_name, len(cells[self.columns[0].name]))

    @cached_property
    def _coder(self) -> TableCoder:
        return TableCoder(self.columns, self.fewest_looked_up)

    @property
    def expansion(self) -> Expansion:
        return self._coder.expansion

    def encode(self, rows: Columns, dtype: str, chosen: HostArray | None = None) -> Inputs:
        """Of the chosen rows, or else of all. It is a plain matrix unless some column is looked up or is a bag."""
        table = self._coder.encode(rows, dtype, chosen)
        return table.cells if table.expansion.is_all_plain else table

    def linear(self) -> "TableInputs":
        """Without normal scores and ramps, so that each number is only shifted and scaled."""

        def plain(feature: Any) -> Any:
            is_number = isinstance(feature, Number)
            return replace(feature, knots=[], scores=[], edges=[], centres=[]) if is_number else feature

        return replace(self, columns=[replace(c, features=list(map(plain, c.features))) for c in self.columns])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_coder"}  # which holds a module


@dataclass(frozen=True)
class ArrayInputs:
    offset: list[float]
    scale: list[float]
    exposure: ClassVar[None] = None

    @property
    def names(self) -> list[str]:
        return [f"x{number}" for number in range(self.width)]

    @property
    def input_names(self) -> list[str]:
        return self.names

    def exposure_of(self, rows: HostArray) -> None:
        return None

    @property
    def width(self) -> int:
        return len(self.offset)

    @property
    def input_columns(self) -> InputColumns:
        return InputColumns.each_alone(self.width)

    def read(self, cells: Mapping[str, Cells], meanings: Mapping[str, Meaning] | None = None) -> HostArray:
        columns = [read_floats(cells[name], meanings[name] if meanings else Meaning("number")) for name in self.names]
        for name, values in zip(self.names, columns, strict=True):
            if (gaps := np.isnan(values)).any():
                raise cells[name].error(gaps, "is a gap, which arrays cannot have")
        return np.column_stack(columns)

    @cached_property
    def expansion(self) -> Expansion:
        return Expansion.all_plain(self.width)

    def encode(self, x: HostArray, dtype: str, chosen: HostArray | None = None) -> HostArray:
        """Of the chosen rows, or else of all."""
        chosen = np.arange(len(x)) if chosen is None else chosen
        encoded, offset, scale = np.empty((len(chosen), self.width), dtype), np.array(self.offset), np.array(self.scale)
        for start in range(0, len(chosen), step := max(1, _BLOCK_CELLS // self.width)):
            encoded[start : start + step] = (x[chosen[start : start + step]] - offset) / scale
        return encoded

    def linear(self) -> "ArrayInputs":
        return self


@dataclass(frozen=True)
class Encoder:
    inputs: ArrayInputs | TableInputs
    target: Target

    @cached_property
    def inputs_record(self) -> dict[str, Any]:
        """The columns in order, and a hash of how each becomes the network's inputs."""
        return self.record_with({})

    def record_with(self, rare_levels: Mapping[str, list[str]]) -> dict[str, Any]:
        """Exported weights are checked against the hash, so a new field may join it only where that field is in use."""

        def hashed(column: Column, feature: Feature) -> dict[str, Any]:
            if isinstance(feature, Number):
                return {name: getattr(feature, name) for name in _HASHED_OF_A_NUMBER}
            if not isinstance(feature, Category):
                return {"words": feature.digest}
            return {"levels": feature.levels, "has_rest": feature.has_rest, "rare": rare_levels.get(column.name, [])}

        if isinstance(self.inputs, TableInputs):
            encoding: Any = [(c.name, [hashed(c, feature) for feature in c.features]) for c in self.inputs.columns]
        else:
            encoding = {"offset": self.inputs.offset, "scale": self.inputs.scale}
        digest = hashlib.sha256(json.dumps(encoding).encode()).hexdigest()[:16]
        return {"columns": self.inputs.names, "encoding": digest}

    @cached_property
    def document(self) -> bytes:
        return storage.document(to_json(self))
