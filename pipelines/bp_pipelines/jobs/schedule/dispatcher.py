"""Hands trials' folds to the executor, and turns what it reports into events and checkpoints."""

import heapq
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from bp import randomness
from bp.problem import Dataset
from bp.training import divergence_message
from bp_pipelines.cluster.executor import Executor
from bp_pipelines.cluster.work import Report, Task
from bp_pipelines.config.schema import Data
from bp_pipelines.jobs.plan.planner import Trial
from bp_pipelines.jobs.plan.trials import Trials
from bp_pipelines.jobs.schedule import length, staging
from bp_pipelines.jobs.schedule.folds import Folds
from bp_pipelines.jobs.schedule.side_networks import SideNetworks
from bp_pipelines.records import events
from bp_pipelines.records.checkpoints import Checkpoint
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import Status
from bp_pipelines.reporting.observer import Observer
from bp_pipelines.search.pruning import Rung

# A trial fails once a fold's workers have died this often with no checkpoint between. A death before the fold has begun
# counts for less, since it is usually a worker that had died while idle.
_DEATHS, _DEATHS_BEFORE_BEGINNING = 4, 20
_FAILURES = 6  # a sweep stops after this many trials have failed, if none has trained at all
_ENCODINGS_HELD = 4


class SharedFault(Exception):
    """Every trial that was tried has failed."""


@dataclass(frozen=True)
class _Goal:
    trial: int
    rung: Rung | None  # None is its end
    prunes: bool = False  # whether it ends at that rung


@dataclass
class _Active:
    folds: Folds
    goal: _Goal
    wanted: int  # folds
    until: int | None  # the epoch at which a trial without folds pauses
    outstanding: set[int]  # the folds that wait or run
    error: str | None = None


