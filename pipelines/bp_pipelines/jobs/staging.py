"""Writing a result's files into the job's folder, where they wait to be sent to MLflow."""

import json
import shutil
import zlib
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from statistics import median_low

import numpy as np
import yaml
from safetensors.numpy import load_file, save

from bp import exact, weights
from bp.arrays import HostArray
from bp_pipelines.config.overrides import escaped
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.inference.decision import Decision, Residuals
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs import judging, starting
from bp_pipelines.jobs.planning import Trial
from bp_pipelines.jobs.trials import Trials
from bp_pipelines.records import events
from bp_pipelines.records.checkpoints import Checkpoint
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import FoldResult, RunResult, Status
from bp_pipelines.records.serial import to_json
from bp_pipelines.records.stored import RunRecord
from bp_pipelines.storage import Json, document

_YAML_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_VALIDATION = "validation.safetensors"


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
    """The last layer's z for each validation row, or out of fold for each training row."""
    return load_file(job.folder.trial_files(number) / _VALIDATION)["z"].astype(np.float64)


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


def _kept(done: list[Checkpoint], status: Status, trial: Trial) -> Json:
    """With folds, the best epoch is their median."""
    progresses = [each.state.progress for each in done]
    each_fold = [FoldResult(each.stopped_by, each.epoch, each.best_epoch, each.kept) for each in progresses]
    return {
        "stopped_by": max(progresses, key=lambda each: each.epoch).stopped_by if status == Status.FINISHED else None,
        "best_epoch": median_low(each.best_epoch if "valid_loss" in each.kept else each.epoch for each in progresses),
        "folds": each_fold if trial.data.folds > 1 else [],
        "weights_sha256": weights.sha256(np.concatenate([each.state.kept for each in done])),
        "last_weights_sha256": weights.sha256(np.concatenate([each.state.weights for each in done])),
    }


def _positive_class(decision: Decision, data: Prepared) -> Json:
    if decision.positive is None:
        return {}
    share = exact.mean(data.targets("train") == decision.positive, data.weights("train"))
    return {"positive": data.config.positive, "positive_share": share, "threshold": decision.threshold}


def model_document(members: list[Json], decision: Decision, residuals: Residuals) -> bytes:
    return document({"members": members, "decision": asdict(decision), "residuals": asdict(residuals)})


def _model_files(model: Predictor) -> dict[str, bytes]:
    files = {"encoder_file": "encoder.json", "weights_file": "weights.safetensors"}
    members = [
        {"weight": each.weight, "network": asdict(each.network), "dtype": each.dtype}
        | files
        | {"sha256": weights.sha256(each.parameters)}
        for each in model.members
    ]
    tensors = weights.joined([weights.named(each.network, each.parameters) for each in model.members])
    return {
        "model.json": model_document(members, model.decision, model.residuals),
        "weights.safetensors": starting.with_metadata(tensors, {"inputs": model.members[0].encoder.inputs_record}),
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
    facts, files = _effort(done) if done else {"epochs": job.history.trials[number].epochs}, dict(data.documents)
    if status.has_weights:
        outcomes = judging.validated(done, trial, data)
        predictor = judging.model(done, trial, data, outcomes)
        facts |= _kept(done, status, trial) | _positive_class(predictor.decision, data)
        facts |= {"metrics": judging.scores(done, outcomes)}
        files |= _model_files(predictor)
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
