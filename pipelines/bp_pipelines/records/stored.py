"""The files that a run or a sweep leaves, read in today's format whichever release wrote them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from bp_pipelines.config.defaults import Defaults
from bp_pipelines.config.schema import RunConfig
from bp_pipelines.config.space import Point
from bp_pipelines.errors import InputError
from bp_pipelines.records import format1
from bp_pipelines.records.results import Conclusion, Cut, RunResult
from bp_pipelines.records.serial import from_json
from bp_pipelines.records.spec import Spec
from bp_pipelines.storage import Json, format_of

Read = Callable[[str], bytes]  # from a file's name to its content
FOLDS_ENCODER = "folds_encoder.json"  # among a refitted run's files, since its encoder.json is the refit's


@dataclass(frozen=True)
class RunRecord:
    """The content of run.json."""

    config: RunConfig
    defaults: Defaults
    result: RunResult
    inputs: dict[str, str]
    provenance: dict[str, str]


@dataclass(frozen=True)
class SweepRecord:
    """The content of sweep.json."""

    spec: Spec
    inputs: dict[str, str]
    waves: list[list[Point]]
    conclusion: Conclusion
    trials: list[RunResult]
    configs: list[RunConfig]  # of the same trials
    cuts: list[Cut] = field(default_factory=list)


def read_document(read: Read, name: str) -> tuple[Json, int]:
    """Its content, and the number of its format."""
    content = read(name)
    try:
        value: Json = json.loads(content)
    except ValueError:
        raise InputError(f"the stored {name} is damaged: it is not JSON") from None
    number = format_of(value, name)
    del value["format"]
    return value, number


def read_sweep(read: Read) -> SweepRecord:
    stored, number = read_document(read, "sweep.json")
    record = from_json(SweepRecord, format1.sweep_document(stored) if number == 1 else stored)
    # Before format 5, only the spec said how many trials a place stands for.
    rankings = [replace(each, repeats=record.spec.sweep.repeats) for each in record.conclusion.rankings]
    return replace(record, conclusion=replace(record.conclusion, rankings=rankings))


@dataclass(frozen=True)
class StoredEnsemble:
    read: Read

    def document(self, name: str) -> Json:
        return read_document(self.read, name)[0]


class StoredRun:
    def __init__(self, read: Read) -> None:
        self.read = read
        self._run, self.format = read_document(read, "run.json")

    @staticmethod
    def in_folder(folder: Path) -> "StoredRun":
        return StoredRun(lambda name: (folder / name).read_bytes())

    @cached_property
    def record(self) -> RunRecord:
        return from_json(RunRecord, format1.run_document(self._run) if self.format == 1 else self._run)

    @property
    def has_encoder(self) -> bool:
        """Format 1 left it out of a run that had no weights."""
        return self.format > 1 or self.record.result.status.has_weights

    @property
    def knows_learnt_rows(self) -> bool:
        return self.format > 4

    def document(self, name: str) -> Json:
        """model.json, encoder.json or data.json."""
        if self.format > 1:
            return read_document(self.read, name)[0]
        if name == "model.json":
            return format1.model_document(self._run)
        encoder = read_document(self.read, "encoder.json")[0]
        return format1.data_document(encoder) if name == "data.json" else format1.encoder_document(encoder)
