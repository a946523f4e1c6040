"""Data that is ready to train on: its rows, their split, and an encoder that was fitted on the training part."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from safetensors.numpy import save

from bp.arrays import HostArray
from bp.columns import InputColumns
from bp.problem import ALWAYS_LEARNT, Dataset, Rows, mean_rates
from bp.targets import Target
from bp_pipelines.config.schema import Data
from bp_pipelines.data import learnt
from bp_pipelines.data.inherited import Inherited
from bp_pipelines.data.learnt import LearntRows
from bp_pipelines.data.source import Part, Source, SplitKeys
from bp_pipelines.data.split import PARTS, Split, rows_of
from bp_pipelines.data.splitting import Splitter
from bp_pipelines.data.tables.fitting import commonest_first
from bp_pipelines.data.targets import may_be_counts
from bp_pipelines.inference.encoder import Encoder, TableInputs
from bp_pipelines.inference.features import Column
from bp_pipelines.serial import to_json
from bp_pipelines.storage import document

Files = dict[str, tuple[str, str]]  # the path and SHA-256 of each file that was read, by its role


@dataclass(frozen=True)
class DataFacts:
    """All that planning a trial needs to know of its data. It is small, so it can be kept for any number of splits."""

    name: str
    config: Data  # with no `auto` in it, and the bins that the budget allowed
    files: Files
    rows: dict[str, int]  # in each part
    rows_for_a_network: int  # that it learns from. With folds, some have a row less
    columns: int  # that are used
    width: int  # the network's inputs
    input_columns: InputColumns
    cells: int  # that stand for them in each row, with two for each word of the average one
    has_words: bool
    target: Target
    target_range: tuple[float, float]  # of the training rows, as the network sees it
    mean_rates: tuple[float, ...]  # of the training rows' numeric targets, for each unit of any exposure
    target_examples: list[list[float]]  # for each numeric target: some quantiles, and the value that is nearest to 0
    validation_set: str  # the same for data whose validation rows, targets and weights are the same
    scored_rows: dict[str, str]  # a digest of the valid and the test rows, which other columns do not change
    is_table: bool
    class_totals: tuple[float, ...]  # the training rows of each class, by their weights
    validated_classes: int  # that the validated rows have
    may_be_counts: bool  # whether what was taken for classes may be counts
    decisions: dict[str, str]  # their ids

    @property
    def folds(self) -> int:
        return int(self.config.folds)

    @property
    def is_validated(self) -> bool:
        return self.folds > 1 or self.rows["valid"] > 0

    @property
    def inputs(self) -> dict[str, str]:
        """The SHA-256 of each of the user's files, by its path."""
        return dict(file for role, file in self.files.items() if role != "digits")


def _examples(y: HostArray) -> list[float]:
    return [*np.quantile(y, np.linspace(0, 1, 21), method="nearest").tolist(), float(y[np.abs(y).argmin()])]


