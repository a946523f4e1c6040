"""The end of a job: test scores and pictures for its winner, and the last event of its journal."""

import shlex
from dataclasses import replace

from threadpoolctl import threadpool_limits

from bp import prediction
from bp_pipelines.config.overrides import render
from bp_pipelines.config.space import Point
from bp_pipelines.data.baselines import baselines, held_out_scores
from bp_pipelines.jobs import staging
from bp_pipelines.jobs.observer import Illustrator
from bp_pipelines.jobs.trials import Trials
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import Conclusion, Ranking, RunResult, Status, SweepResult
from bp_pipelines.records.serial import to_json
from bp_pipelines.records.spec import Spec
from bp_pipelines.records.stored import SweepRecord
from bp_pipelines.search import ranking
from bp_pipelines.storage import document
from bp_pipelines.tracking.receipts import Receipts


def _score_winner(job: Job, trials: Trials, result: RunResult, illustrator: Illustrator) -> None:
    number = result.trial
    # This comes first, so that the sender logs the model while it is being scored.
    job.log(events.WinnerChosen(number, job.history.trials[number].files))
    trial = trials[number]
    data, network = trials.data_of(trial), trial.plan.network
    part = next(part for part in ("test", "valid", "train") if data.count(part))
    rows, target = data.rows(part), data.encoder.target
    with threadpool_limits(1, "blas"):
        z = prediction.last_z(network, staging.kept_weights(job, number, trial), rows.x)
    scores = held_out_scores(network, z, rows, data) if part == "test" else {}
    test, simple_models = {f"test_{name}": value for name, value in scores.items()}, baselines(data)
    if target.labels:
        actual, predicted = rows.y, prediction.classes(network, z)
    else:
        actual, predicted = target.decode(rows.y), target.decode(prediction.outputs(network, z))
    files = illustrator.winner_files(job.curves({number})[number], result.best_epoch, target, part, actual, predicted)
    staged = staging.stage(job.folder.winner_files, files | {"baselines.json": document(simple_models)})
    job.log(events.WinnerScored(number, result.varied, test, simple_models, staged))


def _command(spec: Spec, point: Point) -> str:
    prefixes = {axis.key: axis.prefix for axis in spec.space.axes if axis.is_group}
    overrides = [f"{prefixes.get(key, '')}{key}={render(value)}" for key, value in point.items()]
    return shlex.join([*spec.command, *overrides])


def _is_identical(job: Job, best: int | None) -> bool | None:
    """None unless the job is a reproduction."""
    if (original := job.spec.original) is None:
        return None
    fingerprints = [result.fingerprint() for result in job.history.results().values()]
    return fingerprints == original.fingerprints and (not job.is_sweep or best == original.best)


def _why_it_differs(trials: Trials) -> str | None:
    trial = trials[0]
    if not (columns := trials.misread_columns(trial)):
        return None
    source = trials.data_of(trial).source
    notes = "".join(f". This bp {note}" for note in source.main.notes if note.startswith(("left out", "read")))
    return (
        f"the bp that stored this misread {trial.data.name}: it found other values in {', '.join(columns[:8])}{notes}"
    )


def _stage_sweep(job: Job, conclusion: Conclusion, illustrator: Illustrator) -> dict[str, int]:
    history, outline = job.history, job.header.outline
    assert outline
    results = list(history.results().values())
    configs = [history.trials[result.trial].started.config for result in results]
    waves = [points for _, points in sorted(history.waves.items())]
    record = SweepRecord(job.spec, outline.inputs, waves, conclusion, results, configs)
    files = illustrator.sweep_files(SweepResult.concluded(None, results, conclusion), job.curves)
    return staging.stage(job.folder.sweep_files, files | {"sweep.json": document(to_json(record))})


def conclude(job: Job, trials: Trials, rankings: list[Ranking], fault: str | None, illustrator: Illustrator) -> None:
    """`fault` is why a sweep was stopped early, if it was."""
    results, best = job.history.results(), ranking.winner(rankings)
    if best is not None and not job.history.winner:
        _score_winner(job, trials, results[best], illustrator)
    identical, winner = _is_identical(job, best), job.history.winners_result()
    fault = fault or (_why_it_differs(trials) if identical is False else None)
    if not job.is_sweep:
        job.log(events.JobEnded(Conclusion(results[0].status, best, identical=identical, error=fault), winner))
        return
    any_finished = bool(ranking.leaders(rankings))
    conclusion = Conclusion(
        Status.FINISHED if any_finished else Status.FAILED,
        best,
        rankings,
        command=None if best is None else _command(job.spec, trials.point(best)),
        identical=identical,
        error=fault or (None if any_finished else "no trial finished"),
    )
    job.log(events.JobEnded(conclusion, winner, _stage_sweep(job, conclusion, illustrator)))


def outcome(job: Job, receipts: Receipts, error: str | None) -> RunResult | SweepResult:
    """What the job has come to so far. `error` is why it has not ended, or why MLflow does not hold all of it."""
    history, trials = job.history, []
    winner = history.winners_result()
    for number, past in sorted(history.trials.items()):
        result = past.result or RunResult(Status.INTERRUPTED, trial=number, epochs=past.epochs)
        result = winner if winner and winner.trial == number else result
        trials.append(replace(result, run_id=receipts.run_ids.get(number), model_uri=receipts.model_uris.get(number)))
    end = history.conclusion or Conclusion(Status.INTERRUPTED)
    if job.is_sweep:
        return SweepResult.concluded(receipts.run_ids.get(None), trials, replace(end, error=error or end.error))
    run = trials[0] if trials else RunResult(Status.INTERRUPTED)
    return replace(run, status=end.status, identical=end.identical, error=error or run.error or end.error)
