"""From the numbers that a regression learns back to the user's own."""

from dataclasses import dataclass

import numpy as np

from bp import exact
from bp.arrays import HostArray

_LARGEST_EXPONENT = 300.0  # so that no square of a wild prediction overflows


def from_logarithms(values: HostArray) -> HostArray:
    return np.asarray(exact.exp(np, np.minimum(values, _LARGEST_EXPONENT)))


@dataclass(frozen=True)
class Units:
    """Each field has a number for each output."""

    scale: tuple[float, ...] = (1.0,)
    log_offset: tuple[float, ...] | None = None  # if the network learns logarithms, what was taken from them

    def restore(self, values: HostArray) -> HostArray:
        """But for a constant, which no score depends on."""
        scaled = values * np.array(self.scale)
        return scaled if self.log_offset is None else from_logarithms(scaled + np.array(self.log_offset))
