"""Between the user's targets and the numbers that a network learns."""

from dataclasses import dataclass, field

import numpy as np

from bp import exact
from bp.arrays import HostArray

LARGEST_EXPONENT = 300.0  # so that no square of a wild prediction overflows


@dataclass(frozen=True)
class Target:
    name: str
    labels: list[str]  # as they were written; empty for regression
    offset: list[float]  # one for each output of a regression
    scale: list[float]
    several: list[str] = field(default_factory=list)  # the columns' names, if there is more than one
    log_shift: float | None = None  # if logarithms are learnt, what is added before they are taken

    @staticmethod
    def classes(count: int) -> "Target":
        return Target("y", list(map(str, range(count))), [], [])

    @staticmethod
    def numbers(count: int) -> "Target":
        return Target("y", [], [0.0] * count, [1.0] * count)

    @property
    def names(self) -> list[str]:
        return self.several or [self.name]

    def encode(self, y: HostArray) -> HostArray:
        """Class numbers stay as they are. A number that has no logarithm becomes NaN."""
        if self.labels:
            return y
        if self.log_shift is not None:
            y = np.where(y + self.log_shift > 0, exact.log(np, np.maximum(y + self.log_shift, 1e-300)), np.nan)
        return np.asarray((y - np.array(self.offset)) / np.array(self.scale))

    def decode(self, encoded: HostArray) -> HostArray:
        if self.labels:
            return encoded
        values = encoded * np.array(self.scale) + np.array(self.offset)
        if self.log_shift is not None:
            values = exact.exp(np, np.minimum(values, LARGEST_EXPONENT)) - self.log_shift
        return np.asarray(values)
