"""Rows that have been read, and are yet to be split and encoded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data.tables.roles import Role
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.inference.encoder import Habits
from bp_pipelines.storage import Json


@dataclass(frozen=True)
class Part:
    x: Any  # an array, or a data frame of parsed columns
    y: HostArray  # class numbers, or (rows, outputs) in the user's units
    notes: Sequence[str] = ()  # on how its file was read

    def take(self, rows: HostArray) -> "Part":
        return Part(self.x.take(rows, axis=0), self.y[rows])


@dataclass(frozen=True, eq=False)
class Source:
    main: Part
    # The validation and test rows that have files of their own. Each is read when it is given the columns to read.
    others: dict[str, Callable[[tuple[str, ...]], Part]]
    target: str
    labels: list[str]
    split_keys: HostArray | None = None  # each row's time or group, if the split goes by one
    # The rest is for tables.
    roles: dict[str, Role] | None = None
    given: frozenset[str] = frozenset()  # the columns whose role the config gives
    habits: Habits = field(default_factory=Habits)
    reading: Json | None = None  # all that was decided in reading it, as it is stored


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
