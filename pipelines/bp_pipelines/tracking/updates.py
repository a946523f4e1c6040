"""What MLflow makes of each event. A sweep is a parent run with a child for each trial, and a single run is one run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bp.objectives import Scores
from bp_pipelines.config.overrides import as_text
from bp_pipelines.records import events
from bp_pipelines.records.data_summary import DataSummary
from bp_pipelines.records.history import History
from bp_pipelines.records.results import Status, best_scores, shares_text, trial_name
from bp_pipelines.records.spec import Header
from bp_pipelines.storage import Json
from bp_pipelines.tracking import links
from bp_pipelines.tracking.descriptions import Describer
from bp_pipelines.tracking.own_texts import DESCRIPTION, NAME, given_name
from bp_pipelines.tracking.receipts import Receipts

MLFLOW_STATUS = {
    Status.RUNNING: "RUNNING",
    Status.INTERRUPTED: "KILLED",
    Status.FINISHED: "FINISHED",
    Status.PRUNED: "FINISHED",
    Status.DIVERGED: "FAILED",
    Status.FAILED: "FAILED",
    Status.CANCELLED: "FINISHED",
}
_LONGEST_NAME, _LONGEST_PARAM, _LONGEST_TAG = 240, 500, 5000
_MOST_RANKED = 200  # each costs a call once the sweep has ended, when the user is waiting
_OF_TRAINING = events.TrialStarted | events.EpochsTrained | events.TrialEnded
_OF_THE_WHOLE_SWEEP = events.JobStarted | events.DataDescribed | events.EnsembleChosen | events.WinnerScored


@dataclass(frozen=True)
class ShownModel:
    trial: int  # whose model it is, or for an ensemble the first of its trials
    is_ensemble: bool = False
    ending: str = ""  # of its name
    step: int = 0


@dataclass(frozen=True)
class Update:
    trial: int | None  # None is a sweep's parent run
    creates: bool = False
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    points: dict[int, Scores] = field(default_factory=dict)  # by step
    files_of: events.Event | None = None  # those that were staged for this event go to the run
    data: DataSummary | None = None
    model: ShownModel | None = None
    model_scores: Scores = field(default_factory=dict)  # those of its points that also belong to its own model
    ends_as: Status | None = None
    view: Json | None = None  # of a sweep's trials


def _as_params(values: Json) -> dict[str, str]:
    return {key: as_text(value) for key, value in values.items()}


def _params(settled: Json, varied: Json) -> dict[str, str]:
    """A settled config has nothing of a swept group or helper key."""
    return _as_params({key: value for key, value in varied.items() if re.fullmatch(r"[\w./-]+", key)} | settled)


def _starting_with(prefix: str | tuple[str, ...], scores: Scores) -> Scores:
    return {name: value for name, value in scores.items() if name.startswith(prefix)}


def _told(**facts: object) -> dict[str, str]:
    """As bp's own tags. Those that are false or empty are left out."""
    return {f"bp.{name}": "true" if value is True else str(value) for name, value in facts.items() if value}


def _verdict(event: events.JobEnded) -> str | None:
    return {True: "true", False: "false", None: None}[event.conclusion.identical]


def _rows_tags(started: events.TrialStarted) -> dict[str, str]:
    return {f"bp.{part}_rows": digest for part, digest in started.scored_rows.items()}


