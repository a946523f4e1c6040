"""The end of a job: test scores and pictures for its winner, and the last event of its journal."""

import math
from dataclasses import replace

from bp.objectives import Scores
from bp_pipelines.assessment import baselines, importance, scoring
from bp_pipelines.assessment.baselines import Baselines
from bp_pipelines.config.schema import Architecture
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.inference.decision import Decision
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs.conclude import completion, ensembling, refit
from bp_pipelines.jobs.plan import naming
from bp_pipelines.jobs.plan.trials import Trials
from bp_pipelines.jobs.schedule import staging
from bp_pipelines.records import events
from bp_pipelines.records.job import Job, JobOnDisk
from bp_pipelines.records.results import Conclusion, Status
from bp_pipelines.records.spec import Record
from bp_pipelines.reporting import illustrations
from bp_pipelines.search import ranking
from bp_pipelines.serial import to_json
from bp_pipelines.storage import Json, document


def _baselines(
    data: Prepared, everything: Prepared | None, model: Architecture, decision: Decision, is_sweep: bool
) -> tuple[Baselines, Json]:
    """Those that go with the model, and their scores. `everything` is what it was refitted on, if it was."""
    held_out = baselines.fit(data, model, decision)
    kept, found = baselines.fit(everything, model, decision) if everything else held_out, dict[str, Scores]()
    # A sweep's other trials have only validation scores to set beside them.
    parts = [data.validated, "test"] if is_sweep or not data.count("test") else ["test"]
    for part in filter(data.count, parts):
        fitted = held_out
        if part == "test" and everything and not data.holds_out_test_rows:
            fitted = kept
        elif part == "test" and everything and data.config.time_column:  # as the network for the test rows was
            fitted = baselines.fit(data.for_a_refit(keeps_encoder=True, with_test_rows=False), model, decision)
        for name, scores in baselines.scores(fitted, data, part, decision).items():
            found[name] = found.get(name, {}) | scores
    return kept, found


def _with_loss(scores: Scores, formula: str) -> Scores:
    others = {name: value for name, value in scores.items() if name not in ("valid_loss", "test_loss")}
    parts = [part for part in ("valid", "test") if f"{part}_{formula}" in scores]
    return {f"{part}_loss": scores[f"{part}_{formula}"] for part in parts} | others


def _score_winner(job: Job, trials: Trials, number: int, draws: bool) -> None:
    # This comes first, so that the sender logs the model while it is being scored.
    job.log(events.WinnerChosen(number, job.history.files[number]))
    trial, result, stored = trials[number], job.history.results[number], job.stored_trial(number)
    data, model = trials.data_of(trial), Predictor.load(stored.document, stored.read)
    rows, part, objective = data.whole(data.scored), data.scored, trial.plan.objective
    were_learnt = part in ("folds", "train") or (result.refitted and (part == "valid" or data.holds_out_test_rows))
    if part == data.validated:
        outcomes = scoring.of_z(objective, staging.valid_z(job, number), rows, model.decision)
    elif part == "test" and were_learnt:
        outcomes = scoring.of_answers(objective, completion.held_out_answers(job, number, "test"), rows, model.decision)
    else:
        outcomes = scoring.of_model(model, rows)
    scores = {} if part == data.validated else outcomes.scores(f"{part}_")
    scores = {name: value for name, value in scores.items() if name not in result.metrics}
    if not isinstance(job, JobOnDisk):  # then nobody would see the rest
        job.log(events.WinnerScored(number, scores, {}))
        return
    everything = refit.data_of(trial, data) if result.refitted else None
    fitted, their_scores = _baselines(data, everything, trial.config.model, model.decision, job.spec.is_sweep)
    if objective.formula:  # their own loss is of another kind
        their_scores = {name: _with_loss(each, objective.loss_name) for name, each in their_scores.items()}
    files = {"baselines.json": document(their_scores), baselines.FILE_NAME: fitted.save()}
    if draws:
        curve, shown = job.curves({number})[number], "out-of-fold" if part == "folds" else part
        files |= illustrations.winner_files(curve, result.best_epoch, outcomes, shown)
    if draws and trial.data.is_table and importance.is_cheap(model, len(rows.y)) and math.isfinite(outcomes.loss()):
        shown = "learnt" if were_learnt else part
        files |= illustrations.importance_files(importance.measure(model, rows), f"{shown} rows")
    job.log_with_files(events.WinnerScored(number, scores, their_scores), files)


