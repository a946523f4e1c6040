"""Advancing a job's trials on a pool of workers, and writing down what they report."""

import shutil
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bp import randomness
from bp.training import divergence_message, initial_state
from bp_pipelines.cluster.pool import Pool
from bp_pipelines.cluster.work import Report, Task
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.display import Meter
from bp_pipelines.jobs import checkpoints, recording
from bp_pipelines.jobs.job import Job, Record
from bp_pipelines.jobs.planning import Planner, Trial
from bp_pipelines.search.space import Point

_DEATHS = 4  # of its workers, with no checkpoint between, before a trial fails
_UNSTARTED_DEATHS = 20  # the same before it began, which is usually a worker that had died while idle
_FAILURES = 6  # with nothing else to show, before a sweep gives up


class SharedFault(Exception):
    """Every trial that was tried has failed."""


@dataclass(frozen=True)
class Rung:
    number: int
    share: float  # of each trial's own epochs

    def epoch(self, trial: Trial) -> int:
        return max(1, round(self.share * trial.plan.epochs))


class Runner:
    def __init__(self, job: Job, planner: Planner, pool: Pool, meter: Meter, checkpoint_seconds: float) -> None:
        self.job, self._planner, self._pool, self._meter = job, planner, pool, meter
        self._checkpoint_seconds = checkpoint_seconds
        self.points: list[Point] = []  # by trial number
        self._stored: dict[Prepared, Any] = {}
        self._active: dict[int, Trial] = {}
        self._begun: set[int] = set()
        self._deaths: Counter[int] = Counter()
        self._failures: list[str] = []
        self._anything_ran = any(each.epochs for each in job.records.values())

    def trial(self, number: int) -> Trial:
        return self._planner.trial(self.job.spec.space.config(self.points[number]))

    def advance(self, numbers: Iterable[int], rung: Rung | None = None) -> None:
        """Trains each trial to the rung, or to its end. What the journal already holds is not trained again."""
        records = ((number, self.job.records.get(number, Record())) for number in numbers)
        waiting = deque(n for n, record in records if not record.result and not (rung and rung.number in record.paused))
        while waiting or self._active:
            while waiting and self._pool.has_room():
                self._submit(waiting.popleft(), rung)
            for report in self._pool.reports():
                self._handle(report, rung)
                if self._failures and not self._anything_ran and report.done:
                    waiting = self._probe(waiting)

    def prune(self, numbers: Iterable[int], rung: Rung) -> None:
        for number in (number for number in numbers if not self.job.records[number].result):
            trial, record = self.trial(number), self.job.records[number]
            state = checkpoints.latest(self._checkpoints(number), record.epochs)
            if state and state.progress.epoch == rung.epoch(trial):
                self._end(trial, "pruned", Report(number, state=state, hosts=record.hosts, platform=record.platform))
            else:  # its checkpoint is damaged
                del record.paused[rung.number]
                self.advance([number], rung)
                self.prune([number], rung)

    def _probe(self, waiting: deque[int]) -> deque[int]:
        """Neighbours in a grid may share a fault that the rest lack, so the next trials are taken from all over it."""
        if len(self._failures) >= _FAILURES and waiting:
            for number in (number for number in self._active if number in self.job.records):
                self._end(self._active[number], "failed", Report(number, error="stopped with its sweep"))
            raise SharedFault(
                f"the first {_FAILURES} trials all failed, so the sweep was stopped: {self._failures[-1]}"
            )
        numbers = list(waiting)
        return deque(numbers[place] for place in randomness.permutation(0, "probe", len(numbers)))

    def _checkpoints(self, number: int) -> Path:
        return self.job.folder / "checkpoints" / str(number)

    def _submit(self, number: int, rung: Rung | None) -> None:
        trial = self._active[number] = self.trial(number)
        # Never from beyond the journal's last epoch, or the curve would have a gap.
        state = checkpoints.latest(self._checkpoints(number), self.job.records.get(number, Record()).epochs)
        if state is None and trial.start is not None:
            state = initial_state(trial.plan, trial.start)
        if trial.data not in self._stored:
            self._stored[trial.data] = self._pool.site.store(trial.data.dataset())
        task = Task(number, trial.plan, state, rung.epoch(trial) if rung else None, self._checkpoint_seconds)
        self._pool.submit(task, self._stored[trial.data])

    def _handle(self, report: Report, rung: Rung | None) -> None:
        job, number, state = self.job, report.trial, report.state
        trial = self._active.pop(number) if report.done else self._active[number]
        if number not in job.records:
            recording.log_start(job, number, trial, self.points[number])
        logged = job.records[number].epochs
        if fresh := report.curve[logged + 1 - report.first_epoch :]:  # epochs that are redone are not logged again
            job.log(number, first_epoch=logged + 1, curve=fresh)
            self._meter.trained(trial, logged + len(fresh), fresh)
        self._anything_ran |= bool(report.curve or state)
        if report.worker_lost and self._may_retry(number):
            who = "the run" if number == job.root else f"trial {number}"
            self._meter.say(f"{report.error}; {who} goes on from its last checkpoint")
            self._submit(number, rung)
        elif report.error:
            self._failures.append(report.error)
            self._end(trial, "failed", report)
        elif state and state.progress.stopped_by == "diverged":
            self._end(trial, "diverged", replace(report, error=divergence_message(trial.plan, state.progress.epoch)))
        elif state and state.progress.stopped_by:
            self._end(trial, "finished", report)
        elif state:
            job.journal.sync()
            checkpoints.write(self._checkpoints(number), state)
            del self._deaths[number]
            if report.done and rung:
                job.log(
                    number, rung=rung.number, paused=state.progress.kept, hosts=report.hosts, platform=report.platform
                )
        self._begun.discard(number) if report.done else self._begun.add(number)

    def _may_retry(self, number: int) -> bool:
        self._deaths[number] += _UNSTARTED_DEATHS // _DEATHS if number in self._begun else 1
        return self._deaths[number] < _UNSTARTED_DEATHS

    def _end(self, trial: Trial, status: str, last: Report) -> None:
        self._meter.ended(trial, recording.log_end(self.job, trial, self.points[last.trial], status, last))
        shutil.rmtree(self._checkpoints(last.trial), ignore_errors=True)
