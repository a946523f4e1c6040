"""Results as a person reads them."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime

from bp_pipelines.config.overrides import as_text
from bp_pipelines.errors import without_login
from bp_pipelines.records.remarks import remarks
from bp_pipelines.records.results import Place, Ranking, RunResult, SweepResult, shares_text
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
            model = "" if run.refitted else "The model is the mean of its folds' networks, and "
            yield f"{model}valid scores are out of fold.".capitalize()
            trained = f"{len(run.folds)} folds of up to {trained}"
            kept = f"epochs {', '.join(str(fold.best_epoch) for fold in run.folds)}"
        ending = f"before the refit, it did best at {kept}" if run.refitted else f"kept the weights of {kept}"
        yield f"{trained} in {run.train_seconds:.2f} s, {reason}; {ending}"
        yield f"weights_sha256 {run.weights_sha256}"
    if run.run_id:
        yield f"run {run.run_id}"


def _ranking(ranking: Ranking, settings: list[RunResult], keys: list[str], top: int | None) -> Grid:
    if len(settings) > 1:
        keys = [key for key in keys if len({as_text(each.varied[key]) for each in settings}) > 1]
    others = [name for name in _IN_A_RANKING if name != ranking.metric and name in settings[0].metrics]
    rows = [
        [
            rank,
            place.trial if ranking.repeats == 1 else f"{place.trial}-{ranking.trials_at(place)[-1]}",
            *(as_text(setting.varied[key]) for key in keys),
            f"{place.score:.5g}" + ("" if place.spread is None else f" ± {place.spread:.2g}"),
            *map(setting.metrics.get, others),
            _extent(setting, place),
            (setting.run_id or "")[:8],
        ]
        for rank, (place, setting) in enumerate(zip(ranking.places[:top], settings, strict=False), 1)
    ]
    return Grid(["rank", "trial", *keys, ranking.metric, *others, "epochs", "run"], rows)


def _extent(setting: RunResult, place: Place) -> str:
    if not place.pruned:
        return str(setting.epochs)
    return f"{setting.epochs} pruned" + (f" after fold {len(setting.folds)}" if setting.folds else "")


def _rankings(sweep: SweepResult, top: int | None) -> Iterator[Block]:
    keys = sweep.ranked_keys()
    if len(sweep.rankings) > 1:
        yield "These trials were scored on different rows, so each is ranked among its like and none is the winner.\n"
    for ranking in (each for each in sweep.rankings if each.places):
        first, *rest = settings = sweep.settings(ranking)
        if len(sweep.rankings) > 1:
            shared = [key for key in keys if all(each.varied[key] == first.varied[key] for each in rest)]
            yield " ".join(f"{key}={as_text(first.varied[key])}" for key in shared)
        if ranking.metric == "train_loss":
            yield "There are no validation rows, so this ranks by train_loss, which rewards overfitting."
        if ranking.repeats > 1:
            yield f"Each row has the means of {ranking.repeats} seeds, and ± is their standard deviation."
        yield from (_ranking(ranking, settings, keys, top), "")


def of_sweep(sweep: SweepResult, top: int | None = _TOP) -> Iterator[Block]:
    yield from _rankings(sweep, top)
    statuses = [trial.status for trial in sweep.trials]
    yield f"{len(statuses)} trials: " + ", ".join(f"{statuses.count(each)} {each}" for each in dict.fromkeys(statuses))
    if sweep.ran_out_of_time:
        yield "sweep.minutes ran out, and the trials that had not ended were cancelled."
    if sweep.best:
        first_of = f", the first of its {count} seeds" if (count := sweep.rankings[0].repeats) > 1 else ""
        yield f"\nThe winner is trial {sweep.best.trial}{first_of}:"
        yield Grid(*score_table(sweep.best, sweep.own_metrics, sweep.rankings[0].metric))
        if sweep.own_metrics:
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
