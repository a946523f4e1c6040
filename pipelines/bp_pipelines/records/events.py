"""What can happen in a job. The journal stores these, and MLflow and the terminal are told of nothing else.

A field called `files` holds the checksum of each file that was staged for the event.
"""

from dataclasses import dataclass, field

from bp.formulas import Formula
from bp.objectives import Scores
from bp.readings import Readings
from bp_pipelines import serial
from bp_pipelines.config.schema import RunConfig
from bp_pipelines.config.space import Point
from bp_pipelines.records.data_summary import DataSummary
from bp_pipelines.records.results import Conclusion, Cut, RunResult, Share
from bp_pipelines.storage import Json


class Event:
    """Its kind is stored under the name of its class."""


@dataclass(frozen=True)
class JobStarted(Event):
    """Always the first event. It is also the spare copy of job.json."""

    header: Json


@dataclass(frozen=True)
class DataDescribed(Event):
    reading: str  # a job has one for each way in which it reads a file
    summary: DataSummary


@dataclass(frozen=True)
class WaveProposed(Event):
    wave: int
    points: list[Point]


@dataclass(frozen=True)
class TrialStarted(Event):
    trial: int
    config: RunConfig  # with no `auto` left
    formulas: list[Formula]
    title: str  # a single run's name. A sweep's trials are named by their numbers and by what is varied
    data_sha256: dict[str, str]  # of each data file, by its role
    metric: str | None  # what it is ranked by
    validation_set: str | None  # it is ranked among the trials that have the same
    reading: str | None  # that of its DataDescribed
    command: str | None  # that trains it alone
    varied: Json
    scored_rows: dict[str, str]  # a digest of the valid and of the test rows
    decisions: dict[str, str] | None  # the id of each kind of decision about its data; None if those were not stored


@dataclass(frozen=True)
class EpochsTrained(Event):
    trial: int
    first_epoch: int
    curve: list[Scores]  # with folds, their mean


@dataclass(frozen=True)
class TrialPaused(Event):
    """It has reached a rung, and waits to hear whether it goes on."""

    trial: int
    rung: int
    scores: Scores  # of the weights that it would keep
    hosts: list[str]
    platform: str | None
    files: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class TrialEnded(Event):
    trial: int
    result: RunResult
    files: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class TrialCompleted(Event):
    """It has been refitted, or scored on unseen ids. This result and these files take the place of its first."""

    trial: int
    result: RunResult
    files: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class TimeRanOut(Event):
    cut: Cut


@dataclass(frozen=True)
class TrialCancelled(Event):
    trial: int


@dataclass(frozen=True)
class WinnerChosen(Event):
    """A single run that finishes is its own winner."""

    trial: int
    files: dict[str, int] = field(default_factory=dict)  # the trial's own, from which its model is made


@dataclass(frozen=True)
class WinnerScored(Event):
    trial: int
    test: Scores  # or, if no rows were held out, those of the training rows
    baselines: dict[str, Scores]
    files: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class LayersShown(Event):
    """The readings of a winner, or of a single run however it ended. Any other trial has them only in its run.json."""

    trial: int
    readings: Readings
    files: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class EnsembleChosen(Event):
    shares: list[Share]
    metrics: Scores
    files: dict[str, int] = field(default_factory=dict)  # of its model
    threshold: float | None = None


@dataclass(frozen=True)
class JobEnded(Event):
    conclusion: Conclusion
    files: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Unknown(Event):
    """An event of a kind that a later bp has added. It is kept, and has no effect."""

    stored: Json


_KINDS = {kind.__name__: kind for kind in Event.__subclasses__() if kind is not Unknown}


def to_json(event: Event) -> Json:
    return event.stored if isinstance(event, Unknown) else {"event": type(event).__name__} | serial.to_json(event)


def from_json(stored: Json) -> Event:
    return serial.from_json(_KINDS[stored["event"]], stored) if stored["event"] in _KINDS else Unknown(stored)


def trial_of(event: Event) -> int | None:
    """None for an event of the whole job."""
    return event.stored.get("trial") if isinstance(event, Unknown) else getattr(event, "trial", None)
