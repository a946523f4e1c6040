"""Making sure that a job goes on with the files that it began with, and reads them as it did then."""

import math
from collections.abc import Mapping
from pathlib import Path

from bp import prediction
from bp_pipelines.config.schema import Data
from bp_pipelines.data import scoring
from bp_pipelines.data.decisions import Decisions
from bp_pipelines.errors import InputError
from bp_pipelines.inference.decision import Decision
from bp_pipelines.jobs.planning import Planner
from bp_pipelines.records import checkpoints
from bp_pipelines.records.job import Job
from bp_pipelines.records.spec import Outline
from bp_pipelines.records.stored import FOLDS_ENCODER, StoredRun
from bp_pipelines.storage import checksums, file_sha256


def check_unchanged(inputs: Mapping[str, str], if_gone: str = "put it back") -> None:
    for name, digest in inputs.items():
        if not Path(name).exists():
            raise InputError(f"the data is no longer at {name}: {if_gone}")
        if (now := file_sha256(Path(name))) != digest:
            raise InputError(f"the data has changed: {name} had SHA-256 {digest[:12]}, and now has {now[:12]}")


def check_starting_weights(job: Job, outline: Outline) -> None:
    folder = job.folder.starting_weights
    for name, _ in outline.starting_weights.items() - checksums(folder).items():
        raise InputError(
            f"{folder / name} is no longer the model.init_weights that this job began with: "
            "put the original file back in its place, and delete this copy"
        )


def adopt_decisions(decisions: Decisions, config: Data, run: StoredRun) -> None:
    if run.record.result.refitted:
        data = run.document("data.json")
        decisions.adopt(config, data, run.document(FOLDS_ENCODER))
        decisions.keep("refit", config, {"encoder": run.document("encoder.json"), "split": data["refit_split"]})
    elif run.has_encoder:
        decisions.adopt(config, run.document("data.json"), run.document("encoder.json"))


def restore_decisions(job: Job) -> None:
    """An ended trial has a copy of its data's decisions. That serves if the job's own are damaged, or of format 1."""
    decisions = Decisions(job.folder.decisions)
    ended = {job.history.trials[n].started.config.data: n for n, r in job.history.results().items() if r.weights_sha256}
    for config, number in ended.items():
        kept = decisions.find("encoder", config) and decisions.find("split", config)
        if not kept or not decisions.find("reading", config):
            adopt_decisions(decisions, config, job.stored_trial(number))


def check_checkpoints_of_format_1(job: Job, planner: Planner) -> None:
    """Format 1 stored no encoder until a trial had ended, so the only trace of how it read a file is in the weights.

    If they do not give their stored validation loss on the rows as they are read today, that file was misread.
    """
    for number, past in job.history.trials.items():
        checkpoint = checkpoints.latest(job.folder.checkpoints(number), past.epochs)
        if checkpoint is None or past.started.metric is not None:  # only a migrated trial lacks its metric
            continue
        trial, state = planner.trial(past.started.config), checkpoint.state
        data, network, stored_loss = planner.data_of(trial), trial.plan.network, state.progress.kept.get("valid_loss")
        updates = state.progress.epoch * trial.plan.updates_per_epoch(data.count("train"))
        fits = state.kept.size == network.size and state.progress.updates == updates
        if fits and stored_loss is not None:
            z = prediction.last_z(network, state.kept, data.rows("valid").x)
            loss = scoring.of_z(network, z, data.truth("valid"), data.encoder.target, Decision()).loss()
            fits = math.isclose(loss, stored_loss, rel_tol=1e-4, abs_tol=1e-6)
        if not fits:
            raise InputError(
                f"the bp that started this job misread {trial.data.name}, so its checkpoints do not fit the rows. "
                f"Start it again, and delete {job.folder.path}"
            )
