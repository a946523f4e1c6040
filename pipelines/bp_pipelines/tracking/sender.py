"""Takes a job's journal to MLflow.

Anything may be sent twice without harm: runs are found again by their tags, and MLflow drops a point whose step, time
and value it already has.
"""

import itertools
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric, Param, RunTag, ViewType
from mlflow.exceptions import MlflowException

from bp_pipelines.errors import InputError, brief
from bp_pipelines.jobs.journal import Reader, Writer
from bp_pipelines.storage import Json
from bp_pipelines.tracking.catalog import all_runs
from bp_pipelines.tracking.receipts import Receipts
from bp_pipelines.tracking.store import experiment_id, open_store


class Sender:
    BATCH_ENTRIES = 100

    def __init__(self, folder: Path, uri: str, experiment: str) -> None:
        self.folder, self.uri, self.experiment = folder, uri, experiment
        self.receipts = Receipts(folder)
        self._writer = Writer(self.receipts.path)
        self._unsure = self.receipts.state != "new"  # whether a run may exist that has no receipt
        self._experiment_id: str | None = None
        self.client: MlflowClient

    def open(self) -> bool:
        try:
            self.client, experiment = open_store(self.uri, self.experiment)
            if experiment and experiment.lifecycle_stage != "active":
                raise InputError(
                    f"the experiment {self.experiment} was deleted: restore it, or set tracking.experiment"
                )
            self._find_experiment()
        except Exception as error:
            self.note(state="refused", error=str(error) if isinstance(error, InputError) else brief(error))
            return False
        self.note(state="opened")
        return True

    def note(self, **receipt: Any) -> None:
        self._writer.append(receipt)
        self.receipts.refresh()

    def fail(self, error: Exception) -> None:
        self._unsure = True
        self.note(state="failing", error=brief(error))

    def _find_experiment(self) -> None:
        """Runs that were already made decide it. If this store does not have them, everything is sent afresh."""
        for run_id in list(self.receipts.run_ids.values())[:1]:
            try:
                self._experiment_id = self.client.get_run(run_id).info.experiment_id
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                self.note(afresh=True)

    def mark_unfinished(self, status: str) -> None:
        self._find_runs()
        for trial, run_id in self.receipts.run_ids.items():
            if trial not in self.receipts.ended and (status != "KILLED" or not self._is_deleted(run_id)):
                self._revive(run_id)
                self.client.set_tag(run_id, "bp.status", "interrupted" if status == "KILLED" else "running")
                self.client.set_terminated(run_id, status)

    def send_batch(self) -> int:
        """Returns how many entries were sent."""
        reader = Reader(self.folder / "journal.jsonl", self.receipts.offset)
        entries = list(itertools.islice(reader.new(), self.BATCH_ENTRIES))
        if not entries:
            return 0
        with reader.path.open("rb") as journal:  # so that a power cut never leaves MLflow ahead of the journal
            os.fsync(journal.fileno())
        self._find_runs()
        by_run = defaultdict(list)
        for entry in entries:
            by_run[entry["trial"]].append(entry)
            if entry["trial"] not in self.receipts.run_ids:
                self._create(entry)
        for trial in sorted(by_run, key=lambda trial: trial is None):  # a parent ends after its children
            try:
                self._update(trial, by_run[trial])
            except MlflowException:
                self._revive(self.receipts.run_ids[trial])
                raise
        self.note(
            state="sending", offset=reader.offset, ended=[entry["trial"] for entry in entries if "status" in entry]
        )
        return len(entries)

    def _is_deleted(self, run_id: str) -> bool:
        return bool(self.client.get_run(run_id).info.lifecycle_stage == "deleted")

    def _revive(self, run_id: str) -> None:
        """MLflow takes nothing for a deleted run, and its results would be lost."""
        if self._is_deleted(run_id):
            self.client.restore_run(run_id)

    def _experiment(self) -> str:
        self._experiment_id = self._experiment_id or experiment_id(self.client, self.uri, self.experiment)
        return self._experiment_id

    def _find_runs(self) -> None:
        if self._unsure:
            for run in all_runs(
                self.client, [self._experiment()], f"tags.`bp.job` = '{self.folder.name}'", ViewType.ALL
            ):
                trial = int(run.data.tags["bp.trial"]) if "bp.trial" in run.data.tags else None
                if trial not in self.receipts.run_ids:
                    self.note(trial=trial, run_id=run.info.run_id)
            self._unsure = False

    def _create(self, entry: Json) -> None:
        trial = entry["trial"]
        tags = entry.pop("tags") | {"bp.job": self.folder.name}
        if trial is not None:
            tags["bp.trial"] = str(trial)
            if None in self.receipts.run_ids:
                tags["mlflow.parentRunId"] = self.receipts.run_ids[None]
        run = self.client.create_run(self._experiment(), entry["time"], tags, entry["name"])
        self.note(trial=trial, run_id=run.info.run_id)

    def _update(self, trial: int | None, entries: list[Json]) -> None:
        run_id, metrics = self.receipts.run_ids[trial], []
        params: Json = {}
        tags: Json = {}
        for entry in entries:
            points = [*enumerate(entry.get("curve", ()), entry.get("first_epoch", 1)), (0, entry.get("metrics", {}))]
            metrics += [
                Metric(name, value, entry["time"], step) for step, scores in points for name, value in scores.items()
            ]
            params |= entry.get("params", {})
            tags |= entry.get("tags", {})
        self.client.log_batch(
            run_id,
            metrics,
            list(itertools.starmap(Param, params.items())),
            list(itertools.starmap(RunTag, tags.items())),
            synchronous=True,
        )
        for entry in entries:
            if "files" in entry:
                self.client.log_artifacts(run_id, str(self.folder / entry["files"]))
            if "model" in entry and trial not in self.receipts.model_uris:
                self._log_model(trial, self.folder / entry["model"])
            if entry.get("model_of") is not None:
                self._link_model(run_id, self.receipts.model_uris[entry["model_of"]])
            if "status" in entry:
                self.client.set_terminated(run_id, entry["status"], entry["time"])

    def _log_model(self, trial: int | None, files: Path) -> None:
        from bp_pipelines.tracking.models import log_model

        run_id = self.receipts.run_ids[trial]
        # An attempt that was cut short has left a model, which is finished rather than doubled.
        begun = self.client.search_logged_models([self._experiment()], f"source_run_id = '{run_id}'")
        uri = f"models:/{log_model(self.client, self._experiment(), run_id, files, begun[0] if begun else None)}"
        self._link_model(run_id, uri)
        self.note(trial=trial, model_uri=uri)

    def _link_model(self, run_id: str, uri: str) -> None:
        outputs = self.client.get_run(run_id).outputs
        if not (outputs and outputs.model_outputs):
            self.client.log_outputs(run_id, [LoggedModelOutput(uri.removeprefix("models:/"), step=0)])
        self.client.set_tag(run_id, "bp.model_uri", uri)
