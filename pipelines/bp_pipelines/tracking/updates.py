"""What MLflow makes of each event. A sweep is a parent run with a child for each trial, and a single run is one run."""

from dataclasses import dataclass, field

from bp.training import Scores
from bp_pipelines.config.overrides import as_text
from bp_pipelines.records import events
from bp_pipelines.records.results import Status, best_scores, trial_name
from bp_pipelines.records.spec import Header, Spec
from bp_pipelines.storage import Json

MLFLOW_STATUS = {
    Status.RUNNING: "RUNNING",
    Status.INTERRUPTED: "KILLED",
    Status.FINISHED: "FINISHED",
    Status.PRUNED: "FINISHED",
    Status.DIVERGED: "FAILED",
    Status.FAILED: "FAILED",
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
    ends_as: Status | None = None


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


def _job_ended(event: events.JobEnded, is_sweep: bool) -> Update:
    end, winner = event.conclusion, event.winner
    tags = {} if end.identical is None else {"bp.identical": str(end.identical).lower()}
    if not is_sweep or not winner:
        return Update(None if is_sweep else 0, tags=tags, ends_as=end.status)
    command = " ".join(str(end.command).splitlines())  # on one indented line, so that Markdown leaves it alone
    note = f"The winner is trial {end.best}, by `{end.rankings[0].metric}`. To train it alone:\n\n    {command}"
    tags |= {"bp.best_trial": str(end.best), "mlflow.note.content": note[:_LONGEST_NOTE]}
    test = {name: value for name, value in winner.metrics.items() if name.startswith("test_")}
    scores = best_scores(winner.metrics) | test
    return Update(None, None, _as_params(winner.params), tags, {0: scores}, model_of=end.best, ends_as=end.status)


def update_for(event: events.Event, spec: Spec) -> Update | None:
    """None if MLflow has no use for the event."""
    is_sweep = spec.kind == "sweep"
    match event:
        case events.JobStarted() if is_sweep:
            return _sweep_started(event.header)
        case events.TrialStarted():
            return _trial_started(event, spec)
        case events.EpochsTrained():
            return Update(event.trial, points=dict(enumerate(event.curve, event.first_epoch)))
        case events.TrialEnded():
            return _trial_ended(event, is_sweep)
        case events.WinnerChosen():
            return Update(event.trial, model_of=event.trial)
        case events.WinnerScored():
            marks = _renamed(event.trial, event.varied, "winner") | {"bp.winner": "true"} if is_sweep else {}
            return Update(event.trial, tags=marks, points={0: event.test})
        case events.JobEnded():
            return _job_ended(event, is_sweep)
    return None
