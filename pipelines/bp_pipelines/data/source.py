"""Rows that have been read and split, and are yet to be encoded."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data import split
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.model.encoder import Habits
from bp_pipelines.tables.roles import Role

PARTS = ("train", "valid", "test")


@dataclass(frozen=True)
class Part:
    x: Any  # an array, or a data frame of parsed columns
    y: HostArray  # class numbers, or (rows, outputs) in the user's units

    def take(self, rows: HostArray) -> "Part":
        return Part(self.x.take(rows, axis=0), self.y[rows])


@dataclass(frozen=True, eq=False)
class Source:
    parts: dict[str, Part]
    target: str
    labels: list[str]
    valid_rows: HostArray  # their numbers in the main file
    roles: dict[str, Role] | None = None  # None for arrays
    habits: Habits = field(default_factory=Habits)
    notes: list[str] = field(default_factory=list)


def existing(path: str | Path) -> Path:
    path = Path(path)
    if not path.exists():
        near = suggest(path.name, [each.name for each in path.parent.glob("*")])
        raise InputError(f"{path} does not exist" + (f": {near}" if near.endswith("?") else ""))
    return path


def check_size(rows: int, width: int, bytes_each: int, config: Data, what: str) -> None:
    if (size := rows * width * bytes_each / 1e9) > config.max_gigabytes:
        raise InputError(
            f"{what} {rows:,} rows of {width:,} numbers take {size:,.2f} GB, over the limit of "
            f"{config.max_gigabytes:g} GB: use fewer rows or columns, or raise data.max_gigabytes"
        )


Splitter = Callable[[float, float], tuple[HostArray, HostArray, HostArray]]


def split_rows(y: HostArray, given: set[str], config: Data, splitter: Splitter | None = None) -> dict[str, HostArray]:
    """The main file's row numbers for each part that has no file of its own."""
    valid, test = (0 if "valid" in given else config.valid_fraction), (0 if "test" in given else config.test_fraction)
    strata = y if y.ndim == 1 else np.zeros(len(y))
    cut = splitter(valid, test) if splitter else split.stratified(strata, valid, test, config.seed)
    return {name: rows for name, rows in zip(PARTS, cut, strict=True) if name not in given}
