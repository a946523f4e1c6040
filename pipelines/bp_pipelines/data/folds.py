"""Cutting the training rows into folds, each of which one network is validated on and the others learn from."""

import numpy as np

from bp import randomness
from bp.arrays import HostArray
from bp_pipelines.config.defaults import Defaults
from bp_pipelines.config.schema import Data
from bp_pipelines.data import split
from bp_pipelines.data.source import Source
from bp_pipelines.errors import InputError

_VALID_FRACTION = 0.15
_STRATA = 10  # of a numeric target


def settled(config: Data, source: Source, defaults: Defaults) -> Data:
    """With no `auto` in `folds` or `valid_fraction`."""
    count = config.folds
    if count == "auto":
        is_free = config.valid_fraction == "auto" and not config.valid_path and not config.split_by_time
        suits = is_free and source.reading is not None and len(source.main.y) <= defaults.most_rows_for_folds
        count = defaults.folds if suits and _units(config, source) >= defaults.folds else 1
    fraction = (_VALID_FRACTION if count == 1 else 0.0) if config.valid_fraction == "auto" else config.valid_fraction
    if (held_out := (0 if config.valid_path else fraction) + (0 if config.test_path else config.test_fraction)) >= 1:
        raise InputError(f"data.valid_fraction and data.test_fraction add up to {held_out:g}: keep them below 1")
    return config.model_copy(update={"folds": count, "valid_fraction": fraction})


def _units(config: Data, source: Source) -> int:
    """The rows, or the groups, that are left for folds once the test rows are taken."""
    rows = split.rows_of(split.membership(source, config.model_copy(update={"valid_fraction": 0.0})), "train")
    return len(rows if source.split_keys is None else np.unique(source.split_keys[rows]))


def _strata(y: HostArray) -> HostArray:
    if y.ndim == 1:
        return y
    return np.asarray(np.searchsorted(np.sort(y[:, 0]), y[:, 0]) * _STRATA // len(y))


def stratified(y: HostArray, count: int, seed: int) -> HostArray:
    """Rows are dealt out in turn, class by class. So the folds' sizes differ by at most one, as do each class's."""
    shuffled, folds = randomness.permutation(seed, "folds", len(y)), np.empty(len(y), np.uint8)
    folds[shuffled[np.argsort(_strata(y)[shuffled], kind="stable")]] = np.arange(len(y)) % count
    return folds


def by_group(y: HostArray, groups: HostArray, count: int, seed: int) -> HostArray:
    """The largest group goes first. Each goes to the fold that so far has the least of its classes."""
    groups, strata = np.unique(groups, return_inverse=True)[1], _strata(y)
    sizes, totals = np.bincount(groups), np.maximum(np.bincount(strata), 1)
    shuffled = randomness.permutation(seed, "folds", len(sizes))
    members = np.split(strata[np.argsort(groups, kind="stable")], np.cumsum(sizes)[:-1])
    held, folds = np.zeros((count, len(totals)), np.int64), np.empty(len(sizes), np.uint8)
    for turn, group in enumerate(shuffled[np.argsort(-sizes[shuffled], kind="stable")]):
        # In whole numbers, a row of a rare class counts for more. Ties go to the smaller fold.
        overlap = held[:, members[group]] * len(y) // totals[members[group]]
        folds[group] = fold = turn if turn < count else np.lexsort((held.sum(axis=1), overlap.sum(axis=1)))[0]
        np.add.at(held[fold], members[group], 1)
    return np.asarray(folds[groups])


def assign(source: Source, rows: HostArray, config: Data) -> HostArray:
    """The fold of each of these training rows."""
    y, count, groups = source.main.y[rows], int(config.folds), source.split_keys
    units, what = (len(rows), "rows") if groups is None else (len(np.unique(groups[rows])), "groups")
    if units < count:
        raise InputError(f"data.folds={count} needs as many {what} beside the test rows, and there are {units}")
    return stratified(y, count, config.seed) if groups is None else by_group(y, groups[rows], count, config.seed)
