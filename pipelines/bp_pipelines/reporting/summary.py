"""The summary of a run or a sweep, as blocks. The terminal, a notebook and MLflow all show this one."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from bp.objectives import Scores
from bp_pipelines.assessment.remarks import RARE, has_baselines_loss, remarks
from bp_pipelines.config.overrides import as_text
from bp_pipelines.errors import first_few, without_login
from bp_pipelines.records.results import Place, Ranking, RunResult, Status, SweepResult, shares_text, varied_text
from bp_pipelines.reporting.blocks import Block, Command, Grid, Marked, emphasised
from bp_pipelines.storage import Json

_TOP = 10
_MOST_WHOLE_KEYS = 6  # more go without their sections, to save width
_IN_A_RANKING = ["valid_loss", "valid_accuracy", "valid_rmse"]
_ALWAYS_SHOWN = ["loss", "accuracy", "auc", "deviance", "total_ratio", "pinball", "rmse", "mae", "r2"]


def _scores(run: RunResult, ensemble: Scores | None = None, ranked_by: str = "") -> Grid:
    """Beside the baselines'."""
    is_about_a_class = run.threshold is not None or (run.positive_share or RARE) < RARE
    formulas = [key.removeprefix("formulas.") for key in run.params if key.startswith("formulas.")]
    shown = [
        *_ALWAYS_SHOWN,
        *(["precision", "recall"] if is_about_a_class else []),
        ranked_by.partition("_")[2],
        *formulas,
    ]
    names = [name for name in dict.fromkeys(shown) if any(each.partition("_")[2] == name for each in run.metrics)]
    models: dict[str, Json] = {"": run.metrics, ", ensemble": ensemble or {}}
    hidden = {} if has_baselines_loss(run, run.metrics) else {"valid_loss": None, "test_loss": None}
    for model, scores in run.baselines.items():
        models[f", {model} model"] = {name: hidden.get(name, value) for name, value in scores.items()}
    parts = {"train": "train", "valid": "valid", "test": "test", "unseen": f"unseen {run.repeated_id}"}
    rows = [
        [f"{parts[part]}{label}", *(scores.get(f"{part}_{name}") for name in names)]
        for label, scores in models.items()
        for part in parts
        if any(name.startswith(part) for name in scores)
    ]
    return Grid(["", *names], rows)


def outcome_of_run(run: RunResult, ranked_by: str = "") -> Iterator[Block]:
    """It is the same however often the run is repeated."""
    if run.status == Status.PRUNED:
        extent = f"fold {len(run.folds)}" if run.folds else f"epoch {run.epochs}"
        caution = " Its scores are of fewer rows than a finished trial's, so do not compare them." if run.folds else ""
        yield emphasised("Pruned", f"after {extent}, where other trials promised more.{caution}")
    if run.metrics:
        yield from (_scores(run, None, ranked_by), "")
    yield from (*said, "") if (said := remarks(run)) else ()


def of_run(run: RunResult) -> Iterator[Block]:
    yield from outcome_of_run(run)
    if run.metrics:
        reason = f"stopped by {run.stopped_by}" if run.stopped_by else run.status
        trained, kept = f"{run.epochs} epochs", f"epoch {run.best_epoch}"
        if len(run.folds) == 1:
            trained = f"1 fold of {trained}"
        elif run.folds:
            model = "" if run.refitted else "The model is the mean of its folds' networks, and "
            yield f"{model}valid scores are out of fold.".capitalize()
            trained = f"{len(run.folds)} folds of up to {trained}"
            kept = f"epochs {', '.join(str(fold.best_epoch) for fold in run.folds)}"
        ending = f"before the refit, it did best at {kept}" if run.refitted else f"kept the weights of {kept}"
        yield f"{trained} in {run.train_seconds:.2f} s, {reason}; {ending}"
        yield f"weights_sha256 {run.weights_sha256}"
    if run.run_id:
        yield f"run {run.run_id}"


def status(run: RunResult) -> str:
    return f"status {run.status}: {run.error}" if run.error else f"status {run.status}"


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
    names = [key.rpartition(".")[2] for key in keys]
    names = names if len(set(names)) == len(keys) > _MOST_WHOLE_KEYS else keys
    return Grid(["rank", "trial", *names, ranking.metric, *others, "epochs", "run"], rows)


def _extent(setting: RunResult, place: Place) -> str:
    if not place.pruned:
        return str(setting.epochs)
    return f"{setting.epochs}, pruned"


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
        yield _ranking(ranking, settings, keys, top)
        if any(place.pruned and each.folds for place, each in zip(ranking.places[:top], settings, strict=False)):
            yield "A pruned trial was given up after its first folds. Its scores are of those alone, so it ranks last."
        yield ""


def _beside_the_winner(sweep: SweepResult) -> Scores:
    """The ensemble's scores. Its loss is that of its largest share, which may be of another kind than the winner's."""
    scores = sweep.own_metrics or {}
    trials = {each.trial: each for each in sweep.trials}
    if (
        scores
        and sweep.best
        and trials[sweep.ensemble[0].trial].params["model.loss"] != sweep.best.params["model.loss"]
    ):
        return {name: value for name, value in scores.items() if name.partition("_")[2] != "loss"}
    return scores


def _troubles(sweep: SweepResult) -> Iterator[Block]:
    """Of the trials that lost. Those with the same kinds of trouble are told of together."""
    alike = defaultdict(list)
    for trial in sweep.trials:
        if trial.diagnosis and trial.trial != (sweep.best and sweep.best.trial):
            alike[tuple(trial.diagnosis)].append(trial)
    for first, *others in alike.values():
        said = f"Trial {first.trial} ({varied_text(first.varied)[:200]}): {' '.join(first.diagnosis.values())}"
        numbers = first_few([str(each.trial) for each in others])
        yield f"{said} So it was with {'trials' if len(others) > 1 else 'trial'} {numbers}." if others else said


def outcome_of_sweep(sweep: SweepResult, page_of: Callable[[int], str | None] = lambda trial: None) -> Iterator[Block]:
    statuses = [trial.status for trial in sweep.trials]
    yield f"{len(statuses)} trials: " + ", ".join(f"{statuses.count(each)} {each}" for each in dict.fromkeys(statuses))
    if sweep.ran_out_of_time:
        yield "sweep.minutes ran out, and the trials that had not ended were cancelled."
    yield from _troubles(sweep)
    if sweep.best and sweep.rankings:
        winner, ranking = f"trial {sweep.best.trial}", sweep.rankings[0]
        first_of = f", the first of its {ranking.repeats} seeds" if ranking.repeats > 1 else ""
        yield Marked(f"\nThe winner is {winner}{first_of}:", {winner: page_of(sweep.best.trial)})
        yield _scores(sweep.best, _beside_the_winner(sweep), ranking.metric)
        if sweep.own_metrics:
            yield f"\nThe sweep's model is an ensemble. Its trials are {shares_text(sweep.ensemble)}."
        yield from ("", *said) if (said := remarks(sweep)) else ()
        yield from ("", Command("To train the winner alone", str(sweep.command)))


def of_sweep(sweep: SweepResult, top: int | None = _TOP) -> Iterator[Block]:
    yield from _rankings(sweep, top)
    yield from outcome_of_sweep(sweep)
    if sweep.run_id:
        yield f"\nsweep {sweep.run_id}"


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
