"""A run, a trial or a sweep that has been stored, whether MLflow keeps it or a bundle does."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from bp.objectives import Scores
from bp_pipelines.errors import InputError
from bp_pipelines.records.results import RunResult, Status
from bp_pipelines.records.spec import Record
from bp_pipelines.records.stored import Stored

Places = dict[str, str]  # where each data file is now, by the path that a run has for it


@dataclass(frozen=True)
class Label:
    """What is known of it without opening its files."""

    run_id: str
    kind: Literal["run", "trial", "sweep"]
    name: str
    status: Status
    command: str | None  # that trains a run or a trial alone
    scored_rows: dict[str, str]  # a digest of its valid and of its test rows, if it stored those
    winner: int | None
    has_ensemble: bool


@dataclass(frozen=True)
class RowErrors:
    """What each block of the scored rows adds to the error of a score. They sum to 0."""

    blocks: str  # a digest of which row is in which block
    errors: list[float]


@dataclass(frozen=True)
class Measures:
    """What a report needs of a trial and its data together."""

    test: Scores = field(default_factory=dict)
    row_errors: dict[str, RowErrors] = field(default_factory=dict)  # by the score's name, such as valid_loss


class Kept(ABC):
    label: Label
    stored: Stored

    @property
    def is_sweep(self) -> bool:
        return self.label.kind == "sweep"

    @property
    def has_a_model(self) -> bool:
        return self.label.winner is not None if self.is_sweep else self.label.status.has_weights

    @abstractmethod
    def _trials(self, only: int | None) -> dict[int, "Kept"]: ...

    @abstractmethod
    def curve(self) -> list[Scores]: ...

    def experiment(self) -> str | None:
        return None

    def measures(self) -> Measures | None:
        """If they are kept with it."""
        return None

    def data_files(self, folder: Path | None = None) -> AbstractContextManager[Places]:
        """Those that it holds are put in the folder, or else in a temporary one."""
        return nullcontext({})

    def trials(self) -> dict[int, "Kept"]:
        """By their numbers in its record. A run is its own only trial."""
        return self._trials(None) if self.is_sweep else {0: self}

    def record(self) -> Record:
        run_id, status = self.label.run_id, self.label.status
        if status == Status.CANCELLED:
            raise InputError(f"{run_id} was cancelled when its sweep ran out of time, so it has no result")
        if not status.has_ended:
            raise InputError(f"{run_id} is not finished, so it has no result yet: bp resume {run_id}")
        return self.stored.sweep if self.is_sweep else self.stored.run.as_a_job()

    def inputs(self) -> dict[str, str]:
        """The SHA-256 of each of its data files, by its path."""
        return self.record().outline.inputs

    def results(self) -> list[tuple["Kept", RunResult]]:
        """Of the trials that ended and have not been deleted."""
        results, trials = self.record().history.results, self.trials()
        return [(trials[number], results[number]) for number in sorted(results.keys() & trials.keys())]

    def trained(self) -> "Kept":
        """The run that holds weights. A sweep stands for its winner."""
        run_id, status, winner = self.label.run_id, self.label.status, self.label.winner
        if not status.has_weights:
            hint = f". To finish it: bp resume {run_id}" if status == Status.INTERRUPTED else ""
            raise InputError(f"{run_id} has no weights: its status is {status}{hint}")
        if not self.is_sweep:
            return self
        if winner is None:
            raise InputError(
                f"sweep {run_id} has no single winner: pick a trial from bp runs {run_id}, where its store is"
            )
        if not (found := self._trials(winner)):
            raise InputError(f"the winner of sweep {run_id} was deleted, and this needs its files: restore it")
        return found[winner]

    def model(self) -> Stored:
        """The files of a sweep's ensemble, or else of its winner."""
        return self.stored if self.label.has_ensemble else self.trained().stored
