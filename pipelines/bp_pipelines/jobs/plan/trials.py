"""A job's trials, by number. A long sweep holds little for each."""

from dataclasses import dataclass

from bp_pipelines.config.schema import PATH_KEYS
from bp_pipelines.config.space import Point
from bp_pipelines.data.decisions import key_of
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.jobs.plan import naming
from bp_pipelines.jobs.plan.planner import Trial
from bp_pipelines.jobs.plan.points import Points
from bp_pipelines.jobs.plan.survey import config_key, metric_of
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.search.ranking import Setting
from bp_pipelines.search.scoring import Likeness
from bp_pipelines.storage import Json


@dataclass(frozen=True, slots=True)
class _Listed:
    point: Point  # with its own seed, if its setting is repeated
    setting: Setting
    split: str
    folds: int
    key: bytes  # the same for settings whose configs are


class Trials:
    def __init__(self, job: Job, points: Points, likeness: Likeness) -> None:
        self._job, self.points, self.planner, self._likeness = job, points, points.planner, likeness
        self._listed: list[_Listed] = []
        self._has_references = job.spec.space.has_references

    def add(self, point: Point) -> Setting:
        """Gives the next numbers to the point's trials."""
        first, sweep, space = len(self._listed), self._job.spec.sweep, self._job.spec.space
        trial = self._plan(first, point | space.first_seed)
        metric = metric_of(trial, sweep.metric, self._likeness)
        setting = Setting(point, range(first, first + sweep.repeats), metric, trial.data.validation_set)
        # A probe may have changed a started trial's epochs, and a resumed job must come to the same key.
        key = config_key(trial) if trial.data.is_validated else self.key_of(point)
        for number, seed in enumerate(space.repeats(trial.config.seed, sweep.repeats), first):
            data = (self._plan(number, point | seed) if self._has_references else trial).data  # as in data.seed=${seed}
            self._listed.append(_Listed(point | seed, setting, key_of("split", data.config), data.folds, key))
        return setting

    def __getitem__(self, number: int) -> Trial:
        return self._plan(number, self.point(number))

    def point(self, number: int) -> Point:
        return self._listed[number].point

    def split(self, number: int) -> str:
        """The same for trials that train on the same rows."""
        return self._listed[number].split

    def folds(self, number: int) -> int:
        return self._listed[number].folds

    def key(self, setting: Setting) -> bytes:
        return self._listed[setting.trials.start].key

    def key_of(self, point: Point) -> bytes:
        return config_key(self.points.trial(point | self._job.spec.space.first_seed))

    def work_of(self, point: Point) -> int:
        """A network's parameters times its updates."""
        trial = self.points.trial(point | self._job.spec.space.first_seed)
        return trial.plan.network.size * int(trial.config.train.updates)

    def values_of(self, setting: Setting) -> Json:
        return self.varied(setting.trials.start, self[setting.trials.start])

    def data_of(self, trial: Trial) -> Prepared:
        return self.planner.data_of(trial)

    def varied(self, number: int, trial: Trial) -> Json:
        """The values that the trial really has for the swept keys. A setting without effect shows its default."""
        spec, point, actual = self._job.spec, self.point(number), trial.params
        as_typed = {key: value for key, value in point.items() if key not in actual or key in PATH_KEYS}
        return {key: as_typed[key] if key in as_typed else actual[key] for key in spec.varied_keys}

    def auto_keys(self, number: int) -> list[str]:
        return self.points.asked(self.point(number)).auto_keys()

    def started(self, number: int, trial: Trial) -> events.TrialStarted:
        spec, setting, optimizer = self._job.spec, self._listed[number].setting, trial.plan.optimizer
        task = naming.task_name(trial.data, spec.space.folder)
        return events.TrialStarted(
            trial=number,
            config=trial.config,
            formulas=list(trial.formulas.values()),
            title="" if spec.is_sweep else f"{task}: {trial.plan.network} {optimizer.name} lr={optimizer.lr:g}",
            data_sha256={role: digest for role, (_, digest) in trial.data.files.items()},
            metric=setting.metric,
            validation_set=setting.validation_set,
            reading=key_of("reading", trial.config.data),
            command=naming.command(spec, self.point(number)),
            varied=self.varied(number, trial),
            scored_rows=trial.data.scored_rows,
            decisions=trial.data.decisions,
        )

    def _plan(self, number: int, point: Point) -> Trial:
        """A trial that was settled before, in this job or in the one that it replays, keeps that config."""
        started = self._job.history.started.get(number) or self._job.past.started.get(number)
        return self.planner.trial(started.config, started.formulas) if started else self.points.trial(point)
