"""Takes a job's settings through their rungs: it asks `search` what to do next, and has the dispatcher do it.

Each decision depends on the job's spec and its trials' scores, never on their timing. So a resumed job simply starts
again from the top, and finds in its history whatever was already proposed or trained. The one exception is a time
budget. Where that ran out is recorded as a cut, which is then replayed like a proposal.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

from bp_pipelines.config.space import Point
from bp_pipelines.jobs.plan.survey import Survey
from bp_pipelines.jobs.plan.trials import Trials
from bp_pipelines.jobs.schedule import blending
from bp_pipelines.jobs.schedule.budget import Budget
from bp_pipelines.jobs.schedule.dispatcher import Dispatcher
from bp_pipelines.jobs.schedule.waves import Waves
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import Cut, Ranking, Status
from bp_pipelines.search import ranking
from bp_pipelines.search.pruning import Bracket, Race, Rung, Verdict
from bp_pipelines.search.ranking import Setting, Standing


@dataclass
class _Open:
    """A setting that has not ended."""

    setting: Setting
    wave: int
    bracket: Bracket | Race | None = None  # in which it competes. None if it is never to be pruned, or has been
    rung: int = 0  # the one that it is on its way to; after the last rung comes its end
    awaited: set[int] = field(default_factory=set)  # its trials that are not there yet
    is_told: bool = False  # whether the proposer has its score
    is_glimpsed: bool = False  # or that of its first rung


class Scheduler:
    def __init__(
        self, job: Job, trials: Trials, surveyed: Survey, dispatcher: Dispatcher, budget: Budget | None
    ) -> None:
        self._job, self._spec, self._history, self._budget = job, job.spec, job.history, budget
        self._trials, self._dispatcher, self._waves = trials, dispatcher, Waves(job, trials, surveyed.grid)
        data = surveyed.example.data
        shares = job.spec.rungs(data.folds, data.rows["train"], rolls=bool(data.config.time_column))
        self._rungs, self._has_model = [Rung(*each) for each in enumerate(shares)], False
        self._open: dict[int, _Open] = {}  # by each of its trials
        self._settings: list[Setting] = []
        self._races: dict[Race, list[Setting]] = {}  # that are yet to be judged, with the settings to be judged beside
        self._wave_starts: list[int] = []  # how many settings came before each
        self._pruned_at: dict[int, int] = {}  # the rung, by each setting's first trial
        # The rungs that each cancelled trial is trained to.
        self._limits = {trial: rungs for cut in self._waves.cuts.values() for trial, rungs in cut.rungs_reached.items()}
        if job.header.extends and job.past.conclusion:  # then the verdicts of the past stand, and are not made again
            places = (place for ranking in job.past.conclusion.rankings for place in ranking.places)
            self._pruned_at = {place.trial: place.rung or 0 for place in places if place.pruned}
            self._limits |= {trial: 0 for cut in job.past.cuts.values() for trial in cut.rungs_reached}

    def run(self) -> list[Ranking]:
        if not self._spec.is_sweep and (past := self._job.past.results.get(0)) and past.status == Status.PRUNED:
            self._repeat_pruned_trial(len(past.folds) or past.epochs)
            return []
        cuts = list(self._waves.cuts.values())
        while self._decide():
            if self._is_out_of_time():
                cuts.append(self._cut())
                break
            self._dispatcher.step()
        for cut in cuts:
            self._cancel(cut)
        cancelled = {number for cut in cuts for number in cut.rungs_reached}
        return ranking.rank(self._standing(each) for each in self._settings if cancelled.isdisjoint(each.trials))

    def _repeat_pruned_trial(self, extent: int) -> None:
        """`extent` is its folds, or without those its epochs."""
        self._trials.add({})
        trial = self._trials[0]
        self._dispatcher.prune(0, Rung(0, extent / (trial.data.folds if trial.data.folds > 1 else trial.plan.epochs)))
        while self._dispatcher.is_busy:
            self._dispatcher.step()

    def _decide(self) -> bool:
        """Makes every decision that the scores so far allow. Returns whether there is anything to train."""
        while True:
            for number in self._dispatcher.arrivals():
                self._arrive(number)
                self._judge_races()
            # What a time budget will cancel is better never proposed.
            may_propose = not self._spec.sweep.minutes or self._dispatcher.lacks_work
            if not (points := self._waves.take(may_propose)):
                return self._dispatcher.is_busy
            self._open_wave(self._waves.count - 1, points)
            if self._waves.count == len(self._history.waves):  # proposing takes a while, and workers need not wait
                self._dispatcher.fill()

    def _open_wave(self, wave: int, points: list[Point]) -> None:
        opened = [_Open(self._trials.add(point), wave) for point in points]
        is_settled = self._job.header.extends and wave in self._job.past.waves
        competing = [each for each in opened if not is_settled and self._may_be_pruned(each.setting)]
        sizes = Counter(self._rows_at_rungs(each.setting) for each in competing)
        kind = Race if self._spec.races else Bracket
        brackets = {rows: kind(size, self._spec.sweep.eta) for rows, size in sizes.items()}
        for each in competing:
            each.bracket = brackets[self._rows_at_rungs(each.setting)]
        self._wave_starts.append(len(self._settings))
        seen = self._settings[: self._wave_starts[wave - self._spec.lag.waves(wave, self._spec.sweep.wave)]]
        beside = [*seen, *(each.setting for each in opened if not each.bracket)]
        self._races |= {race: beside for race in brackets.values() if isinstance(race, Race)}
        for each in opened:
            setting = each.setting
            self._settings.append(setting)
            self._open |= dict.fromkeys(setting.trials, each)
            if self._limits.keys().isdisjoint(setting.trials):
                self._waves.proposer.add(setting, self._trials.key(setting))
            if self._trials.folds(setting.trials.start) == 1:
                self._waves.proposer.glimpse(Standing(setting, []))
            if (rung := self._pruned_at.get(setting.trials.start)) is not None:
                self._prune(each, rung)
            else:
                self._send(each, 0 if each.bracket else len(self._rungs))

    def _may_be_pruned(self, setting: Setting) -> bool:
        """With `auto`, trials without folds are not, and nor is the default space's portfolio, except in a race."""
        first, spec = setting.trials.start, self._spec
        if not self._rungs or (first == 0 and spec.spares_first_setting):
            return False
        if spec.sweep.halving == "auto":
            return self._trials.folds(first) > 1 and (spec.races or setting.point not in spec.space.first_points)
        return True

    def _rows_at_rungs(self, setting: Setting) -> str:
        """The same for settings that can be compared there. With folds, those are the rows of the first folds alone."""
        first = setting.trials.start
        return self._trials.split(first) if self._trials.folds(first) > 1 else setting.validation_set

    def _send(self, each: _Open, rung: int) -> None:
        each.rung, each.awaited = rung, set(each.setting.trials)
        goal = self._rungs[rung] if rung < len(self._rungs) else None
        # Those with most rungs ahead go first, so that a job does not end with a few of them and idle workers.
        # With a time budget it is better to finish some.
        passed = rung if each.bracket else 0
        priority = (each.wave, passed) if self._spec.sweep.minutes else (passed, each.wave)
        for number in each.setting.trials:
            if rung < self._limits.get(number, math.inf):
                self._dispatcher.want(number, goal, priority)

    def _prune(self, each: _Open, rung: int) -> None:
        each.bracket, each.awaited = None, set(each.setting.trials)
        for number in each.setting.trials:
            if number not in self._limits:
                self._dispatcher.prune(number, self._rungs[rung])

    def _arrive(self, number: int) -> None:
        each = self._open[number]
        each.awaited.remove(number)
        if each.awaited:
            return
        setting = each.setting
        results = [self._history.results.get(number) for number in setting.trials]
        self._has_model |= all(result and result.status == Status.FINISHED for result in results)
        if each.bracket and each.rung < len(self._rungs):
            standing = self._standing(setting, each.rung)
            if each.rung == 0 and self._trials.folds(number) > 1:
                each.is_glimpsed = True
                self._waves.proposer.glimpse(standing)
                if self._spec.lag.to_first_rung:
                    self._tell_proposer(each, standing)
            for verdict in each.bracket.arrive(each.rung, standing):
                self._obey(verdict)
            return
        for number in setting.trials:
            del self._open[number]
        if self._budget:
            self._budget.note_trials_ended(len(setting.trials))
        if not each.is_glimpsed and self._trials.folds(setting.trials.start) > 1:
            self._waves.proposer.glimpse(self._standing(setting), is_whole=True)
        self._tell_proposer(each, self._standing(setting))

    def _judge_races(self) -> None:
        """Each also waits for the settings beside it, of which the best finished ones may be picked too."""
        for race in [race for race in self._races if race.is_complete]:
            beside = [each for each in self._races[race] if self._limits.keys().isdisjoint(each.trials)]
            if any(each.trials.start in self._open for each in beside):
                continue
            del self._races[race]
            if race.runners:
                best = ranking.best_first(map(self._standing, beside))[: self._spec.defaults.ensemble_trials]
                settings = [each.setting for each in (*best, *race.runners) if each.scores and each.pruned_at is None]
                for verdict in race.verdicts(blending.picks_at(self._rungs[0], self._job, self._trials, settings)):
                    self._obey(verdict)

    def _tell_proposer(self, each: _Open, standing: Standing) -> None:
        if not each.is_told:
            each.is_told = True
            self._waves.proposer.score(standing)

    def _obey(self, verdict: Verdict) -> None:
        trials = verdict.setting.trials
        if verdict.goes_on:
            self._send(self._open[trials.start], verdict.rung + 1)
            return
        if any(verdict.rung in self._history.paused[number] for number in trials):
            self._pruned_at[trials.start] = verdict.rung
        self._prune(self._open[trials.start], verdict.rung)

    def _standing(self, setting: Setting, rung: int | None = None) -> Standing:
        each_repeat = [self._history.scores(number, rung) for number in setting.trials]
        all_have_one = all(setting.metric in scores for scores in each_repeat)
        scores = [scores[setting.metric] for scores in each_repeat] if all_have_one else []
        return Standing(setting, scores, self._pruned_at.get(setting.trials.start))

    def _is_out_of_time(self) -> bool:
        """Never before there is a model to end with, nor while an earlier cut is being replayed."""
        is_replay = self._waves.count - 1 in self._waves.cuts
        return self._budget is not None and not is_replay and self._budget.seconds_left() <= 0 and self._has_model

    def _cut(self) -> Cut:
        """Tasks may still be running, so the executor must not be used again."""
        cancelled = sorted(self._open.keys() - self._history.results.keys() - self._limits.keys())
        return Cut(self._waves.count - 1, {number: len(self._history.paused[number]) for number in cancelled})

    def _cancel(self, cut: Cut) -> None:
        if cut.wave not in self._history.cuts:
            self._job.log(events.TimeRanOut(cut))
        for number in cut.rungs_reached:
            if number in self._history.started and number not in self._history.cancelled:
                self._job.log(events.TrialCancelled(number))
