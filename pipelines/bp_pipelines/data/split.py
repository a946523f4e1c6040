"""Cutting rows into training, validation and test parts. Each part keeps the file's order.

Runs of format 1 did not store their split, and are split again by this code. Its results must never change.
"""

import base64
import zlib
from dataclasses import replace

import numpy as np

from bp import randomness
from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data.source import Part, Source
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


def membership(source: Source, config: Data) -> HostArray:
    """For each row of the main file, the number of its part in PARTS. A part with a file of its own gets none."""
    y, keys = source.main.y, source.split_keys
    valid = 0 if "valid" in source.others else float(config.valid_fraction)
    test = 0 if "test" in source.others else config.test_fraction
    if keys is None:
        parts = stratified(y if y.ndim == 1 else np.zeros(len(y)), valid, test, config.seed)
    else:
        parts = by_time(keys, valid, test) if config.split_by_time else by_group(keys, valid, test, config.seed)
    numbers = np.empty(len(y), np.uint8)
    for number, rows in enumerate(parts):
        numbers[rows] = number
    return numbers


def inner(source: Source, rows: HostArray, config: Data, fraction: float) -> tuple[HostArray, HostArray]:
    """Places among these training rows, to learn from and to validate on. Times and groups are kept apart."""
    keys = None if source.split_keys is None or len(np.unique(source.split_keys[rows])) < 2 else source.split_keys[rows]
    alone = replace(source, main=Part(None, source.main.y[rows]), others={}, split_keys=keys)
    numbers = membership(alone, config.model_copy(update={"valid_fraction": fraction, "test_fraction": 0}))
    return rows_of(numbers, "train"), rows_of(numbers, "valid")


def rows_of(membership: HostArray, part: str) -> HostArray:
    return np.flatnonzero(membership == PARTS.index(part))


def to_json(membership: HostArray, folds: HostArray | None) -> Json:
    arrays = {"membership": membership} | ({} if folds is None else {"folds": folds})
    return {name: base64.b64encode(zlib.compress(each.tobytes())).decode() for name, each in arrays.items()}


def from_json(stored: Json) -> tuple[HostArray, HostArray | None]:
    arrays = {name: np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8) for name, text in stored.items()}
    return arrays["membership"], arrays.get("folds")
