"""Data that is ready to train on: its rows, their split, and an encoder that was fitted on the training part."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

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
    columns: int  # that are used
    width: int  # the network's inputs
    cells: int  # that stand for them in each row
    target: Target
    target_range: tuple[float, float]  # of the training rows, as the network sees it
    validation_set: str  # the same for data whose validation rows, targets and weights are the same
    is_table: bool
    class_totals: tuple[float, ...]  # the training rows of each class, by their weights

    @property
    def folds(self) -> int:
        return int(self.config.folds)

    @property
    def is_validated(self) -> bool:
        return self.folds > 1 or self.rows["valid"] > 0

    @property
    def rows_for_a_network(self) -> int:
        """Those that it learns from. With folds, some have a row less."""
        return self.rows["train"] - (self.rows["train"] // self.folds if self.folds > 1 else 0)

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
    folds: HostArray | None  # for each training row
    encoder: Encoder
    files: Files
    dtype: str

    @property
    def validated(self) -> str:
        """The part that validation scores are of."""
        return "valid" if self.folds is None else "train"

    @property
    def scored(self) -> str:
        """The part on which a finished model is shown. With folds, the training rows are scored out of fold."""
        return next(part for part in ("test", "valid", "train") if self.count(part))

    def locate(self, part: str) -> tuple[Part, HostArray]:
        """The file that holds this part, and which of its rows the part is. A long table is costly to copy."""
        if part in self.source.others:
            return self.source.others[part], np.arange(len(self.source.others[part].y))
        return self.source.main, split.rows_of(self.membership, part)

    def sample(self, part: str, most_rows: int) -> Part:
        file, rows = self.locate(part)
        return file.take(rows[:: len(rows) // most_rows + 1])

    def whole(self, part: str) -> Part:
        file, rows = self.locate(part)
        return file.take(rows)

    def truth(self, part: str) -> Part:
        """Without the inputs."""
        return Part(None, self.targets(part), (), self.weights(part))

    def targets(self, part: str) -> HostArray:
        file, rows = self.locate(part)
        return np.asarray(file.y[rows])

    def weights(self, part: str) -> HostArray | None:
        file, rows = self.locate(part)
        return None if file.weights is None else file.weights[rows]

    def count(self, part: str) -> int:
        return len(self.locate(part)[1])

    def rows(self, part: str) -> Rows:
        file, rows = self.locate(part)
        x = self.encoder.inputs.encode(file.x, self.dtype, rows)
        return Rows(x, self.encoder.target.encode(file.y[rows]), self.weights(part))

    def dataset(self) -> Dataset:
        target = self.encoder.target
        return Dataset(self.rows("train"), self.rows("valid"), len(target.labels), target.units, self.folds)

    def inner_dataset(self, fraction: float) -> Dataset:
        """With some of the training rows as its validation rows."""
        whole = self.dataset()
        train, valid = split.inner(self.source, split.rows_of(self.membership, "train"), self.config, fraction)
        return replace(whole, train=whole.train[train], valid=whole.train[valid])

    def facts(self) -> DataFacts:
        source, target = self.source, self.encoder.target
        _, file_hash = self.files.get("valid_path") or next(iter(self.files.values()), ("", self.name))
        validation = hashlib.sha256(repr((file_hash, source.target, source.labels)).encode())
        validation.update(
            split.rows_of(self.membership, self.validated).tobytes() + self.targets(self.validated).tobytes()
        )
        if (weights := self.weights(self.validated)) is not None:
            validation.update(weights.tobytes())
        y = target.encode(self.targets("train"))
        return DataFacts(
            self.name,
            self.config,
            self.files,
            {part: self.count(part) for part in split.PARTS},
            len(self.encoder.inputs.names),
            self.encoder.inputs.width,
            self.encoder.inputs.expansion.cells,
            target,
            (float(y.min()), float(y.max())),
            validation.hexdigest()[:16],
            source.reading is not None,
            tuple(np.bincount(y, self.weights("train"), len(target.labels)).tolist()) if target.labels else (),
        )

    @cached_property
    def documents(self) -> dict[str, bytes]:
        """The files in which a run stores what was decided about its data."""
        reading = self.source.reading
        data = {"reading": reading and reading.to_json(), "split": split.to_json(self.membership, self.folds)}
        return {"encoder.json": document(self.encoder.to_json()), "data.json": document(data)}
