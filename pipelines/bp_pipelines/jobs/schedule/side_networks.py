"""Networks that a trial needs beside its folds, such as those of a refit. They have no curves in the journal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from bp.problem import Dataset, Plan
from bp.training import State
from bp_pipelines.cluster.work import Report, Task
from bp_pipelines.records.checkpoints import Checkpoint
from bp_pipelines.records.job import Job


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

    def task(self, job: Job, trial: int, number: int) -> Task:
        """It goes on from its latest checkpoint, if it has one."""
        network, latest = self.networks[number], job.latest_checkpoint(trial, f"{self.name}{number}")
        state, seconds = latest.state if latest else network.start, job.header.cluster.checkpoint_seconds
        return Task(trial, number, network.plan, state, network.until, seconds)

    def add(self, job: Job, report: Report) -> None:
        if report.done:
            self.ended[report.fold] = report
        elif report.state:
            job.save_checkpoint(report.trial, f"{self.name}{report.fold}", Checkpoint(report.state))

    @property
    def have_ended(self) -> bool:
        return len(self.ended) == len(self.networks)

    @property
    def error(self) -> str | None:
        return next((report.error for _, report in sorted(self.ended.items()) if report.error), None)

    @property
    def states(self) -> list[State]:
        """The last of each network, in their order."""
        return [report.state for _, report in sorted(self.ended.items()) if report.state]

    @property
    def diverged_in(self) -> int | None:
        """The epoch in which the first of them diverged, if any did."""
        return next((each.progress.epoch for each in self.states if each.progress.stopped_by == "diverged"), None)
