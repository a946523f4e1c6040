"""Why a row got its prediction: Shapley values of its columns, against a typical row.

A walk changes one column at a time, between the typical row's value and the row's own. Only the first layer's product
depends on the columns, and it is a sum over them, so a step adds or takes away one column's part.
"""

import math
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
_NUMBERS_IN_A_BLOCK, _MOST_PARTS = 1 << 16, 1 << 23  # so that a block stays in cache, and its parts in memory
_SMALLEST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class _Walk:
    """It begins at the typical row."""

    columns: list[int]  # that each step changes
    is_own: HostArray  # (steps, columns): whether a column has the row's own value after the step
    weights: HostArray  # (1 + steps, columns): the effects are a weighted sum of the predictions on the way


def _walk(columns: list[int], count: int) -> HostArray:
    return np.asarray(np.cumsum(np.eye(count, dtype=np.int8)[columns], axis=0) % 2 == 1)


def _through_every_subset(count: int) -> _Walk:
    """In the order of Gray's code."""
    columns = [(step & -step).bit_length() - 1 for step in range(1, 1 << count)]
    subsets = np.vstack([np.zeros(count, bool), _walk(columns, count)])
    shares = np.array([*(1 / (count * math.comb(count - 1, size)) for size in range(count)), 0])
    sizes = subsets.sum(axis=1, keepdims=True)
    return _Walk(columns, subsets[1:], np.where(subsets, shares[sizes - 1], -shares[sizes]))


def _through_some_orders(count: int, most_steps: int) -> _Walk:
    """Each order is there and back, which is its reverse. So what two columns do together is shared out exactly."""
    orders = max(_FEWEST_ORDERS, most_steps // (2 * count))
    columns = [int(c) for number in range(orders) for c in np.tile(randomness.permutation(number, "reasons", count), 2)]
    is_own, steps = _walk(columns, count), np.arange(len(columns))
    weights, signs = np.zeros((len(columns) + 1, count)), np.where(is_own[steps, columns], 1, -1) / (2 * orders)
    weights[steps + 1, columns] += signs
    weights[steps, columns] -= signs
    return _Walk(columns, is_own, weights)


@cache
def _walk_for(count: int, most_steps: int) -> _Walk:
    return _through_every_subset(count) if count <= MOST_EXACT else _through_some_orders(count, most_steps)


def log_odds(probabilities: HostArray, classes: HostArray) -> HostArray:
    """Of a class for each row, against all the others."""
    is_it = classes[..., None] == np.arange(probabilities.shape[-1])
    own, others = (np.maximum((probabilities * each).sum(axis=-1), _SMALLEST_PROBABILITY) for each in (is_it, ~is_it))
    return np.asarray(np.log(own / others))


def effects(mean: Mean, names: list[str], parsed: Any, typical: Any, classes: HostArray | None) -> HostArray:
    """Shaped (rows, columns). They are on the log-odds of each row's class, or without those on the prediction."""
    walk, usual = _walk_for(len(names), STEPS), np.array(list(mean.parts(typical, names)))
    start = mean.product(typical)

    def of_block(rows: slice) -> HostArray:
        changes = [own - other for own, other in zip(mean.parts(parsed[rows], names), usual, strict=True)]
        product = np.repeat(start, len(changes[0]), axis=0)
        on_the_way = [mean.outputs(product)]
        for step, column in enumerate(walk.columns):
            (np.add if walk.is_own[step, column] else np.subtract)(product, changes[column], out=product)
            on_the_way.append(mean.outputs(product))
        answers, predicted = mean.of_outputs(on_the_way)
        steps = len(on_the_way)
        values = predicted[:, 0] if classes is None else log_odds(answers, np.tile(classes[rows], steps))
        values = values.reshape(steps, len(product))
        return np.where(np.transpose([each.any(axis=1) for each in changes]), (values - values[0]).T @ walk.weights, 0)

    size = max(1, min(max(32, _NUMBERS_IN_A_BLOCK // usual.shape[2]), _MOST_PARTS // usual.size))
    return np.concatenate(for_each_block(of_block, len(parsed), size))
