"""How a user's rows become a network's inputs, and its outputs the user's values. Stored as JSON."""

from dataclasses import asdict, dataclass

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.storage import Json

Label = str | int | float | bool


@dataclass(frozen=True)
class ArrayInputs:
    offset: list[float]
    scale: list[float]

    @property
    def width(self) -> int:
        return len(self.offset)

    def encode(self, x: HostArray, dtype: str) -> HostArray:
        encoded, offset, scale = np.empty(x.shape, dtype), np.array(self.offset), np.array(self.scale)
        for start in range(0, len(x), 1024):  # in blocks, so that the float64 copy stays small
            encoded[start : start + 1024] = (x[start : start + 1024] - offset) / scale
        return encoded


@dataclass(frozen=True)
class Target:
    name: str
    labels: list[Label]  # empty for regression
    offset: list[float]  # one for each output of a regression
    scale: list[float]

    def encode(self, y: HostArray) -> HostArray:
        """From class numbers, or from numbers in the user's units."""
        return y if self.labels else (y - np.array(self.offset)) / np.array(self.scale)

    def decode(self, outputs: HostArray) -> HostArray:
        decoded: HostArray = outputs * np.array(self.scale) + np.array(self.offset)
        return decoded


@dataclass(frozen=True)
class Encoder:
    inputs: ArrayInputs
    target: Target

    def to_json(self) -> Json:
        return asdict(self)

    @staticmethod
    def from_json(stored: Json) -> "Encoder":
        return Encoder(ArrayInputs(**stored["inputs"]), Target(**stored["target"]))
