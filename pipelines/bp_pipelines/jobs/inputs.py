"""Making sure that a job goes on with the files that it began with, and reads them as it did then."""

from collections.abc import Mapping
from pathlib import Path

from bp_pipelines.config.schema import Data
from bp_pipelines.data.decisions import Decisions
from bp_pipelines.errors import InputError
from bp_pipelines.records.job import Job
from bp_pipelines.records.spec import Outline
from bp_pipelines.records.stored import StoredRun
from bp_pipelines.storage import checksums, file_sha256


def check_unchanged(inputs: Mapping[str, str], if_gone: str = "put it back") -> None:
    for name, digest in inputs.items():
        if not Path(name).is_file():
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
    if run.has_encoder:
        decisions.adopt(config, run.document("data.json"), run.document("encoder.json"))


def restore_decisions(job: Job) -> None:
    """An ended trial has a copy of its data's decisions. That serves if the job's own are damaged, or of format 1."""
    decisions = Decisions(job.folder.decisions)
    ended = {job.history.trials[n].started.config.data: n for n, r in job.history.results().items() if r.weights_sha256}
    for config, number in ended.items():
        kept = decisions.find("encoder", config) and decisions.find("split", config)
        if not kept or not decisions.find("reading", config):
            adopt_decisions(decisions, config, job.stored_trial(number))
