"""Networks that a trial needs beside its folds, such as those of a refit. They have no curves in the journal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bp.problem import Dataset, Plan
from bp.training import State
from bp_pipelines.cluster.work import Report, Task
from bp_pipelines.records import checkpoints
from bp_pipelines.records.checkpoints import Checkpoint


@dataclass(frozen=True)
class SideNetwork:
    plan: Plan
    start: State | None
    until: int | None = None  # an epoch before the plan's last


@dataclass
class SideNetworks:
    """Those that serve one purpose. Like a trial's folds, each has a seed, and any fold of the data, by its number."""

    name: str
    doing: str  # in words, for someone who watches
    networks: Sequence[SideNetwork]
    dataset: Callable[[], Dataset]
    ended: dict[int, Report] = field(default_factory=dict)  # each one's last report

    def task(self, trial: int, number: int, folder: Path | None, checkpoint_seconds: float) -> Task:
        """It goes on from its latest checkpoint under the trial's folder, if it has one."""
        network = self.networks[number]
        latest = checkpoints.latest(folder / f"{self.name}{number}") if folder else None
        return Task(
            trial, number, network.plan, latest.state if latest else network.start, network.until, checkpoint_seconds
        )

    def add(self, report: Report, folder: Path) -> None:
        if report.done:
            self.ended[report.fold] = report
        elif report.state:
            checkpoints.write(folder / f"{self.name}{report.fold}", Checkpoint(report.state))

    @property
    def have_ended(self) -> bool:
        return len(self.ended) == len(self.networks)

    @property
    def error(self) -> str | None:
        return next((report.error for _, report in sorted(self.ended.items()) if report.error), None)

    @property
    def states(self) -> list[State]:
        """In which they ended, by their numbers."""
        return [report.state for _, report in sorted(self.ended.items()) if report.state]

    @property
    def diverged_in(self) -> int | None:
        """The epoch, if any of them did."""
        return next((each.progress.epoch for each in self.states if each.progress.stopped_by == "diverged"), None)
