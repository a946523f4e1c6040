"""Writing a result's files into the job's folder, where they wait to be sent to MLflow."""

import shutil
import zlib
from dataclasses import asdict
from pathlib import Path

import yaml
from safetensors.numpy import load_file, save

from bp import weights
from bp.arrays import HostArray
from bp_pipelines.cluster.work import Report
from bp_pipelines.config.overrides import escaped
from bp_pipelines.jobs.planning import Trial
from bp_pipelines.jobs.trials import Trials
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import RunResult, Status
from bp_pipelines.records.serial import to_json
from bp_pipelines.records.stored import RunRecord
from bp_pipelines.storage import Json, document, write_atomically

_YAML_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def stage(folder: Path, files: dict[str, bytes]) -> dict[str, int]:
    """Returns their checksums. Whatever an earlier attempt left in the folder is removed."""
    shutil.rmtree(folder, ignore_errors=True)
    for name, content in files.items():
        write_atomically(folder / name, content)
    return {name: zlib.crc32(content) for name, content in files.items()}


def kept_weights(job: Job, number: int, trial: Trial) -> HostArray:
    return weights.flatten(trial.plan.network, load_file(job.folder.trial_files(number) / "weights.safetensors"))


def _outcome(last: Report, status: Status, recorded_epochs: int) -> Json:
    if last.state is None:
        return {"epochs": recorded_epochs}
    progress = last.state.progress
    outcome = {"epochs": progress.epoch, "updates": progress.updates, "train_seconds": progress.seconds}
    if not status.has_weights:
        return outcome
    return outcome | {
        "stopped_by": progress.stopped_by,
        "best_epoch": progress.best_epoch if "valid_loss" in progress.kept else progress.epoch,
        "metrics": progress.kept,
        "weights_sha256": weights.sha256(last.state.kept),
        "last_weights_sha256": weights.sha256(last.state.weights),
    }


def _model_files(trial: Trial, kept: HostArray) -> dict[str, bytes]:
    network = trial.plan.network
    member = {"weight": 1.0, "network": asdict(network), "dtype": trial.plan.dtype}
    member |= {"encoder_file": "encoder.json", "weights_file": "weights.safetensors", "sha256": weights.sha256(kept)}
    return {"model.json": document({"members": [member]}), "weights.safetensors": save(weights.named(network, kept))}


def stage_trial(job: Job, trials: Trials, trial: Trial, status: Status, last: Report) -> events.TrialEnded:
    """Stages all that is needed to predict with the trial and to reproduce it."""
    number, spec = last.trial, job.spec
    result = RunResult(
        status,
        trial=number,
        params=trial.config.params(),
        varied=trials.varied(number, trial),
        hosts=last.hosts,
        platform=last.platform,
        error=last.error,
        **_outcome(last, status, job.history.trials[number].epochs),
    )
    record = to_json(RunRecord(trial.config, spec.defaults, result, trial.data.inputs, spec.provenance))
    config = yaml.dump(escaped(record["config"]), Dumper=_YAML_DUMPER, sort_keys=False, allow_unicode=True)
    files = {"run.json": document(record), "config.yaml": config.encode()} | trials.data_of(trial).documents
    if last.state and status.has_weights:
        files |= _model_files(trial, last.state.kept)
    if trial.start is not None:
        files["init_weights.safetensors"] = save(weights.named(trial.plan.network, trial.start))
    return events.TrialEnded(number, result, stage(job.folder.trial_files(number), files))
