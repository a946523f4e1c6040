"""Rows that have been read, and are yet to be split and encoded."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data import copies
from bp_pipelines.data.tables.reading import Reading
from bp_pipelines.errors import InputError, refuse_url, suggest
from bp_pipelines.inference.columns import Columns, Levels, joined


@dataclass(frozen=True)
class Examples:
    """Cells by which a person can check bp's guesses. They are for the terminal, and are never stored."""

    by_column: dict[str, str] = field(default_factory=dict)
    accented: str = ""


@dataclass(frozen=True)
class Part:
    x: Any  # an array, or a table's Columns; None where only the targets matter
    y: HostArray  # class numbers, or (rows, outputs) in the user's units
    notes: Sequence[str] = ()  # on how its file was read
    weights: HostArray | None = None
    file: str = "the arrays"
    numbers: HostArray | None = None  # of the rows in that file, if those are not their places
    examples: Examples = Examples()

    def take(self, rows: HostArray) -> "Part":
        x, weights = (None if each is None else each[rows] for each in (self.x, self.weights))
        return Part(x, self.y[rows], (), weights)

    def row_number(self, place: int) -> int:
        return int(place if self.numbers is None else self.numbers[place])


@dataclass(frozen=True)
class SplitKeys:
    """What a split of a table's rows may go by. Each array has a value for each row."""

    times: dict[str, HostArray] = field(default_factory=dict)  # by the column's name in data.split_by_time
    ordered_by: str | None = None  # a column among those, if the rows are in the order of its dates
    groups: HostArray | None = None  # those of data.split_by_group
    repeated_id: str | None = None  # a column that is named like an id and repeats
    ids: HostArray | None = None  # its values, as numbers from 0


@dataclass(frozen=True, eq=False)
class Source:
    main: Part
    others: dict[str, Part]  # the validation and test rows, if they have files of their own
    targets: list[str]  # the columns' names
    labels: list[str]
    keys: SplitKeys = SplitKeys()
    reading: Reading | None = None  # None for arrays

    @property
    def target(self) -> str:
        return ", ".join(self.targets)

    @cached_property
    def copies(self) -> HostArray | None:
        """A number for each row of the main file, which it shares only with its copies. None if no row has any."""
        x = self.main.x
        columns = list(x.by_name.values() if isinstance(x, Columns) else x.T)
        if not columns:
            return None
        return copies.find([each.codes if isinstance(each, Levels) else each for each in columns], self.main.y).copies

    def with_validation_file(self) -> Part:
        """The rows of the main file, and below them those of data.valid_path."""
        main, other = self.main, self.others.get("valid")
        if other is None:
            return main
        weights = None if main.weights is None or other.weights is None else np.append(main.weights, other.weights)
        y = np.concatenate([main.y, other.y])
        if self.reading is None:
            return Part(np.concatenate([main.x, other.x]), y, (), weights)
        by_name = {
            name: joined(main.x.by_name[name], other.x.by_name[name], meaning)
            for name, meaning in self.reading.used.items()
        }
        return Part(Columns(by_name, len(y)), y, (), weights)


def existing(path: str | Path) -> Path:
    path = Path(refuse_url(str(path)))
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
