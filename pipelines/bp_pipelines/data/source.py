"""Rows that have been read, and are yet to be split and encoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data.tables.reading import Reading
from bp_pipelines.errors import InputError, suggest


@dataclass(frozen=True)
class Part:
    x: Any  # an array, or a table's Columns; None where only the targets matter
    y: HostArray  # class numbers, or (rows, outputs) in the user's units
    notes: Sequence[str] = ()  # on how its file was read
    weights: HostArray | None = None
    file: str = "the arrays"
    numbers: HostArray | None = None  # of the rows in that file, if those are not their places

    def take(self, rows: HostArray) -> "Part":
        x, weights = (None if each is None else each[rows] for each in (self.x, self.weights))
        return Part(x, self.y[rows], (), weights)

    def row_number(self, place: int) -> int:
        return int(place if self.numbers is None else self.numbers[place])


@dataclass(frozen=True, eq=False)
class Source:
    main: Part
    others: dict[str, Part]  # the validation and test rows, if they have files of their own
    targets: list[str]  # the columns' names
    labels: list[str]
    split_keys: HostArray | None = None  # each row's time or group, if the split goes by one
    reading: Reading | None = None  # None for arrays

    @property
    def target(self) -> str:
        return ", ".join(self.targets)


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
