"""Takes a job through its waves and rungs: it asks `search` what to do next, and has the dispatcher do it.

Each decision depends on the job's spec and its trials' scores, never on their timing. So a resumed job simply starts
again from the top, and finds in its history whatever was already proposed or trained. The one exception is a time
budget. Where that ran out is recorded as a cut, which is then replayed like a proposal.
"""

import itertools
import math
import time
from dataclasses import replace

from bp_pipelines.cluster.executor import Executor
from bp_pipelines.config.space import Point
from bp_pipelines.jobs.dispatcher import Dispatcher, OutOfTime
from bp_pipelines.jobs.observer import Observer
from bp_pipelines.jobs.planning import Planner
from bp_pipelines.jobs.survey import Survey, config_key
from bp_pipelines.jobs.trials import Trials
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import Cut, Ranking, Status
from bp_pipelines.search import proposals, pruning, ranking
from bp_pipelines.search.pruning import Rung
from bp_pipelines.search.ranking import Setting, Standing

# What is kept back from a time budget for the ensemble, the test scores and MLflow.
_CLOSING_SECONDS, _CLOSING_SHARE = 6.0, 0.03


def _trials_of(settings: list[Setting]) -> list[int]:
    return [number for setting in settings for number in setting.trials]


class Scheduler:
    def __init__(self, job: Job, planner: Planner, survey: Survey, executor: Executor, observer: Observer) -> None:
        self._job, self._spec, self._history, self._planner, self._survey = job, job.spec, job.history, planner, survey
        self.trials = Trials(job, planner, survey.likeness)
        self._dispatcher = Dispatcher(job, self.trials, executor, observer)
        self._settings: list[Setting] = []  # without those that were cancelled
        self._pruned_at = dict(job.spec.earlier.pruned_at)  # the rung, by each setting's first trial

    def run(self) -> list[Ranking]:
        if self._spec.original and self._spec.original.pruned_at:
            self._repeat_pruned_trial(self._spec.original.pruned_at)
            return []
        for wave in itertools.count():
            if not (settings := [self.trials.add(point) for point in self._points(wave)]):
                break
            self._settings += settings
            if wave >= self._spec.earlier.waves:
                self._train_wave(wave, settings)
            else:
                self._restore_wave(settings)
            if cut := self._history.cuts.get(wave):
                self._cancel(set(cut.cancelled))
        return ranking.rank(map(self._standing, self._settings))

    def _repeat_pruned_trial(self, extent: int) -> None:
        self.trials.add({})
        trial = self.trials[0]
        rung = Rung(0, extent / (trial.data.folds if trial.data.folds > 1 else trial.plan.epochs))
        self._dispatcher.advance({0: rung})
        self._dispatcher.prune([0], rung)

    def _points(self, wave: int) -> list[Point]:
        if self._spec.sweep.method == "grid":
            return [] if wave else self._survey.grid
        if wave not in self._history.waves:
            if original := self._spec.original:
                points = original.waves[wave] if wave < len(original.waves) else []
            else:
                points = [] if wave - 1 in self._history.cuts and wave > self._spec.earlier.waves else self._propose()
            if not points:
                return []
            self._dispatcher.record(events.WaveProposed(wave, points))
        return self._history.waves[wave]

    def _propose(self) -> list[Point]:
        space = self._spec.space

        def key_of(point: Point) -> bytes:
            return config_key(self._planner.trial(space.config(point)))

        def values_of(setting: Setting) -> Point:
            return self.trials.varied(setting.trials.start, self.trials[setting.trials.start])

        standings, tried = list(map(self._standing, self._settings)), set(map(self.trials.key, self._settings))
        return proposals.next_wave(space, self._spec.sweep, standings, values_of, key_of, tried)

    def _train_wave(self, wave: int, settings: list[Setting]) -> None:
        replayed = {cut.wave: cut for cut in self._spec.original.cuts} if self._spec.original else self._history.cuts
        cut = replayed.get(wave)
        competing = [setting for setting in settings if self._may_be_pruned(setting)]
        spared = dict.fromkeys(_trials_of([setting for setting in settings if not self._may_be_pruned(setting)]))
        for stage, rung in enumerate([*pruning.rungs(self._spec.sweep), None]):
            goals = spared | dict.fromkeys(_trials_of(competing), rung)
            if cut and cut.stage == stage:
                self._dispatcher.advance({number: goals[number] for number in sorted(goals.keys() - cut.cancelled)})
                break
            try:
                self._dispatcher.advance(goals, None if cut else self._is_out_of_time)
            except OutOfTime:
                cut = Cut(wave, stage, sorted(goals.keys() - self._history.results().keys()))
                break
            competing = self._halve(competing, rung) if rung else []
        if cut and wave not in self._history.cuts:
            self._dispatcher.record(events.TimeRanOut(cut))

    def _restore_wave(self, settings: list[Setting]) -> None:
        """A wave from before the search was extended. It trains nothing unless some of its records were lost."""
        cancelled = set(self._spec.earlier.cancelled)
        for rung in [*pruning.rungs(self._spec.sweep), None]:
            ended_here = [each for each in settings if self._pruned_at.get(each.trials.start) == (rung and rung.number)]
            numbers = [number for number in _trials_of(ended_here) if number not in cancelled]
            self._dispatcher.advance(dict.fromkeys(numbers, rung))
            if rung:
                self._dispatcher.prune(numbers, rung)
        self._cancel(cancelled)

    def _may_be_pruned(self, setting: Setting) -> bool:
        """With `auto`, the default space's portfolio is not, and nor are trials without folds."""
        first = setting.trials.start
        if first == 0 and self._spec.spares_first_setting:
            return False
        if self._spec.sweep.halving == "auto":
            return setting.point not in self._spec.space.first_points and self.trials.folds(first) > 1
        return True

    def _seconds_left(self) -> float:
        budget = 60 * (self._spec.sweep.minutes or math.inf) * (1 - _CLOSING_SHARE) - _CLOSING_SECONDS
        return budget - (time.monotonic() - self._job.opened)

    def _is_out_of_time(self) -> bool:
        """Never before there is a model to end with."""
        if self._spec.sweep.minutes is None or self._spec.original or self._seconds_left() > 0:
            return False
        finished = {number for number, result in self._history.results().items() if result.status == Status.FINISHED}
        return any(finished.issuperset(setting.trials) for setting in self._settings)

    def _cancel(self, numbers: set[int]) -> None:
        self._settings = [setting for setting in self._settings if numbers.isdisjoint(setting.trials)]
        for number in sorted(numbers & self._history.trials.keys()):
            if not self._history.trials[number].is_cancelled:
                self._dispatcher.record(events.TrialCancelled(number, self.trials.varied(number, self.trials[number])))

    def _standing(self, setting: Setting, rung: Rung | None = None) -> Standing:
        at, first = rung.number if rung else None, setting.trials.start
        each_repeat = [self._history.trials[number].scores(at) for number in setting.trials]
        all_have_one = all(setting.metric in scores for scores in each_repeat)
        scores = [scores[setting.metric] for scores in each_repeat] if all_have_one else []
        if rung and self.trials.folds(first) > 1:  # so far it is scored on its first folds alone
            setting = replace(setting, validation_set=self.trials.split(first))
        return Standing(setting, scores, self._pruned_at.get(first))

    def _halve(self, alive: list[Setting], rung: Rung) -> list[Setting]:
        survivors = pruning.survivors((self._standing(setting, rung) for setting in alive), self._spec.sweep.eta)
        goes_on = {setting.trials.start for setting in survivors}
        for setting in alive:
            paused = [number for number in setting.trials if rung.number in self._history.trials[number].paused]
            if paused and setting.trials.start not in goes_on:
                self._pruned_at[setting.trials.start] = rung.number
                self._dispatcher.prune(paused, rung)
        return [setting for setting in alive if setting.trials.start in goes_on]
