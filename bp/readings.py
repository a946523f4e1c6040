"""Each layer's gradient norm and share of idle units, which show why a network does not learn.

They are read off the last few full batches of some epochs, as those are trained on, and change no bit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from bp.arrays import HostArray

Readings = dict[str, list[float]]  # `epoch`, `gradient_norm/1`, `idle_units/1`, ..., with a value for each reading

IDLE_BELOW = 0.005  # a unit is idle if its slope is smaller than this for every row that is watched
_WATCHED_ROWS = 128
_FIRST_EPOCHS = 10  # are all read
_UPDATES_BETWEEN = 256  # later readings, at least, so that they cost next to nothing
_NONE = range(0)
_LARGEST_NORM = 1e19  # whose square float32 can hold


@dataclass(frozen=True)
class Seen:
    """What one worker saw, by the names of the layers."""

    squares: dict[str, float]  # summed over the last watched batch's whole gradient, before it is averaged or clipped
    slopes: dict[str, HostArray]  # each hidden unit's largest in size, over this worker's rows


def _thinning(number: int) -> int:
    """Of the readings that are due, 32 are taken each time that their number doubles."""
    return max(1, (1 << number.bit_length()) // 64)


def watched_updates(epoch: int, epochs: int, rows: int, batch_size: int) -> range:
    """Of this epoch, counted from 1."""
    full_batches = max(1, rows // batch_size)
    spacing = -(-_UPDATES_BETWEEN // full_batches)
    if _FIRST_EPOCHS < epoch < epochs and (epoch % spacing or epoch // spacing % _thinning(epoch // spacing)):
        return _NONE
    return range(full_batches)[-math.ceil(_WATCHED_ROWS / batch_size) :]


def with_reading(readings: Readings, epoch: int, seen: Sequence[Seen], scale: float) -> Readings:
    """`seen` is each worker's, and `scale` is what the update multiplies its summed gradient by."""
    new = {}
    for name, squares in seen[0].squares.items():
        new[f"gradient_norm/{name}"] = min(_LARGEST_NORM, scale * math.sqrt(squares))  # which takes NaN for the largest
    for name in dict.fromkeys(name for each in seen for name in each.slopes):  # a worker may have had no rows
        slopes = reduce(np.maximum, [each.slopes[name] for each in seen if name in each.slopes])
        new[f"idle_units/{name}"] = np.count_nonzero(slopes < IDLE_BELOW) / len(slopes)
    rounded = {"epoch": epoch} | {name: float(f"{value:.4g}") for name, value in new.items()}
    return {name: [*readings.get(name, ()), value] for name, value in rounded.items()}
