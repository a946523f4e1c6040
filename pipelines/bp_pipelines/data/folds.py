"""Cutting the training rows into folds, each of which one network is validated on, and a fold into halves."""

import numpy as np

from bp import randomness
from bp.arrays import HostArray
from bp.problem import ALWAYS_LEARNT
from bp_pipelines.data.split import Ties
from bp_pipelines.errors import InputError

_STRATA = 10  # of a numeric target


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


def shuffled_groups(groups: HostArray, count: int, seed: int) -> HostArray:
    """Groups, which are numbered from 0, are dealt out in turn whatever their sizes."""
    return np.asarray(randomness.permutation(seed, "folds/groups", int(groups.max()) + 1)[groups] % count, np.uint8)


def rolling(times: HostArray, count: int, share: float) -> HostArray:
    """The latest `share` of the rows, as `count` periods of about one size. Each has a time, as do the rows before."""
    _, places, sizes = np.unique(times, return_inverse=True, return_counts=True)
    rows_before, period_of_time = np.cumsum(sizes) - sizes, np.full(len(sizes), ALWAYS_LEARNT, np.uint8)
    start = 0
    for period in range(count):
        wanted = len(times) * (1 - share + share * period / count)
        candidates = np.arange(start + 1, len(sizes) - (count - period) + 1)
        start = int(candidates[np.abs(rows_before[candidates] - wanted).argmin()])
        period_of_time[start:] = period
    return np.asarray(period_of_time[places])


def most_folds(rows: int, ties: Ties | None) -> int:
    if ties is None:
        return rows
    return ties.count - 1 if ties.kind == "times" else ties.count


def assign(y: HostArray, ties: Ties | None, count: int, seed: int, rolling_share: float) -> HostArray:
    """The fold of each of these training rows."""
    if (most := most_folds(len(y), ties)) < count:
        what = {"copies": "different rows", "groups": "groups", "times": "later times"}[ties.kind] if ties else "rows"
        raise InputError(f"data.folds={count} needs as many {what} beside the test rows, and there are {most}")
    if ties is None:
        return stratified(y, count, seed)
    if ties.kind == "copies":
        return ties.by_first_rows(y, lambda firsts: stratified(firsts, count, seed))
    return rolling(ties.keys, count, rolling_share) if ties.kind == "times" else by_group(y, ties.keys, count, seed)


def halves(y: HostArray, ties: Ties | None, seed: int) -> HostArray:
    """0 or 1 for each row of one fold. A period is cut in the middle, since rows that are close in time are alike."""
    if ties is None or (ties.kind != "copies" and ties.count < 2):
        return stratified(y, 2, seed)
    if ties.kind == "times":
        return np.asarray(rolling(ties.keys, 1, 0.5) == 0, np.uint8)
    return ties.by_first_rows(y, lambda firsts: stratified(firsts, 2, seed))
