"""What a job understood of its data, for those who never saw its terminal."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DataFile:
    name: str
    path: str | None  # None for built-in data
    sha256: str
    part: str  # train, valid or test; the main file is train, whatever is held out of it
    rows: int


@dataclass(frozen=True)
class DataSummary:
    sizes: str  # of the parts
    roles: list[tuple[str, str]]  # such as target, number or dropped, each with its columns
    warnings: list[str]
    files: list[DataFile]
    kinds: dict[str, str]  # of each of a table's columns
