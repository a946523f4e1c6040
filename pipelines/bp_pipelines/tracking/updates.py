"""What MLflow makes of each event. A sweep is a parent run with a child for each trial, and a single run is one run."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from bp.training import Scores
from bp_pipelines.config.overrides import as_text
from bp_pipelines.records import events
from bp_pipelines.records.results import Status, best_scores, shares_text, trial_name
from bp_pipelines.records.spec import Header, Spec
from bp_pipelines.storage import Json

MLFLOW_STATUS = {
    Status.RUNNING: "RUNNING",
    Status.INTERRUPTED: "KILLED",
    Status.FINISHED: "FINISHED",
    Status.PRUNED: "FINISHED",
    Status.DIVERGED: "FAILED",
    Status.FAILED: "FAILED",
    Status.CANCELLED: "FINISHED",
}
_LONGEST_NAME, _LONGEST_NOTE = 240, 5000


@dataclass(frozen=True)
class Update:
    trial: int | None  # None is a sweep's parent run
    name: str | None = None  # given by the update that creates the run
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    points: dict[int, Scores] = field(default_factory=dict)  # by step
    model_of: int | None = None  # the trial whose model this run shows
    shows_ensemble: bool = False
    ends_as: Status | None = None
    reopens: bool = False


def _as_params(values: Json) -> dict[str, str]:
    return {key: as_text(value) for key, value in values.items()}


def _root_tags(spec: Spec) -> dict[str, str]:
    tags = {
        "bp.kind": spec.kind,
        "bp.root": "true",
        "bp.status": Status.RUNNING,
        "bp.version": spec.provenance["bp"],
        "bp.reproduces": spec.original and spec.original.run_id,
        "mlflow.source.name": "bp sweep" if spec.kind == "sweep" else "bp train",
        "mlflow.source.type": "LOCAL",
        "mlflow.user": spec.provenance.get("user"),
        "mlflow.source.git.commit": spec.provenance.get("git_commit"),
    }
    return {name: str(value) for name, value in tags.items() if value}


def _sweep_started(header: Header) -> Update:
    spec, outline = header.spec, header.outline
    assert outline
    settings = {f"sweep.{key}": value for key, value in spec.sweep.model_dump(exclude={"space"}).items()}
    space = {f"sweep.space.{axis.key}": axis.expression()[:500] for axis in spec.space.axes}
    name = f"{outline.data_name}: {spec.sweep.method} of {outline.trials}"
    if spec.earlier.trials:  # MLflow cannot change a param
        return Update(None, tags={"mlflow.runName": name, "bp.status": str(Status.RUNNING)}, reopens=True)
    return Update(None, name, _as_params(settings) | space, _root_tags(spec))


def _trial_started(event: events.TrialStarted, spec: Spec) -> Update:
    tags = {"bp.kind": "trial", "bp.status": str(Status.RUNNING)} if spec.kind == "sweep" else _root_tags(spec)
    tags |= {f"bp.sha256.{role}": digest for role, digest in event.data_sha256.items()}
    return Update(event.trial, event.title[:_LONGEST_NAME], _as_params(event.config.params()), tags)


def _renamed(trial: int, varied: Json, mark: str) -> dict[str, str]:
    return {"mlflow.runName": trial_name(trial, varied, mark)[:_LONGEST_NAME]}


def _trial_ended(event: events.TrialEnded, is_sweep: bool) -> Update:
    result = event.result
    told = {
        "bp.stopped_by": result.stopped_by,
        "bp.weights_sha256": result.weights_sha256,
        "bp.error": result.error,
        "bp.hosts": " ".join(result.hosts),
    }
    tags = {name: value for name, value in told.items() if value}
    if is_sweep and result.status == Status.PRUNED:
        tags |= _renamed(event.trial, result.varied, "pruned")
    scores = best_scores(result.metrics) | ({"best_epoch": result.best_epoch} if result.metrics else {})
    # A single run ends with its job, once its test scores and pictures are in.
    return Update(event.trial, tags=tags, points={0: scores}, ends_as=result.status if is_sweep else None)


def _job_ended(event: events.JobEnded, spec: Spec) -> Update:
    end, winner, is_sweep = event.conclusion, event.winner, spec.kind == "sweep"
    tags = {} if end.identical is None else {"bp.identical": str(end.identical).lower()}
    if not is_sweep or not winner:
        return Update(None if is_sweep else 0, tags=tags, ends_as=end.status)
    command = " ".join(str(end.command).splitlines())  # on one indented line, so that Markdown leaves it alone
    note = f"The winner is trial {end.best}, by `{end.rankings[0].metric}`. To train it alone:\n\n    {command}"
    if end.ensemble:
        note = f"The model is an ensemble of trials {shares_text(end.ensemble)}.\n\n{note}"
    if spec.earlier.trials:
        note = f"This search was extended. Its params are those of its first budget and its first winner.\n\n{note}"
    tags |= {"bp.best_trial": str(end.best), "mlflow.note.content": note[:_LONGEST_NOTE]}
    scores = best_scores(winner.metrics) | {
        name: value for name, value in winner.metrics.items() if name.startswith("test_")
    }
    params, model = {} if spec.earlier.trials else _as_params(winner.params), None if end.ensemble else end.best
    return Update(None, None, params, tags, {spec.earlier.trials: scores}, model_of=model, ends_as=end.status)


def _winner_scored(event: events.WinnerScored, spec: Spec) -> Iterator[Update]:
    marks = _renamed(event.trial, event.varied, "winner") | {"bp.winner": "true"} if spec.kind == "sweep" else {}
    yield Update(event.trial, tags=marks, points={0: event.test})
    if (former := spec.earlier.best) is not None and former != event.trial:
        yield Update(former, tags=_renamed(former, spec.earlier.best_varied, "") | {"bp.winner": "false"})


def updates_for(event: events.Event, spec: Spec) -> Iterator[Update]:
    """MLflow has no use for some events."""
    is_sweep = spec.kind == "sweep"
    match event:
        case events.TrialStarted() | events.EpochsTrained() | events.TrialEnded() if event.trial < spec.earlier.trials:
            pass
        case events.JobStarted() if is_sweep:
            yield _sweep_started(event.header)
        case events.TrialStarted():
            yield _trial_started(event, spec)
        case events.EpochsTrained():
            yield Update(event.trial, points=dict(enumerate(event.curve, event.first_epoch)))
        case events.TrialEnded():
            yield _trial_ended(event, is_sweep)
        case events.TrialCancelled():
            yield Update(event.trial, tags=_renamed(event.trial, event.varied, "cancelled"), ends_as=Status.CANCELLED)
        case events.WinnerChosen():
            yield Update(event.trial, model_of=event.trial)
        case events.WinnerScored():
            yield from _winner_scored(event, spec)
        case events.EnsembleChosen():
            scores = {f"ensemble_{name}": value for name, value in event.metrics.items()}
            yield Update(
                None,
                tags={"bp.ensemble": shares_text(event.shares)},
                points={spec.earlier.trials: scores},
                shows_ensemble=True,
            )
        case events.JobEnded():
            yield _job_ended(event, spec)
