"""What a run and a sweep return, and print with --json."""

import math
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum
from statistics import fmean

from bp_pipelines.config.overrides import as_text
from bp_pipelines.storage import Json


class Status(StrEnum):
    RUNNING = "running"
    INTERRUPTED = "interrupted"
    FINISHED = "finished"
    PRUNED = "pruned"
    DIVERGED = "diverged"
    FAILED = "failed"
    CANCELLED = "cancelled"  # a trial that had not ended when its sweep ran out of time; it has no result

    @property
    def has_ended(self) -> bool:
        return self not in (Status.RUNNING, Status.INTERRUPTED)

    @property
    def has_weights(self) -> bool:
        return self in (Status.FINISHED, Status.PRUNED)

    def __repr__(self) -> str:
        return repr(self.value)


def short_key(key: str) -> str:
    return key if key == "data.seed" else key.rpartition(".")[2]


def varied_text(varied: Json) -> str:
    """Swept keys and their values, such as `lr=0.01 depth=2`."""
    return " ".join(f"{short_key(key)}={as_text(value)}" for key, value in varied.items())


def trial_name(number: int, varied: Json, mark: str = "") -> str:
    """The mark comes early, since tables cut names short."""
    return " ".join(filter(None, (f"#{number}", mark, varied_text(varied))))


def best_scores(metrics: dict[str, float]) -> dict[str, float]:
    """The kept weights' validation scores, under names that no curve has."""
    return {f"best_{name}": value for name, value in metrics.items() if name.startswith("valid_")}


def _printed(result: "RunResult | SweepResult") -> Json:
    values = {each.name: getattr(result, each.name) for each in fields(result)}
    return {name: value for name, value in values.items() if (name, value) != ("identical", None)}


@dataclass(frozen=True)
class FoldResult:
    stopped_by: str | None
    epochs: int
    best_epoch: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class RunResult:
    status: Status
    run_id: str | None = None
    trial: int = 0
    stopped_by: str | None = None
    epochs: int = 0
    best_epoch: int = 0
    updates: int = 0
    train_seconds: float = 0.0
    parameters: int | None = None  # of one network
    params: Json = field(default_factory=dict)
    varied: Json = field(default_factory=dict)  # its values of the keys that were swept
    auto_keys: list[str] = field(default_factory=list)  # those of its params that bp chose
    metrics: dict[str, float] = field(default_factory=dict)
    folds: list[FoldResult] = field(default_factory=list)  # those that were trained, if the data has folds
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)  # constant and linear, for a winner
    positive: str | None = None  # of two classes, the one that precision, recall and the threshold are for
    positive_share: float | None = None  # of the training rows
    threshold: float | None = None
    refitted: bool = False  # whether its model was trained anew on all the rows, after it had been scored
    repeated_id: str | None = None  # the column whose new values its unseen_* scores are for
    weights_sha256: str | None = None
    last_weights_sha256: str | None = None
    model_uri: str | None = None
    hosts: list[str] = field(default_factory=list)  # of the workers that ended it
    platform: str | None = None  # what else its bits depend on, for the engines where anything does
    identical: bool | None = None  # for a reproduction
    diagnosis: dict[str, str] = field(default_factory=dict)  # a sentence for each kind of trouble in its training
    error: str | None = None
    page: str | None = None  # in MLflow's UI, from the # on

    def to_json(self) -> Json:
        """Validation scores go by their names in MLflow too."""
        return _printed(self) | {
            "metrics": self.metrics | best_scores(self.metrics),
            "folds": list(map(asdict, self.folds)),
        }

    @property
    def is_completed(self) -> bool:
        """Whether it has had the further training that only a winner and an ensemble's trials get."""
        return self.refitted or self.repeated_id is not None

    def fingerprint(self) -> list[object]:
        return [self.status, self.epochs, self.weights_sha256, self.last_weights_sha256]


def _mean_of(repeats: list[RunResult]) -> RunResult:
    if len(repeats) == 1:
        return repeats[0]
    shared = [name for name in repeats[0].metrics if all(name in each.metrics for each in repeats)]
    metrics = {name: fmean(each.metrics[name] for each in repeats) for name in shared}
    return replace(repeats[0], metrics=metrics, epochs=round(fmean(each.epochs for each in repeats)))


