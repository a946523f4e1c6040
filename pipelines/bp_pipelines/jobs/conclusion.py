"""The end of a job: test scores and pictures for its winner, and the last event of its journal."""

import math
from dataclasses import replace

from bp.training import Scores
from bp_pipelines.data import baselines, importance, scoring
from bp_pipelines.data.baselines import Baselines
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.inference.decision import Decision
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs import ensembling, naming, refit, staging
from bp_pipelines.jobs.completing import Completer
from bp_pipelines.jobs.observer import Illustrator
from bp_pipelines.jobs.trials import Trials
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import Conclusion, Ranking, RunResult, Status, SweepResult
from bp_pipelines.records.serial import to_json
from bp_pipelines.records.stored import SweepRecord
from bp_pipelines.search import ranking
from bp_pipelines.storage import Json, document
from bp_pipelines.tracking import links
from bp_pipelines.tracking.receipts import Receipts


def _baselines(
    data: Prepared, everything: Prepared | None, decision: Decision, is_sweep: bool
) -> tuple[Baselines, Json]:
    """Those that go with the model, and their scores. `everything` is what it was refitted on, if it was."""
    held_out = baselines.fit(data, decision)
    kept, found = baselines.fit(everything, decision) if everything else held_out, dict[str, Scores]()
    # A sweep's other trials have only validation scores to set beside them.
    parts = [data.validated, "test"] if is_sweep or not data.count("test") else ["test"]
    for part in filter(data.count, parts):
        fitted = held_out
        if part == "test" and everything and not data.holds_out_test_rows:
            fitted = kept
        elif part == "test" and everything and data.config.time_column:  # as the network for the test rows was
            fitted = baselines.fit(data.for_a_refit(keeps_encoder=True, with_test_rows=False), decision)
        for name, scores in baselines.scores(fitted, data, part, decision).items():
            found[name] = found.get(name, {}) | scores
    return kept, found


def _score_winner(job: Job, trials: Trials, result: RunResult, illustrator: Illustrator) -> None:
    number = result.trial
    # This comes first, so that the sender logs the model while it is being scored.
    job.log(events.WinnerChosen(number, job.history.trials[number].files))
    trial, stored = trials[number], job.stored_trial(number)
    data, model = trials.data_of(trial), Predictor.load(stored.document, stored.read)
    rows, part, network = data.whole(data.scored), data.scored, trial.plan.network
    were_learnt = part in ("folds", "train") or (result.refitted and (part == "valid" or data.holds_out_test_rows))
    if part == data.validated:
        outcomes = scoring.of_z(network, staging.valid_z(job, number), rows, trial.data.target, model.decision)
    elif part == "test" and were_learnt:
        answers = staging.held_out_answers(job, number, "test")
        outcomes = scoring.of_answers(network, answers, rows, trial.data.target, model.decision)
    else:
        outcomes = scoring.of_model(model, rows)
    scores = {} if part == data.validated else outcomes.scores(f"{part}_")
    scores = {name: value for name, value in scores.items() if name not in result.metrics}
    everything = refit.data_of(trial, data) if result.refitted else None
    fitted, their_scores = _baselines(data, everything, model.decision, job.is_sweep)
    is_explained = trial.data.is_table and importance.is_cheap(model, len(rows.y)) and math.isfinite(outcomes.loss())
    curve, shown = job.curves({number})[number], "out-of-fold" if part == "folds" else part
    files = illustrator.winner_files(curve, result.best_epoch, outcomes, shown)
    if is_explained:
        files |= illustrator.importance_files(
            importance.measure(model, rows), f"{'learnt' if were_learnt else part} rows"
        )
    files |= {"baselines.json": document(their_scores), baselines.FILE_NAME: fitted.save()}
    job.log(
        events.WinnerScored(number, result.varied, scores, their_scores, staging.stage(job.folder.winner_files, files))
    )


def _is_identical(job: Job, best: int | None) -> bool | None:
    """None unless the job is a reproduction."""
    if (original := job.spec.original) is None:
        return None
    fingerprints = [result.fingerprint() for result in job.history.results().values()]
    shares = job.history.ensemble.shares if job.history.ensemble else []
    has_same_choices = not job.is_sweep or (best, shares) == (original.best, original.ensemble)
    return fingerprints == original.fingerprints and has_same_choices


