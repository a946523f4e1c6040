"""Takes a job through its waves and rungs: it asks `search` what to do next, and has the dispatcher do it.

Each decision depends on the job's spec and its trials' scores, never on their timing. So a resumed job simply starts
again from the top, and finds in its history whatever was already proposed or trained.
"""

import itertools

from bp_pipelines.cluster.executor import Executor
from bp_pipelines.config.space import Point
from bp_pipelines.jobs.dispatcher import Dispatcher
from bp_pipelines.jobs.observer import Observer
from bp_pipelines.jobs.planning import Planner
from bp_pipelines.jobs.survey import Survey, config_key
from bp_pipelines.jobs.trials import Trials
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import Ranking
from bp_pipelines.search import proposals, pruning, ranking
from bp_pipelines.search.pruning import Rung
from bp_pipelines.search.ranking import Setting, Standing


def _trials_of(settings: list[Setting]) -> list[int]:
    return [number for setting in settings for number in setting.trials]


class Scheduler:
    def __init__(self, job: Job, planner: Planner, survey: Survey, executor: Executor, observer: Observer) -> None:
        self._job, self._planner, self._survey = job, planner, survey
        self.trials = Trials(job, planner, survey.losses_compare)
        self._dispatcher = Dispatcher(job, self.trials, executor, observer)
        self._settings: list[Setting] = []
        self._pruned_at: dict[int, int] = {}  # the rung, by each setting's first trial

    def run(self) -> list[Ranking]:
        spec = self._job.spec
        if spec.original and spec.original.pruned_at:
            self._repeat_pruned_trial(spec.original.pruned_at)
            return []
        for wave in itertools.count():
            alive = [self.trials.add(point) for point in self._points(wave)]
            if not alive:
                break
            self._settings += alive
            for rung in pruning.rungs(spec.sweep):
                self._dispatcher.advance(_trials_of(alive), rung)
                alive = self._halve(alive, rung)
            self._dispatcher.advance(_trials_of(alive))
        return ranking.rank(map(self._standing, self._settings))

    def _repeat_pruned_trial(self, epoch: int) -> None:
        self.trials.add({})
        rung = Rung(0, epoch / self.trials[0].plan.epochs)
        self._dispatcher.advance([0], rung)
        self._dispatcher.prune([0], rung)

    def _points(self, wave: int) -> list[Point]:
        spec, history = self._job.spec, self._job.history
        wanted = min(self._survey.wave, self._survey.settings - len(self._settings))
        if spec.sweep.method == "grid" or not wanted:
            return self._survey.grid[:wanted]
        if wave not in history.waves:
            is_replayed = spec.original is not None and wave < len(spec.original.waves)
            points = spec.original.waves[wave] if spec.original and is_replayed else self._propose(wave, wanted)
            self._dispatcher.record(events.WaveProposed(wave, points))
        return history.waves[wave]

    def _propose(self, wave: int, wanted: int) -> list[Point]:
        space, seed = self._job.spec.space, self._job.spec.sweep.seed

        def key_of(point: Point) -> bytes:
            return config_key(self._planner.trial(space.config(point)))

        standings = map(self._standing, self._settings)
        return list(itertools.islice(proposals.propose(space, seed, wave, standings, key_of, self.trials.keys), wanted))

    def _standing(self, setting: Setting, rung: Rung | None = None) -> Standing:
        at = rung.number if rung else None
        each_repeat = [self._job.history.trials[number].scores(at) for number in setting.trials]
        all_have_one = all(setting.metric in scores for scores in each_repeat)
        scores = [scores[setting.metric] for scores in each_repeat] if all_have_one else []
        return Standing(setting, scores, self._pruned_at.get(setting.trials.start))

    def _halve(self, alive: list[Setting], rung: Rung) -> list[Setting]:
        survivors = pruning.survivors((self._standing(setting, rung) for setting in alive), self._job.spec.sweep.eta)
        goes_on = {setting.trials.start for setting in survivors}
        for setting in alive:
            paused = [number for number in setting.trials if rung.number in self._job.history.trials[number].paused]
            if paused and setting.trials.start not in goes_on:
                self._pruned_at[setting.trials.start] = rung.number
                self._dispatcher.prune(paused, rung)
        return survivors