@dataclass(frozen=True)
class Place:
    trial: int  # the first of its repeats
    score: float  # their mean
    spread: float | None  # their standard deviation
    pruned: bool
    rung: int | None = None  # at which it was pruned


@dataclass(frozen=True)
class Ranking:
    """Of the trials that were validated on one set of rows, best first. Pruned ones follow those that went further."""

    metric: str
    places: list[Place]
    repeats: int  # the trials that each place stands for

    def trials_at(self, place: Place) -> range:
        return range(place.trial, place.trial + self.repeats)


@dataclass(frozen=True)
class Share:
    """A trial's part in an ensemble."""

    trial: int
    weight: float


def shares_text(shares: list[Share]) -> str:
    return ", ".join(f"{share.trial} ({share.weight:.0%})" for share in shares)


@dataclass(frozen=True)
class Cut:
    """Where a sweep's time ran out."""

    wave: int  # the last that had been proposed
    # By each trial that was cancelled. A replay trains it that far, since others were pruned by its scores there.
    rungs_reached: dict[int, int]


@dataclass(frozen=True)
class Conclusion:
    """How a job ended."""

    status: Status
    rankings: list[Ranking] = field(default_factory=list)
    command: str | None = None  # that trains the winner alone
    identical: bool | None = None  # for a reproduction
    error: str | None = None
    ran_out_of_time: bool = False

    def ranks(self) -> dict[int, tuple[int, int]]:
        """For each trial that is ranked: its rank, and among how many."""
        places = [(ranking, rank, place) for ranking in self.rankings for rank, place in enumerate(ranking.places, 1)]
        return {number: (rank, len(each.places)) for each, rank, place in places for number in each.trials_at(place)}


@dataclass(frozen=True)
class SweepResult(Conclusion):
    run_id: str | None = None
    trials: list[RunResult] = field(default_factory=list)
    best: RunResult | None = None
    ensemble: list[Share] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)  # these three are the ensemble's, or else the winner's
    threshold: float | None = None
    model_uri: str | None = None
    page: str | None = None  # of its ranked trials in MLflow's UI, from the # on

    def to_json(self) -> Json:
        runs = {"trials": [trial.to_json() for trial in self.trials], "best": self.best and self.best.to_json()}
        lists = {"rankings": list(map(asdict, self.rankings)), "ensemble": list(map(asdict, self.ensemble))}
        return _printed(self) | runs | lists | {"metrics": self.metrics | best_scores(self.metrics)}

    @property
    def own_metrics(self) -> dict[str, float] | None:
        """Its ensemble's, unless that is the winner alone and scores just as the winner does."""
        if not self.best or not self.ensemble:
            return None
        is_the_winner = [share.trial for share in self.ensemble] == [self.best.trial]
        scores = self.metrics.get("valid_loss", 0), self.best.metrics.get("valid_loss", 0)
        return None if is_the_winner and math.isclose(*scores, rel_tol=1e-4) else self.metrics

    def settings(self, ranking: Ranking) -> list[RunResult]:
        """A result for each place. With repeats it is the first, but with their mean scores and epochs."""
        trials = {trial.trial: trial for trial in self.trials}
        return [_mean_of([trials[number] for number in ranking.trials_at(place)]) for place in ranking.places]

    def ranked_keys(self) -> list[str]:
        """The swept keys that tell settings apart. The seed of a repeat does not."""
        started = [trial.varied for trial in self.trials if trial.varied]
        keys = [key for key in (started[0] if started else ()) if any(each[key] != started[0][key] for each in started)]
        has_repeats = any(ranking.repeats > 1 for ranking in self.rankings)
        return [key for key in keys if key != "seed" or not has_repeats]


class Interrupted(KeyboardInterrupt):
    """A signal stopped the job. `result` is how far it had come."""

    def __init__(self, result: RunResult | SweepResult) -> None:
        super().__init__(result.error)
        self.result = result
