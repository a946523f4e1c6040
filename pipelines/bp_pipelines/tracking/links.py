"""Pages of MLflow's UI, from the # on."""

import json
import os
from collections.abc import Sequence
from urllib.parse import quote, urlencode

from bp.objectives import cost
from bp_pipelines.records.spec import Spec
from bp_pipelines.storage import Json
from bp_pipelines.tracking.receipts import Receipts

RANK = "rank"  # a metric that each ranked trial gets when its sweep ends
_MOST_COLUMNS = 20
_USUAL_VIEW: Json = {  # MLflow 2 crashes on a view that lacks these
    "startTime": "ALL",
    "lifecycleFilter": "Active",
    "datasetsFilter": [],
    "modelVersionFilter": "All Runs",
    "runsExpanded": {},
    "runsPinned": [],
    "runsHidden": [],
    "runsHiddenMode": "FIRST_10_RUNS",
    "groupsExpanded": {},
}


def _page(experiment_id: str, path: str, query: dict[str, str]) -> str:
    query = query | {"workflowType": "machine_learning"}  # else the page has the menus for language models
    if workspace := os.environ.get("MLFLOW_WORKSPACE"):
        query |= {"workspace": workspace}
    return f"#/experiments/{experiment_id}/{path}?{urlencode(query, quote_via=quote)}"


def _trials_of(sweep_id: str) -> str:
    return f"tags.`mlflow.parentRunId` = '{sweep_id}'"


def to_run(experiment_id: str, run_id: str) -> str:
    return _page(experiment_id, f"runs/{run_id}", {})


def to_view(experiment_id: str, sweep_id: str) -> str:
    return _page(experiment_id, "runs", {"viewStateShareKey": sweep_id})


def to_trials(experiment_id: str, sweep_id: str, by: str = "best_valid_loss") -> str:
    """For a sweep that has no view."""
    query = {"searchFilter": _trials_of(sweep_id), "orderByKey": f"metrics.`{by}`", "orderByAsc": "true"}
    return _page(experiment_id, "runs", query)


def of_job(spec: Spec, receipts: Receipts) -> str | None:
    experiment_id, run_id = receipts.experiment_id, receipts.run_ids.get(None if spec.is_sweep else 0)
    if not experiment_id or not run_id:
        return None
    if not spec.is_sweep:
        return to_run(experiment_id, run_id)
    return to_view(experiment_id, run_id) if receipts.has_view else to_trials(experiment_id, run_id, RANK)


def view(name: str, swept: Sequence[str], metric: str, is_ranked: bool) -> Json:
    """A sweep's trials, best first. Until they are ranked they go by score, which flatters some pruned ones."""
    score = f"best_{metric}" if metric.startswith("valid_") else metric
    columns = [*(f"metrics.`{each}`" for each in (RANK, score)), *(f"params.`{key}`" for key in swept[:_MOST_COLUMNS])]
    return {
        "name": name,
        "orderByKey": f"metrics.`{RANK if is_ranked else score}`",
        "orderByAsc": is_ranked or cost(metric, 1) > 0,
        "selectedColumns": columns,
    }


def view_tag_name(sweep_id: str) -> str:
    return f"mlflow.sharedViewState.{sweep_id}"


def view_tag(sweep_id: str, view: Json, time: int) -> tuple[str, str]:
    """A link cannot choose a table's columns, but it can name a view that is saved as a tag of the experiment.

    MLflow 3.19 reads the view from `state`, and lists it by name. Earlier ones read it from the top level.
    """
    state = _USUAL_VIEW | view | {"searchFilter": _trials_of(sweep_id)}
    return view_tag_name(sweep_id), json.dumps(state | {"createdAt": time, "state": json.dumps(state)})
