"""Results as a person reads them, on standard output."""

import shlex
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.table import Table

from bp_pipelines.config.overrides import as_text
from bp_pipelines.records.results import Ranking, RunResult, SweepResult, shares_text
from bp_pipelines.reporting.terminal import plain_console, printable
from bp_pipelines.storage import Json

_TOP = 10
_LOSSES = {"valid_loss", "test_loss"}
_SHOWN = ["valid_loss", "valid_accuracy", "valid_rmse"]


def line(text: str = "") -> None:
    print(printable(text))


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(printable(name), overflow="fold")
    for row in rows:
        table.add_row(
            *("" if cell is None else f"{cell:.5g}" if isinstance(cell, float) else printable(cell) for cell in row)
        )
    plain_console(stderr=False).print(table)


def _scores(run: RunResult, ensemble: dict[str, float] | None = None) -> None:
    names = dict.fromkeys(name.partition("_")[2] for name in run.metrics)
    others: list[tuple[str, Json]] = [(", ensemble", ensemble or {})]
    baselines_loss = "cross_entropy" if "accuracy" in names else "squared"
    for model, scores in run.baselines.items():
        hidden = {} if run.params.get("model.loss") == baselines_loss else dict.fromkeys(scores.keys() & _LOSSES)
        others.append((f", {model} model", scores | hidden))  # a loss of another kind cannot be compared
    rows = [
        [f"{part}{label}", *(scores.get(f"{part}_{name}") for name in names)]
        for label, scores in [("", run.metrics), *others]
        for part in ("train", "valid", "test")
        if f"{part}_loss" in scores
    ]
    _table(["", *names], rows)


def show_run(run: RunResult) -> None:
    if run.metrics:
        _scores(run)
        reason = f"stopped by {run.stopped_by}" if run.stopped_by else run.status
        trained, kept = f"{run.epochs} epochs", f"epoch {run.best_epoch}"
        line()
        if run.folds:
            line("The model is the mean of its folds' networks, and valid scores are out of fold.")
            trained = f"{len(run.folds)} folds of up to {trained}"
            kept = f"epochs {', '.join(str(fold.best_epoch) for fold in run.folds)}"
        line(f"{trained} in {run.train_seconds:.2f} s, {reason}; kept the weights of {kept}")
        line(f"weights_sha256 {run.weights_sha256}")
    if run.run_id:
        line(f"run {run.run_id}")


def _ranking(ranking: Ranking, trials: dict[int, RunResult], keys: list[str], top: int | None) -> None:
    ranked = [(place, trials[place.trial]) for place in ranking.places[:top]]
    keys = [key for key in keys if len({as_text(trials[place.trial].varied[key]) for place in ranking.places}) > 1]
    others = [name for name in _SHOWN if name != ranking.metric and name in ranked[0][1].metrics]
    rows = (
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
    )
    _table(["rank", "trial", *keys, ranking.metric, *others, "epochs", "run"], rows)
    line()


def show_sweep(sweep: SweepResult, top: int | None = _TOP) -> None:
    trials, keys = {trial.trial: trial for trial in sweep.trials}, sweep.varied_keys()
    if len(sweep.rankings) > 1:
        line("These trials were scored on different rows, so each is ranked among its like and none is the winner.\n")
    for ranking in (each for each in sweep.rankings if each.places):
        if len(sweep.rankings) > 1:
            first = trials[ranking.places[0].trial].varied
            line(
                " ".join(
                    f"{key}={as_text(first[key])}"
                    for key in keys
                    if all(trials[p.trial].varied[key] == first[key] for p in ranking.places)
                )
            )
        if ranking.metric == "train_loss":
            line("There are no validation rows, so this ranks by train_loss, which rewards overfitting.")
        _ranking(ranking, trials, keys, top)
    statuses = [trial.status for trial in sweep.trials]
    line(f"{len(statuses)} trials: " + ", ".join(f"{statuses.count(each)} {each}" for each in dict.fromkeys(statuses)))
    if sweep.ran_out_of_time:
        line("sweep.minutes ran out, and the trials that had not ended were cancelled.")
    if sweep.best:
        line(f"\nThe winner is trial {sweep.best.trial}:")
        _scores(sweep.best, sweep.metrics if sweep.ensemble else None)
        if sweep.ensemble:
            line(f"\nThe sweep's model is an ensemble. Its trials are {shares_text(sweep.ensemble)}.")
        line(f"\nTo train the winner alone: {sweep.command}")
    if sweep.run_id:
        line(f"\nsweep {sweep.run_id}")


def show_runs(runs: list[Json]) -> None:
    def row(run: Json) -> list[object]:
        started = datetime.fromisoformat(run["started"]).astimezone().strftime("%Y-%m-%d %H:%M")
        return [
            run["run_id"][:8],
            run["kind"],
            run["status"],
            started,
            run["metrics"].get("best_valid_loss"),
            run["name"],
        ]

    _table(["run", "kind", "status", "started", "valid_loss", "name"], map(row, runs)) if runs else line("no runs yet")


def ui_hint(overrides: Sequence[str]) -> None:
    given = [each for each in overrides if each.startswith("tracking.uri=")]
    line(f"See it with: {shlex.join(['bp', 'ui', *given])}")
