"""Saving a sweep's view of its trials. It is only a convenience, so a server that refuses it stops nothing."""

from contextlib import suppress
from itertools import islice

from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from bp_pipelines.storage import Json
from bp_pipelines.tracking import links, own_texts
from bp_pipelines.tracking.store import all_runs

NO_VIEW = "none"  # in place of the sweep's id, in its tag bp.view
MOST_VIEWS = 20  # each is a tag of the experiment, and some servers allow only 50 of those


def save(client: MlflowClient, experiment_id: str, sweep_id: str, view: Json, time: int) -> bool:
    """Returns whether the server took it."""
    with suppress(MlflowException):
        _remove_old_ones(client, experiment_id, sweep_id)
    try:
        client.set_experiment_tag(experiment_id, *links.view_tag(sweep_id, view, time))
    except MlflowException:
        client.set_tag(sweep_id, "bp.view", NO_VIEW)
        return False
    client.set_tag(sweep_id, "bp.view", sweep_id)
    return True


def _remove_old_ones(client: MlflowClient, experiment_id: str, sweep_id: str) -> None:
    """The link in such a sweep's description then lists its trials without a view."""
    with_views = all_runs(client, [experiment_id], f"tags.`bp.view` != '{NO_VIEW}'", ViewType.ALL, page=2 * MOST_VIEWS)
    held = client.get_experiment(experiment_id).tags
    others = (run for run in with_views if run.info.run_id != sweep_id and links.view_tag_name(run.info.run_id) in held)
    for run in list(islice(others, MOST_VIEWS - 1, None)):
        client.delete_experiment_tag(experiment_id, links.view_tag_name(run_id := run.info.run_id))
        if run.info.lifecycle_stage == "active":
            old, new = links.to_view(experiment_id, run_id), links.to_trials(experiment_id, run_id, links.RANK)
            relinked = {own_texts.DESCRIPTION: run.data.tags.get(own_texts.DESCRIPTION, "").replace(old, new)}
            for name, value in own_texts.writable(relinked | {"bp.view": NO_VIEW}, run.data.tags).items():
                client.set_tag(run_id, name, value)
