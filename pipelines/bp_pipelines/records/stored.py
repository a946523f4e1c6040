"""The files that a run, a sweep or a logged model leaves, read in today's format whichever release wrote them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from bp.formulas import Formula
from bp.readings import Readings
from bp_pipelines.config.defaults import Defaults
from bp_pipelines.config.schema import RunConfig
from bp_pipelines.errors import InputError
from bp_pipelines.records import events
from bp_pipelines.records.results import RunResult
from bp_pipelines.records.spec import Outline, Record, Spec
from bp_pipelines.serial import from_json
from bp_pipelines.storage import Json
from bp_pipelines.upgrades import chain

FOLDS_ENCODER = "folds_encoder.json"  # among a refitted run's files, since its encoder.json is the refit's
VALIDATION = "validation.safetensors"  # the last layer's z for each validated row
HELD_OUT = "held_out.safetensors"  # a completed trial's answers for rows that their networks had not learnt
STARTING_WEIGHTS = "init_weights.safetensors"


@dataclass(frozen=True)
class RunRecord:
    """The content of run.json."""

    config: RunConfig
    defaults: Defaults
    result: RunResult
    inputs: dict[str, str]
    provenance: dict[str, str]
    lacks: list[str]  # the files that other runs have, and that it did not store
    formulas: tuple[Formula, ...]
    readings: Readings

    def as_a_job(self) -> Record:
        """Of this trial alone."""
        ended = events.TrialEnded(0, replace(self.result, trial=0))
        outline = Outline(data_name="", trials=1, inputs=self.inputs)
        spec = Spec.of_one_run(self.config, self.defaults, self.provenance)
        return Record([events.to_json(ended)], spec.model_copy(update={"formulas": self.formulas}), outline)


@dataclass(frozen=True)
class Stored:
    read: chain.Read

    @staticmethod
    def of(files: Mapping[str, bytes | Path]) -> "Stored":
        def read(name: str) -> bytes:
            if (file := files.get(name)) is None:
                raise InputError(f"the stored {name} is missing")
            return file.read_bytes() if isinstance(file, Path) else file

        return Stored(read)

    @staticmethod
    def in_folder(folder: Path) -> "Stored":
        return Stored.of({path.name: path for path in folder.glob("*")})

    def document(self, name: str) -> Json:
        return chain.document(name, self.read)

    @cached_property
    def run(self) -> RunRecord:
        return from_json(RunRecord, self.document("run.json"))

    @cached_property
    def sweep(self) -> Record:
        return from_json(Record, self.document("sweep.json"))
