"""Why a row got its prediction: Shapley values of its columns, against a typical row.

A walk goes through mixtures of the typical row's values and the row's own. Only the first layer's product depends on
the columns, and it is a sum over them, so a mixture's is the typical row's with some columns' parts added.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from bp import randomness
from bp.arrays import HostArray
from bp_pipelines.inference.blocks_of_rows import for_each_block
from bp_pipelines.inference.members import Mean

MOST_EXACT = 8  # columns, of which every subset is tried
STEPS, _FEWEST_ORDERS = 100, 2  # for a wider table
_STEPS_IN_A_STRETCH = 128
_MOST_ROWS, _MOST_PARTS = 128, 1 << 21  # in a block
_SMALLEST_PROBABILITY = 1e-15
_FromMixtures = Callable[[HostArray, HostArray, HostArray], HostArray]


@dataclass(frozen=True)
class _Stretch:
    """Some steps of a walk, whose products are worked out together."""

    before: HostArray  # for each column, 1 if it has the row's own value as the stretch begins
    columns: HostArray  # that it changes
    changes: HostArray  # (steps, those columns): 1 or -1 where a column is then otherwise than before


class _Walk:
    def __init__(self, is_own: HostArray, weights: HostArray, dtype: str) -> None:
        """Both are shaped (steps, columns). The effects are a weighted sum of the predictions on the way."""
        self.weights, self.dtype, self._stretches = weights, dtype, []
        for states in np.split(is_own.astype(dtype), range(_STEPS_IN_A_STRETCH, len(is_own), _STEPS_IN_A_STRETCH)):
            columns = np.flatnonzero((changes := states - states[0]).any(axis=0))
            self._stretches.append(_Stretch(states[0].copy(), columns, changes[:, columns]))

    def last_z(self, from_mixtures: _FromMixtures, start: HostArray, parts: HostArray) -> HostArray:
        """`parts` are shaped (rows, columns, width), and what it gives (networks, rows times steps, units)."""
        stretches = [
            from_mixtures(start.astype(self.dtype) + each.before @ parts, parts[:, each.columns], each.changes)
            for each in self._stretches
        ]
        z = np.concatenate(stretches, axis=2)
        return z.reshape(len(z), -1, z.shape[3])


def _states(columns: list[int], count: int) -> HostArray:
    """Which columns have the row's own value, at first and after each of these has changed."""
    changed = np.vstack([np.zeros(count, np.int8), np.eye(count, dtype=np.int8)[columns]])
    return np.asarray(np.cumsum(changed, axis=0) % 2 == 1)


def _through_every_subset(count: int) -> _Walk:
    subsets = np.array(list(itertools.product([False, True], repeat=count)))
    shares = np.array([*(1 / (count * math.comb(count - 1, size)) for size in range(count)), 0])
    sizes = subsets.sum(axis=1, keepdims=True)
    return _Walk(subsets, np.where(subsets, shares[sizes - 1], -shares[sizes]), "float64")


def _through_some_orders(count: int, most_steps: int) -> _Walk:
    """Each order is there and back, which is its reverse. So what two columns do together is shared out exactly.

    A sample of orders is much further off than float32 is, which takes half the time.
    """
    orders = max(_FEWEST_ORDERS, most_steps // (2 * count))
    columns = [int(c) for number in range(orders) for c in np.tile(randomness.permutation(number, "reasons", count), 2)]
    is_own, steps = _states(columns, count), np.arange(len(columns))
    weights, signs = np.zeros(is_own.shape), np.where(is_own[steps + 1, columns], 1, -1) / (2 * orders)
    weights[steps + 1, columns] += signs
    weights[steps, columns] -= signs
    return _Walk(is_own, weights, "float32")


@cache
def _walk_for(count: int, most_steps: int) -> _Walk:
    return _through_every_subset(count) if count <= MOST_EXACT else _through_some_orders(count, most_steps)


def log_odds(probabilities: HostArray, classes: HostArray) -> HostArray:
    """Of a class for each row, against all the others."""
    is_it = classes[..., None] == np.arange(probabilities.shape[-1])
    own, others = (np.maximum((probabilities * each).sum(axis=-1), _SMALLEST_PROBABILITY) for each in (is_it, ~is_it))
    return np.asarray(np.log(own / others))


def _adding_up_to(totals: HostArray, found: HostArray) -> HostArray:
    """What rounding has lost is shared out by the effects' sizes."""
    sizes = np.abs(found).sum(axis=1, keepdims=True)
    return np.asarray(found + (totals - found.sum(axis=1))[:, None] * np.abs(found) / np.where(sizes > 0, sizes, 1))


def _exposures(start: HostArray, parts: HostArray, shares: HostArray) -> HostArray:
    return np.asarray(start[:, None] + shares @ parts)[None]


def effects(mean: Mean, names: list[str], parsed: Any, typical: Any, classes: HostArray | None) -> HostArray:
    """Shaped (rows, columns). They are on the log-odds of each row's class, or without those on the prediction."""
    walk, places = _walk_for(len(names), STEPS), range(len(names))
    usual = [[part(place) for place in places] for part in mean.by_column(typical, names)]
    starts = mean.by_group(mean.product(typical))
    each_group: list[_FromMixtures] = [*(group.forward.from_mixtures for group in mean.groups), _exposures]

    def values(outcome: Sequence[HostArray], rows: slice, count: int) -> HostArray:
        """Shaped (rows, count), from that many answers and predictions for each row."""
        answers, predicted = outcome
        found = predicted[:, 0] if classes is None else log_odds(answers, np.repeat(classes[rows], count))
        return found.reshape(-1, count)

    def of_block(rows: slice) -> HostArray:
        differs, outputs = np.zeros((len(own := parsed[rows]), len(names)), bool), []
        if not len(own):
            return np.zeros(differs.shape)
        for part, other, start, from_mixtures in zip(
            mean.by_column(own, names), usual, starts, each_group, strict=True
        ):
            parts = np.empty((*differs.shape, start.size), walk.dtype)
            for place in places:
                np.subtract(part(place), other[place], out=parts[:, place])
            differs |= parts.any(axis=2)
            outputs.append(walk.last_z(from_mixtures, start, parts))
        found = values(mean.of_outputs([outputs]), rows, len(walk.weights))
        return np.where(differs, (found - found[:, :1]) @ walk.weights, 0)

    size = max(1, min(_MOST_ROWS, _MOST_PARTS // (len(names) * max(start.size for start in starts))))
    of_the_typical_row = [each.repeat(len(parsed), axis=0) for each in mean(typical)]
    totals = values(mean(parsed), slice(None), 1) - values(of_the_typical_row, slice(None), 1)
    return _adding_up_to(totals[:, 0], np.concatenate(for_each_block(of_block, len(parsed), size)))
