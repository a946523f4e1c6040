"""What a trial leaves in the journal and, through it, in MLflow."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml
from safetensors.numpy import load_file, save

from bp import weights
from bp.arrays import HostArray
from bp_pipelines.cluster.work import Report
from bp_pipelines.config.overrides import render
from bp_pipelines.jobs.job import Job
from bp_pipelines.jobs.planning import Trial
from bp_pipelines.jobs.results import RunResult, best_scores
from bp_pipelines.storage import Json, write_atomically, write_json

MLFLOW_STATUS = {"finished": "FINISHED", "pruned": "FINISHED", "diverged": "FAILED", "failed": "FAILED"}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else render(value)


def short(point: Json) -> str:
    """A point, in few characters."""
    return " ".join(f"{key.rpartition('.')[2]}={as_text(value)}" for key, value in point.items())


def root_tags(job: Job) -> dict[str, str]:
    facts = job.spec.provenance
    standard = {"mlflow.user": facts.get("user"), "mlflow.source.git.commit": facts.get("git_commit")}
    tags = {"bp.kind": job.spec.kind, "bp.root": "true", "bp.status": "running", "bp.version": facts["bp"]}
    source = {
        "mlflow.source.name": "bp sweep" if job.spec.kind == "sweep" else "bp train",
        "mlflow.source.type": "LOCAL",
    }
    return tags | source | {name: value for name, value in standard.items() if value}


def log_start(job: Job, number: int, trial: Trial, point: Json) -> None:
    if number == job.root:
        shape, optimizer = "-".join(map(str, trial.plan.network.widths)), trial.plan.optimizer
        name, tags = f"{trial.data.name} {shape} {optimizer.name} lr={optimizer.lr:g}", root_tags(job)
    else:
        name, tags = f"#{number} {short(point)}", {"bp.kind": "trial", "bp.status": "running"}
    tags |= {f"bp.sha256.{role}": digest for role, digest in trial.data.files.items()}
    job.log(number, name=name[:240], tags=tags, params={k: as_text(v) for k, v in trial.config.params().items()})


def files_of(job: Job, number: int) -> Path:
    return job.folder / "trials" / str(number)


def kept_weights(job: Job, number: int, trial: Trial) -> HostArray:
    return weights.flatten(trial.plan.network, load_file(files_of(job, number) / "weights.safetensors"))


def log_end(job: Job, trial: Trial, status: str, last: Report) -> RunResult:
    """Stages all that is needed to predict and to reproduce, then tells the journal."""
    number, state, error = last.trial, last.state, last.error
    folder, network = files_of(job, number), trial.plan.network
    outcome: Json = {"epochs": job.records[number].epochs}
    if state:
        progress = state.progress
        outcome = {"epochs": progress.epoch, "updates": progress.updates, "train_seconds": progress.seconds}
    if state and not error:
        outcome |= {
            "stopped_by": progress.stopped_by,
            "best_epoch": progress.best_epoch if "valid_loss" in progress.kept else progress.epoch,
            "metrics": progress.kept,
            "weights_sha256": weights.sha256(state.kept),
            "last_weights_sha256": weights.sha256(state.weights),
        }
        write_atomically(folder / "weights.safetensors", save(weights.named(network, state.kept)))
        write_json(folder / "encoder.json", trial.data.encoder.to_json())
    if trial.start is not None:
        write_atomically(folder / "init_weights.safetensors", save(weights.named(network, trial.start)))
    result = RunResult(status, trial=number, params=trial.config.params(), hosts=last.hosts, error=error, **outcome)
    config = trial.config.model_dump(mode="json")
    facts = {"network": asdict(network), "data_sha256": trial.data.files, "provenance": job.spec.provenance}
    write_json(folder / "run.json", {"config": config, "result": asdict(result)} | facts)
    write_atomically(folder / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode())

    told = {"stopped_by": result.stopped_by, "weights_sha256": result.weights_sha256, "error": error}
    tags = {f"bp.{name}": value for name, value in (told | {"hosts": " ".join(last.hosts)}).items() if value}
    metrics = best_scores(result.metrics) | ({"best_epoch": result.best_epoch} if result.metrics else {})
    # A single run ends with its job, once its test scores and pictures are in.
    ending = {} if number == job.root else {"status": MLFLOW_STATUS[status], "tags": tags | {"bp.status": status}}
    job.log(
        number, **{"result": asdict(result), "metrics": metrics, "files": f"trials/{number}", "tags": tags} | ending
    )
    return result
