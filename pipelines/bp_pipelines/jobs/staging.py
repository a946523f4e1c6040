"""Writing a result's files into the job's folder, where they wait to be sent to MLflow."""

import json
import shutil
import zlib
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import yaml
from safetensors.numpy import load, load_file, save

from bp import exact, weights
from bp.arrays import HostArray
from bp_pipelines.config.overrides import escaped
from bp_pipelines.data import learnt
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.inference.decision import Decision
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs import judging, starting
from bp_pipelines.jobs.completion import Completed
from bp_pipelines.jobs.planning import Trial
from bp_pipelines.jobs.trials import Trials
from bp_pipelines.records import events
from bp_pipelines.records.checkpoints import Checkpoint
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import RunResult, Status
from bp_pipelines.records.serial import to_json
from bp_pipelines.records.stored import FOLDS_ENCODER, RunRecord
from bp_pipelines.storage import Json, document

_YAML_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_VALIDATION, _ANSWERS = "validation.safetensors", "held_out.safetensors"


def stage(folder: Path, files: dict[str, bytes]) -> dict[str, int]:
    """Returns their checksums. Whatever an earlier attempt left in the folder is removed.

    The disk is not waited for. If a power cut spoils a file, its checksum shows that, and the result is made again.
    """
    shutil.rmtree(folder, ignore_errors=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return {name: zlib.crc32(content) for name, content in files.items()}


def valid_z(job: Job, number: int) -> HostArray:
    """The last layer's z for each validation row, or out of fold for each row that is in a fold."""
    return load_file(job.folder.trial_files(number) / _VALIDATION)["z"].astype(np.float64)


def held_out_answers(job: Job, number: int, part: str) -> HostArray:
    """For a completed trial's `unseen` rows, or for the `test` rows that its refit has learnt."""
    return load(job.stored_trial(number).read(_ANSWERS))[part]


def _effort(done: list[Checkpoint]) -> Json:
    """With folds, the epochs are the longest fold's, and the rest are totals."""
    progresses = [each.state.progress for each in done]
    return {
        "epochs": max(each.epoch for each in progresses),
        "updates": sum(each.updates for each in progresses),
        "train_seconds": sum(each.seconds for each in progresses),
        "hosts": done[0].hosts,
        "platform": done[0].platform,
    }


def _positive_class(decision: Decision, data: Prepared) -> Json:
    if decision.positive is None:
        return {}
    share = exact.mean(data.targets("train") == decision.positive, data.weights("train"))
    return {"positive": data.config.positive, "positive_share": share, "threshold": decision.threshold}


def model_document(members: list[Json], model: Predictor) -> bytes:
    unseen_ids = model.unseen_ids and asdict(model.unseen_ids)
    parts = {"decision": asdict(model.decision), "residuals": asdict(model.residuals), "unseen_ids": unseen_ids}
    return document({"members": members} | parts)


def _model_files(model: Predictor, inputs_record: Json) -> dict[str, bytes]:
    files = {"encoder_file": "encoder.json", "weights_file": "weights.safetensors"}
    members = [
        {"weight": each.weight, "network": asdict(each.network), "dtype": each.dtype}
        | files
        | {"sha256": weights.sha256(each.parameters)}
        for each in model.members
    ]
    tensors = weights.joined([weights.named(each.network, each.parameters) for each in model.members])
    return {
        "model.json": model_document(members, model),
        "weights.safetensors": starting.with_metadata(tensors, {"inputs": inputs_record}),
    }


@lru_cache(64)
def _as_yaml(section: str) -> str:
    """From JSON. Most sections are the same for many trials, and writing YAML is slow."""
    return str(yaml.dump(escaped(json.loads(section)), Dumper=_YAML_DUMPER, sort_keys=False, allow_unicode=True))


def stage_trial(
    job: Job, trials: Trials, number: int, trial: Trial, status: Status, done: list[Checkpoint], error: str | None
) -> events.TrialEnded:
    """Stages all that is needed to predict with the trial and to reproduce it."""
    spec, data, model = job.spec, trials.data_of(trial), trial.config.model
    facts: Json = _effort(done) if done else {"epochs": job.history.trials[number].epochs}
    files = dict(data.documents)
    if status.has_weights:
        outcomes = judging.validated(done, trial, data)
        predictor = judging.model(done, trial, data, outcomes)
        facts |= judging.facts(done, data, outcomes) | _positive_class(predictor.decision, data)
        files |= _model_files(predictor, data.inputs_record)
    if status == Status.FINISHED:
        facts["stopped_by"] = max((each.state.progress for each in done), key=lambda each: each.epoch).stopped_by
    if status == Status.FINISHED and (validation := judging.out_of_fold(done, data)):
        files[_VALIDATION] = save({"z": np.ascontiguousarray(validation.z, trial.plan.dtype)})
    if start := model.init_from or model.init_weights:
        files[starting.FILE_NAME] = job.folder.copy_of_weights(start).read_bytes()
    varied = trials.varied(number, trial)
    result = RunResult(status, trial=number, params=trial.config.settled_params(), varied=varied, error=error, **facts)
    record = to_json(RunRecord(trial.config, spec.defaults, result, trial.data.inputs, spec.provenance))
    config = "".join(_as_yaml(json.dumps({name: section})) for name, section in record["config"].items())
    files |= {"run.json": document(record), "config.yaml": config.encode()}
    return events.TrialEnded(number, result, stage(job.folder.trial_files(number), files))


def stage_completed(job: Job, number: int, data: Prepared, done: Completed) -> events.TrialCompleted:
    """A copy of the trial's files, in which those of its model are new."""
    stored = job.stored_trial(number)
    files = {path.name: path.read_bytes() for path in job.folder.trial_files(number).iterdir() if path.is_file()}
    if done.refitted_on:
        data = done.refitted_on
        files[FOLDS_ENCODER] = files["encoder.json"]
        files |= {name: data.documents[name] for name in ("encoder.json", learnt.FILE_NAME)}
        files["data.json"] = document(stored.document("data.json") | {"refit_split": data.split.to_json()})
    if done.answers:
        files[_ANSWERS] = save({part: np.ascontiguousarray(each) for part, each in done.answers.items()})
    files |= _model_files(done.model, data.inputs_record)
    files["run.json"] = document(to_json(replace(stored.record, result=done.result)))
    return events.TrialCompleted(number, done.result, stage(job.folder.completed_files(number), files))
