"""What a job tells whoever watches it. The job itself prints nothing."""

from contextlib import AbstractContextManager, nullcontext

from bp.objectives import Scores
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.records.data_summary import DataSummary
from bp_pipelines.records.history import History
from bp_pipelines.records.results import RunResult
from bp_pipelines.records.spec import Header


class Observer:
    """This one shows nothing."""

    wants_pictures = False

    def say(self, text: str) -> None: ...

    def see_data(self, data: Prepared, name: str) -> DataSummary | None:
        """Called once for each way in which the job reads a file. What it returns is stored with the job."""
        return None

    def warm_up(self) -> None:
        """Called when the job is about to wait for something else."""

    def watching(self, header: Header, history: History) -> AbstractContextManager["Observer"]:
        """Trials are trained within this, and the observer that it gives is told of them by the calls below."""
        return nullcontext(self)

    def see_result(self, result: RunResult) -> None:
        """The history already holds it."""

    def see_epochs(self, trial: int, fold: int, first_epoch: int, curve: list[Scores]) -> None:
        """One network's progress. Events tell only of the mean of a trial's folds."""

    def see_side_network(self, doing: str, epoch: int, epochs: int) -> None:
        """The progress of a network that is none of a trial's folds."""