@dataclass(frozen=True, eq=False)
class Prepared:
    """Beside those in PARTS, a part may be `folds`: the training rows that some fold is validated on."""

    name: str
    config: Data
    source: Source
    splitter: Splitter
    split: Split
    encoder: Encoder
    files: Files
    dtype: str
    inherited: Inherited | None  # from the run in model.init_from
    decisions: dict[str, str]  # their ids
    refit_decisions: Callable[[Data, Splitter, bool], tuple[Encoder, Split]]

    @property
    def folds(self) -> HostArray | None:
        """The fold of each training row."""
        return self.split.folds

    @property
    def rolls(self) -> bool:
        return self.folds is not None and bool(self.config.time_column)

    @property
    def holds_out_test_rows(self) -> bool:
        """Of the main file. A refit learns those, unlike the rows of data.test_path."""
        return "test" not in self.source.others and self.count("test") > 0

    @property
    def validated(self) -> str:
        """The part that validation scores are of."""
        return "valid" if self.folds is None else "folds"

    @cached_property
    def validated_folds(self) -> HostArray:
        """The fold of each row of that part. A single validation split is fold 0."""
        if self.folds is None:
            return np.zeros(self.count("valid"), np.uint8)
        return np.asarray(self.folds[self.folds != ALWAYS_LEARNT])

    @property
    def scored(self) -> str:
        """The part on which a finished model is shown."""
        return next(part for part in ("test", self.validated, "train") if self.count(part))

    def locate(self, part: str) -> tuple[Part, HostArray]:
        """The file that holds this part, and which of its rows the part is. A long table is costly to copy."""
        if part in self.source.others:
            return self.source.others[part], np.arange(len(self.source.others[part].y))
        if part == "folds":
            return self.source.main, self.split.validated_rows()
        return self.source.main, rows_of(self.split.membership, part)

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

    def exposure(self, part: str) -> HostArray | None:
        file, rows = self.locate(part)
        return None if (each := self.encoder.inputs.exposure_of(file.x)) is None else each[rows]

    def count(self, part: str) -> int:
        return len(self.locate(part)[1])

    def rows(self, part: str) -> Rows:
        file, rows = self.locate(part)
        x = self.encoder.inputs.encode(file.x, self.dtype, rows)
        return Rows(x, file.y[rows], self.weights(part), exposure=self.exposure(part))

    def dataset(self) -> Dataset:
        train, valid = self.rows("train"), self.rows("valid")
        if self.folds is None:
            valid = replace(valid, halves=self.split.halves)
        elif self.split.halves is not None:
            halves = np.zeros(len(train), np.uint8)
            halves[self.folds != ALWAYS_LEARNT] = self.split.halves
            train = replace(train, halves=halves)
        return Dataset(train, valid, self.folds, self.rolls)

    def inner_dataset(self, fraction: float) -> Dataset:
        """With some of the training rows as its validation rows."""
        whole = self.dataset()
        train, valid = self.splitter.inner(self.locate("train")[1], fraction)
        return replace(whole, train=whole.train[train], valid=whole.train[valid])

    def for_a_refit(self, keeps_encoder: bool, with_test_rows: bool = True) -> "Prepared":
        """Every row but those of data.test_path, as training rows that are split at random."""
        rows, keys = self.source.with_validation_file(), SplitKeys(groups=self.source.keys.groups)
        if not with_test_rows:
            rows = rows.take(np.delete(np.arange(len(rows.y)), self.locate("test")[1]))
        others = {part: each for part, each in self.source.others.items() if part == "test"}
        splitter = self.splitter.for_a_refit(replace(self.source, main=rows, others=others, keys=keys))
        encoder, split = self.refit_decisions(self.config, splitter, with_test_rows)
        return replace(
            self,
            config=splitter.config,
            source=splitter.source,
            splitter=splitter,
            split=split,
            encoder=self.encoder if keeps_encoder else encoder,
        )

    @cached_property
    def learnt(self) -> LearntRows:
        """Validation rows count too, since they choose the epoch that is kept."""
        found = LearntRows.of(self.encoder, self.source.main, self.split.membership != PARTS.index("test"))
        if "valid" in self.source.others:
            found |= LearntRows.of(self.encoder, self.source.others["valid"])
        return found | self.inherited.learnt if self.inherited and self.inherited.learnt else found

    def copies_of_training_rows(self, rows: Part) -> int:
        main, training = self.locate("train")
        return int(LearntRows.of(self.encoder, main, training).among(self.encoder, rows).sum())

    def _digest(self, part: str, *facts: object) -> str:
        """Of the facts, and of the part's places in its file, its targets and its weights."""
        digest, weights = hashlib.sha256(repr(facts).encode()), self.weights(part)
        digest.update(self.locate(part)[1].astype(np.int64).tobytes() + self.targets(part).tobytes())
        digest.update(b"" if weights is None else weights.tobytes())
        return digest.hexdigest()[:16]

    def _rows_of_a_fold(self) -> int:
        """With rolling folds, it is one of the refit's, since the settings must suit the model that is kept."""
        if self.folds is None:
            return 0
        if self.rolls:
            return len(self.folds) // self.splitter.folds_of_a_refit
        return self.count("folds") // int(self.config.folds)

    @property
    def _columns(self) -> list[Column]:
        return inputs.columns if isinstance(inputs := self.encoder.inputs, TableInputs) else []

    @cached_property
    def cells(self) -> int:
        """About how many numbers a row takes once it is encoded. A word has a place and a value."""
        expansion = self.encoder.inputs.expansion
        texts = [(column.words, self.source.main.x.by_name[column.name]) for column in self._columns if column.words]
        words = sum(int(each.of_names(values).counts[values.codes].mean()) for each, values in texts)
        return expansion.cells + 2 * (len(expansion.bags) + words)

    def _mean_rates(self) -> tuple[float, ...]:
        with np.errstate(all="ignore"):
            return tuple(mean_rates(self.targets("train"), self.weights("train"), self.exposure("train")).tolist())

    def facts(self) -> DataFacts:
        source, target, rows = self.source, self.encoder.target, {part: self.count(part) for part in PARTS}
        _, file_hash = self.files.get("valid_path") or next(iter(self.files.values()), ("", self.name))
        scored_rows = {
            name: self._digest(part, source.labels, self.files.get(f"{name}_path", ("", ""))[1])
            for name, part in (("valid", self.validated), ("test", "test"))
            if self.count(part)
        }
        is_declared = bool(
            source.reading and source.reading.main and source.target in source.reading.main.layout.categories
        )
        y = target.encode(self.targets("train"))
        totals = np.bincount(y, self.weights("train"), len(target.labels)).tolist() if target.labels else []
        return DataFacts(
            name=self.name,
            config=self.config,
            files=self.files,
            rows=rows,
            rows_for_a_network=rows["train"] - self._rows_of_a_fold(),
            columns=len(self.encoder.inputs.input_names),
            width=self.encoder.inputs.width,
            input_columns=self.encoder.inputs.input_columns,
            cells=self.cells,
            has_words=any(column.words for column in self._columns),
            target=target,
            target_range=(float(y.min()), float(y.max())),
            mean_rates=() if target.labels else self._mean_rates(),
            target_examples=[] if target.labels else list(map(_examples, source.main.y.T)),
            validation_set=self._digest(self.validated, file_hash, source.target, source.labels),
            scored_rows=scored_rows,
            is_table=source.reading is not None,
            class_totals=tuple(totals),
            validated_classes=len(np.unique(self.targets(self.validated))) if target.labels else 0,
            may_be_counts=not is_declared and may_be_counts(source.labels, source.main.y),
            decisions=self.decisions,
        )

    @cached_property
    def rare_levels(self) -> dict[str, list[str]]:
        """The commonest of each category's, which some files of weights have in the hash of their inputs."""
        train, rare_levels = self.whole("train"), {}
        for column in self._columns:
            if category := column.category:
                levels, _ = commonest_first(train.x.by_name[column.name])
                rare_levels[column.name] = levels[len(category.levels) :][:10_000]
        return rare_levels

    @cached_property
    def documents(self) -> dict[str, bytes]:
        """The files in which a run stores what was decided about its data, and which rows it has learnt."""
        reading = self.source.reading and self.source.reading.for_the_store(set(self.encoder.inputs.names))
        decided = {"reading": reading and to_json(reading), "split": self.split.to_json(), "decisions": self.decisions}
        return {
            "encoder.json": self.encoder.document,
            "data.json": document(decided),
            learnt.FILE_NAME: save({learnt.TENSOR: self.learnt.to_tensor()}),
        }
