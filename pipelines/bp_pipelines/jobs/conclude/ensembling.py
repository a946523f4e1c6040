"""A sweep's ensemble: which trials are in it, its scores, and the files of its model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.assessment import scoring
from bp_pipelines.assessment.scoring import Outcomes
from bp_pipelines.exporting.weights import model_files
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs.conclude import noise_fitting, unseen_ids
from bp_pipelines.jobs.conclude.completion import held_out_answers
from bp_pipelines.jobs.plan.trials import Trials
from bp_pipelines.jobs.schedule import judging, staging
from bp_pipelines.jobs.schedule.blending import Blending
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import Ranking, Share
from bp_pipelines.search import ensemble


@dataclass(frozen=True)
class Choice:
    shares: dict[int, float]  # by trial
    validated: Outcomes  # of rows that had no part in choosing the trials that they are scored on


def _candidates(job: Job, trials: Trials, ranking: Ranking) -> dict[int, list[int]]:
    """The best finished trials that read and split the data as the winner did, and have its outputs.

    A setting's repeats count as one.
    """
    defaults, split = job.spec.defaults, trials.split(ranking.places[0].trial)
    finished = [ranking.trials_at(place) for place in ranking.places if not place.pruned]
    results, quantiles = job.history.results, job.history.results[ranking.places[0].trial].params.get("model.quantiles")

    def is_alike(number: int) -> bool:
        return trials.split(number) == split and results[number].params.get("model.quantiles") == quantiles

    settings = [list(filter(is_alike, repeats)) for repeats in finished]
    if not defaults.ensembles_whole_settings:
        settings = [[number] for repeats in settings for number in repeats]
    best = [repeats for repeats in settings if repeats][: defaults.ensemble_candidates]
    return {repeats[0]: repeats[: defaults.ensemble_trials] for repeats in best}


def choose(job: Job, trials: Trials, ranking: Ranking) -> Choice:
    trial, defaults, candidates = trials[ranking.places[0].trial], job.spec.defaults, _candidates(job, trials, ranking)
    data = trials.data_of(trial)
    rows, decision = data.truth(data.validated), judging.planned_decision(trial, data)
    blending, halves = Blending.of(job, trials, ranking.places[0].trial, ranking.metric), data.split.halves

    def answers(first: int) -> HostArray:
        each = [trials[number].plan.objective.answers(staging.valid_z(job, number)) for number in candidates[first]]
        return np.asarray(sum(each) / len(each))

    def chosen_on(wanted: HostArray | slice) -> dict[int, float]:
        return ensemble.choose(
            {first: each[wanted] for first, each in condensed.items()},
            blending.on(wanted).loss,
            defaults.ensemble_picks,
            max(1, defaults.ensemble_trials // max(map(len, candidates.values()))),
        )

    condensed = {first: blending.condensed(answers(first)) for first in candidates}
    mean = _mean(shares := chosen_on(slice(None)), answers)
    # Each fold, or each half of a single split, is scored by an ensemble that was picked on the others.
    parts = data.validated_folds if data.folds is not None and halves is not None else halves
    for part in () if parts is None else np.unique(parts):
        is_other = parts != part
        if is_other.any() and (blending.weights is None or blending.weights[is_other].any()):
            mean[~is_other] = _mean(chosen_on(is_other), answers)[~is_other]
    validated = scoring.of_answers(trials[next(iter(shares))].plan.objective, mean, rows, decision)
    by_trial = {n: share / len(candidates[first]) for first, share in shares.items() for n in candidates[first]}
    return Choice(by_trial, validated.with_threshold(trial.config.model.threshold, halves))


def _mean(shares: dict[int, float], answers: Callable[[int], HostArray]) -> HostArray:
    return np.asarray(sum(share * answers(number) for number, share in shares.items()))


def build(job: Job, trials: Trials, choice: Choice) -> None:
    """Its trials must have been completed."""
    shares, leader, validated = choice.shares, trials[next(iter(choice.shares))], choice.validated
    data, results = trials.data_of(leader), {number: job.history.results[number] for number in shares}
    stored = {number: job.stored_trial(number) for number in shares}
    models = {number: Predictor.load(each.document, each.read) for number, each in stored.items()}
    encoders = {each.encoder.document: each.encoder for model in models.values() for each in model.members}
    # Members with the same encoder share one, so that rows are encoded once for them all. Each trial's weights keep a
    # file of their own, which a store on this machine then holds only once.
    members = [
        replace(
            each,
            weight=shares[number] * each.weight,
            encoder=encoders[each.encoder.document],
            file=f"weights-{number}.safetensors",
        )
        for number, model in models.items()
        for each in model.members
    ]

    def test_answers(number: int) -> HostArray:
        if results[number].refitted:
            return held_out_answers(job, number, "test")
        return models[number].answers(data.whole("test").x)[0]

    # The residuals are on the scale of the leader's folds, which a refit's encoder need not have.
    model = Predictor(
        [replace(members[0], encoder=data.encoder)], validated.decision, validated.residuals(data.source.main.y)
    )
    if noise_fitting.applies(data):
        model = noise_fitting.with_noise(model, validated, data, leader.config.engine)
    scores = validated.scores("valid_")
    if all(each.repeated_id for each in results.values()):
        check, answers = unseen_ids.Check(data), _mean(shares, lambda number: held_out_answers(job, number, "unseen"))
        outcomes = check.outcomes(leader, model.decision, answers)
        model, scores = replace(model, unseen_ids=check.for_a_model(outcomes)), scores | outcomes.scores("unseen_")
    model = model.with_members(members)
    if data.holds_out_test_rows and any(each.refitted for each in results.values()):
        answers = _mean(shares, test_answers)
        scores |= scoring.of_answers(leader.plan.objective, answers, data.truth("test"), model.decision).scores("test_")
    elif data.count("test"):
        scores |= scoring.of_model(model, data.whole("test")).scores("test_")
    chosen = [Share(*pair) for pair in shares.items()]
    job.log_with_files(events.EnsembleChosen(chosen, scores, threshold=model.decision.threshold), model_files(model))
