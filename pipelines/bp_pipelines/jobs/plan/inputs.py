"""Making sure that a job goes on with the files that it began with, and reads them as it did then."""

import math
from collections.abc import Mapping
from pathlib import Path

from bp import prediction
from bp.training import State
from bp_pipelines.assessment import scoring
from bp_pipelines.config.schema import Data
from bp_pipelines.data.decisions import OF_A_TRIAL, Decisions
from bp_pipelines.errors import InputError
from bp_pipelines.inference.decision import Decision
from bp_pipelines.jobs.plan.planner import Planner, Trial
from bp_pipelines.records.job import Job
from bp_pipelines.records.stored import FOLDS_ENCODER, Stored
from bp_pipelines.storage import checksums, file_sha256


def check_unchanged(inputs: Mapping[str, str], if_gone: str = "put it back") -> None:
    for name, digest in inputs.items():
        if not Path(name).exists():
            raise InputError(f"the data is no longer at {name}: {if_gone}")
        if (now := file_sha256(Path(name))) != digest:
            raise InputError(f"the data has changed: {name} had SHA-256 {digest[:12]}, and now has {now[:12]}")


def adopt_decisions(decisions: Decisions, config: Data, stored: Stored) -> None:
    if stored.run.result.refitted:
        data = stored.document("data.json")
        decisions.adopt(config, data, stored.document(FOLDS_ENCODER))
        decisions.keep("refit", config, {"encoder": stored.document("encoder.json"), "split": data["refit_split"]})
    elif "encoder.json" not in stored.run.lacks:
        decisions.adopt(config, stored.document("data.json"), stored.document("encoder.json"))


def check_as_it_began(job: Job, planner: Planner) -> None:
    """For a job that is resumed. Its trials are also tied to the decisions that they began on."""
    assert job.header.outline and job.folder
    check_unchanged(job.header.outline.inputs)
    started, decisions = job.history.started, planner.decisions
    for config, ids in {each.config.data: each.decisions for each in started.values() if each.decisions}.items():
        decisions.expect(config, ids)
    # An ended trial has a copy of its decisions, which serves if the job's own are lost.
    ended = {started[number].config.data: number for number, each in job.history.results.items() if each.weights_sha256}
    for config, number in ended.items():
        if not all(decisions.find(kind, config) for kind in OF_A_TRIAL):
            adopt_decisions(decisions, config, job.stored_trial(number))
    for trial in (each for each in started.values() if each.decisions is None):
        if checkpoint := job.latest_checkpoint(trial.trial, "", job.history.epochs[trial.trial]):
            _check_fit(checkpoint.state, planner.trial(trial.config), planner, job.folder.path)


def check_starting_weights(job: Job) -> None:
    """After the space has been surveyed, which copies any that are missing."""
    assert job.header.outline and job.folder
    folder = job.folder.starting_weights
    if changed := dict(job.header.outline.starting_weights.items() - checksums(folder).items()):
        raise InputError(
            f"{folder / min(changed)} is no longer the model.init_weights that this job began with: "
            "put the original file back in its place, and delete this copy"
        )


def _check_fit(state: State, trial: Trial, planner: Planner, folder: Path) -> None:
    """If a trial's decisions were not stored, its weights are the only trace of how its file was read.

    That file was misread if they do not give their stored validation loss on the rows as they are read today.
    """
    data, network, stored_loss = planner.data_of(trial), trial.plan.network, state.progress.kept.get("valid_loss")
    updates = state.progress.epoch * trial.plan.updates_per_epoch(data.count("train"))
    fits = state.kept.size == network.size and state.progress.updates == updates
    if fits and stored_loss is not None:
        z = prediction.last_z(network, state.kept, data.rows("valid").x)
        loss = scoring.of_z(trial.plan.objective, z, data.truth("valid"), Decision()).loss()
        fits = math.isclose(loss, stored_loss, rel_tol=1e-4, abs_tol=1e-6)
    if not fits:
        raise InputError(
            f"the bp that started this job misread {trial.data.name}, so its checkpoints do not fit the rows. "
            f"Start it again, and delete {folder}"
        )
