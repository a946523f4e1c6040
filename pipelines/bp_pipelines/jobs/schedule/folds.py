"""How far each of a trial's networks has come. A trial without folds has one network."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from bp.objectives import Scores
from bp.training import State
from bp_pipelines.cluster.work import Report
from bp_pipelines.jobs.plan.planner import Trial
from bp_pipelines.records.checkpoints import Checkpoint
from bp_pipelines.records.job import Job


def _mean(scores: Sequence[Scores]) -> Scores:
    """A score that some folds' rows leave undefined is the mean of the others'."""
    names = dict.fromkeys(name for each in scores for name in each)
    return {name: statistics.fmean(each[name] for each in scores if name in each) for name in names}


class Folds:
    def __init__(self, job: Job, number: int, trial: Trial) -> None:
        """Begins from the checkpoints."""
        self._job, self._number, self.trial, self.count = job, number, trial, trial.data.folds
        # A lone network's curve is in the journal. It may not start from beyond that, or the curve would have a gap.
        up_to_epoch = math.inf if self.count > 1 else job.history.epochs[number]
        self._names = [f"fold{fold}" for fold in range(self.count)] if self.count > 1 else [""]
        self.latest = [job.latest_checkpoint(number, name, up_to_epoch) for name in self._names]
        self._curves = [list(each.curve) if each else [] for each in self.latest]

    def stopped_by(self, fold: int) -> str | None:
        return checkpoint.state.progress.stopped_by if (checkpoint := self.latest[fold]) else None

    def first(self, count: int) -> list[Checkpoint]:
        return [each for each in self.latest[:count] if each]

    def starting_state(self, fold: int) -> State | None:
        return checkpoint.state if (checkpoint := self.latest[fold]) else self.trial.first_state(fold)

    def add(self, report: Report) -> None:
        curve, start = self._curves[report.fold], report.first_epoch - 1
        curve += [{}] * (start - len(curve))  # epochs that the journal has already
        curve[start : start + len(report.curve)] = report.curve
        if state := report.state:
            so_far = curve[: state.progress.epoch] if self.count > 1 else []
            self.latest[report.fold] = Checkpoint(state, so_far, report.validation, report.hosts, report.platform)

    def save(self, fold: int) -> None:
        checkpoint = self.latest[fold]
        assert checkpoint
        if self.stopped_by(fold):  # it will not be trained again
            checkpoint = replace(checkpoint, state=replace(checkpoint.state, moments=checkpoint.state.moments[:0]))
        self._job.save_checkpoint(self._number, self._names[fold], checkpoint)

    def mean_curve(self, start: int, count: int) -> list[Scores]:
        """Of the first `count` folds, as far as they have all come. One that has stopped stays at its last scores."""
        curves = self._curves[:count]
        if self.count == 1:
            return curves[0][start:]
        going = [len(curve) for fold, curve in enumerate(curves) if self.stopped_by(fold) in (None, "diverged")]
        stop = min(going, default=max(map(len, curves)))
        return [_mean([curve[min(epoch, len(curve) - 1)] for curve in curves]) for epoch in range(start, stop)]
