"""Advancing a job's trials on a pool of workers, and writing down what they report."""

import shutil
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from bp.training import divergence_message, initial_state
from bp_pipelines.cluster.pool import Pool
from bp_pipelines.cluster.work import Report, Task
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.display import Display
from bp_pipelines.jobs import checkpoints, recording
from bp_pipelines.jobs.job import Job, Record
from bp_pipelines.jobs.planning import Planner, Trial
from bp_pipelines.search.space import Point


class Runner:
    def __init__(self, job: Job, planner: Planner, pool: Pool, display: Display) -> None:
        self.job, self.planner, self.pool, self.display = job, planner, pool, display
        self.points: list[Point] = []  # by trial number
        self._stored: dict[Prepared, Any] = {}
        self._active: dict[int, tuple[Trial, int | None]] = {}

    def trial(self, number: int) -> Trial:
        return self.planner.trial(self.job.spec.space.config(self.points[number]))

    def advance(self, numbers: Iterable[int]) -> None:
        """Trains each trial to its end."""
        waiting = deque(number for number in numbers if not self.job.records.get(number, Record()).result)
        while waiting or self._active:
            while waiting and self.pool.has_room():
                self._submit(waiting.popleft())
            for report in self.pool.reports():
                self._handle(report)

    def _checkpoints(self, number: int) -> Path:
        return self.job.folder / "checkpoints" / str(number)

    def _submit(self, number: int) -> None:
        trial = self.trial(number)
        # Never from beyond the journal's last epoch, or the curve would have a gap.
        state = checkpoints.latest(self._checkpoints(number), self.job.records.get(number, Record()).epochs)
        if state is None and trial.start is not None:
            state = initial_state(trial.plan, trial.start)
        if trial.data not in self._stored:
            self._stored[trial.data] = self.pool.site.store(trial.data.dataset())
        self._active[number] = trial, None
        self.pool.submit(Task(number, trial.plan, state, None), self._stored[trial.data])

    def _handle(self, report: Report) -> None:
        job, number = self.job, report.trial
        trial, _ = self._active[number]
        if number not in job.records:
            recording.log_start(job, number, trial, self.points[number])
        logged = job.records[number].epochs
        if fresh := report.curve[logged + 1 - report.first_epoch :]:  # epochs that are redone are not logged again
            job.log(number, first_epoch=logged + 1, curve=fresh)
            self.display.epoch(logged + len(fresh), trial.plan.epochs, fresh[-1])
        if report.done:
            del self._active[number]
        state = report.state
        if report.error:
            self._end(trial, "failed", report)
        elif state and state.progress.stopped_by == "diverged":
            self._end(trial, "diverged", replace(report, error=divergence_message(trial.plan, state.progress.epoch)))
        elif state and state.progress.stopped_by:
            self._end(trial, "finished", report)
        elif state:
            job.journal.sync()
            checkpoints.write(self._checkpoints(number), state)

    def _end(self, trial: Trial, status: str, last: Report) -> None:
        self.display.ended(recording.log_end(self.job, trial, status, last), self.points[last.trial])
        shutil.rmtree(self._checkpoints(last.trial), ignore_errors=True)
