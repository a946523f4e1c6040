"""Hands trials' folds to the executor, and turns what it reports into events and checkpoints."""

import shutil
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from bp import randomness
from bp.training import divergence_message
from bp_pipelines.cluster.executor import Executor
from bp_pipelines.cluster.work import Report, Task
from bp_pipelines.config.schema import Data
from bp_pipelines.jobs import judging, staging
from bp_pipelines.jobs.folds import Folds
from bp_pipelines.jobs.length import Probes, with_best_length
from bp_pipelines.jobs.observer import Observer
from bp_pipelines.jobs.planning import Trial
from bp_pipelines.jobs.trials import Trials
from bp_pipelines.records import events
from bp_pipelines.records.checkpoints import Checkpoint
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import Status
from bp_pipelines.search.pruning import Rung

# A trial fails once a fold's workers have died this often with no checkpoint between. A death before the fold has begun
# counts for less, since it is usually a worker that had died while idle.
_DEATHS, _DEATHS_BEFORE_BEGINNING = 4, 20
_FAILURES = 6  # a sweep stops after this many trials have failed, if none has trained at all
_ENCODINGS_HELD = 4

Goals = Mapping[int, Rung | None]  # how far each trial is to go; None is to its end


class SharedFault(Exception):
    """Every trial that was tried has failed."""


class OutOfTime(Exception):
    """Tasks may still be running, so the executor must not be used again."""


@dataclass
class _Active:
    folds: Folds
    rung: Rung | None
    wanted: int  # folds
    until: int | None  # the epoch at which a trial without folds pauses
    outstanding: set[int]  # the folds that wait or run
    error: str | None = None


