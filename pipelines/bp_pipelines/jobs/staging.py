"""Writing a result's files into the job's folder, where they wait to be sent to MLflow."""

import shutil
import zlib
from dataclasses import asdict
from pathlib import Path
from statistics import median_low

import numpy as np
import yaml
from safetensors.numpy import load_file, save

from bp import weights
from bp.arrays import HostArray
from bp_pipelines.config.overrides import escaped
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.jobs import folds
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


def _outcome(done: list[Checkpoint], status: Status, trial: Trial, data: Prepared) -> Json:
    """With folds, the epochs are the longest fold's, the best epoch is their median, and the rest are totals."""
    progresses = [each.state.progress for each in done]
    longest = max(progresses, key=lambda each: each.epoch)
    outcome = {
        "epochs": longest.epoch,
        "updates": sum(each.updates for each in progresses),
        "train_seconds": sum(each.seconds for each in progresses),
        "hosts": done[0].hosts,
        "platform": done[0].platform,
    }
    if not status.has_weights:
        return outcome
    each_fold = [FoldResult(each.stopped_by, each.epoch, each.best_epoch, each.kept) for each in progresses]
    return outcome | {
        "stopped_by": longest.stopped_by if status == Status.FINISHED else None,
        "best_epoch": median_low(each.best_epoch if "valid_loss" in each.kept else each.epoch for each in progresses),
        "metrics": folds.scores(done, trial, data),
        "folds": each_fold if trial.data.folds > 1 else [],
        "weights_sha256": weights.sha256(np.concatenate([each.state.kept for each in done])),
        "last_weights_sha256": weights.sha256(np.concatenate([each.state.weights for each in done])),
    }


def _tensors(trial: Trial, members: list[HostArray]) -> bytes:
    return save(weights.joined([weights.named(trial.plan.network, each) for each in members]))


def _model_files(trial: Trial, kept: list[HostArray]) -> dict[str, bytes]:
    common = {"weight": 1 / len(kept), "network": asdict(trial.plan.network), "dtype": trial.plan.dtype}
    common |= {"encoder_file": "encoder.json", "weights_file": "weights.safetensors"}
    members = [common | {"sha256": weights.sha256(each)} for each in kept]
    return {"model.json": document({"members": members}), "weights.safetensors": _tensors(trial, kept)}


def stage_trial(
    job: Job, trials: Trials, number: int, trial: Trial, status: Status, done: list[Checkpoint], error: str | None
) -> events.TrialEnded:
    """Stages all that is needed to predict with the trial and to reproduce it."""
    spec, data = job.spec, trials.data_of(trial)
    outcome = _outcome(done, status, trial, data) if done else {"epochs": job.history.trials[number].epochs}
    described: Json = {"trial": number, "params": trial.config.params(), "varied": trials.varied(number, trial)}
    result = RunResult(status, error=error, **described, **outcome)
    record = to_json(RunRecord(trial.config, spec.defaults, result, trial.data.inputs, spec.provenance))
    config = yaml.dump(escaped(record["config"]), Dumper=_YAML_DUMPER, sort_keys=False, allow_unicode=True)
    files = {"run.json": document(record), "config.yaml": config.encode()} | data.documents
    if status.has_weights:
        files |= _model_files(trial, [each.state.kept for each in done])
    if status == Status.FINISHED and (validation := folds.out_of_fold(done, data)):
        files[_VALIDATION] = save({"z": np.ascontiguousarray(validation.z, trial.plan.dtype)})
    if trial.start:
        files["init_weights.safetensors"] = _tensors(trial, trial.start)
    return events.TrialEnded(number, result, stage(job.folder.trial_files(number), files))
