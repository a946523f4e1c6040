"""Takes a job's journal to MLflow.

Anything may be sent twice without harm: runs are found again by their tags, and a point that a run has is left out.
"""

import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from bp_pipelines.errors import Damaged, InputError, brief
from bp_pipelines.records import events, journal
from bp_pipelines.records.folder import JobFolder, find_header
from bp_pipelines.records.lines import LineReader, LineWriter
from bp_pipelines.records.spec import Header
from bp_pipelines.tracking import datasets, marking, own_texts, views
from bp_pipelines.tracking.location import sqlite_file, user_at
from bp_pipelines.tracking.model_logging import ModelLogger
from bp_pipelines.tracking.receipts import Receipt, Receipts, SenderState
from bp_pipelines.tracking.sharing import SharedFiles
from bp_pipelines.tracking.store import MlflowRun, check_artifacts, experiment_id, impatiently, open_store
from bp_pipelines.tracking.updates import MLFLOW_STATUS, ShownModel, Update, Updater

Step = tuple[journal.Entry, Update]
_OPENING = (events.JobStarted, events.DataDescribed)
_LATER = tuple(set(events.Event.__subclasses__()) - {*_OPENING, events.TrialStarted})
_CALLS_AT_ONCE = 8


class Sender:
    # At most. The further MLflow falls behind, the more of a run's events go in one call, and so the faster it is.
    BATCH_ENTRIES = 3000

    def __init__(self, folder: JobFolder, uri: str, experiment: str) -> None:
        self.folder, self.uri, self.experiment = folder, uri, experiment
        self.receipts = Receipts(folder.receipts)
        self._writer, self._noting = LineWriter(folder.receipts), threading.Lock()
        self._knows_every_run = False  # a run has no receipt if its sender died just after making it
        self._updater: Updater | None = None  # whose history is that of the entries that have been sent
        self._points_held: dict[int | None, set[tuple[str, int]]] = {}  # those that earlier senders logged
        self._just_made: dict[int | None, MlflowRun] = {}  # so nobody has edited these, and they need not be fetched
        self.client: MlflowClient
        self._models: ModelLogger
        self._shared: SharedFiles
        self._experiment_id: str

    def open(self) -> bool:
        try:
            self.client, experiment = open_store(self.uri, self.experiment)
            if experiment and experiment.lifecycle_stage != "active":
                raise InputError(
                    f"the experiment {self.experiment} was deleted: restore it, or set tracking.experiment"
                )
            with impatiently():
                self._experiment_id = self._find_experiment()
                location = self.client.get_experiment(self._experiment_id).artifact_location or ""
                self._shared = SharedFiles(location)
                self._models = ModelLogger(self.client, self._experiment_id, self.folder, self._shared)
                check_artifacts(location, self.uri)
        except Exception as error:
            self.note(Receipt(SenderState.REFUSED, str(error) if isinstance(error, InputError) else brief(error)))
            return False
        if not self._receipts_fit_the_journal():
            self.note(Receipt(offset=0, journal_checksum=0))
        self.note(Receipt(SenderState.OPENED, experiment_id=self._experiment_id))
        return True

    def note(self, receipt: Receipt) -> None:
        with self._noting:
            self._writer.append({name: value for name, value in vars(receipt).items() if value is not None})
            self.receipts.refresh()

    def note_progress(self) -> None:
        """So that the driver waits for a throttled batch, however long. Not for one that failed, and may fail again."""
        if self.receipts.state != SenderState.FAILING:
            self.note(Receipt(SenderState.SENDING))

    def fail(self, error: Exception) -> None:
        self._knows_every_run, self._updater, self._just_made = False, None, {}
        self.note(Receipt(SenderState.FAILING, brief(error)))

    def mark_killed(self) -> None:
        if self._has_events():
            marking.mark_killed(self.client, [self._experiment_id], self.folder.name)

    def mark_resumed(self) -> None:
        if self._has_events():
            marking.mark_resumed(self.client, [self._experiment_id], self.folder.name)

    def send_batch(self, is_abandoned: Callable[[], bool] = lambda: False) -> int:
        """Returns how many entries were sent. A batch that is abandoned counts as not sent at all."""
        reader = LineReader(self.folder.journal, self.receipts.offset, self.receipts.journal_checksum or 0)
        entries = list(itertools.islice(journal.entries(reader), self.BATCH_ENTRIES))
        if not entries:
            return 0
        if not all(self.folder.has_whole_files(entry.event) for entry in entries):
            raise Damaged(f"a result in {self.folder.path} is damaged")
        with reader.path.open("rb") as file:  # so that a power cut never leaves MLflow ahead of the journal
            os.fsync(file.fileno())
        self._find_runs()
        updater, self._updater = self._updater or self._caught_up_updater(), None

        def steps_of(kind: Any) -> dict[int | None, list[Step]]:
            by_run = defaultdict(list)
            for entry in (entry for entry in entries if isinstance(entry.event, kind)):
                for update in updater.updates_for(entry.event):
                    by_run[update.trial].append((entry, update))
            return by_run

        # Runs are made before the rest is worked out, since descriptions link to them. A parent comes first and last.
        if opening := steps_of(_OPENING).get(None):
            self._create(None, opening)
            self._send(None, opening)
        self._on_each_run(self._create, by_run := steps_of(events.TrialStarted), is_abandoned)
        for trial, steps in steps_of(_LATER).items():
            by_run[trial] += steps
        closing = by_run.pop(None, None)
        self._on_each_run(self._send, by_run, is_abandoned)
        if is_abandoned():
            return 0
        if closing:
            self._send(None, closing)
        self.note(Receipt(SenderState.SENDING, offset=reader.offset, journal_checksum=reader.checksum))
        self._updater = updater
        return len(entries)

    def _on_each_run(
        self,
        action: Callable[[int | None, list[Step]], None],
        by_run: dict[int | None, list[Step]],
        is_abandoned: Callable[[], bool],
    ) -> None:
        """A server takes several runs side by side. With SQLite that would only make them wait for each other."""
        with ThreadPoolExecutor(1 if sqlite_file(self.uri) else _CALLS_AT_ONCE) as pool:
            for _ in pool.map(lambda trial: None if is_abandoned() else action(trial, by_run[trial]), by_run):
                pass

    def _send(self, trial: int | None, steps: list[Step]) -> None:
        try:
            for _, update in steps:
                if update.files_of and (files := self.folder.files_of(update.files_of)):
                    with self._shared.while_logging(files, run_id := self.receipts.run_ids[trial]):
                        self.client.log_artifacts(run_id, str(files))
            self._log_values(trial, steps)
            self._log_the_rest(trial, steps)
        except MlflowException:
            self._restore_if_deleted(self.receipts.run_ids[trial])
            raise

    @cached_property
    def _header(self) -> Header:
        if (header := find_header(self.folder).header) is None:
            raise Damaged(f"{self.folder.header} is damaged")
        return header

    def _caught_up_updater(self) -> Updater:
        updater = Updater(self._header, self.folder.name, self.receipts, user_at(self.uri))
        entries = journal.entries(reader := LineReader(self.folder.journal))
        while reader.offset < self.receipts.offset:
            updater.history.add(next(entries).event)
        return updater

    def _has_events(self) -> bool:
        return next(LineReader(self.folder.journal).raw(), None) is not None

    def _receipts_fit_the_journal(self) -> bool:
        """They do not once the journal has been mended or migrated."""
        reader = LineReader(self.folder.journal)
        lines = reader.raw()
        while reader.offset < self.receipts.offset and next(lines, None):
            pass
        is_same = (reader.offset, reader.checksum) == (self.receipts.offset, self.receipts.journal_checksum)
        return is_same and not self.receipts.is_damaged

    def _find_experiment(self) -> str:
        """Runs that were already made decide it. If this store does not have them, everything is sent afresh."""
        if run_id := next(iter(self.receipts.run_ids.values()), None):
            try:
                return str(self.client.get_run(run_id).info.experiment_id)
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                self.note(Receipt(afresh=True))
        return experiment_id(self.client, self.uri, self.experiment)

    def _restore_if_deleted(self, run_id: str) -> None:
        """MLflow takes nothing for a deleted run, and its results would be lost."""
        if self.client.get_run(run_id).info.lifecycle_stage == "deleted":
            self.client.restore_run(run_id)

    def _find_runs(self) -> None:
        """An extension also takes over its past's runs, but not those of another that was given up."""
        if self._knows_every_run:
            return
        past = self._header.past
        for job in (self.folder.name, *(past.jobs if past else ())):
            for run in marking.runs_of_job(self.client, [self._experiment_id], job):
                trial = int(run.data.tags["bp.trial"]) if "bp.trial" in run.data.tags else None
                is_of_this_job = not past or job == self.folder.name or trial is None or trial in past.history.results
                if is_of_this_job and trial not in self.receipts.run_ids:
                    self.note(Receipt(trial=trial, run_id=run.info.run_id))
        self._knows_every_run = True

    def _create(self, trial: int | None, steps: list[Step]) -> None:
        if trial in self.receipts.run_ids:
            return
        entry, update = steps[0]
        tags = own_texts.writable(update.tags, {}) | {"bp.job": self.folder.name}
        if trial is not None:
            tags["bp.trial"] = str(trial)
            if None in self.receipts.run_ids:
                tags["mlflow.parentRunId"] = self.receipts.run_ids[None]
        run = self.client.create_run(self._experiment_id, entry.time, tags, tags[own_texts.NAME])
        self._points_held[trial], self._just_made[trial] = set(), run
        self.note(Receipt(trial=trial, run_id=run.info.run_id))

    def _log_values(self, trial: int | None, steps: list[Step]) -> None:
        """What the run has is left out: MLflow cannot change a param, and would keep a redone epoch's point twice."""
        run_id, params, tags = self.receipts.run_ids[trial], dict[str, str](), dict[str, str]()
        for _, update in steps:
            params |= update.params
            tags |= {} if update.creates else update.tags  # a run was given its first tags when it was made
            tags |= {"bp.status": str(update.ends_as)} if update.ends_as else {}
        if params or tags or trial not in self._points_held:
            held = (self._just_made.pop(trial, None) or self.client.get_run(run_id)).data
            params = {key: value for key, value in params.items() if key not in held.params}
            tags = own_texts.writable(tags, held.tags)
            if trial not in self._points_held:
                curves = (self.client.get_metric_history(run_id, name) for name in held.metrics)
                self._points_held[trial] = {(point.key, point.step) for curve in curves for point in curve}
        points = [
            Metric(name, value, entry.time, step)
            for entry, update in steps
            for step, scores in update.points.items()
            for name, value in scores.items()
            if (name, step) not in self._points_held[trial]
        ]
        as_params, as_tags = itertools.starmap(Param, params.items()), itertools.starmap(RunTag, tags.items())
        self.client.log_batch(run_id, points, list(as_params), list(as_tags), synchronous=True)

    def _log_the_rest(self, trial: int | None, steps: list[Step]) -> None:
        run_id = self.receipts.run_ids[trial]
        for entry, update in steps:
            if update.data:
                self.client.log_inputs(run_id, datasets.inputs_of(update.data))
            if update.model:
                self._models.link(run_id, self._model_uri(update.model), update.model)
            if update.model_scores:
                self._models.score(run_id, self.receipts.model_uris[trial], update.model_scores)
            if update.view:
                has_view = views.save(self.client, self._experiment_id, run_id, update.view, entry.time)
                self.note(Receipt(has_view=has_view))
            if update.ends_as:
                self.client.set_terminated(run_id, MLFLOW_STATUS[update.ends_as], entry.time)

    def _model_uri(self, model: ShownModel) -> str:
        """Logs it, unless that has been done."""
        owner = None if model.is_ensemble else model.trial
        if owner not in self.receipts.model_uris:
            uri = self._models.log(self.receipts.run_ids[owner], model, self._header)
            self.note(Receipt(trial=owner, model_uri=uri))
        return self.receipts.model_uris[owner]
