"""What a run and a sweep return, and print with --json."""

from dataclasses import asdict, dataclass, field

from bp_pipelines.storage import Json


def best_scores(metrics: dict[str, float]) -> dict[str, float]:
    """The kept weights' validation scores, under names that no curve has."""
    return {f"best_{name}": value for name, value in metrics.items() if name.startswith("valid_")}


def _printed(result: "RunResult | SweepResult") -> Json:
    return {name: value for name, value in vars(result).items() if (name, value) != ("identical", None)}


@dataclass(frozen=True)
class RunResult:
    status: str  # finished, pruned, diverged, failed or interrupted
    run_id: str | None = None
    trial: int = 0
    stopped_by: str | None = None
    epochs: int = 0
    best_epoch: int = 0
    updates: int = 0
    train_seconds: float = 0.0
    params: Json = field(default_factory=dict)
    varied: Json = field(default_factory=dict)  # its values of the keys that were swept
    metrics: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)  # constant and linear, for a winner
    weights_sha256: str | None = None
    last_weights_sha256: str | None = None
    model_uri: str | None = None
    hosts: list[str] = field(default_factory=list)  # of the workers that ended it
    platform: str | None = None  # what else its bits depend on, for the engines where anything does
    identical: bool | None = None  # for a reproduction
    error: str | None = None

    def to_json(self) -> Json:
        """Validation scores go by their names in MLflow too."""
        return _printed(self) | {"metrics": self.metrics | best_scores(self.metrics)}

    def fingerprint(self) -> list[object]:
        return [self.status, self.epochs, self.weights_sha256, self.last_weights_sha256]


@dataclass(frozen=True)
class Place:
    trial: int  # the first of its repeats
    score: float  # their mean
    spread: float | None  # their standard deviation
    pruned: bool


@dataclass(frozen=True)
class Ranking:
    """Of the trials that were validated on one set of rows, best first. Pruned ones follow those that went further."""

    metric: str
    places: list[Place]

    @staticmethod
    def from_json(stored: Json) -> "Ranking":
        return Ranking(stored["metric"], [Place(**place) for place in stored["places"]])


@dataclass(frozen=True)
class SweepResult:
    status: str  # finished, failed or interrupted
    run_id: str | None
    trials: list[RunResult]
    best: RunResult | None = None
    rankings: list[Ranking] = field(default_factory=list)
    command: str | None = None  # that trains the winner alone
    identical: bool | None = None  # for a reproduction
    error: str | None = None

    @staticmethod
    def concluded(run_id: str | None, trials: list[RunResult], conclusion: Json) -> "SweepResult":
        best = next((trial for trial in trials if trial.trial == conclusion["best"]), None)
        rankings = [Ranking.from_json(ranking) for ranking in conclusion["rankings"]]
        told = {name: conclusion[name] for name in ("command", "identical", "error")}
        return SweepResult(conclusion["status"], run_id, trials, best, rankings, **told)

    def to_json(self) -> Json:
        runs = {"trials": [trial.to_json() for trial in self.trials], "best": self.best and self.best.to_json()}
        return _printed(self) | runs | {"rankings": [asdict(ranking) for ranking in self.rankings]}

    def varied_keys(self) -> list[str]:
        started = [trial.varied for trial in self.trials if trial.varied]
        return [key for key in (started[0] if started else ()) if any(each[key] != started[0][key] for each in started)]


class Interrupted(KeyboardInterrupt):
    """A signal stopped the job. `result` is how far it had come."""

    def __init__(self, result: RunResult | SweepResult) -> None:
        super().__init__(result.error)
        self.result = result
