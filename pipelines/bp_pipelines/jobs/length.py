"""How long to train a table that has no validation rows.

Its training rows are split once more. Probes train on that inner split, each for twice the epochs of the one before,
and the trial takes the length of the one that ends best. Each goes through its whole schedule, since the best epoch of
one long probe says little of how a run ends once its learning rate has fallen.
"""

import math
from collections.abc import Mapping
from pathlib import Path

from bp_pipelines.cluster.work import Report, Task
from bp_pipelines.jobs.planning import Trial
from bp_pipelines.records import checkpoints
from bp_pipelines.records.checkpoints import Checkpoint


def final_cost(trial: Trial, last: Report) -> float:
    """Of a probe's last epoch. Lower is better."""
    if not last.state or last.state.progress.stopped_by == "diverged":
        return math.inf
    scores = last.curve[-1]
    return -scores["valid_accuracy"] if trial.plan.network.loss == "perceptron" else scores["valid_loss"]


def with_best_length(trial: Trial, costs: Mapping[int, float]) -> Trial:
    """`costs` are by the probes' numbers. Of two that tie, the shorter is taken."""
    return trial.with_epochs(trial.probes[min(sorted(costs), key=costs.__getitem__)].epochs)


class Probes:
    """One trial's, while they run. Only their outcome goes into the journal, as the epochs of the trial's config."""

    def __init__(self, trial: Trial, folder: Path) -> None:
        self.trial, self._folders = trial, [folder / f"probe{number}" for number in range(len(trial.probes))]
        found = map(checkpoints.latest, self._folders)
        self._states = [each.state if each else trial.first_state(0) for each in found]
        self.costs: dict[int, float] = {}
        self.error: str | None = None

    def task(self, trial_number: int, number: int, checkpoint_seconds: float) -> Task:
        return Task(trial_number, number, self.trial.probes[number], self._states[number], None, checkpoint_seconds)

    def add(self, report: Report) -> None:
        if report.done:
            self.costs[report.fold], self.error = final_cost(self.trial, report), self.error or report.error
        elif report.state:
            self._states[report.fold] = report.state
            checkpoints.write(self._folders[report.fold], Checkpoint(report.state))

    @property
    def have_ended(self) -> bool:
        return len(self.costs) == len(self.trial.probes)
