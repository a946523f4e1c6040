"""What a run and a sweep return, and print with --json."""

from dataclasses import asdict, dataclass, field

from bp_pipelines.storage import Json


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
    metrics: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)  # constant and linear, for a winner
    weights_sha256: str | None = None
    last_weights_sha256: str | None = None
    model_uri: str | None = None
    hosts: list[str] = field(default_factory=list)  # of the workers that ended it
    error: str | None = None

    def to_json(self) -> Json:
        return asdict(self)


@dataclass(frozen=True)
class SweepResult:
    status: str  # finished, failed or interrupted
    run_id: str | None
    best: RunResult | None
    trials: list[RunResult]
    metric: str
    rankings: list[list[int]]  # trial numbers, best first; one list for each set of validation rows
    error: str | None = None

    def to_json(self) -> Json:
        return asdict(self)


def best_scores(metrics: dict[str, float]) -> dict[str, float]:
    """The kept weights' validation scores, under names that no curve has."""
    return {f"best_{name}": value for name, value in metrics.items() if name.startswith("valid_")}
