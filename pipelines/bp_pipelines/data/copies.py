"""Telling copies of a row from rows that are equal by chance, as they must be in a table of a few yes/no columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bp import exact
from bp.arrays import HostArray

_BLOCK = 1 << 15  # rows that stay in cache
_UNUSUAL = 0.1  # a row is unusual if chance would give it fewer equals than this, with independent columns
_BEYOND_CHANCE = 5  # unusual rows are copies if they have this many times more equals than chance explains
_ROWS_OF_A_COMMON_KIND = 10
_MOST_MISTAKEN, _FEWEST_TELLING = 0.02, 20


def hashes(columns: Sequence[HostArray], start: HostArray | None = None) -> HostArray:
    """Of each row, going on from `start`. These are stored, so they must never change.

    Numbers count to about twelve digits, since programs may parse the same text to floats that differ in the last.
    """
    mixed = np.zeros(len(columns[0]), np.uint64) if start is None else start.copy()
    for first in range(0, len(mixed), _BLOCK):
        block = mixed[first : first + _BLOCK]
        for values in columns:
            plain = np.fmin(values[first : first + _BLOCK], np.inf, dtype=np.float64) + 0.0  # without NaN or -0
            block ^= (plain.view(np.uint64) + np.uint64(0x800)) >> np.uint64(12)
            block *= np.uint64(0x9E3779B97F4A7C15)
            block ^= block >> np.uint64(29)
    return mixed


def _equal_pairs(keys: HostArray) -> int:
    counts = np.bincount(pd.factorize(keys)[0])
    return int((counts * (counts - 1)).sum()) // 2


def _equals_by_chance(columns: Sequence[HostArray], kinds_of_row: int) -> tuple[HostArray, bool]:
    """How many equals each row would have if the columns were independent, and whether few rows are possible at all."""
    rows, possible = len(columns[0]), 1
    expected = np.full(rows, float(rows))
    for values in columns:
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        counts = np.bincount(codes)
        expected *= counts[codes] / rows
        possible *= len(counts)
        if possible > rows and expected.max() < 1e-9:
            break
    # Columns that say the same thing, such as a product's name and its code, seem to allow far more rows than they do.
    has_few_kinds = rows >= _ROWS_OF_A_COMMON_KIND * kinds_of_row and not any((each % 1 > 0).any() for each in columns)
    return expected, possible <= rows or has_few_kinds


@dataclass(frozen=True)
class Repeats:
    hashes: HostArray  # of each row's inputs and targets
    copies: HostArray | None  # a number for each row, which it shares only with its copies. None if no row has any
    is_telling: HostArray  # whether a row in another file that equals this one is a copy of it, and not chance


def find(inputs: Sequence[HostArray], y: HostArray) -> Repeats:
    """Rows are copies if their inputs and targets are equal, and chance does not explain that."""
    targets, rows = list(y.reshape(len(y), -1).T), len(y)
    of_inputs = hashes(inputs)
    whole = hashes(targets, of_inputs)
    is_repeated = pd.Index(whole).duplicated(keep=False)
    if not is_repeated.any():
        return Repeats(whole, None, np.ones(rows, bool))

    expected, has_few_possible_rows = _equals_by_chance(inputs, len(pd.unique(of_inputs)))
    is_unusual = (expected < _UNUSUAL) & (not has_few_possible_rows)
    equal = _equal_pairs(whole[is_unusual])
    # Equal inputs with different targets are separate observations. So then are some with the same target.
    different = _equal_pairs(of_inputs[is_unusual]) - equal
    same_target = min(0.99, _equal_pairs(hashes(targets)) / (rows * (rows - 1) / 2))
    by_chance = max(exact.total(expected[is_unusual]) * same_target / 2, different * same_target / (1 - same_target))
    is_copy = is_repeated & is_unusual & (equal > _BEYOND_CHANCE * by_chance)

    # The least likely rows are telling, for as far as hardly any of them is repeated by chance.
    order = np.argsort(expected, kind="stable")
    is_sound = np.cumsum((is_repeated & ~is_copy)[order]) <= _MOST_MISTAKEN * np.arange(1, rows + 1)
    count = int(np.flatnonzero(is_sound).max(initial=-1)) + 1
    is_telling = np.zeros(rows, bool)
    is_telling[order[:count]] = count >= min(rows, _FEWEST_TELLING)
    keys = np.where(is_copy, pd.factorize(whole)[0], rows + np.arange(rows))
    return Repeats(whole, pd.factorize(keys)[0] if is_copy.any() else None, is_telling)
