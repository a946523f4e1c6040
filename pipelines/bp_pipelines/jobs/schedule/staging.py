"""A trial's result and its files, which are all that is needed to predict with it and to reproduce it."""

import json
from functools import lru_cache

import numpy as np
import yaml
from safetensors.numpy import load, save

from bp import exact
from bp.arrays import HostArray
from bp_pipelines.assessment import diagnosis
from bp_pipelines.config.overrides import escaped
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.exporting.weights import model_files
from bp_pipelines.inference.decision import Decision
from bp_pipelines.jobs.plan.planner import Trial
from bp_pipelines.jobs.plan.trials import Trials
from bp_pipelines.jobs.schedule import judging
from bp_pipelines.records import events
from bp_pipelines.records.checkpoints import Checkpoint
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import RunResult, Status
from bp_pipelines.records.stored import STARTING_WEIGHTS, VALIDATION, RunRecord
from bp_pipelines.serial import to_json
from bp_pipelines.storage import Json, document

_YAML_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def valid_z(job: Job, number: int) -> HostArray:
    """The last layer's z for each validation row, or out of fold for each row that is in a fold."""
    return load(job.staged(f"trials/{number}").read(VALIDATION))["z"].astype(np.float64)


def paused_z(job: Job, number: int) -> HostArray:
    """The same of a race's trial, for the rows of the folds before its rung."""
    return load(job.staged(f"paused/{number}").read(VALIDATION))["z"].astype(np.float64)


def _validation_file(done: list[Checkpoint], trial: Trial, data: Prepared) -> dict[str, bytes]:
    validation = judging.out_of_fold(done, data)
    return {VALIDATION: save({"z": np.ascontiguousarray(validation.z, trial.plan.dtype)})} if validation else {}


def pause_trial(job: Job, number: int, trial: Trial, data: Prepared, rung: int, done: list[Checkpoint]) -> None:
    scores = judging.scores(done, judging.validated(done, trial, data))
    files = _validation_file(done, trial, data) if job.spec.races else {}
    job.log_with_files(events.TrialPaused(number, rung, scores, done[0].hosts, done[0].platform), files)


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


@lru_cache(64)
def _as_yaml(section: str) -> str:
    """From JSON. Most sections are the same for many trials, and writing YAML is slow."""
    return str(yaml.dump(escaped(json.loads(section)), Dumper=_YAML_DUMPER, sort_keys=False, allow_unicode=True))


def end_trial(
    job: Job, trials: Trials, number: int, trial: Trial, status: Status, done: list[Checkpoint], error: str | None
) -> None:
    spec, data, model = job.spec, trials.data_of(trial), trial.config.model
    facts: Json = _effort(done) if done else {"epochs": job.history.epochs[number]}
    files, learning = dict(data.documents), None
    if status.has_weights:
        outcomes = judging.validated(done, trial, data)
        predictor = judging.model(done, trial, data, outcomes)
        facts |= judging.facts(done, data, outcomes) | _positive_class(predictor.decision, data)
        files |= model_files(predictor)
        learning = judging.learning(done, trial.plan, data, outcomes)
    readings = diagnosis.mean_readings([each.state.progress.readings for each in done])
    facts["diagnosis"] = diagnosis.diagnose(
        trial.config, trial.formulas, readings, learning, has_diverged=status == Status.DIVERGED
    )
    facts |= {"parameters": trial.plan.network.size, "auto_keys": trials.auto_keys(number)}
    if status == Status.FINISHED:
        facts["stopped_by"] = max((each.state.progress for each in done), key=lambda each: each.epoch).stopped_by
        files |= _validation_file(done, trial, data)
    if start := model.init_from or model.init_weights:
        files[STARTING_WEIGHTS] = trials.planner.starting_weights(start).read_bytes()
    varied = trials.varied(number, trial)
    result = RunResult(status, trial=number, params=trial.params, varied=varied, error=error, **facts)
    inputs, formulas = trial.data.inputs, tuple(trial.formulas.values())
    record = to_json(RunRecord(trial.config, spec.defaults, result, inputs, spec.provenance, [], formulas, readings))
    config = "".join(_as_yaml(json.dumps({name: section})) for name, section in record["config"].items())
    files |= {"run.json": document(record), "config.yaml": config.encode()}
    job.log_with_files(events.TrialEnded(number, result), files)
    job.drop_checkpoints(number)
