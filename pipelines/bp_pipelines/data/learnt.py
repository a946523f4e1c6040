"""The rows that a model has learnt from, as short hashes, so that it is never scored on them as if they were new.

A hash covers only what the model sees of a row: its inputs, with all rare levels as one, and its targets.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.data import copies
from bp_pipelines.data.source import Part
from bp_pipelines.inference.columns import Levels, Values
from bp_pipelines.inference.encoder import ArrayInputs, Encoder
from bp_pipelines.inference.features import Column

FILE_NAME = "learnt.safetensors"  # among a run's artifacts
TENSOR = "learnt_rows"
_BYTES = 5  # so even a model of a million rows mistakes only one new row in a million


def _of_column(column: Column, values: Values) -> Iterator[HostArray]:
    """A bag is stood for by one number, which other words would hardly come to."""
    if not isinstance(values, Levels):
        yield values
        return
    if column.category:
        yield column.codes_of(values.names)[values.codes]
    if column.words:
        bags = column.words.of_names(values)
        yield np.bincount(bags.rows(), np.sqrt(bags.words + 2.0) * bags.values, len(bags))[values.codes]


def _as_the_model_sees(encoder: Encoder, rows: Part) -> list[HostArray]:
    if isinstance(encoder.inputs, ArrayInputs):
        return list(rows.x.T)
    return [each for column in encoder.inputs.columns for each in _of_column(column, rows.x.by_name[column.name])]


def _shortened(hashes: HostArray) -> HostArray:
    return hashes >> np.uint64(64 - 8 * _BYTES)


@dataclass(frozen=True)
class LearntRows:
    hashes: HostArray  # sorted, so they say nothing of the rows' order

    @staticmethod
    def of(encoder: Encoder, rows: Part, wanted: HostArray | slice = slice(None)) -> "LearntRows":
        """Of the wanted rows. Those that a new row might well equal by chance are left out."""
        found = copies.find(_as_the_model_sees(encoder, rows), rows.y)
        return LearntRows(np.unique(_shortened(found.hashes[wanted][found.is_telling[wanted]])))

    def __or__(self, other: "LearntRows") -> "LearntRows":
        return LearntRows(np.union1d(self.hashes, other.hashes))

    def among(self, encoder: Encoder, rows: Part) -> HostArray:
        """Whether each of these rows was learnt."""
        columns = [*_as_the_model_sees(encoder, rows), *rows.y.reshape(len(rows.y), -1).T]
        return np.isin(_shortened(copies.hashes(columns)), self.hashes)

    def to_tensor(self) -> HostArray:
        return np.ascontiguousarray(self.hashes.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :_BYTES])

    @staticmethod
    def from_tensor(stored: HostArray) -> "LearntRows":
        return LearntRows(np.pad(stored, ((0, 0), (0, 8 - _BYTES))).view("<u8").ravel())