def _show_layers(job: JobOnDisk, number: int, draws: bool) -> None:
    if readings := job.stored_trial(number).run.readings:
        job.log_with_files(events.LayersShown(number, readings), illustrations.layer_files(readings) if draws else {})


def _is_identical(job: Job) -> bool:
    now, past = job.history, job.past
    ours, theirs = ({number: result.fingerprint() for number, result in each.results.items()} for each in (now, past))
    return ours == theirs and (not job.spec.is_sweep or (now.best, now.shares) == (past.best, past.shares))


def _why_it_differs(trials: Trials) -> str | None:
    trial = trials[0]
    if not (columns := trials.planner.loader.misread_columns(trial.config.data)):
        return None
    notes = [note for note in trials.data_of(trial).source.main.notes if note.startswith(("left out", "read"))]
    said = f"the bp that stored this misread {trial.data.name}: it found other values in {', '.join(columns[:8])}"
    return ". This bp ".join([said, *notes])


def _end_sweep(job: JobOnDisk, trials: Trials, end: Conclusion, draws: bool) -> None:
    history, best = job.history, job.history.best
    command = None if best is None else naming.command(job.spec, trials.point(best))
    end = replace(end, command=command, ran_out_of_time=max(history.waves, default=0) in history.cuts)
    if not ranking.leaders(end.rankings):
        some_finished = any(each.status == Status.FINISHED for each in history.results.values())
        why = (
            f"no setting finished with a {end.rankings[0].metric} on all of its seeds"
            if some_finished and end.rankings
            else "no trial finished"
        )
        end = replace(end, status=Status.FAILED, error=end.error or why)
    assert job.header.outline
    record = Record(list(map(events.to_json, [*history.events, events.JobEnded(end)])), job.spec, job.header.outline)
    files = illustrations.sweep_files(replace(history.sweep(), **vars(end)), job.curves) if draws else {}
    job.log_with_files(events.JobEnded(end), files | {"sweep.json": document(to_json(record))})


def conclude(
    job: Job, trials: Trials, end: Conclusion, open_dispatcher: completion.OpenDispatcher, draws: bool
) -> None:
    """`end` has the rankings, or why the sweep was stopped early. `draws` says whether pictures are wanted."""
    spec, history, best, choice = job.spec, job.history, ranking.winner(end.rankings), None
    wants_ensemble = spec.is_sweep and spec.sweep.ensemble is not False and spec.defaults.ensemble_candidates
    if wants_ensemble and best is not None and trials[best].data.is_validated and not history.ensemble:
        choice = ensembling.choose(job, trials, end.rankings[0])
    if best is not None and (choice or not history.winner):
        completion.complete(job, trials, best, choice.shares if choice else (), open_dispatcher)
    if choice:
        ensembling.build(job, trials, choice)
    if best is not None and not history.winner:
        _score_winner(job, trials, best, draws)
    shown = best if spec.is_sweep else 0
    if shown is not None and isinstance(job, JobOnDisk) and not history.has_shown_layers:
        _show_layers(job, shown, draws)
    if job.header.reproduces:
        identical = _is_identical(job)
        end = replace(end, identical=identical, error=end.error or (None if identical else _why_it_differs(trials)))
    if spec.is_sweep and isinstance(job, JobOnDisk):
        _end_sweep(job, trials, end, draws)
    else:
        job.log(events.JobEnded(replace(end, status=history.results[0].status, rankings=[])))
