"""Results as a person reads them."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime

from bp_pipelines.config.overrides import as_text
from bp_pipelines.errors import without_login
from bp_pipelines.records.remarks import remarks
from bp_pipelines.records.results import Ranking, RunResult, SweepResult, shares_text
from bp_pipelines.records.score_table import score_table
from bp_pipelines.reporting.blocks import Block, Grid
from bp_pipelines.storage import Json

_TOP = 10
_IN_A_RANKING = ["valid_loss", "valid_accuracy", "valid_rmse"]


def of_run(run: RunResult) -> Iterator[Block]:
    if run.metrics:
        yield from (Grid(*score_table(run)), "")
        yield from (*said, "") if (said := remarks(run)) else ()
        reason = f"stopped by {run.stopped_by}" if run.stopped_by else run.status
        trained, kept = f"{run.epochs} epochs", f"epoch {run.best_epoch}"
        if run.folds:
            yield "The model is the mean of its folds' networks, and valid scores are out of fold."
            trained = f"{len(run.folds)} folds of up to {trained}"
            kept = f"epochs {', '.join(str(fold.best_epoch) for fold in run.folds)}"
        yield f"{trained} in {run.train_seconds:.2f} s, {reason}; kept the weights of {kept}"
        yield f"weights_sha256 {run.weights_sha256}"
    if run.run_id:
        yield f"run {run.run_id}"


def _ranking(ranking: Ranking, trials: dict[int, RunResult], keys: list[str], top: int | None) -> Grid:
    ranked = [(place, trials[place.trial]) for place in ranking.places[:top]]
    if len(ranking.places) > 1:
        keys = [key for key in keys if len({as_text(trials[place.trial].varied[key]) for place in ranking.places}) > 1]
    others = [name for name in _IN_A_RANKING if name != ranking.metric and name in ranked[0][1].metrics]
    rows = [
        [
            rank,
            trial.trial,
            *(as_text(trial.varied[key]) for key in keys),
            f"{place.score:.5g}" + ("" if place.spread is None else f" ± {place.spread:.2g}"),
            *map(trial.metrics.get, others),
            f"{trial.epochs}{' pruned' * place.pruned}"
            + f" after fold {len(trial.folds)}" * (place.pruned and bool(trial.folds)),
            (trial.run_id or "")[:8],
        ]
        for rank, (place, trial) in enumerate(ranked, 1)
    ]
    return Grid(["rank", "trial", *keys, ranking.metric, *others, "epochs", "run"], rows)


def _rankings(sweep: SweepResult, top: int | None) -> Iterator[Block]:
    trials, keys = {trial.trial: trial for trial in sweep.trials}, sweep.varied_keys()
    if len(sweep.rankings) > 1:
        yield "These trials were scored on different rows, so each is ranked among its like and none is the winner.\n"
    for ranking in (each for each in sweep.rankings if each.places):
        if len(sweep.rankings) > 1:
            first, *rest = (trials[place.trial].varied for place in ranking.places)
            shared = [key for key in keys if all(each[key] == first[key] for each in rest)]
            yield " ".join(f"{key}={as_text(first[key])}" for key in shared)
        if ranking.metric == "train_loss":
            yield "There are no validation rows, so this ranks by train_loss, which rewards overfitting."
        yield from (_ranking(ranking, trials, keys, top), "")


def of_sweep(sweep: SweepResult, top: int | None = _TOP) -> Iterator[Block]:
    yield from _rankings(sweep, top)
    statuses = [trial.status for trial in sweep.trials]
    yield f"{len(statuses)} trials: " + ", ".join(f"{statuses.count(each)} {each}" for each in dict.fromkeys(statuses))
    if sweep.ran_out_of_time:
        yield "sweep.minutes ran out, and the trials that had not ended were cancelled."
    if sweep.best:
        is_mixed = any(share.trial != sweep.best.trial for share in sweep.ensemble)
        yield f"\nThe winner is trial {sweep.best.trial}:"
        yield Grid(*score_table(sweep.best, sweep.metrics if is_mixed else None, sweep.rankings[0].metric))
        if is_mixed:
            yield f"\nThe sweep's model is an ensemble. Its trials are {shares_text(sweep.ensemble)}."
        yield from ("", *said) if (said := remarks(sweep)) else ()
        yield f"\nTo train the winner alone: {sweep.command}"
    if sweep.run_id:
        yield f"\nsweep {sweep.run_id}"


def of_result(result: RunResult | SweepResult) -> Iterator[Block]:
    return of_run(result) if isinstance(result, RunResult) else of_sweep(result)


def of_listed_runs(runs: list[Json]) -> Block:
    def row(run: Json) -> list[object]:
        started = datetime.fromisoformat(run["started"]).astimezone().strftime("%Y-%m-%d %H:%M")
        loss = run["metrics"].get("best_valid_loss")
        return [run["run_id"][:8], run["kind"], run["status"], started, run["user"], loss, run["name"]]

    header = ["run", "kind", "status", "started", "user", "valid_loss", "name"]
    return Grid(header, list(map(row, runs))) if runs else "no runs yet"


def ui_hint(result: RunResult | SweepResult, uri: str, overrides: Sequence[str]) -> str:
    """A server has its own UI."""
    if uri.startswith("http") and result.page:
        return f"See it at {without_login(uri)}/{result.page}"
    given = [each for each in overrides if each.startswith("tracking.uri=")]
    return f"See it with: {shlex.join(['bp', 'ui', str(result.run_id)[:8], *given])}"
