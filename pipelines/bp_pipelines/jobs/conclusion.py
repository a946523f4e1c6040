"""The end of a job: test scores, pictures and a model for its winner, and the last word in the journal."""

import io
import shlex
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from bp import prediction
from bp.activations import output_value
from bp_pipelines.config.overrides import as_text, render
from bp_pipelines.data.baselines import baselines, held_out_scores
from bp_pipelines.jobs import recording
from bp_pipelines.jobs.job import Job
from bp_pipelines.jobs.planning import Trial
from bp_pipelines.jobs.results import Ranking, RunResult, SweepResult, best_scores
from bp_pipelines.jobs.runner import Runner
from bp_pipelines.predicting import write_delimited
from bp_pipelines.search import explanation
from bp_pipelines.search.space import Point
from bp_pipelines.storage import Json, write_atomically, write_json
from bp_pipelines.tracking.receipts import Receipts

_CURVES = 60


def _crown(job: Job, trial: Trial, result: RunResult) -> None:
    from bp_pipelines import pictures

    number, data, network, folder = result.trial, trial.data, trial.plan.network, job.folder / "winner"
    job.log(number, model=f"trials/{number}")  # first, so that the sender works on it meanwhile
    part = next(part for part in ("test", "valid", "train") if data.count(part))
    rows, target = data.rows(part), data.encoder.target
    with threadpool_limits(1, "blas"):
        z = prediction.last_z(network, recording.kept_weights(job, number, trial), rows.x)
    scores = held_out_scores(network, z, rows.y, data) if part == "test" else {}
    crown: Json = {"test": {f"test_{name}": value for name, value in scores.items()}, "baselines": baselines(data)}
    write_json(folder / "baselines.json", crown["baselines"])
    write_atomically(folder / "convergence.png", pictures.convergence(job.curves({number})[number], result.best_epoch))
    if target.labels:
        drawn = pictures.confusion(rows.y, prediction.classes(network, z), target.labels, f"{part} rows")
    else:
        actual, predicted = target.decode(rows.y), target.decode(output_value(np, network.output, z))
        drawn = pictures.predicted_against_actual(actual, predicted, target.name, f"{part} rows")
    write_atomically(folder / ("confusion_matrix.png" if target.labels else "predicted_against_actual.png"), drawn)
    marks = (
        {}
        if number == job.root
        else {"mlflow.runName": recording.trial_name(number, result.varied, "winner"), "bp.winner": "true"}
    )
    job.log(number, crown=crown, metrics=crown["test"], files="winner", tags=marks)


def _explain(job: Job, sweep: SweepResult, folder: Path) -> None:
    from bp_pipelines import pictures

    table, keys = explanation.ranking_table(sweep), sweep.varied_keys()
    write_delimited(iter([table]), text := io.BytesIO())
    write_atomically(folder / "ranking.csv", text.getvalue())
    names = {trial.trial: recording.trial_name(trial.trial, trial.varied)[:90] for trial in sweep.trials}
    for league, ranking in ((n, each) for n, each in enumerate(sweep.rankings[:10], 1) if each.places):
        into = folder / f"league {league}" if len(sweep.rankings) > 1 else folder
        shown, metric = [place.trial for place in ranking.places[:_CURVES]], ranking.metric
        curves = job.curves(set(shown))
        lines = {names[number]: [scores[metric] for scores in curves[number] if metric in scores] for number in shown}
        write_atomically(into / "curves.png", pictures.overlaid_curves(lines, metric))
        ranked = table[(table["league"] == league).fillna(False)]
        if varied := [key for key in keys if ranked[key].nunique() > 1]:
            shares = explanation.importances(ranked, varied)
            write_json(into / "importances.json", {"importances": shares})
            write_atomically(into / "importances.png", pictures.importances(shares))
            write_atomically(into / "params.png", pictures.params_against_score(ranked, varied, metric))


def _command(job: Job, point: Point) -> str:
    prefixes = {axis.key: axis.prefix for axis in job.spec.space.axes if axis.is_group}
    return shlex.join(
        [*job.spec.command, *(f"{prefixes.get(key, '')}{key}={render(value)}" for key, value in point.items())]
    )


def conclude(runner: Runner, rankings: list[Ranking], fault: str | None = None) -> None:
    job, original = runner.job, runner.job.spec.original
    results = {number: record.result for number, record in sorted(job.records.items()) if record.result}
    leaders = [ranking.places[0].trial for ranking in rankings if ranking.places and not ranking.places[0].pruned]
    best = leaders[0] if leaders and len(rankings) == 1 else None
    if best is not None and not job.crown:
        _crown(job, runner.trial(best), results[best])
    status = results[0].status if job.root is not None else "finished" if leaders else "failed"
    found = [result.fingerprint() for result in results.values()]
    identical = original and found == original.fingerprints and (job.root is not None or best == original.best)
    conclusion: Json = {"status": status, "best": best, "identical": identical}
    tags = {"bp.status": status} | ({"bp.identical": str(identical).lower()} if original else {})
    if job.root is not None:
        job.log(job.root, conclusion=conclusion, status=recording.MLFLOW_STATUS[status], tags=tags)
        return
    conclusion |= {
        "rankings": [asdict(ranking) for ranking in rankings],
        "command": None if best is None else _command(job, runner.points[best]),
        "error": fault or (None if leaders else "no trial finished"),
    }
    stored = {"spec": job.spec.model_dump(mode="json"), "inputs": job.inputs, "waves": list(job.waves.values())}
    write_json(
        job.folder / "sweep/sweep.json",
        stored | {"conclusion": conclusion, "trials": list(map(asdict, results.values()))},
    )
    _explain(job, SweepResult.concluded(None, list(results.values()), conclusion), job.folder / "sweep")
    of_winner: Json = {}
    if best is not None:
        winner = results[best]
        command = " ".join(conclusion["command"].splitlines())  # indented, so that Markdown leaves it alone
        note = f"The winner is trial {best}, by `{rankings[0].metric}`. To train it alone:\n\n    {command}"
        tags |= {"bp.best_trial": str(best), "mlflow.note.content": note[:5000]}
        params = {key: as_text(value) for key, value in winner.params.items()}
        of_winner = {"params": params, "metrics": best_scores(winner.metrics) | job.crown["test"], "model_of": best}
    job.log(None, conclusion=conclusion, files="sweep", status=recording.MLFLOW_STATUS[status], tags=tags, **of_winner)


def outcome(job: Job, receipts: Receipts, error: str | None) -> RunResult | SweepResult:
    """What the job has come to so far. `error` is why MLflow does not hold all of it."""
    conclusion, trials = job.conclusion, []
    for number, record in sorted(job.records.items()):
        result = record.result or RunResult("interrupted", trial=number, epochs=record.epochs)
        if conclusion and number == conclusion["best"]:
            result = replace(result, metrics=result.metrics | job.crown["test"], baselines=job.crown["baselines"])
        trials.append(replace(result, run_id=receipts.run_ids.get(number), model_uri=receipts.model_uris.get(number)))
    if job.root is not None:
        run = trials[0] if trials else RunResult("interrupted")
        ending = conclusion or {"status": "interrupted", "identical": None}
        return replace(run, status=ending["status"], identical=ending["identical"], error=error or run.error)
    if not conclusion:
        return SweepResult("interrupted", receipts.run_ids.get(None), trials, error=error)
    sweep = SweepResult.concluded(receipts.run_ids.get(None), trials, conclusion)
    return replace(sweep, error=error or sweep.error)