class Dispatcher:
    def __init__(self, job: Job, trials: Trials, executor: Executor, observer: Observer) -> None:
        self._job, self._history, self._trials = job, job.history, trials
        self._executor, self._observer = executor, observer
        self._active: dict[int, _Active] = {}
        self._probes: dict[int, Probes] = {}
        self._begun: set[tuple[int, int]] = set()  # (trial, fold), as are the deaths' keys
        self._deaths: Counter[tuple[int, int]] = Counter()
        self._failures: list[str] = []
        self._anything_ran = any(trial.epochs or trial.paused for trial in job.history.trials.values())
        self._shared_split: str | None = None
        self._shared: dict[tuple[Data, str, bool], Any] = {}  # encodings of that split; the latest used is last

    def record(self, event: events.Event) -> None:
        self._job.log(event)
        self._observer.see(event)

    def advance(self, goals: Goals, is_out_of_time: Callable[[], bool] | None = None) -> None:
        """What the history already holds is not trained again."""
        self._train(
            {number: rung for number, rung in goals.items() if not self._has_reached(number, rung)}, is_out_of_time
        )

    def prune(self, numbers: Iterable[int], rung: Rung) -> None:
        for number in numbers:
            while not self._history.trials[number].result:
                active = self._from_checkpoints(number, self._trials[number], rung)
                if active.outstanding:  # a checkpoint is damaged, so its weights at the rung have to be trained again
                    self._train({number: rung}, None)
                else:
                    self._record_epochs(number, active.folds, active.wanted)
                    self._end(number, active.folds.trial, Status.PRUNED, active.folds.first(active.wanted))

    def _has_reached(self, number: int, rung: Rung | None) -> bool:
        past = self._history.trials.get(number)
        return past is not None and (past.result is not None or (rung is not None and rung.number in past.paused))

    def _from_checkpoints(self, number: int, trial: Trial, rung: Rung | None) -> _Active:
        so_far = Folds(self._job, number, trial)
        if so_far.count > 1:
            wanted = rung.of(so_far.count) if rung else so_far.count
            return _Active(so_far, rung, wanted, None, {fold for fold in range(wanted) if not so_far.stopped_by(fold)})
        until, (latest,) = rung.of(so_far.trial.plan.epochs) if rung else None, so_far.latest
        is_there = latest and latest.state.progress.epoch == until and latest.hosts  # which only a last report names
        return _Active(so_far, rung, 1, until, set() if is_there else {0})

    def _train(self, goals: Goals, is_out_of_time: Callable[[], bool] | None) -> None:
        by_split: dict[str, list[int]] = {}
        for number in goals:  # trials on one split go together, since only one split's data is held at a time
            by_split.setdefault(self._trials.split(number), []).append(number)
        waiting, ready = (
            deque(number for together in by_split.values() for number in together),
            deque[tuple[int, int]](),
        )
        while waiting or self._active or self._probes:
            if is_out_of_time and is_out_of_time():
                raise OutOfTime
            while (ready or waiting) and self._executor.has_room():
                if ready:
                    self._submit(*ready.popleft())
                    continue
                number = waiting.popleft()
                if (trial := self._trials[number]).probes:
                    self._probes[number] = Probes(trial, self._job.folder.checkpoints(number))
                    ready.extend((number, probe) for probe in range(len(trial.probes)))
                    continue
                active = self._active[number] = self._from_checkpoints(number, trial, goals[number])
                ready.extend((number, fold) for fold in sorted(active.outstanding))
                self._settle(number)
            for report in self._executor.reports() if self._active or self._probes else ():
                if report.trial not in self._probes:
                    self._handle(report)
                elif self._handle_probe(report):
                    waiting.appendleft(report.trial)
                if report.done and self._failures and not self._anything_ran:
                    waiting = self._look_for_a_trial_that_runs(waiting)

    def _look_for_a_trial_that_runs(self, waiting: deque[int]) -> deque[int]:
        """Neighbours in a grid may share a fault that the rest lack, so the next trials are taken from all over it."""
        if len(self._failures) >= _FAILURES and waiting:
            for number in (number for number in self._active if number in self._history.trials):
                self._end(number, self._active[number].folds.trial, Status.FAILED, [], "stopped with its sweep")
            raise SharedFault(
                f"the first {_FAILURES} trials all failed, so the sweep was stopped: {self._failures[-1]}"
            )
        numbers = list(waiting)
        return deque(numbers[place] for place in randomness.permutation(0, "probe", len(numbers)))

    def _submit(self, number: int, fold: int) -> None:
        seconds = self._job.header.cluster.checkpoint_seconds
        if probes := self._probes.get(number):
            trial, task = probes.trial, probes.task(number, fold, seconds)
        else:
            active = self._active[number]
            trial = active.folds.trial
            task = Task(number, fold, trial.plan, active.folds.starting_state(fold), active.until, seconds)
        self._executor.submit(task, self._share_data(number, trial))

    def _share_data(self, number: int, trial: Trial) -> Any:
        """Data that is dropped here lives on for as long as a task uses it."""
        if self._trials.split(number) != self._shared_split:
            self._shared_split, self._shared = self._trials.split(number), {}
        key = trial.config.data, trial.plan.dtype, bool(trial.probes)
        handle = self._shared.pop(key, None)
        if len(self._shared) >= _ENCODINGS_HELD:
            del self._shared[next(iter(self._shared))]
        self._shared[key] = self._executor.share(self._trials.dataset_of(trial)) if handle is None else handle
        return self._shared[key]

    def _handle(self, report: Report) -> None:
        number, active, task = report.trial, self._active[report.trial], (report.trial, report.fold)
        active.folds.add(report)
        self._record_epochs(number, active.folds, active.folds.count)
        if report.curve:
            self._observer.see_epochs(number, report.fold, report.first_epoch, report.curve)
        if self._is_tried_again(report):
            return
        if report.done:
            active.outstanding.remove(report.fold)
            active.error = active.error or report.error
        is_trials_end = (
            active.folds.stopped_by(report.fold) and not active.outstanding and active.wanted == active.folds.count
        )
        if report.state and not is_trials_end:
            active.folds.save(report.fold)
            del self._deaths[task]
        self._settle(number)

    def _record_epochs(self, number: int, so_far: Folds, count: int) -> None:
        """Epochs that are trained a second time, after a fault, are not recorded again."""
        if number not in self._history.trials:
            self.record(self._trials.started(number, so_far.trial))
        recorded = self._history.trials[number].epochs
        if fresh := so_far.mean_curve(recorded, count):
            self.record(events.EpochsTrained(number, recorded + 1, fresh))

    def _is_tried_again(self, report: Report) -> bool:
        """Every report goes through this. It submits a task once more if its worker was lost."""
        self._anything_ran |= bool(report.curve or report.state)
        task = report.trial, report.fold
        had_begun = task in self._begun
        self._begun = self._begun - {task} if report.done else self._begun | {task}
        if not report.worker_lost:
            return False
        self._deaths[task] += _DEATHS_BEFORE_BEGINNING // _DEATHS if had_begun else 1
        if self._deaths[task] >= _DEATHS_BEFORE_BEGINNING:
            return False
        who = f"trial {report.trial}" if self._job.is_sweep else "the run"
        self._observer.say(f"{report.error}; {who} goes on from its last checkpoint")
        self._submit(*task)
        return True

    def _handle_probe(self, report: Report) -> bool:
        """Whether the trial itself can now be trained."""
        number, probes = report.trial, self._probes[report.trial]
        if report.curve:
            self._observer.see_probe(
                report.first_epoch + len(report.curve) - 1, probes.trial.probes[report.fold].epochs
            )
        if report.state:
            del self._deaths[number, report.fold]
        if self._is_tried_again(report):
            return False
        probes.add(report)
        if not probes.have_ended:
            return False
        trial = with_best_length(self._probes.pop(number).trial, probes.costs)
        self.record(self._trials.started(number, trial))
        if probes.error:
            self._failures.append(probes.error)
            self._end(number, trial, Status.FAILED, [], probes.error)
        return not probes.error

    def _settle(self, number: int) -> None:
        """Ends or pauses the trial. All its folds are waited for, even after one diverges, so timing plays no part."""
        if self._active[number].outstanding:
            return
        active = self._active.pop(number)
        trial, done = active.folds.trial, active.folds.first(active.wanted)
        self._record_epochs(number, active.folds, active.folds.count)
        if active.error:
            self._failures.append(active.error)
            self._end(number, trial, Status.FAILED, [], active.error)
        elif diverged := [each for each in done if each.state.progress.stopped_by == "diverged"]:
            message = divergence_message(trial.plan, diverged[0].state.progress.epoch)
            self._end(number, trial, Status.DIVERGED, diverged[:1], message)
        elif active.rung and not all(map(active.folds.stopped_by, range(active.folds.count))):
            scores = judging.scores(done, judging.validated(done, trial, self._trials.data_of(trial)))
            self.record(events.TrialPaused(number, active.rung.number, scores, done[0].hosts, done[0].platform))
        else:
            self._end(number, trial, Status.FINISHED, done)

    def _end(self, number: int, trial: Trial, status: Status, done: list[Checkpoint], error: str | None = None) -> None:
        self.record(staging.stage_trial(self._job, self._trials, number, trial, status, done, error))
        shutil.rmtree(self._job.folder.checkpoints(number), ignore_errors=True)
