"""What a network may know of the table's columns behind its inputs, and the start that makes use of that."""

import math
from dataclasses import dataclass

import numpy as np

from bp import randomness
from bp.arrays import HostArray

BY_COLUMN = "by_column"  # an init
SCALE_RATE = 4.0  # a column's scale learns at this many times the rate
_LARGEST_BIAS = 0.5


@dataclass(frozen=True)
class InputColumns:
    widths: tuple[int, ...]  # how many inputs each column has. They lie end to end
    steps: tuple[tuple[int, int], ...] = ()  # the start and stop of each run of ramps or words

    @staticmethod
    def each_alone(inputs: int) -> "InputColumns":
        return InputColumns((1,) * inputs)

    @property
    def of_inputs(self) -> HostArray:
        """The column of each."""
        return np.repeat(np.arange(len(self.widths)), self.widths)

    def starting_values(self, seed: int, units: int) -> tuple[HostArray, HostArray]:
        """The first layer's W and b, such that each column has the same say however many inputs it has.

        The biases are random too, or a unit that only words feed would never wake.
        """
        limit, is_random = math.sqrt(3 / len(self.widths)), np.ones(sum(self.widths), bool)
        for start, stop in self.steps:
            is_random[start:stop] = False
        w, count = np.zeros((units, len(is_random))), int(is_random.sum())
        w[:, is_random] = limit * (2 * randomness.uniform(seed, "weights/1", units * count).reshape(units, count) - 1)
        return w, min(limit, _LARGEST_BIAS) * (2 * randomness.uniform(seed, "biases/1", units) - 1)