class Updater:
    """It must be given a job's events in order, from the first."""

    def __init__(self, header: Header, job: str, receipts: Receipts, user: str | None) -> None:
        self._header, self._spec, self._job, self._receipts, self._user = header, header.spec, job, receipts, user
        self._is_sweep, self.history = header.spec.is_sweep, History()
        # The finished search that this job extends, if the store has it. It stays as it is until this job has ended.
        past = header.past
        self._held = past.history if past and past.extends and receipts.run_ids.get(None) == past.run_id else None

    def updates_for(self, event: events.Event) -> Iterator[Update]:
        self.history.add(event)
        describer = Describer(self._header, self.history, self._receipts)
        if self._held and isinstance(event, events.JobEnded):
            yield from [self._ensemble_chosen(self.history.ensemble)] if self.history.ensemble else ()
            yield from self._winner_scored(self.history.winner) if self.history.winner else ()
        is_retold = self._held and isinstance(event, _OF_TRAINING) and event.trial in self._held.results
        if not is_retold and not (self._held and isinstance(event, _OF_THE_WHOLE_SWEEP)):
            yield from self._updates_for(event, describer)

    def _updates_for(self, event: events.Event, describer: Describer) -> Iterator[Update]:
        """MLflow has no use for some events."""
        match event:
            case events.JobStarted() if self._is_sweep:
                yield self._sweep_started()
            case events.DataDescribed() if self._is_sweep:
                yield Update(None, tags={DESCRIPTION: describer.of_sweep()}, data=event.summary)
            case events.TrialStarted():
                yield self._trial_started(event, describer)
            case events.EpochsTrained():
                yield Update(event.trial, points=dict(enumerate(event.curve, event.first_epoch)))
            case events.TrialEnded():
                yield self._trial_ended(event, describer)
            case events.TrialCompleted():
                result = event.result
                tags = _told(weights_sha256=result.weights_sha256, refitted=result.refitted, error=result.error)
                unseen = _starting_with("unseen_", result.metrics)
                yield Update(event.trial, tags=tags, points={0: unseen}, files_of=event)
            case events.TrialCancelled():
                tags = self._named(event.trial, "cancelled") | {DESCRIPTION: describer.of_trial(event.trial)}
                yield Update(event.trial, tags=tags, ends_as=Status.CANCELLED)
            case events.WinnerChosen():
                yield Update(event.trial, model=self._model_of(event.trial))
            case events.WinnerScored():
                yield from self._winner_scored(event)
            case events.LayersShown() if not (self._held and self._held.best == event.trial):
                curves = {name: values for name, values in event.readings.items() if name != "epoch"}
                epochs = enumerate(map(int, event.readings["epoch"]))
                points = {epoch: {name: values[at] for name, values in curves.items()} for at, epoch in epochs}
                yield Update(event.trial, points=points, files_of=event)
            case events.EnsembleChosen():
                yield self._ensemble_chosen(event)
            case events.JobEnded() if self._is_sweep:
                yield from self._ranked_trials(describer)
                yield self._sweep_ended(event, describer)
            case events.JobEnded():
                tags = _told(identical=_verdict(event)) | {DESCRIPTION: describer.of_trial(0)}
                yield Update(0, tags=tags, ends_as=event.conclusion.status)

    @property
    def _step(self) -> int:
        """Of the scores that an extension gives anew, since MLflow shows each metric's latest step."""
        return self.history.proposed * self._spec.sweep.repeats if self._header.extends else 0

    def _first_tags(self, kind: str) -> dict[str, str]:
        provenance, tags = self._spec.provenance, _told(kind=kind, status=Status.RUNNING)
        mlflows: Json = {"mlflow.user": self._user}
        if kind != "trial":
            # Some servers put their own name for the user in mlflow.user.
            tags |= _told(root=True, user=self._user, version=provenance["bp"], reproduces=self._header.reproduces)
            mlflows |= {
                "mlflow.source.name": "bp sweep" if self._is_sweep else "bp train",
                "mlflow.source.type": "LOCAL",
                "mlflow.source.git.commit": provenance.get("git_commit"),
            }
        return self._header.tracking.tags | tags | {name: value for name, value in mlflows.items() if value}

    def _named(self, trial: int | None, mark: str = "") -> dict[str, str]:
        """The tags that name a run."""
        header = self._header
        if header.tracking.run_name and (trial is None or not self._is_sweep):
            return given_name(header.tracking.run_name)
        if trial is None:
            assert header.outline
            return {NAME: f"{header.outline.data_name[:200]}: {self._spec.sweep.method} of {header.trials}"}
        started = self.history.started[trial]
        varied = self.history.result(trial).varied or started.varied
        return {NAME: (trial_name(trial, varied, mark) if self._is_sweep else started.title)[:_LONGEST_NAME]}

    def _view(self, metric: str, is_ranked: bool = False) -> Json:
        return links.view(self._named(None)[NAME][:100], self._spec.varied_keys, metric, is_ranked)

    def _model_of(self, trial: int) -> ShownModel:
        return ShownModel(trial, ending=f"trial-{trial}" if self._header.extends else "", step=self._step)

    def _sweep_started(self) -> Update:
        spec, tags = self._spec, self._first_tags("sweep") | self._named(None)
        settings = {f"sweep.{key}": value for key, value in spec.sweep.model_dump(exclude={"space"}).items()}
        space = {f"sweep.space.{key}": values[:_LONGEST_PARAM] for key, values in spec.space.expressions().items()}
        view = self._view(spec.sweep.metric.replace("auto", "valid_loss"))
        return Update(None, creates=True, params=_as_params(settings) | space, tags=tags, view=view)

    def _trial_started(self, event: events.TrialStarted, describer: Describer) -> Update:
        tags = self._first_tags("trial" if self._is_sweep else "run") | self._named(event.trial) | _rows_tags(event)
        tags |= {f"bp.sha256.{role}": digest for role, digest in event.data_sha256.items()}
        tags |= _told(command=len(event.command or "") <= _LONGEST_TAG and event.command)
        tags[DESCRIPTION] = describer.of_trial(event.trial)
        params, data = _params(event.config.settled_params(), event.varied), self.history.data.get(event.reading or "")
        return Update(event.trial, creates=True, params=params, tags=tags, data=data)

    def _trial_ended(self, event: events.TrialEnded, describer: Describer) -> Update:
        result = event.result
        tags = _told(stopped_by=result.stopped_by, weights_sha256=result.weights_sha256, error=result.error)
        tags |= _told(hosts=" ".join(result.hosts)) | {DESCRIPTION: describer.of_trial(event.trial)}
        if self._is_sweep and result.status != Status.FINISHED:
            tags |= self._named(event.trial, result.status)
        scores = best_scores(result.metrics) | ({"best_epoch": result.best_epoch} if result.metrics else {})
        # A single run ends with its job, once its test scores and pictures are in.
        ending = result.status if self._is_sweep else None
        return Update(event.trial, tags=tags, points={0: scores}, files_of=event, ends_as=ending)

    def _winner_scored(self, event: events.WinnerScored) -> Iterator[Update]:
        marks = self._named(event.trial, "winner") | _told(winner=True) if self._is_sweep else {}
        scores = best_scores(self.history.scores(event.trial)) | event.test
        yield Update(event.trial, tags=marks, points={0: event.test}, files_of=event, model_scores=scores)
        former = self._header.past.history.best if self._header.past and self._header.extends else None
        if former is not None and former != event.trial:
            yield Update(former, tags=self._named(former) | {"bp.winner": "false"})

    def _ensemble_chosen(self, event: events.EnsembleChosen) -> Update:
        scores, step = {f"ensemble_{name}": value for name, value in event.metrics.items()}, self._step
        ending = f"ensemble-of-{len(self.history.results)}" if self._header.extends else "ensemble"
        model, tags = ShownModel(event.shares[0].trial, True, ending, step), _told(ensemble=shares_text(event.shares))
        return Update(None, tags=tags, points={step: scores}, model=model, model_scores=scores)

    def _ranked_trials(self, describer: Describer) -> Iterator[Update]:
        """Only now are the ranks, the winner and the baselines known. An earlier trial's may all have changed."""
        earlier, step = self._held.results if self._held else {}, self._step
        for number in self.history.started:
            rank = describer.ranks[number][0] if number in describer.ranks else None
            if (rank or len(self.history.started)) <= _MOST_RANKED or number in earlier:
                tags = self._header.tracking.tags if number in earlier else {}
                points = {step: {links.RANK: float(rank)}} if rank else {}
                yield Update(number, tags=tags | {DESCRIPTION: describer.of_trial(number)}, points=points)

    def _sweep_ended(self, event: events.JobEnded, describer: Describer) -> Update:
        end, best, past = event.conclusion, self.history.best, self._header.past
        tags = _told(identical=_verdict(event)) | {DESCRIPTION: describer.of_sweep()}
        if past and past.extends:
            tags |= self._header.tracking.tags | self._named(None) | _told(jobs=" ".join([*past.jobs, self._job]))
        view = self._view(end.rankings[0].metric, is_ranked=True) if end.rankings else None
        update = Update(None, tags=tags, files_of=event, ends_as=end.status, view=view)
        if best is None:
            return update
        winner = self.history.result(best)
        return replace(
            update,
            params=_params(winner.params, winner.varied),
            tags=tags | {"bp.best_trial": str(best)} | _rows_tags(self.history.started[best]),
            points={self._step: best_scores(winner.metrics) | _starting_with(("test_", "unseen_"), winner.metrics)},
            model=None if self.history.ensemble else self._model_of(best),
        )