class Dispatcher:
    def __init__(self, job: Job, trials: Trials, executor: Executor, observer: Observer) -> None:
        self._job, self._history, self._trials = job, job.history, trials
        self._executor, self._observer = executor, observer
        self._waiting: list[tuple[tuple[int, ...], _Goal]] = []  # a heap
        self._waiting_tasks = 0
        self._splits: dict[str, int] = {}  # numbered as they come
        self._ready: deque[tuple[int, int]] = deque()  # the folds of active trials that have not been submitted
        self._active: dict[int, _Active] = {}
        self._beside: dict[int, tuple[SideNetworks, Callable[[], None]]] = {}  # by trial, with what is to follow
        self._arrived: deque[int] = deque()
        self._begun: set[tuple[int, int]] = set()  # (trial, fold), as are the deaths' keys
        self._deaths: Counter[tuple[int, int]] = Counter()
        self._failures: list[str] = []
        self._anything_ran = any(job.history.epochs.values()) or any(job.history.paused.values())
        self._shared_split: str | None = None
        self._shared: dict[tuple[Data, str, str], Any] = {}  # encodings of that split; the latest used is last

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self._active or self._beside)

    @property
    def lacks_work(self) -> bool:
        return not self._waiting and not self._ready and self._executor.has_room()

    def want(self, number: int, rung: Rung | None, priority: tuple[int, ...]) -> None:
        """The trial is to be trained to the rung, or with None to its end. The lowest priority goes first."""
        if number in self._history.results or (rung and rung.number in self._history.paused[number]):
            self._arrived.append(number)
            return
        # Trials on one split go together, since only one split's data is held at a time.
        split = self._splits.setdefault(self._trials.split(number), len(self._splits))
        heapq.heappush(self._waiting, ((*priority, split, number), goal := _Goal(number, rung)))
        self._waiting_tasks += self._tasks_for(goal)

    def prune(self, number: int, rung: Rung) -> None:
        """Ends the trial with its weights at the rung. If its checkpoints lack those, it is first trained again."""
        if number in self._history.results:
            self._arrived.append(number)
        else:
            self._begin(_Goal(number, rung, prunes=True))

    def train_beside(self, number: int, networks: SideNetworks, then: Callable[[], None]) -> None:
        """The trial must not be training anything else. `then` is called once these have all ended."""
        self._beside[number] = networks, then
        self._ready.extend((number, each) for each in range(len(networks.networks)))

    def arrivals(self) -> Iterator[int]:
        """The trials that have come as far as they were asked to, or have ended on the way."""
        while self._arrived:
            yield self._arrived.popleft()

    def fill(self) -> None:
        """Submits what the executor has room for."""
        while (self._ready or self._waiting) and self._executor.has_room():
            if self._ready:
                self._submit(*self._ready.popleft())
            else:
                _, goal = heapq.heappop(self._waiting)
                self._waiting_tasks -= self._tasks_for(goal)
                self._begin(goal)
        self._executor.expect(self._waiting_tasks + len(self._ready))

    def step(self) -> None:
        """Fills the executor, and waits a moment for its reports."""
        self.fill()
        for report in self._executor.reports() if not self._arrived else ():
            if report.trial in self._beside:
                self._handle_side_network(report)
            else:
                self._handle(report)
            if report.done and self._failures and not self._anything_ran:
                self._look_for_a_trial_that_runs()

    def _tasks_for(self, goal: _Goal) -> int:
        """At most: some of its folds may have been trained."""
        folds = self._trials.folds(goal.trial)
        return goal.rung.of(folds) if goal.rung else folds

    def _begin(self, goal: _Goal) -> None:
        number, trial = goal.trial, self._trials[goal.trial]
        if trial.probes:
            probes = length.probes(trial, self._trials.data_of(trial))
            self.train_beside(number, probes, partial(self._take_best_length, goal, trial, probes))
            return
        active = self._active[number] = self._from_checkpoints(goal, trial)
        self._ready.extend((number, fold) for fold in sorted(active.outstanding))
        self._settle(number)

    def _from_checkpoints(self, goal: _Goal, trial: Trial) -> _Active:
        so_far, rung = Folds(self._job, goal.trial, trial), goal.rung
        if so_far.count > 1:
            wanted = rung.of(so_far.count) if rung else so_far.count
            return _Active(so_far, goal, wanted, None, {fold for fold in range(wanted) if not so_far.stopped_by(fold)})
        until, (latest,) = rung.of(so_far.trial.plan.epochs) if rung else None, so_far.latest
        # Only a task's last report names its hosts, and has its validation results.
        is_there = latest and latest.state.progress.epoch == until and latest.hosts
        return _Active(so_far, goal, 1, until, set() if is_there else {0})

    def _look_for_a_trial_that_runs(self) -> None:
        """Neighbours in a grid may share a fault that the rest lack, so the next trials are taken from all over it."""
        if len(self._failures) >= _FAILURES and self._waiting:
            for number in (number for number in self._active if number in self._history.started):
                self._end(number, self._active[number].folds.trial, Status.FAILED, [], "stopped with its sweep")
            raise SharedFault(
                f"the first {_FAILURES} trials all failed, so the sweep was stopped: {self._failures[-1]}"
            )
        places = randomness.permutation(0, "probe", len(self._waiting))
        self._waiting = [(key, self._waiting[place][1]) for (key, _), place in zip(self._waiting, places, strict=True)]

    def _submit(self, number: int, fold: int) -> None:
        seconds = self._job.header.cluster.checkpoint_seconds
        if number in self._beside:
            (networks, _), trial = self._beside[number], self._trials[number]
            task = networks.task(self._job, number, fold)
            data = self._share_data(number, trial, networks.name, networks.dataset)
        else:
            active = self._active[number]
            trial = active.folds.trial
            task = Task(number, fold, trial.plan, active.folds.starting_state(fold), active.until, seconds)
            data = self._share_data(number, trial, "folds", lambda: self._trials.data_of(trial).dataset())
        self._executor.submit(task, data)

    def _share_data(self, number: int, trial: Trial, purpose: str, dataset: Callable[[], Dataset]) -> Any:
        """Data that is dropped here lives on for as long as a task uses it."""
        if self._trials.split(number) != self._shared_split:
            self._shared_split, self._shared = self._trials.split(number), {}
        key = trial.config.data, trial.plan.dtype, f"{purpose}, from given weights" if trial.start else purpose
        handle = self._shared.pop(key, None)
        if len(self._shared) >= _ENCODINGS_HELD:
            del self._shared[next(iter(self._shared))]
        self._shared[key] = self._executor.share(dataset()) if handle is None else handle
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
        is_last_fold = not active.outstanding and active.wanted == active.folds.count
        if report.state and not (is_last_fold and active.folds.stopped_by(report.fold)):  # else its result follows
            active.folds.save(report.fold)
            del self._deaths[task]
        self._settle(number)

    def _record_epochs(self, number: int, so_far: Folds, count: int) -> None:
        """Epochs that are trained a second time, after a fault, are not recorded again."""
        if number not in self._history.started:
            self._job.log(self._trials.started(number, so_far.trial))
        recorded = self._history.epochs[number]
        if fresh := so_far.mean_curve(recorded, count):
            self._job.log(events.EpochsTrained(number, recorded + 1, fresh))

    def _is_tried_again(self, report: Report) -> bool:
        """Every report goes through this. It submits a task once more if its worker was lost."""
        self._anything_ran |= bool(report.curve or report.state)
        task = report.trial, report.fold
        had_begun = task in self._begun
        if report.done:
            self._begun.discard(task)
        else:
            self._begun.add(task)
        if not report.worker_lost:
            return False
        self._deaths[task] += _DEATHS_BEFORE_BEGINNING // _DEATHS if had_begun else 1
        if self._deaths[task] >= _DEATHS_BEFORE_BEGINNING:
            return False
        who = f"trial {report.trial}" if self._job.spec.is_sweep else "the run"
        self._observer.say(f"{report.error}; {who} goes on from its last checkpoint")
        self._submit(*task)
        return True

    def _handle_side_network(self, report: Report) -> None:
        number, (networks, then) = report.trial, self._beside[report.trial]
        if report.curve:
            network = networks.networks[report.fold]
            epoch = report.first_epoch + len(report.curve) - 1
            self._observer.see_side_network(networks.doing, epoch, network.until or network.plan.epochs)
        if report.state:
            del self._deaths[number, report.fold]
        if self._is_tried_again(report):
            return
        networks.add(self._job, report)
        if networks.have_ended:
            del self._beside[number]
            then()

    def _take_best_length(self, goal: _Goal, probed: Trial, probes: SideNetworks) -> None:
        number, trial = goal.trial, length.with_best_length(probed, probes)
        self._job.log(self._trials.started(number, trial))
        if probes.error:
            self._failures.append(probes.error)
            self._end(number, trial, Status.FAILED, [], probes.error)
            self._arrived.append(number)
        else:
            self._begin(goal)

    def _settle(self, number: int) -> None:
        """Ends or pauses the trial. All its folds are waited for, even after one diverges, so timing plays no part."""
        if self._active[number].outstanding:
            return
        active = self._active.pop(number)
        trial, done, rung = active.folds.trial, active.folds.first(active.wanted), active.goal.rung
        self._record_epochs(number, active.folds, active.folds.count)
        if active.error:
            self._failures.append(active.error)
            self._end(number, trial, Status.FAILED, [], active.error)
        elif diverged := [each for each in done if each.state.progress.stopped_by == "diverged"]:
            message = divergence_message(trial.plan, diverged[0].state.progress.epoch)
            self._end(number, trial, Status.DIVERGED, diverged[:1], message)
        elif not rung or all(map(active.folds.stopped_by, range(active.folds.count))):
            self._end(number, trial, Status.FINISHED, done)
        elif active.goal.prunes:
            self._record_epochs(number, active.folds, active.wanted)
            self._end(number, trial, Status.PRUNED, done)
        else:
            staging.pause_trial(self._job, number, trial, self._trials.data_of(trial), rung.number, done)
        self._arrived.append(number)

    def _end(self, number: int, trial: Trial, status: Status, done: list[Checkpoint], error: str | None = None) -> None:
        staging.end_trial(self._job, self._trials, number, trial, status, done, error)
        self._observer.see_result(self._history.results[number])
