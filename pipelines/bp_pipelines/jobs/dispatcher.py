"""Hands trials to the executor, and turns what it reports into events and checkpoints."""

import shutil
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from bp import randomness
from bp.training import State, divergence_message, initial_state
from bp_pipelines.cluster.executor import Executor
from bp_pipelines.cluster.work import Report, Task
from bp_pipelines.config.schema import Data
from bp_pipelines.jobs import staging
from bp_pipelines.jobs.observer import Observer
from bp_pipelines.jobs.planning import Trial
from bp_pipelines.jobs.trials import Trials
from bp_pipelines.records import checkpoints, events
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import Status
from bp_pipelines.search.pruning import Rung

# A trial fails once its workers have died this often with no checkpoint between. A death before the trial has begun
# counts for less, since it is usually a worker that had died while idle.
_DEATHS, _DEATHS_BEFORE_BEGINNING = 4, 20
_FAILURES = 6  # a sweep stops after this many trials have failed, if none has trained at all
_ENCODINGS_HELD = 4


class SharedFault(Exception):
    """Every trial that was tried has failed."""


class Dispatcher:
    def __init__(self, job: Job, trials: Trials, executor: Executor, observer: Observer) -> None:
        self._job, self._history, self._trials = job, job.history, trials
        self._executor, self._observer = executor, observer
        self._active: dict[int, Trial] = {}
        self._begun: set[int] = set()
        self._deaths: Counter[int] = Counter()
        self._failures: list[str] = []
        self._anything_ran = any(trial.epochs for trial in job.history.trials.values())
        self._shared_split: str | None = None
        self._shared: dict[tuple[Data, str], Any] = {}  # encodings of that split; the latest used is last

    def record(self, event: events.Event) -> None:
        self._job.log(event)
        self._observer.see(event)

    def advance(self, numbers: Iterable[int], rung: Rung | None = None) -> None:
        """Trains each trial to the rung, or to its end. What the history already holds is not trained again."""
        self._train([number for number in numbers if not self._has_reached(number, rung)], rung)

    def prune(self, numbers: Iterable[int], rung: Rung) -> None:
        for number in numbers:
            past = self._history.trials[number]
            while not past.result:
                trial, state, paused = self._trials[number], self._latest_state(number), past.paused[rung.number]
                if state and state.progress.epoch == rung.epoch(trial.plan.epochs):
                    last = Report(number, state=state, hosts=paused.hosts, platform=paused.platform)
                    self._end(trial, Status.PRUNED, last)
                else:  # its checkpoint is damaged, so its weights at the rung have to be trained again
                    self._train([number], rung)

    def _has_reached(self, number: int, rung: Rung | None) -> bool:
        past = self._history.trials.get(number)
        return past is not None and (past.result is not None or (rung is not None and rung.number in past.paused))

    def _train(self, numbers: Sequence[int], rung: Rung | None) -> None:
        by_split: dict[str, list[int]] = {}
        for number in numbers:  # trials on one split go together, since only one split's data is held at a time
            by_split.setdefault(self._trials.split(number), []).append(number)
        waiting = deque(number for together in by_split.values() for number in together)
        while waiting or self._active:
            while waiting and self._executor.has_room():
                self._submit(waiting.popleft(), rung)
            for report in self._executor.reports():
                self._handle(report, rung)
                if report.done and self._failures and not self._anything_ran:
                    waiting = self._look_for_a_trial_that_runs(waiting)

    def _look_for_a_trial_that_runs(self, waiting: deque[int]) -> deque[int]:
        """Neighbours in a grid may share a fault that the rest lack, so the next trials are taken from all over it."""
        if len(self._failures) >= _FAILURES and waiting:
            for number in (number for number in self._active if number in self._history.trials):
                self._end(self._active[number], Status.FAILED, Report(number, error="stopped with its sweep"))
            raise SharedFault(
                f"the first {_FAILURES} trials all failed, so the sweep was stopped: {self._failures[-1]}"
            )
        numbers = list(waiting)
        return deque(numbers[place] for place in randomness.permutation(0, "probe", len(numbers)))

    def _latest_state(self, number: int) -> State | None:
        """Never from beyond the journal's last epoch, or the curve would have a gap."""
        past = self._history.trials.get(number)
        return checkpoints.latest(self._job.folder.checkpoints(number), past.epochs) if past else None

    def _submit(self, number: int, rung: Rung | None) -> None:
        trial = self._active[number] = self._trials[number]
        state = self._latest_state(number)
        if state is None and trial.start is not None:
            state = initial_state(trial.plan, trial.start)
        until = rung.epoch(trial.plan.epochs) if rung else None
        task = Task(number, trial.plan, state, until, self._job.header.cluster.checkpoint_seconds)
        self._executor.submit(task, self._share_data(number, trial))

    def _share_data(self, number: int, trial: Trial) -> Any:
        """Data that is dropped here lives on for as long as a task uses it."""
        if self._trials.split(number) != self._shared_split:
            self._shared_split, self._shared = self._trials.split(number), {}
        key = trial.config.data, trial.plan.dtype
        handle = self._shared.pop(key, None)
        if len(self._shared) >= _ENCODINGS_HELD:
            del self._shared[next(iter(self._shared))]
        self._shared[key] = self._executor.share(self._trials.data_of(trial).dataset()) if handle is None else handle
        return self._shared[key]

    def _handle(self, report: Report, rung: Rung | None) -> None:
        number, state = report.trial, report.state
        trial = self._active.pop(number) if report.done else self._active[number]
        if number not in self._history.trials:
            self.record(self._trials.started(number, trial))
        self._record_epochs(report)
        had_begun = number in self._begun
        if report.done:
            self._begun.discard(number)
        else:
            self._begun.add(number)
        if report.worker_lost and self._may_retry(number, had_begun):
            who = f"trial {number}" if self._job.is_sweep else "the run"
            self._observer.say(f"{report.error}; {who} goes on from its last checkpoint")
            self._submit(number, rung)
        elif report.error:
            self._failures.append(report.error)
            self._end(trial, Status.FAILED, report)
        elif state and state.progress.stopped_by == "diverged":
            message = divergence_message(trial.plan, state.progress.epoch)
            self._end(trial, Status.DIVERGED, replace(report, error=message))
        elif state and state.progress.stopped_by:
            self._end(trial, Status.FINISHED, report)
        elif state:
            self._job.journal.sync()  # so that no checkpoint is ever ahead of the journal
            checkpoints.write(self._job.folder.checkpoints(number), state)
            del self._deaths[number]
            if report.done and rung:
                self.record(events.TrialPaused(number, rung.number, state.progress.kept, report.hosts, report.platform))

    def _record_epochs(self, report: Report) -> None:
        """Epochs that are trained a second time, after a fault, are not recorded again."""
        recorded = self._history.trials[report.trial].epochs
        if fresh := report.curve[recorded + 1 - report.first_epoch :]:
            self.record(events.EpochsTrained(report.trial, recorded + 1, fresh))
        self._anything_ran |= bool(report.curve or report.state)

    def _may_retry(self, number: int, had_begun: bool) -> bool:
        self._deaths[number] += _DEATHS_BEFORE_BEGINNING // _DEATHS if had_begun else 1
        return self._deaths[number] < _DEATHS_BEFORE_BEGINNING

    def _end(self, trial: Trial, status: Status, last: Report) -> None:
        self.record(staging.stage_trial(self._job, self._trials, trial, status, last))
        shutil.rmtree(self._job.folder.checkpoints(last.trial), ignore_errors=True)
