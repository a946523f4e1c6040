"""A sweep's ensemble: which trials may be in it, its scores, and the files of its model."""

import hashlib
from typing import Any

from safetensors.numpy import load_file, save

from bp import prediction, weights
from bp.arrays import HostArray
from bp_pipelines.data.scoring import score_model, scores_of_answers
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs import staging
from bp_pipelines.jobs.trials import Trials
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import Ranking, Share
from bp_pipelines.records.stored import StoredEnsemble
from bp_pipelines.search import ensemble
from bp_pipelines.storage import document


def _valid_answers(job: Job, trials: Trials, number: int) -> HostArray:
    trial, z = trials[number], staging.valid_z(job, number)
    network, target = trial.plan.network, trial.data.target
    return prediction.probabilities(network, z) if target.labels else target.decode(prediction.outputs(network, z))


def _model_files(job: Job, shares: dict[int, float]) -> dict[str, bytes]:
    """The trials' own members, renumbered. Trials with the same encoder share its file."""
    files, members, tensors = {}, [], []
    for number, share in shares.items():
        stored = job.stored_trial(number)
        encoder = stored.read("encoder.json")
        files[name := f"encoder-{hashlib.sha256(encoder).hexdigest()[:8]}.json"] = encoder
        tensors += weights.by_member(load_file(job.folder.trial_files(number) / "weights.safetensors"))
        own = stored.document("model.json")["members"]
        members += [each | {"weight": share * each["weight"], "encoder_file": name, "trial": number} for each in own]
    return files | {"model.json": document({"members": members}), "weights.safetensors": save(weights.joined(tensors))}


def build(job: Job, trials: Trials, ranking: Ranking) -> events.EnsembleChosen:
    """From the best finished trials that read and split the data as the winner did."""
    winner, defaults = ranking.places[0].trial, job.spec.defaults
    finished = [place.trial for place in ranking.places if not place.pruned]
    repeats = [first + repeat for first in finished for repeat in range(job.spec.sweep.repeats)]
    numbers = [number for number in repeats if trials.split(number) == trials.split(winner)]
    data = trials.data_of(trials[winner])
    y, row_weights = data.targets(data.validated), data.weights(data.validated)
    candidates = {
        n: ensemble.errors(_valid_answers(job, trials, n), y) for n in numbers[: defaults.ensemble_candidates]
    }
    shares = ensemble.choose(candidates, row_weights, ranking.metric, defaults.ensemble_picks, defaults.ensemble_trials)

    files = _model_files(job, shares)
    stored = StoredEnsemble(files.__getitem__)
    network = trials[next(iter(shares))].plan.network
    mean: Any = sum(share * _valid_answers(job, trials, number) for number, share in shares.items())
    scores = {f"valid_{name}": value for name, value in scores_of_answers(network, mean, data, data.validated).items()}
    if data.count("test"):
        scores |= score_model(Predictor.load(stored.document, stored.read), data, "test")[0]
    chosen = [Share(number, share) for number, share in shares.items()]
    return events.EnsembleChosen(chosen, scores, staging.stage(job.folder.ensemble_files, files))