def _why_it_differs(trials: Trials) -> str | None:
    trial = trials[0]
    if not (columns := trials.misread_columns(trial)):
        return None
    source = trials.data_of(trial).source
    notes = "".join(f". This bp {note}" for note in source.main.notes if note.startswith(("left out", "read")))
    return (
        f"the bp that stored this misread {trial.data.name}: it found other values in {', '.join(columns[:8])}{notes}"
    )


def _why_none_won(results: dict[int, RunResult]) -> str:
    some_did = any(each.status == Status.FINISHED for each in results.values())
    return "no setting finished on all of its seeds" if some_did else "no trial finished"


def _stage_sweep(job: Job, conclusion: Conclusion, illustrator: Illustrator) -> dict[str, int]:
    history, outline = job.history, job.header.outline
    assert outline
    results = list(history.results().values())
    configs = [history.trials[result.trial].started.config for result in results]
    waves = [points for _, points in sorted(history.waves.items())]
    record = SweepRecord(job.spec, outline.inputs, waves, conclusion, results, configs, list(history.cuts.values()))
    files = illustrator.sweep_files(SweepResult.concluded(None, results, conclusion), job.curves)
    return staging.stage(job.folder.sweep_files, files | {"sweep.json": document(to_json(record))})


def conclude(
    job: Job, trials: Trials, completer: Completer, rankings: list[Ranking], fault: str | None, illustrator: Illustrator
) -> None:
    """`fault` is why a sweep was stopped early, if it was."""
    best, choice = ranking.winner(rankings), None
    wants_ensemble = job.is_sweep and job.spec.sweep.ensemble is not False and job.spec.defaults.ensemble_candidates
    if wants_ensemble and best is not None and trials[best].data.is_validated and not job.history.ensemble:
        choice = ensembling.choose(job, trials, rankings[0])
    if best is not None and (choice or not job.history.winner):
        completer.complete({best, *(choice.shares if choice else ())})
    if choice:
        job.log(ensembling.build(job, trials, choice))
    results = job.history.results()
    if best is not None and not job.history.winner:
        _score_winner(job, trials, results[best], illustrator)
    identical, winner = _is_identical(job, best), job.history.winners_result()
    fault = fault or (_why_it_differs(trials) if identical is False else None)
    if not job.is_sweep:
        job.log(events.JobEnded(Conclusion(results[0].status, best, identical=identical, error=fault), winner))
        return
    any_finished = bool(ranking.leaders(rankings))
    ensemble, last_wave = job.history.ensemble, max(job.history.waves, default=0)
    conclusion = Conclusion(
        Status.FINISHED if any_finished else Status.FAILED,
        best,
        rankings,
        command=None if best is None else naming.command(job.spec, trials.point(best)),
        identical=identical,
        error=fault or (None if any_finished else _why_none_won(results)),
        ensemble=ensemble.shares if ensemble else [],
        ensemble_metrics=ensemble.metrics if ensemble else {},
        ensemble_threshold=ensemble.threshold if ensemble else None,
        ran_out_of_time=last_wave in job.history.cuts,
    )
    job.log(events.JobEnded(conclusion, winner, _stage_sweep(job, conclusion, illustrator)))


def outcome(job: Job, receipts: Receipts, error: str | None) -> RunResult | SweepResult:
    """What the job has come to so far. `error` is why it has not ended, or why MLflow does not hold all of it."""
    history, trials = job.history, []
    winner = history.winners_result()
    for number, past in sorted(history.trials.items()):
        if past.is_cancelled:
            continue
        result = past.result or RunResult(Status.INTERRUPTED, trial=number, epochs=past.epochs)
        result = winner if winner and winner.trial == number else result
        trials.append(replace(result, run_id=receipts.run_ids.get(number), model_uri=receipts.model_uris.get(number)))
    page = links.of_job(job.spec, receipts)
    end = history.conclusion or Conclusion(Status.INTERRUPTED)
    if job.is_sweep:
        end = replace(end, error=error or end.error)
        sweep = SweepResult.concluded(receipts.run_ids.get(None), trials, end, receipts.model_uris.get(None))
        return replace(sweep, page=page)
    run = trials[0] if trials else RunResult(Status.INTERRUPTED)
    return replace(run, status=end.status, identical=end.identical, error=error or run.error or end.error, page=page)
