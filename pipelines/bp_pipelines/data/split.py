"""Cutting rows into training, validation and test parts. Each part keeps the file's order.

A run that has not stored its split is split again by this code, so its results must never change.
"""

import base64
import hashlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bp import randomness
from bp.arrays import HostArray
from bp.problem import ALWAYS_LEARNT
from bp_pipelines.errors import InputError
from bp_pipelines.storage import Json

PARTS = ("train", "valid", "test")


def _held_out(rows: int, fraction: float) -> int:
    return max(1, round(rows * fraction)) if fraction else 0


def _cut(order: HostArray, tests: int, valids: int) -> tuple[HostArray, HostArray, HostArray]:
    test, valid, train = np.split(order, [tests, tests + valids])
    return np.sort(train), np.sort(valid), np.sort(test)


def stratified(strata: HostArray, valid: float, test: float, seed: int) -> tuple[HostArray, HostArray, HostArray]:
    """Row numbers of (train, valid, test). Every stratum keeps a training row, even a stratum of one."""
    rows = len(strata)
    shuffled = randomness.permutation(seed, "split", rows)
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    _, starts, sizes = np.unique(strata[by_stratum], return_index=True, return_counts=True)
    rank, size = np.arange(rows) - np.repeat(starts, sizes), np.repeat(sizes, sizes)
    # Each stratum's rows are spread evenly over [0, 1), so any stretch of it holds the strata in proportion.
    offset = np.repeat(randomness.uniform(seed, "split/offset", len(sizes)), sizes)
    position = np.where(rank == size - 1, 2.0, (rank + offset) / size)
    spare = rows - len(sizes)
    tests = min(_held_out(rows, test), spare)
    return _cut(by_stratum[np.argsort(position, kind="stable")], tests, min(_held_out(rows, valid), spare - tests))


def _in_whole_blocks(keys: HostArray, valid: float, test: float, what: str) -> tuple[HostArray, HostArray, HostArray]:
    """The lowest keys are tested and the next validated. Rows that share a key stay together."""
    order = np.argsort(keys, kind="stable")
    ends = np.flatnonzero(np.diff(keys[order])) + 1
    if len(ends) < bool(test) + bool(valid):
        raise InputError(f"{what} has {len(ends) + 1} different values, too few to split by")

    def nearest(candidates: HostArray, rows: int) -> int:
        return int(candidates[np.abs(candidates - rows).argmin()])

    tests = nearest(ends[: len(ends) - bool(valid)], _held_out(len(keys), test)) if test else 0
    both = nearest(ends[ends > tests], tests + _held_out(len(keys), valid)) if valid else tests
    return _cut(order, tests, both - tests)


def by_time(times: HostArray, valid: float, test: float) -> tuple[HostArray, HostArray, HostArray]:
    """The latest rows are the test rows, and those before them the validation rows."""
    return _in_whole_blocks(-times, valid, test, "data.split_by_time")


def by_group(groups: HostArray, valid: float, test: float, seed: int) -> tuple[HostArray, HostArray, HostArray]:
    places = randomness.permutation(seed, "split/groups", groups.max() + 1)
    return _in_whole_blocks(places[groups], valid, test, "data.split_by_group")


@dataclass(frozen=True)
class Ties:
    """Rows that have the same key stay together."""

    kind: Literal["copies", "groups", "times"]
    keys: HostArray

    def __getitem__(self, rows: HostArray) -> "Ties":
        return Ties(self.kind, self.keys[rows])

    @property
    def count(self) -> int:
        return len(np.unique(self.keys))

    def by_first_rows(self, y: HostArray, assign: Callable[[HostArray], HostArray]) -> HostArray:
        """`assign` is given the target of each key's first row. The other rows get what it says of that one."""
        _, firsts, places = np.unique(self.keys, return_index=True, return_inverse=True)
        return np.asarray(assign(y[firsts])[places])


def membership(y: HostArray, ties: Ties | None, valid: float, test: float, seed: int) -> HostArray:
    """For each row, the number of its part in PARTS."""
    if ties is None:
        parts = stratified(y if y.ndim == 1 else np.zeros(len(y)), valid, test, seed)
    elif ties.kind == "copies":
        return ties.by_first_rows(y, lambda firsts: membership(firsts, None, valid, test, seed))
    else:
        parts = by_time(ties.keys, valid, test) if ties.kind == "times" else by_group(ties.keys, valid, test, seed)
    numbers = np.empty(len(y), np.uint8)
    for number, rows in enumerate(parts):
        numbers[rows] = number
    return numbers


def rows_of(membership: HostArray, part: str) -> HostArray:
    return np.flatnonzero(membership == PARTS.index(part))


@dataclass(frozen=True)
class Split:
    membership: HostArray  # for each row of the main file, the number of its part in PARTS
    folds: HostArray | None = None  # for each training row
    halves: HostArray | None = None  # for each row that is validated

    def to_json(self) -> Json:
        arrays = {name: each for name, each in vars(self).items() if each is not None}
        return {name: base64.b64encode(zlib.compress(each.tobytes())).decode() for name, each in arrays.items()}

    @staticmethod
    def from_json(stored: Json) -> "Split":
        unpacked = {name: zlib.decompress(base64.b64decode(text)) for name, text in stored.items()}
        return Split(**{name: np.frombuffer(content, np.uint8) for name, content in unpacked.items()})

    def earliest_rows(self, rolls: bool) -> HostArray:
        """The training rows. If the folds roll, only those before the first, which every network learns from."""
        training = rows_of(self.membership, "train")
        return training[self.folds == ALWAYS_LEARNT] if rolls and self.folds is not None else training

    def validated_rows(self) -> HostArray:
        """The validation rows, or those in folds."""
        if self.folds is None:
            return rows_of(self.membership, "valid")
        return np.asarray(rows_of(self.membership, "train")[self.folds != ALWAYS_LEARNT])

    def digest(self) -> str:
        """Of its parts and folds."""
        folds = b"" if self.folds is None else self.folds.tobytes()
        return hashlib.sha256(self.membership.tobytes() + folds).hexdigest()[:16]
