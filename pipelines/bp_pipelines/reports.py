"""Results as a person reads them, on standard output."""

import shlex
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.table import Table

from bp_pipelines.display import plain_console, printable
from bp_pipelines.jobs.recording import as_text
from bp_pipelines.jobs.results import RunResult, SweepResult
from bp_pipelines.storage import Json

_TOP = 10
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


def _scores(run: RunResult) -> None:
    names = dict.fromkeys(name.partition("_")[2] for name in run.metrics)
    rows = [
        [f"{part}{label}", *(scores.get(f"{part}_{name}") for name in names)]
        for label, scores in [("", run.metrics), *((f", {name} model", each) for name, each in run.baselines.items())]
        for part in ("train", "valid", "test")
        if f"{part}_loss" in scores
    ]
    _table(["", *names], rows)


def show_run(run: RunResult) -> None:
    if run.metrics:
        _scores(run)
        reason = f"stopped by {run.stopped_by}" if run.stopped_by else run.status
        line(
            f"\n{run.epochs} epochs in {run.train_seconds:.2f} s, {reason}; kept the weights of epoch {run.best_epoch}"
        )
        line(f"weights_sha256 {run.weights_sha256}")
    if run.run_id:
        line(f"run {run.run_id}")


def varied_keys(trials: Sequence[RunResult]) -> list[str]:
    started = [trial.params for trial in trials if trial.params]
    return [key for key in started[0] if any(params[key] != started[0][key] for params in started)] if started else []


def show_sweep(sweep: SweepResult, top: int | None = _TOP) -> None:
    keys = varied_keys(sweep.trials)
    for ranking in sweep.rankings:
        trials = [sweep.trials[number] for number in ranking[:top]]
        names = [name for name in _SHOWN if name in trials[0].metrics] or ["train_loss"]
        rows = (
            [
                rank,
                t.trial,
                *(as_text(t.params[key]) for key in keys),
                *map(t.metrics.get, names),
                t.epochs,
                (t.run_id or "")[:8],
            ]
            for rank, t in enumerate(trials, 1)
        )
        _table(["rank", "trial", *keys, *names, "epochs", "run"], rows)
        line()
    statuses = [trial.status for trial in sweep.trials]
    line(f"{len(statuses)} trials: " + ", ".join(f"{statuses.count(each)} {each}" for each in dict.fromkeys(statuses)))
    if sweep.best:
        line(f"\nThe winner is trial {sweep.best.trial}:")
        _scores(sweep.best)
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


def ui_hint(uri: str, overrides: Sequence[str]) -> None:
    given = [each for each in overrides if each.startswith("tracking.uri=")]
    line(f"See it at {uri}" if uri.startswith("http") else f"See it with: {shlex.join(['bp', 'ui', *given])}")
