"""Finding runs in MLflow, and reading back what they stored."""

import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from unittest.mock import patch

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException

from bp_pipelines.config.schema import Tracking
from bp_pipelines.errors import InputError, brief, redact
from bp_pipelines.jobs.results import RunResult, SweepResult
from bp_pipelines.model.predictor import Predictor
from bp_pipelines.storage import Json, parse_json
from bp_pipelines.tracking.location import sqlite_file
from bp_pipelines.tracking.store import open_store

_UNFINISHED = ("running", "interrupted")
_ROOTS = "tags.`bp.root` = 'true'"


def all_runs(
    client: MlflowClient, experiments: list[str], where: str, view: int = ViewType.ACTIVE_ONLY, page: int = 1000
) -> Iterator[Run]:
    """Newest first."""
    token = None
    while experiments:
        found = client.search_runs(experiments, where, view, page, ["attributes.start_time DESC"], token)
        yield from found
        if not (token := found.token):
            return


def summary(run: Run) -> Json:
    tags = run.data.tags
    return {
        "run_id": run.info.run_id,
        "kind": "sweep" if tags["bp.kind"] == "sweep" else "run",
        "status": tags["bp.status"],
        "name": run.info.run_name,
        "started": datetime.fromtimestamp(run.info.start_time / 1000, UTC).isoformat(timespec="seconds"),
        "metrics": run.data.metrics,
    }


class Catalog:
    def __init__(self, tracking: Tracking) -> None:
        """Looks in every experiment, unless one was named."""
        self.where = redact(tracking.uri)
        self._experiments: list[str] = []
        if (path := sqlite_file(tracking.uri)) and not path.exists():  # looking must not make a store
            return
        self.client, named = open_store(tracking.uri, tracking.experiment)
        chosen = [named] if "experiment" in tracking.model_fields_set else self.client.search_experiments()
        self._experiments = [experiment.experiment_id for experiment in chosen if experiment]

    def _search(self, where: str, most: int) -> list[Run]:
        if not self._experiments:
            return []
        return list(islice(all_runs(self.client, self._experiments, where, page=min(most, 1000)), most))

    def recent(self, most: int) -> list[Run]:
        return self._search(_ROOTS, most)

    def trials(self, sweep: Run) -> list[Run]:
        where = f"tags.`mlflow.parentRunId` = '{sweep.info.run_id}'"
        return sorted(
            all_runs(self.client, [sweep.info.experiment_id], where), key=lambda run: int(run.data.tags["bp.trial"])
        )

    def find(self, name: str) -> Run:
        """By id, by a unique prefix of one, or `last`."""
        if name == "last":
            found = self.recent(1)
        elif re.fullmatch("[0-9a-f]{1,32}", name):
            found = self._search(f"attributes.run_id LIKE '{name}%' AND tags.`bp.job` LIKE '%'", 3)
        else:
            raise InputError(f"{name} is not a run: give a run id, the start of one, or last")
        if not found:
            raise InputError(f"there is no run{'' if name == 'last' else ' ' + name} in {self.where}: see bp runs")
        if len(found) > 1:
            raise InputError(f"{name} starts several run ids: {', '.join(run.info.run_id for run in found)}")
        return found[0]

    def trained(self, name: str) -> Run:
        """The run that holds weights. A sweep stands for its winner."""
        run = self.find(name)
        run_id, tags = run.info.run_id, run.data.tags
        if tags["bp.status"] not in ("finished", "pruned"):
            raise InputError(f"{run_id} has no weights: its status is {tags['bp.status']}")
        if tags["bp.kind"] != "sweep":
            return run
        if "bp.best_trial" not in tags:
            raise InputError(f"sweep {run_id} has no single winner: pick a trial from bp runs {run_id}")
        found = self._search(
            f"tags.`mlflow.parentRunId` = '{run_id}' AND tags.`bp.trial` = '{tags['bp.best_trial']}'", 1
        )
        if not found:
            raise InputError(f"the winner of sweep {run_id} was deleted")
        return found[0]

    def download(self, run: Run, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="0"):
            try:
                return Path(self.client.download_artifacts(run.info.run_id, name, folder)).read_bytes()
            except (MlflowException, OSError) as error:
                raise InputError(f"cannot fetch {name} of run {run.info.run_id}: {brief(error)}") from None

    def document(self, run: Run, name: str) -> Json:
        return parse_json(self.download(run, name), name)

    def result(self, run: Run) -> RunResult | SweepResult:
        """What `train` or `sweep` returned, or as much as MLflow knows of an unfinished one."""
        tags = run.data.tags
        if tags["bp.kind"] != "sweep":
            if tags["bp.status"] in _UNFINISHED:
                return self._linked(None, run)
            return self._linked(self.document(run, "run.json")["result"], run)
        children = {int(child.data.tags["bp.trial"]): child for child in self.trials(run)}
        if tags["bp.status"] in _UNFINISHED:
            return SweepResult(tags["bp.status"], run.info.run_id, [self._linked(None, c) for c in children.values()])
        stored = self.document(run, "sweep.json")
        trials = [
            self._linked(t, children[t["trial"]]) if t["trial"] in children else RunResult(**t)
            for t in stored["trials"]
        ]
        return SweepResult.concluded(run.info.run_id, trials, stored["conclusion"])

    def experiment_of(self, run_id: str) -> str:
        return str(self.client.get_experiment(self.client.get_run(run_id).info.experiment_id).name)

    def _linked(self, stored: Json | None, run: Run) -> RunResult:
        """A stored result, with what only became known after it was stored."""
        tags = run.data.tags
        result = RunResult(**stored) if stored else RunResult(tags["bp.status"], trial=int(tags["bp.trial"]))
        if (
            "bp.model_uri" in tags
            and tags["bp.status"] == "finished"
            and (tags["bp.kind"] == "run" or "bp.winner" in tags)
        ):
            test = {name: value for name, value in run.data.metrics.items() if name.startswith("test_")}
            won: Json = {"baselines": self.document(run, "baselines.json"), "model_uri": tags["bp.model_uri"]}
            result = replace(result, metrics=result.metrics | test, **won)
        return replace(
            result, run_id=run.info.run_id, identical={"true": True, "false": False}.get(tags.get("bp.identical", ""))
        )

    def predictor(self, name: str) -> Predictor:
        return Predictor.load(partial(self.download, self.trained(name)))
