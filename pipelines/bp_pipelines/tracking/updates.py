"""What MLflow makes of each event. A sweep is a parent run with a child for each trial, and a single run is one run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from bp.training import Scores
from bp_pipelines.config.overrides import as_text
from bp_pipelines.records import events
from bp_pipelines.records.data_summary import DataSummary
from bp_pipelines.records.history import History
from bp_pipelines.records.results import Status, best_scores, shares_text, trial_name
from bp_pipelines.records.spec import Header
from bp_pipelines.storage import Json
from bp_pipelines.tracking import links
from bp_pipelines.tracking.descriptions import Describer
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
_NOTE = "mlflow.note.content"


@dataclass(frozen=True)
class Update:
    trial: int | None  # None is a sweep's parent run
    name: str | None = None  # given by the update that creates the run
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    points: dict[int, Scores] = field(default_factory=dict)  # by step
    data: DataSummary | None = None
    model_of: int | None = None  # the trial whose model this run shows
    shows_ensemble: bool = False
    model_scores: Scores = field(default_factory=dict)  # those of its points that also belong to its own model
    ends_as: Status | None = None
    reopens: bool = False
    view: Json | None = None  # of a sweep's trials


def _as_params(values: Json) -> dict[str, str]:
    return {key: as_text(value) for key, value in values.items()}


def _params(settled: Json, varied: Json) -> dict[str, str]:
    """A settled config has nothing of a swept group or helper key."""
    return _as_params({key: value for key, value in varied.items() if re.fullmatch(r"[\w./-]+", key)} | settled)


def _starting_with(prefix: str | tuple[str, ...], scores: Scores) -> Scores:
    return {name: value for name, value in scores.items() if name.startswith(prefix)}


def _rows_tags(started: events.TrialStarted) -> dict[str, str]:
    return {f"bp.{part}_rows": digest for part, digest in started.scored_rows.items()}


def _renamed(trial: int, varied: Json, mark: str) -> dict[str, str]:
    return {"mlflow.runName": trial_name(trial, varied, mark)[:_LONGEST_NAME]}


class Updater:
    """It must be given a job's events in order, from the first."""

    def __init__(self, header: Header, receipts: Receipts, user: str | None) -> None:
        self._header, self._spec, self._receipts, self._user = header, header.spec, receipts, user
        self._is_sweep, self.history = header.spec.kind == "sweep", History()

    def updates_for(self, event: events.Event) -> Iterator[Update]:
        """MLflow has no use for some events."""
        self.history.add(event)
        describer, earlier = Describer(self._spec, self.history, self._receipts), self._spec.earlier
        match event:
            case events.TrialStarted() | events.EpochsTrained() | events.TrialEnded() if event.trial < earlier.trials:
                pass
            case events.JobStarted() if self._is_sweep:
                yield self._sweep_started()
            case events.DataDescribed() if self._is_sweep:
                yield Update(None, tags={_NOTE: describer.of_sweep()}, data=event.summary)
            case events.TrialStarted():
                yield self._trial_started(event, describer)
            case events.EpochsTrained():
                yield Update(event.trial, points=dict(enumerate(event.curve, event.first_epoch)))
            case events.TrialEnded():
                yield self._trial_ended(event, describer)
            case events.TrialCompleted():
                yield self._trial_completed(event)
            case events.TrialCancelled():
                tags = _renamed(event.trial, event.varied, "cancelled") | {_NOTE: describer.of_trial(event.trial)}
                yield Update(event.trial, tags=tags, ends_as=Status.CANCELLED)
            case events.WinnerChosen():
                yield Update(event.trial, model_of=event.trial)
            case events.WinnerScored():
                yield from self._winner_scored(event)
            case events.EnsembleChosen():
                scores = {f"ensemble_{name}": value for name, value in event.metrics.items()}
                tags = {"bp.ensemble": shares_text(event.shares)}
                yield Update(None, tags=tags, points={earlier.trials: scores}, shows_ensemble=True, model_scores=scores)
            case events.JobEnded() if self._is_sweep:
                yield from self._ranked_trials(describer)
                yield self._sweep_ended(event, describer)
            case events.JobEnded():
                yield Update(0, tags=self._verdict() | {_NOTE: describer.of_trial(0)}, ends_as=event.conclusion.status)

    def _first_tags(self, kind: str) -> dict[str, str]:
        spec = self._spec
        tags: Json = {"bp.kind": kind, "bp.status": Status.RUNNING, "mlflow.user": self._user}
        if kind != "trial":
            tags |= {
                "bp.root": "true",
                "bp.user": self._user,  # some servers put their own name for the user in mlflow.user
                "bp.version": spec.provenance["bp"],
                "bp.reproduces": spec.original and spec.original.run_id,
                "mlflow.source.name": "bp sweep" if self._is_sweep else "bp train",
                "mlflow.source.type": "LOCAL",
                "mlflow.source.git.commit": spec.provenance.get("git_commit"),
            }
        return self._header.tracking.tags | {name: str(value) for name, value in tags.items() if value}

    def _verdict(self) -> dict[str, str]:
        identical = self.history.conclusion and self.history.conclusion.identical
        return {} if identical is None else {"bp.identical": str(identical).lower()}

    def _sweep_name(self) -> str:
        outline, given = self._header.outline, self._header.tracking.run_name
        assert outline
        return given or f"{outline.data_name[:200]}: {self._spec.sweep.method} of {outline.trials}"

    def _view(self, metric: str, is_ranked: bool = False) -> Json:
        return links.view(self._sweep_name()[:100], self._spec.varied_keys, metric, is_ranked)

    def _sweep_started(self) -> Update:
        spec, tracking = self._spec, self._header.tracking
        settings = {f"sweep.{key}": value for key, value in spec.sweep.model_dump(exclude={"space"}).items()}
        space = {f"sweep.space.{key}": values[:_LONGEST_PARAM] for key, values in spec.space.expressions().items()}
        name, view = self._sweep_name(), self._view(spec.sweep.metric.replace("auto", "valid_loss"))
        if spec.earlier.trials:  # MLflow cannot change a param
            tags = tracking.tags | {"mlflow.runName": name, "bp.status": str(Status.RUNNING)}
            return Update(None, tags=tags, reopens=True, view=view)
        return Update(None, name, _as_params(settings) | space, self._first_tags("sweep"), view=view)

    def _trial_started(self, event: events.TrialStarted, describer: Describer) -> Update:
        tags = self._first_tags("trial" if self._is_sweep else "run") | {_NOTE: describer.of_trial(event.trial)}
        tags |= {f"bp.sha256.{role}": digest for role, digest in event.data_sha256.items()} | _rows_tags(event)
        tags |= {"bp.command": event.command} if event.command and len(event.command) <= _LONGEST_TAG else {}
        name = (not self._is_sweep and self._header.tracking.run_name) or event.title[:_LONGEST_NAME]
        params, data = _params(event.config.settled_params(), event.varied), self.history.data.get(event.reading or "")
        return Update(event.trial, name, params, tags, data=data)

    def _trial_ended(self, event: events.TrialEnded, describer: Describer) -> Update:
        result = event.result
        told = {
            "bp.stopped_by": result.stopped_by,
            "bp.weights_sha256": result.weights_sha256,
            "bp.error": result.error,
            "bp.hosts": " ".join(result.hosts),
            _NOTE: describer.of_trial(event.trial),
        }
        tags = {name: value for name, value in told.items() if value}
        if self._is_sweep and result.status != Status.FINISHED:
            tags |= _renamed(event.trial, result.varied, result.status)
        scores = best_scores(result.metrics) | ({"best_epoch": result.best_epoch} if result.metrics else {})
        # A single run ends with its job, once its test scores and pictures are in.
        return Update(event.trial, tags=tags, points={0: scores}, ends_as=result.status if self._is_sweep else None)

    def _trial_completed(self, event: events.TrialCompleted) -> Update:
        result = event.result
        told = {"weights_sha256": result.weights_sha256, "refitted": result.refitted and "true", "error": result.error}
        tags = {f"bp.{name}": value for name, value in told.items() if value}
        return Update(event.trial, tags=tags, points={0: _starting_with("unseen_", result.metrics)})

    def _winner_scored(self, event: events.WinnerScored) -> Iterator[Update]:
        marks = _renamed(event.trial, event.varied, "winner") | {"bp.winner": "true"} if self._is_sweep else {}
        scores = best_scores(self.history.trials[event.trial].scores()) | event.test
        yield Update(event.trial, tags=marks, points={0: event.test}, model_scores=scores)
        if (former := self._spec.earlier.best) is not None and former != event.trial:
            yield Update(former, tags=_renamed(former, self._spec.earlier.best_varied, "") | {"bp.winner": "false"})

    def _ranked_trials(self, describer: Describer) -> Iterator[Update]:
        """Only now are the ranks, the winner and the baselines known. The latest step is the one that MLflow shows."""
        for number in self.history.trials:
            place = describer.places[number][0] if number in describer.places else None
            if (place or len(self.history.trials)) > _MOST_RANKED and number >= self._spec.earlier.trials:
                continue
            rank = {links.RANK: float(place)} if place else {}
            tags = self._header.tracking.tags if number < self._spec.earlier.trials else {}
            yield Update(
                number, tags=tags | {_NOTE: describer.of_trial(number)}, points={self._spec.earlier.trials: rank}
            )

    def _sweep_ended(self, event: events.JobEnded, describer: Describer) -> Update:
        end, winner, earlier = event.conclusion, event.winner, self._spec.earlier
        tags = self._verdict() | {_NOTE: describer.of_sweep()}
        view = self._view(end.rankings[0].metric, is_ranked=True) if end.rankings else None
        if not winner:
            return Update(None, tags=tags, ends_as=end.status, view=view)
        test = _starting_with(("test_", "unseen_"), winner.metrics)
        return Update(
            None,
            params={} if earlier.trials else _params(winner.params, winner.varied),
            tags=tags | {"bp.best_trial": str(end.best)} | _rows_tags(self.history.trials[winner.trial].started),
            points={earlier.trials: best_scores(winner.metrics) | test},
            model_of=None if end.ensemble else end.best,
            ends_as=end.status,
            view=view,
        )
