"""What a job needs from those who show it to people. The job itself prints nothing and draws nothing."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Protocol

from bp.training import Scores
from bp_pipelines.data.importance import Importances
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.scoring import Outcomes
from bp_pipelines.records.data_summary import DataSummary
from bp_pipelines.records.events import Event
from bp_pipelines.records.history import History
from bp_pipelines.records.results import SweepResult
from bp_pipelines.records.spec import Header


class Observer(Protocol):
    def say(self, text: str) -> None: ...

    def see_data(self, summary: DataSummary, inputs: int) -> None:
        """Called once for each way in which the job reads a file."""

    def watching(self, header: Header, history: History) -> AbstractContextManager[None]:
        """Trials are trained within this. The history already holds each event by the time that it is seen."""

    def see(self, event: Event) -> None: ...

    def see_epochs(self, trial: int, fold: int, first_epoch: int, curve: list[Scores]) -> None:
        """One network's progress. Events tell only of the mean of a trial's folds."""

    def see_side_network(self, doing: str, epoch: int, epochs: int) -> None:
        """The progress of a network that is none of a trial's folds."""


class Illustrator(Protocol):
    """Makes the pictures and tables that go with a result. They are returned as files, by name."""

    def warm_up(self) -> None:
        """Called when the job is about to wait for something else."""

    def summarise(self, data: Prepared, name: str) -> DataSummary: ...

    def with_examples(self, summary: DataSummary, data: Prepared) -> DataSummary:
        """It then quotes cells that must not be stored."""

    def winner_files(self, curve: list[Scores], kept_epoch: int, outcomes: Outcomes, part: str) -> dict[str, bytes]: ...

    def importance_files(self, found: Importances, rows: str) -> dict[str, bytes]: ...

    def sweep_files(
        self, sweep: SweepResult, curves_of: Callable[[Collection[int]], dict[int, list[Scores]]]
    ) -> dict[str, bytes]: ...
