"""Where a job's settings come from: its grid, what it or an earlier job has stored, or else a search's proposer."""

from collections.abc import Callable

from bp_pipelines.config.space import Point
from bp_pipelines.jobs.survey import Survey
from bp_pipelines.jobs.trials import Trials
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import Cut
from bp_pipelines.search.proposer import Proposer


class Waves:
    def __init__(self, job: Job, trials: Trials, survey: Survey, record: Callable[[events.Event], None]) -> None:
        spec, self._history, self._record = job.spec, job.history, record
        self._is_grid, self._earlier = spec.sweep.method == "grid", spec.earlier
        original = spec.original
        self._stored = [survey.grid] if self._is_grid else original.waves if original else spec.earlier.points
        stored_cuts = original.cuts if original else spec.earlier.cuts
        self.cuts: dict[int, Cut] = {cut.wave: cut for cut in stored_cuts} | job.history.cuts
        self.proposer = Proposer(spec, trials.key_of, trials.values_of)
        self._is_over = self._is_grid or original is not None or any(wave >= spec.earlier.waves for wave in self.cuts)
        self.count = 0

    def take(self, may_propose: bool) -> list[Point]:
        """The next wave, or nothing if there is none for now."""
        wave = self.count
        points = self._history.waves.get(wave) or (self._stored[wave] if wave < len(self._stored) else None)
        if not points and may_propose and not self._is_over:
            points = self.proposer.next_wave()
            self._is_over = points == []
        if not points:
            return []
        if not self._is_grid and wave not in self._history.waves:
            self._record(events.WaveProposed(wave, points))
        self.count += 1
        return points
