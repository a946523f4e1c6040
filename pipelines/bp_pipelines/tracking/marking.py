"""Telling MLflow that a job's unfinished runs were killed, or are running again. The job's name is all it takes."""

from collections.abc import Iterator

from mlflow import MlflowClient
from mlflow.entities import ViewType

from bp_pipelines.config.schema import Tracking
from bp_pipelines.records.results import Status
from bp_pipelines.tracking.store import MlflowRun, all_experiments, all_runs, impatiently, open_store
from bp_pipelines.tracking.updates import MLFLOW_STATUS


def runs_of_job(
    client: MlflowClient, experiments: list[str], job: str, status: Status | None = None
) -> Iterator[MlflowRun]:
    having = f" AND attributes.status = '{MLFLOW_STATUS[status]}'" if status else ""
    return all_runs(client, experiments, f"tags.`bp.job` = '{job}'{having}", ViewType.ALL)


def _set_status(client: MlflowClient, run: MlflowRun, status: Status) -> None:
    client.set_tag(run.info.run_id, "bp.status", status)
    client.set_terminated(run.info.run_id, MLFLOW_STATUS[status])


def mark_killed(client: MlflowClient, experiments: list[str], job: str) -> None:
    for run in list(runs_of_job(client, experiments, job, Status.RUNNING)):
        if run.info.lifecycle_stage == "active":
            _set_status(client, run, Status.INTERRUPTED)


def mark_resumed(client: MlflowClient, experiments: list[str], job: str) -> None:
    for run in list(runs_of_job(client, experiments, job, Status.INTERRUPTED)):
        if run.info.lifecycle_stage == "deleted":
            client.restore_run(run.info.run_id)
        _set_status(client, run, Status.RUNNING)


def mark_killed_anywhere(tracking: Tracking, job: str) -> bool:
    """In every experiment of the store. Returns whether the store has any run of the job."""
    client, _ = open_store(tracking.uri, tracking.experiment)
    with impatiently():
        for experiments in all_experiments(client):
            if next(runs_of_job(client, experiments, job), None):
                mark_killed(client, experiments, job)
                return True
    return False
