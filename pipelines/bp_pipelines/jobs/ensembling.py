"""A sweep's ensemble: which trials may be in it, its scores, and the files of its model."""

import hashlib
from typing import Any

from safetensors.numpy import load_file, save

from bp import weights
from bp.arrays import HostArray
from bp_pipelines.data import scoring
from bp_pipelines.data.scoring import Outcomes
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs import judging, staging
from bp_pipelines.jobs.trials import Trials
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import Ranking, Share
from bp_pipelines.records.stored import StoredEnsemble
from bp_pipelines.search import ensemble


def _valid_answers(job: Job, trials: Trials, number: int) -> HostArray:
    trial = trials[number]
    return scoring.answers_of(trial.plan.network, staging.valid_z(job, number), trial.data.target)


def _model_files(job: Job, shares: dict[int, float], validated: Outcomes) -> dict[str, bytes]:
    """The trials' own members, renumbered. Trials with the same encoder share its file."""
    files, members, tensors = {}, [], []
    for number, share in shares.items():
        stored = job.stored_trial(number)
        encoder = stored.read("encoder.json")
        files[name := f"encoder-{hashlib.sha256(encoder).hexdigest()[:8]}.json"] = encoder
        tensors += weights.by_member(load_file(job.folder.trial_files(number) / "weights.safetensors"))
        own = stored.document("model.json")["members"]
        members += [each | {"weight": share * each["weight"], "encoder_file": name, "trial": number} for each in own]
    model = staging.model_document(members, validated.decision, validated.residuals())
    return files | {"model.json": model, "weights.safetensors": save(weights.joined(tensors))}


def build(job: Job, trials: Trials, ranking: Ranking) -> events.EnsembleChosen:
    """From the best finished trials that read and split the data as the winner did."""
    winner, defaults = ranking.places[0].trial, job.spec.defaults
    finished = [place.trial for place in ranking.places if not place.pruned]
    repeats = [first + repeat for first in finished for repeat in range(job.spec.sweep.repeats)]
    numbers = [number for number in repeats if trials.split(number) == trials.split(winner)]
    trial = trials[winner]
    data, target = trials.data_of(trial), trial.data.target
    rows, decision = data.truth(data.validated), judging.planned_decision(trial, data)
    is_in_own_units = ranking.metric != "valid_loss" or (target.log_shift is None and not target.several)

    def errors(number: int) -> HostArray:
        answers, y = _valid_answers(job, trials, number), rows.y
        return ensemble.errors(answers, y) if is_in_own_units else target.encode(answers) - target.encode(y)

    candidates = {number: errors(number) for number in numbers[: defaults.ensemble_candidates]}
    row_weights = decision.loss_weights(rows.y, rows.weights)
    shares = ensemble.choose(candidates, row_weights, ranking.metric, defaults.ensemble_picks, defaults.ensemble_trials)

    first = trials[next(iter(shares))]
    mean: Any = sum(share * _valid_answers(job, trials, number) for number, share in shares.items())
    validated = scoring.of_answers(first.plan.network, mean, rows, first.data.target, decision)
    validated = validated.with_threshold(trial.config.model.threshold)
    files, scores = _model_files(job, shares, validated), validated.scores("valid_")
    if data.count("test"):
        stored = StoredEnsemble(files.__getitem__)
        scores |= scoring.of_model(Predictor.load(stored.document, stored.read), data.whole("test")).scores("test_")
    chosen, staged = [Share(*pair) for pair in shares.items()], staging.stage(job.folder.ensemble_files, files)
    return events.EnsembleChosen(chosen, scores, staged, validated.decision.threshold)
