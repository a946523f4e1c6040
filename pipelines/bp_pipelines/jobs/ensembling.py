"""A sweep's ensemble: which trials are in it, its scores, and the files of its model."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from bp import weights
from bp.arrays import HostArray
from bp_pipelines.data import scoring
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.scoring import Outcomes
from bp_pipelines.inference.encoder import Encoder
from bp_pipelines.inference.members import Member
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs import judging, staging, unseen_ids
from bp_pipelines.jobs.trials import Trials
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import Ranking, Share
from bp_pipelines.records.stored import StoredRun
from bp_pipelines.search import ensemble
from bp_pipelines.storage import document


@dataclass(frozen=True)
class Choice:
    shares: dict[int, float]  # by trial
    validated: Outcomes  # of rows that had no part in choosing the trials that they are scored on


def _candidates(job: Job, trials: Trials, ranking: Ranking) -> dict[int, list[int]]:
    """The best finished trials that read and split the data as the winner did. A setting's repeats count as one."""
    defaults, split = job.spec.defaults, trials.split(ranking.places[0].trial)
    finished = [ranking.trials_at(place) for place in ranking.places if not place.pruned]
    settings = [[number for number in repeats if trials.split(number) == split] for repeats in finished]
    if not defaults.ensembles_whole_settings:
        settings = [[number] for repeats in settings for number in repeats]
    best = [repeats for repeats in settings if repeats][: defaults.ensemble_candidates]
    return {repeats[0]: repeats[: defaults.ensemble_trials] for repeats in best}


def choose(job: Job, trials: Trials, ranking: Ranking) -> Choice:
    trial, defaults, candidates = trials[ranking.places[0].trial], job.spec.defaults, _candidates(job, trials, ranking)
    data, target = trials.data_of(trial), trial.data.target
    rows, decision = data.truth(data.validated), judging.planned_decision(trial, data)
    is_in_own_units = ranking.metric != "valid_loss" or (target.log_shift is None and not target.several)
    row_weights = decision.loss_weights(rows.y, rows.weights)

    def answers(first: int) -> HostArray:
        each = [(trials[number], staging.valid_z(job, number)) for number in candidates[first]]
        return np.asarray(sum(scoring.answers_of(t.plan.network, z, t.data.target) for t, z in each) / len(each))

    def errors_of(said: HostArray) -> HostArray:
        return ensemble.errors(said, rows.y) if is_in_own_units else target.encode(said) - target.encode(rows.y)

    def chosen_on(wanted: HostArray | slice) -> dict[int, float]:
        these = {first: each[wanted] for first, each in errors.items()}
        most = max(1, defaults.ensemble_trials // max(map(len, candidates.values())))
        own_weights = None if row_weights is None else row_weights[wanted]
        return ensemble.choose(these, own_weights, ranking.metric, defaults.ensemble_picks, most)

    def mean_of(shares: dict[int, float]) -> Any:
        return sum(share * answers(first) for first, share in shares.items())

    errors, halves = {first: errors_of(answers(first)) for first in candidates}, data.split.halves
    mean = mean_of(shares := chosen_on(slice(None)))
    parts = data.validated_folds if data.folds is not None and halves is not None else halves
    for part in () if parts is None else np.unique(parts):
        is_other = parts != part
        if is_other.any() and (row_weights is None or row_weights[is_other].any()):
            mean[~is_other] = mean_of(chosen_on(is_other))[~is_other]
    leader = trials[next(iter(shares))]
    validated = scoring.of_answers(leader.plan.network, mean, rows, leader.data.target, decision)
    by_trial = {n: share / len(candidates[first]) for first, share in shares.items() for n in candidates[first]}
    return Choice(by_trial, validated.with_threshold(trial.config.model.threshold, halves))


def _members(choice: Choice, runs: dict[int, StoredRun]) -> list[Member]:
    """Those with the same encoder share one, so that rows are encoded once for them all."""
    members, encoders = [], dict[bytes, Encoder]()
    for number, share in choice.shares.items():
        for each in Predictor.load(runs[number].document, runs[number].read).members:
            encoder = encoders.setdefault(runs[number].read("encoder.json"), each.encoder)
            members.append(replace(each, weight=share * each.weight, encoder=encoder))
    return members


def _test_answers(job: Job, number: int, data: Prepared) -> HostArray:
    run = job.stored_trial(number)
    if run.record.result.refitted:
        return staging.held_out_answers(job, number, "test")
    return Predictor.load(run.document, run.read).answers(data.whole("test").x)[0]


def _model_files(choice: Choice, runs: dict[int, StoredRun], model: Predictor) -> dict[str, bytes]:
    """The trials' own members, renumbered. Trials with the same encoder share its file."""
    files, members, tensors = {}, [], []
    for number, share in choice.shares.items():
        encoder = document(Encoder.from_json(runs[number].document("encoder.json")).to_json())
        files[name := f"encoder-{hashlib.sha256(encoder).hexdigest()[:8]}.json"] = encoder
        tensors += weights.by_member(load(runs[number].read("weights.safetensors")))
        own = runs[number].document("model.json")["members"]
        members += [each | {"weight": share * each["weight"], "encoder_file": name, "trial": number} for each in own]
    described = staging.model_document(members, model)
    return files | {"model.json": described, "weights.safetensors": save(weights.joined(tensors))}


def build(job: Job, trials: Trials, choice: Choice) -> events.EnsembleChosen:
    """Its trials must have been completed."""
    runs, leader = {number: job.stored_trial(number) for number in choice.shares}, trials[next(iter(choice.shares))]
    data, validated = trials.data_of(leader), choice.validated
    members = _members(choice, runs)
    # The residuals are on the scale of the leader's folds, which a refit's encoder need not have.
    model = Predictor([replace(members[0], encoder=data.encoder)], validated.decision, validated.residuals())

    def mean_of(answers: Callable[[int], HostArray]) -> Any:
        return sum(share * answers(number) for number, share in choice.shares.items())

    scores = validated.scores("valid_")
    if all(run.record.result.repeated_id for run in runs.values()):
        check, answers = unseen_ids.Check(data), mean_of(lambda number: staging.held_out_answers(job, number, "unseen"))
        outcomes = check.outcomes(leader, model.decision, answers)
        model, scores = replace(model, unseen_ids=check.for_a_model(outcomes)), scores | outcomes.scores("unseen_")
    model = model.with_members(members)
    if data.holds_out_test_rows and any(run.record.result.refitted for run in runs.values()):
        answers, rows = mean_of(lambda number: _test_answers(job, number, data)), data.truth("test")
        scores |= scoring.of_answers(leader.plan.network, answers, rows, data.encoder.target, model.decision).scores(
            "test_"
        )
    elif data.count("test"):
        scores |= scoring.of_model(model, data.whole("test")).scores("test_")
    staged = staging.stage(job.folder.ensemble_files, _model_files(choice, runs, model))
    shares = [Share(*pair) for pair in choice.shares.items()]
    return events.EnsembleChosen(shares, scores, staged, model.decision.threshold)
