"""Data that is ready to train on: its rows, their split, and an encoder that was fitted on the training part."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from bp.arrays import HostArray
from bp.problem import Dataset, Rows
from bp_pipelines.config.schema import Data
from bp_pipelines.data import split
from bp_pipelines.data.source import Part, Source
from bp_pipelines.inference.encoder import Encoder, Target
from bp_pipelines.storage import document

Files = dict[str, tuple[str, str]]  # the path and SHA-256 of each file that was read, by its role


@dataclass(frozen=True)
class DataFacts:
    """All that planning a trial needs to know of its data. It is small, so it can be kept for any number of splits."""

    name: str
    config: Data  # with no `auto` in it, and the bins that the budget allowed
    files: Files
    rows: dict[str, int]  # in each part
    width: int
    target: Target
    target_range: tuple[float, float]  # of the training rows, as the network sees it
    validation_set: str  # the same for data whose validation rows and targets are the same

    @property
    def inputs(self) -> dict[str, str]:
        """The SHA-256 of each of the user's files, by its path."""
        return dict(file for role, file in self.files.items() if role != "digits")


@dataclass(frozen=True, eq=False)
class Prepared:
    name: str
    config: Data
    source: Source
    membership: HostArray  # for each row of the main file, the number of its part in split.PARTS
    encoder: Encoder
    files: Files
    dtype: str

    def part(self, name: str) -> Part:
        if name in self.source.others:
            return self.source.others[name]
        return self.source.main.take(split.rows_of(self.membership, name))

    def targets(self, part: str) -> HostArray:
        if part in self.source.others:
            return self.part(part).y
        return self.source.main.y[split.rows_of(self.membership, part)]

    def count(self, part: str) -> int:
        return len(self.targets(part))

    def rows(self, part: str) -> Rows:
        raw = self.part(part)
        return Rows(self.encoder.inputs.encode(raw.x, self.dtype), self.encoder.target.encode(raw.y))

    def dataset(self) -> Dataset:
        target = self.encoder.target
        return Dataset(self.rows("train"), self.rows("valid"), len(target.labels), tuple(target.scale))

    def facts(self) -> DataFacts:
        source, target = self.source, self.encoder.target
        _, file_hash = self.files.get("valid_path") or next(iter(self.files.values()), ("", self.name))
        validation = hashlib.sha256(repr((file_hash, source.target, source.labels)).encode())
        validation.update(split.rows_of(self.membership, "valid").tobytes() + self.targets("valid").tobytes())
        y = target.encode(self.targets("train"))
        return DataFacts(
            self.name,
            self.config,
            self.files,
            {part: self.count(part) for part in split.PARTS},
            self.encoder.inputs.width,
            target,
            (float(y.min()), float(y.max())),
            validation.hexdigest()[:16],
        )

    @cached_property
    def documents(self) -> dict[str, bytes]:
        """The files in which a run stores what was decided about its data."""
        reading = self.source.reading
        data = {"reading": reading and reading.to_json(), "split": split.to_json(self.membership)}
        return {"encoder.json": document(self.encoder.to_json()), "data.json": document(data)}
