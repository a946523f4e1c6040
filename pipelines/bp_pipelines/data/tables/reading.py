"""All that was decided in reading a table's files, as it is stored with a job and with each of its runs."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Any

from bp_pipelines.data.tables.layout import Layout
from bp_pipelines.data.targets import TargetReader
from bp_pipelines.inference.meaning import Meaning


@dataclass(frozen=True)
class FileReading:
    layout: Layout
    headers: list[int]  # these two are the numbers of rows that are not data
    totals: list[int]
    columns: dict[str, Meaning] = field(default_factory=dict)  # those that it writes otherwise than the main file


@dataclass(frozen=True)
class Reading:
    """None is what has yet to be decided."""

    main: FileReading | None = None
    target: TargetReader | None = None
    columns: dict[str, Meaning] | None = None
    others: dict[str, FileReading] = field(default_factory=dict)  # by part
    task: str | None = None  # if that is all that is known of the target
    weight: dict[str, Meaning] = field(default_factory=dict)  # the column of row weights, if there is one
    more_targets: list[TargetReader] = field(default_factory=list)
    is_inherited: bool = False  # from a run on another file, which may write its numbers and dates in another way
    twins: list[str] = field(default_factory=list)  # of that run's inputs; see TableInputs

    @property
    def targets(self) -> list[TargetReader]:
        return [self.target, *self.more_targets] if self.target else []

    @property
    def used(self) -> dict[str, Meaning]:
        return {name: each for name, each in (self.columns or {}).items() if each.kind != "dropped"}

    def with_targets(self, readers: list[TargetReader], **changes: Any) -> "Reading":
        return replace(self, target=next(iter(readers), None), more_targets=readers[1:], **changes)

    def for_the_store(self, inputs: Container[str]) -> "Reading":
        """Without the range of any column that is not among a model's inputs, since its two ends are cells."""

        def bare(meanings: dict[str, Meaning]) -> dict[str, Meaning]:
            unused = {name: each for name, each in meanings.items() if name not in inputs}
            return meanings | {name: replace(each, lowest=None, highest=None) for name, each in unused.items()}

        others = {part: replace(each, columns=bare(each.columns)) for part, each in self.others.items()}
        return replace(self, columns=self.columns and bare(self.columns), weight=bare(self.weight), others=others)
