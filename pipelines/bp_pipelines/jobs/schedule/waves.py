"""Where a job's settings come from: its grid, what it or its past has stored, or else a search's proposer."""

from bp_pipelines.config.space import Point
from bp_pipelines.jobs.plan.trials import Trials
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.search.proposer import Proposer


class Waves:
    def __init__(self, job: Job, trials: Trials, grid: list[Point]) -> None:
        self._job, self._is_grid, self.count = job, job.spec.sweep.method == "grid", 0
        self._stored = {0: grid} if self._is_grid else job.past.waves | job.history.waves
        self.cuts = job.past.cuts | job.history.cuts
        self.proposer = Proposer(job.spec, trials)
        self._is_over = self._is_grid or bool(job.header.reproduces) or bool(self.cuts.keys() - job.past.waves.keys())

    def take(self, may_propose: bool) -> list[Point]:
        """The next wave, or nothing if there is none for now."""
        points = self._stored.get(self.count)
        if not points and may_propose and not self._is_over:
            points = self.proposer.next_wave()
            self._is_over = points == []
        if not points:
            return []
        if not self._is_grid and self.count not in self._job.history.waves:
            self._job.log(events.WaveProposed(self.count, points))
        self.count += 1
        return points
