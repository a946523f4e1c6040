"""What a trial leaves in the journal and, through it, in MLflow."""

from dataclasses import asdict
from pathlib import Path

import yaml
from safetensors.numpy import load_file, save

from bp import weights
from bp.arrays import HostArray
from bp_pipelines.cluster.work import Report
from bp_pipelines.config.overrides import as_text, escaped
from bp_pipelines.config.schema import PATH_KEYS
from bp_pipelines.jobs.job import Job
from bp_pipelines.jobs.planning import Trial
from bp_pipelines.jobs.results import RunResult, best_scores
from bp_pipelines.search.space import Point
from bp_pipelines.storage import Json, write_atomically, write_json

MLFLOW_STATUS = {"finished": "FINISHED", "pruned": "FINISHED", "diverged": "FAILED", "failed": "FAILED"}


def short(varied: Json) -> str:
    return " ".join(
        f"{key if key == 'data.seed' else key.rpartition('.')[2]}={as_text(value)}" for key, value in varied.items()
    )


def trial_name(number: int, varied: Json, mark: str = "") -> str:
    """The mark comes early, since MLflow's table cuts names short."""
    return " ".join(filter(None, (f"#{number}", mark, short(varied))))[:240]


def _varied(job: Job, trial: Trial, point: Point) -> Json:
    """The values that the trial really has: a setting without effect shows its default."""
    hidden = trial.config.model.hidden
    actual = trial.config.params() | {"model.depth": len(hidden), "model.width": hidden[0] if hidden else 0}
    keys = [axis.key for axis in job.spec.space.axes] + ["seed"] * (job.spec.sweep.repeats > 1)
    return {
        key: point[key] if key in point and (key not in actual or key in PATH_KEYS) else actual[key] for key in keys
    }


def sweep_params(job: Job) -> dict[str, str]:
    settings = {f"sweep.{key}": as_text(value) for key, value in job.spec.sweep.model_dump(exclude={"space"}).items()}
    return settings | {f"sweep.space.{axis.key}": axis.expression()[:500] for axis in job.spec.space.axes}


def root_tags(job: Job) -> dict[str, str]:
    facts = job.spec.provenance
    standard = {"mlflow.user": facts.get("user"), "mlflow.source.git.commit": facts.get("git_commit")}
    tags = {"bp.kind": job.spec.kind, "bp.root": "true", "bp.status": "running", "bp.version": facts["bp"]}
    source = {
        "mlflow.source.name": "bp sweep" if job.spec.kind == "sweep" else "bp train",
        "mlflow.source.type": "LOCAL",
    }
    if job.spec.original:
        tags["bp.reproduces"] = job.spec.original.run_id
    return tags | source | {name: value for name, value in standard.items() if value}


def log_start(job: Job, number: int, trial: Trial, point: Json) -> None:
    if number == job.root:
        shape, optimizer = "-".join(map(str, trial.plan.network.widths)), trial.plan.optimizer
        name, tags = f"{trial.data.name} {shape} {optimizer.name} lr={optimizer.lr:g}", root_tags(job)
    else:
        name, tags = trial_name(number, _varied(job, trial, point)), {"bp.kind": "trial", "bp.status": "running"}
    tags |= {f"bp.sha256.{role}": digest for role, (_, digest) in trial.data.files.items()}
    job.log(number, name=name[:240], tags=tags, params={k: as_text(v) for k, v in trial.config.params().items()})


def files_of(job: Job, number: int) -> Path:
    return job.folder / "trials" / str(number)


def kept_weights(job: Job, number: int, trial: Trial) -> HostArray:
    return weights.flatten(trial.plan.network, load_file(files_of(job, number) / "weights.safetensors"))


def log_end(job: Job, trial: Trial, point: Point, status: str, last: Report) -> RunResult:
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
    result = RunResult(
        status,
        trial=number,
        params=trial.config.params(),
        varied=_varied(job, trial, point),
        hosts=last.hosts,
        platform=last.platform,
        error=error,
        **outcome,
    )
    config = trial.config.model_dump(mode="json")
    facts = {"network": asdict(network), "inputs": trial.data.inputs, "provenance": job.spec.provenance}
    write_json(folder / "run.json", {"config": config, "result": asdict(result)} | facts)
    write_atomically(
        folder / "config.yaml",
        yaml.dump(
            escaped(config), Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False, allow_unicode=True
        ).encode(),
    )

    told = {"stopped_by": result.stopped_by, "weights_sha256": result.weights_sha256, "error": error}
    tags = {f"bp.{name}": value for name, value in (told | {"hosts": " ".join(last.hosts)}).items() if value}
    if status == "pruned" and number != job.root:
        tags["mlflow.runName"] = trial_name(number, result.varied, "pruned")
    metrics = best_scores(result.metrics) | ({"best_epoch": result.best_epoch} if result.metrics else {})
    # A single run ends with its job, once its test scores and pictures are in.
    ending = {} if number == job.root else {"status": MLFLOW_STATUS[status], "tags": tags | {"bp.status": status}}
    job.log(
        number, **{"result": asdict(result), "metrics": metrics, "files": f"trials/{number}", "tags": tags} | ending
    )
    return result
