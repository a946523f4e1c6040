"""Which trials a job runs, how far each goes, and how they rank.

It is a function of the job's spec and its trials' scores, never of their timing. So a resumed job simply runs it again
from the top, and finds in the journal whatever was already proposed or trained.
"""

import hashlib
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bp_pipelines.cluster.demand import Demand
from bp_pipelines.jobs.job import Job
from bp_pipelines.jobs.planning import Planner, Trial
from bp_pipelines.jobs.results import Place, Ranking
from bp_pipelines.jobs.runner import Rung, Runner
from bp_pipelines.search import proposals, scoring
from bp_pipelines.search.space import Point

_TRIES = 50  # proposals in a row that may be old before a small space counts as exhausted


@dataclass(slots=True)
class Setting:
    """A point, and the trials that repeat it on successive seeds."""

    point: Point
    trials: range
    league: str  # settings are compared only with those that are validated on the same rows
    metric: str
    rungs_passed: float = math.inf


class Program:
    def __init__(self, job: Job, planner: Planner) -> None:
        """Validates the whole space."""
        self._job, self._space, self._sweep, self._planner = job, job.spec.space, job.spec.sweep, planner
        self._seen: set[bytes] = set()
        self._settings: list[Setting] = []
        self._grid: list[Point] = []
        is_grid, demand, scales = self._sweep.method == "grid", Demand(), defaultdict(set)
        names: dict[str, None] = {}
        for point in itertools.chain(
            [{}] * self._space.is_default, self._space.grid() if is_grid else self._space.corners()
        ):
            trial = self._trial(point)
            demand = demand.including(trial.plan, trial.data.count("train"))
            scoring.metric_for(trial, self._sweep.metric, losses_compare=True)
            scales[trial.data.league].add(scoring.loss_scale(trial))
            names[trial.data.name] = None
            if is_grid and self._is_new(trial):
                self._grid.append(point)
        self._seen.clear()
        self._losses_compare = all(len(each) == 1 for each in scales.values())
        self._count = len(self._grid) if is_grid else int(self._sweep.trials)
        self._wave = min(self._count, self._sweep.wave) if self._sweep.method == "tpe" else self._count
        self.trials = self._count * self._sweep.repeats
        self.demand = replace(demand, trials=self._wave * self._sweep.repeats)
        self.name = f"{', '.join(names)}: {self._sweep.method} of {self.trials}"
        shares = self._sweep.rungs if self._sweep.halving else ()
        self._rungs = [Rung(number, share) for number, share in enumerate(shares)]
        stretches = enumerate(itertools.pairwise([0, *shares, 1]))
        self.work = self.trials * sum((stop - start) / self._sweep.eta**passed for passed, (start, stop) in stretches)

    def metric_of(self, trial: Trial) -> str:
        return scoring.metric_for(trial, self._sweep.metric, self._losses_compare)

    def run(self, runner: Runner) -> list[Ranking]:
        if stop_at := self._job.spec.stop_at:  # a pruned trial is reproduced as far as it went
            self._enter({}, runner)
            runner.advance([0], rung := Rung(0, stop_at / runner.trial(0).plan.epochs))
            runner.prune([0], rung)
            return []
        for wave in itertools.count():
            alive = [self._enter(point, runner) for point in self._points(wave)]
            if not alive:
                break
            for rung in self._rungs:
                runner.advance((number for setting in alive for number in setting.trials), rung)
                alive = self._halve(alive, rung, runner)
            runner.advance(number for setting in alive for number in setting.trials)
        return self._rankings()

    def _trial(self, point: Point) -> Trial:
        return self._planner.trial(self._space.config(point))

    def _is_new(self, trial: Trial) -> bool:
        """Points that come to the same config are one setting."""
        digest = hashlib.sha256(trial.config.model_dump_json().encode()).digest()
        return digest not in self._seen and not self._seen.add(digest)  # type: ignore[func-returns-value]

    def _enter(self, point: Point, runner: Runner) -> Setting:
        trial, first, repeats = self._trial(point), len(runner.points), self._sweep.repeats
        self._is_new(trial)
        runner.points += (
            [point | {"seed": trial.config.seed + repeat} for repeat in range(repeats)] if repeats > 1 else [point]
        )
        self._settings.append(Setting(point, range(first, first + repeats), trial.data.league, self.metric_of(trial)))
        return self._settings[-1]

    def _points(self, wave: int) -> list[Point]:
        wanted = min(self._wave, self._count - len(self._settings))
        if self._sweep.method == "grid" or not wanted:
            return self._grid[:wanted]
        if wave not in self._job.waves:
            replayed = self._job.spec.waves
            points = list(itertools.islice(self._fresh(wave), wanted)) if replayed is None else replayed[wave]
            self._job.log(None, wave=wave, points=points)
        return self._job.waves[wave]

    def _fresh(self, wave: int) -> Iterator[Point]:
        axes, seed = self._space.axes, self._sweep.seed
        streams = [proposals.sobol(axes, seed, wave)]
        if wave:  # where TPE only repeats itself, the quasi-random sequence fills the wave
            history = [(each.trials.start, each.point) for each in sorted(self._settings, key=self._standing)]
            streams.insert(0, proposals.tpe(axes, seed, wave, history))
        elif self._space.is_default:
            streams.insert(0, iter([{}]))
        for stream in streams:
            stale = 0
            while stale < _TRIES and (point := next(stream, None)) is not None:
                stale = 0 if self._is_new(self._trial(point)) else stale + 1
                if not stale:
                    yield point

    def _scores(self, setting: Setting, rung: Rung | None = None) -> list[float]:
        """Each repeat's; none if any diverged or failed. A trial that has stopped competes with its best."""
        scores = []
        for record in map(self._job.records.__getitem__, setting.trials):
            kept = record.paused.get(rung.number) if rung else None
            scores.append((kept or (record.result.metrics if record.result else {})).get(setting.metric))
        return [] if None in scores else [score for score in scores if score is not None]

    def _cost(self, setting: Setting, rung: Rung | None = None) -> tuple[float, int]:
        scores = self._scores(setting, rung)
        return scoring.cost(setting.metric, statistics.fmean(scores)) if scores else math.inf, setting.trials.start

    def _standing(self, setting: Setting) -> tuple[bool, float, float, int]:
        return not self._scores(setting), -setting.rungs_passed, *self._cost(setting)

    def _halve(self, alive: list[Setting], rung: Rung, runner: Runner) -> list[Setting]:
        survivors = []
        for league in _leagues(alive):
            league.sort(key=lambda setting: self._cost(setting, rung))
            survivors += [each for each in league[: -(-len(league) // self._sweep.eta)] if self._scores(each, rung)]
        kept = {setting.trials.start for setting in survivors}
        for setting in (each for each in alive if each.trials.start not in kept):
            if paused := [number for number in setting.trials if rung.number in self._job.records[number].paused]:
                setting.rungs_passed = rung.number
                runner.prune(paused, rung)
        return [setting for setting in alive if setting.trials.start in kept]

    def _rankings(self) -> list[Ranking]:
        rankings = []
        for league in _leagues(self._settings):
            places = [
                Place(
                    each.trials.start,
                    statistics.fmean(scores),
                    statistics.stdev(scores) if len(scores) > 1 else None,
                    each.rungs_passed < math.inf,
                )
                for each in sorted(league, key=self._standing)
                if (scores := self._scores(each))
            ]
            rankings.append(Ranking(league[0].metric, places))
        return rankings


def _leagues(settings: list[Setting]) -> list[list[Setting]]:
    leagues = defaultdict(list)
    for setting in settings:
        leagues[setting.league].append(setting)
    return list(leagues.values())
