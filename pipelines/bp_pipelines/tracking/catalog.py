"""Finding runs in MLflow, and reading back what they stored."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from mlflow.artifacts import download_artifacts
from mlflow.entities import Run as Run  # callers hand runs back, without importing MLflow themselves
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from bp_pipelines.config.schema import Tracking
from bp_pipelines.environment import environment
from bp_pipelines.errors import InputError, brief, redact
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.records.results import RunResult, Status, SweepResult
from bp_pipelines.records.stored import StoredEnsemble, StoredRun, SweepRecord, read_document, read_sweep
from bp_pipelines.storage import Json
from bp_pipelines.tracking import links
from bp_pipelines.tracking.location import sqlite_file, user_at
from bp_pipelines.tracking.store import all_experiments, all_runs, open_store
from bp_pipelines.tracking.views import NO_VIEW

_MODEL_URIS = ("models:/", "runs:/")
_ROOTS = "tags.`bp.root` = 'true'"


def status_of(run: Run) -> Status:
    return Status(run.data.tags["bp.status"])


def is_sweep(run: Run) -> bool:
    return bool(run.data.tags["bp.kind"] == "sweep")


def own_tags(run: Run) -> dict[str, str]:
    """Those that its user gave it."""
    return {name: value for name, value in run.data.tags.items() if not name.startswith(("bp.", "mlflow."))}


def scored_rows(run: Run) -> dict[str, str]:
    """A digest of its valid and of its test rows. A run from before format 5 has none."""
    return {part: run.data.tags[tag] for part in ("valid", "test") if (tag := f"bp.{part}_rows") in run.data.tags}


def comparable(run: Run) -> Json:
    """Of its metrics, only the kept weights' scores, and not the curves' last points."""
    tags = run.data.tags
    facts = {name: tags.get(f"bp.{name}") for name in ("kind", "status", "version", "ensemble")}
    facts |= {"weights_sha256": tags.get("bp.weights_sha256", "")[:16] or None, "user": tags.get("mlflow.user")}
    files = sorted(each.dataset.digest for each in (run.inputs.dataset_inputs if run.inputs else []))
    facts |= {"data_sha256": " ".join(files) or tags.get("bp.sha256.path", "")[:16] or None}
    facts |= {f"tag {name}": value for name, value in own_tags(run).items()}
    kept = ("best_", "test_", "unseen_", "ensemble_")
    metrics = {name: value for name, value in run.data.metrics.items() if name.startswith(kept)}
    return {
        "run_id": run.info.run_id,
        "name": run.info.run_name,
        "facts": facts,
        "params": run.data.params,
        "metrics": metrics,
        "scored_rows": scored_rows(run),
    }


def page_of(run: Run) -> str:
    """Where MLflow's UI shows it, or a sweep's trials."""
    experiment_id, run_id, tags = run.info.experiment_id, run.info.run_id, run.data.tags
    if not is_sweep(run):
        return links.to_run(experiment_id, run_id)
    if "bp.view" not in tags:  # it is from before bp 0.4, so its trials have no ranks
        return links.to_trials(experiment_id, run_id)
    has_view = tags["bp.view"] != NO_VIEW
    return links.to_view(experiment_id, run_id) if has_view else links.to_trials(experiment_id, run_id, links.RANK)


def summary(run: Run) -> Json:
    return {
        "run_id": run.info.run_id,
        "kind": "sweep" if is_sweep(run) else "run",
        "status": status_of(run),
        "name": run.info.run_name,
        "user": run.data.tags.get("mlflow.user"),
        "started": datetime.fromtimestamp(run.info.start_time / 1000, UTC).isoformat(timespec="seconds"),
        "metrics": run.data.metrics,
    }


class Catalog:
    def __init__(self, tracking: Tracking) -> None:
        """Looks in every experiment, unless one was named."""
        self._uri, self.where = tracking.uri, redact(tracking.uri)
        self.exists, self._experiment = not (path := sqlite_file(tracking.uri)) or path.exists(), None
        self._is_named, self._user = "experiment" in tracking.model_fields_set, None if path else user_at(tracking.uri)
        if self.exists:  # looking must not make a store
            self.client, self._experiment = open_store(tracking.uri, tracking.experiment)

    @cached_property
    def _experiments(self) -> list[list[str]]:
        if self._is_named or not self.exists:
            return [[self._experiment.experiment_id]] if self._experiment else []
        return list(all_experiments(self.client))

    def _search(self, where: str, most: int, is_wanted: Callable[[Run], bool] | None = None) -> list[Run]:
        """Newest first."""
        pages = (all_runs(self.client, ids, where, page=max(most, 10)) for ids in self._experiments)
        found = [run for runs in pages for run in islice(filter(is_wanted, runs), most)]
        return sorted(found, key=lambda run: -run.info.start_time)[:most]

    def recent(self, most: int) -> list[Run]:
        return self._search(_ROOTS, most)

    def _last(self) -> list[Run]:
        """On a shared store it is this user's. Runs from before bp 0.4 have only MLflow's tag for that."""
        if not (user := self._user):
            return self.recent(1)
        pattern = re.sub(r"[^\w.@ -]", "_", user)  # a search cannot quote, so any other sign is matched loosely

        def by(tag: str) -> list[Run]:
            return self._search(
                f"{_ROOTS} AND tags.`{tag}` LIKE '{pattern}'", 1, lambda run: run.data.tags[tag] == user
            )

        return by("bp.user") or by("mlflow.user")

    def trials(self, sweep: Run, with_deleted: bool = False) -> dict[int, Run]:
        """By their numbers, in order. A user may have put runs of their own under the sweep too."""
        where = f"tags.`mlflow.parentRunId` = '{sweep.info.run_id}'"
        view = ViewType.ALL if with_deleted else ViewType.ACTIVE_ONLY
        children = all_runs(self.client, [sweep.info.experiment_id], where, view)
        by_number = {int(run.data.tags["bp.trial"]): run for run in children if "bp.trial" in run.data.tags}
        return dict(sorted(by_number.items()))

    def find(self, name: str) -> Run:
        """By id, by a unique prefix of one, or `last`. A model's URI stands for the run that logged it."""
        if name.startswith(_MODEL_URIS):
            name = self._logged_model(name)[0]
        if name == "last":
            found = self._last()
        elif re.fullmatch("[0-9a-f]{32}|[0-9a-f-]{36}", name) and self.exists:
            found = self._by_id(name)
        elif re.fullmatch("[0-9a-f-]{1,36}", name):
            found = self._search(f"attributes.run_id LIKE '{name}%' AND tags.`bp.job` LIKE '%'", 3)
        else:
            raise InputError(f"{name} is not a run: give a run id, the start of one, or last")
        if not found:
            which = f" {name}" if name != "last" else f" of the user {self._user}" if self._user else ""
            raise InputError(f"there is no run{which} in {self.where}: see bp runs")
        if len(found) > 1:
            raise InputError(f"{name} starts several run ids: {', '.join(run.info.run_id for run in found)}")
        return found[0]

    def _by_id(self, run_id: str) -> list[Run]:
        try:
            run = self.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return []
            raise InputError(f"cannot fetch run {run_id}: {brief(error)}") from None
        return [run] if "bp.job" in run.data.tags and run.info.lifecycle_stage == "active" else []

    def trained(self, name: str) -> Run:
        """The run that holds weights. A sweep stands for its winner."""
        run = self.find(name)
        run_id, tags = run.info.run_id, run.data.tags
        if not status_of(run).has_weights and "bp.best_trial" not in tags:  # which an extended search keeps
            hint = f". To finish it: bp resume {run_id}" if status_of(run) == Status.INTERRUPTED else ""
            raise InputError(f"{run_id} has no weights: its status is {tags['bp.status']}{hint}")
        if not is_sweep(run):
            return run
        if "bp.best_trial" not in tags:
            raise InputError(f"sweep {run_id} has no single winner: pick a trial from bp runs {run_id}")
        where = f"tags.`mlflow.parentRunId` = '{run_id}' AND tags.`bp.trial` = '{int(tags['bp.best_trial'])}'"
        found = list(all_runs(self.client, [run.info.experiment_id], where))
        if not found:
            raise InputError(f"the winner of sweep {run_id} was deleted")
        return found[0]

    def download(self, run: Run, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder, environment(MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="0"):
            try:
                return Path(self.client.download_artifacts(run.info.run_id, name, folder)).read_bytes()
            except (MlflowException, OSError) as error:
                raise InputError(f"cannot fetch {name} of run {run.info.run_id}: {brief(error)}") from None

    def download_all(self, run: Run, folder: Path) -> None:
        folder.mkdir(parents=True)
        with environment(MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="0"):
            try:
                self.client.download_artifacts(run.info.run_id, "", str(folder))
            except (MlflowException, OSError) as error:
                raise InputError(f"cannot fetch the files of run {run.info.run_id}: {brief(error)}") from None

    def curve(self, run: Run) -> list[dict[str, float]]:
        epochs: dict[int, dict[str, float]] = defaultdict(dict)
        for name in (name for name in run.data.metrics if name.startswith(("train_", "valid_"))):
            for point in self.client.get_metric_history(run.info.run_id, name):
                epochs[point.step][name] = point.value
        return [epochs[step] for step in sorted(epochs) if step]  # step 0 has the finished model's scores

    def stored_run(self, run: Run) -> StoredRun:
        return StoredRun(partial(self.download, run))

    def stored_sweep(self, run: Run) -> SweepRecord:
        return read_sweep(partial(self.download, run))

    def result(self, run: Run) -> RunResult | SweepResult:
        """What `train` or `sweep` returned, or as much as MLflow knows of an unfinished one."""
        return replace(self._result(run), page=page_of(run))

    def _result(self, run: Run) -> RunResult | SweepResult:
        status = status_of(run)
        if not is_sweep(run):
            has_record = status.has_ended and status != Status.CANCELLED
            return self._linked(self.stored_run(run).record.result if has_record else None, run)
        children = self.trials(run)
        if not status.has_ended:
            return SweepResult(status, run.info.run_id, [self._linked(None, child) for child in children.values()])
        stored = self.stored_sweep(run)
        trials = [
            self._linked(each, children[each.trial]) if each.trial in children else each for each in stored.trials
        ]
        return SweepResult.concluded(run.info.run_id, trials, stored.conclusion, run.data.tags.get("bp.model_uri"))

    def experiment_of(self, run_id: str) -> str:
        return str(self.client.get_experiment(self.client.get_run(run_id).info.experiment_id).name)

    def _linked(self, stored: RunResult | None, run: Run) -> RunResult:
        """A stored result, with what only became known after it was stored."""
        tags = run.data.tags
        result = stored or RunResult(status_of(run), trial=int(tags["bp.trial"]))
        is_winner = status_of(run) == Status.FINISHED and (tags["bp.kind"] == "run" or tags.get("bp.winner") == "true")
        if is_winner and "bp.model_uri" in tags:
            later = sorted(name for name in run.data.metrics if name.startswith(("test_", "train_")))
            test = {name: run.data.metrics[name] for name in later if name not in result.metrics}
            baselines, _ = read_document(partial(self.download, run), "baselines.json")
            result = replace(result, metrics=result.metrics | test, baselines=baselines, model_uri=tags["bp.model_uri"])
        identical = {"true": True, "false": False}.get(tags.get("bp.identical", ""))
        return replace(result, run_id=run.info.run_id, identical=identical)

    def predictor(self, name: str) -> Predictor:
        """A sweep stands for its ensemble, or else for its winner."""
        stored: StoredRun | StoredEnsemble
        if name.startswith(_MODEL_URIS):  # its own files, since an extended search has had several ensembles
            files = self._logged_model(name)[1]
            stored = (StoredEnsemble if "model.json" in files else StoredRun)(files.__getitem__)
        elif {"bp.ensemble", "bp.best_trial"} <= (run := self.find(name)).data.tags.keys():
            stored = StoredEnsemble(partial(self.download, run))
        else:
            stored = self.stored_run(self.trained(run.info.run_id))
        return Predictor.load(stored.document, stored.read)

    def _logged_model(self, uri: str) -> tuple[str, dict[str, bytes]]:
        """Its run's id, and its data files. Its code is not run."""
        if not self.exists:
            raise InputError(f"there is no model {uri} in {self.where}: see bp runs")
        # MLflow looks a model up in its global store, whichever one it is told to download from.
        settings = {"MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "0", "MLFLOW_TRACKING_URI": self._uri}
        with tempfile.TemporaryDirectory() as folder, environment(**settings):
            try:
                is_an_id = re.fullmatch(r"models:/m-\w+", uri)
                at = self.client.get_logged_model(uri.removeprefix("models:/")).artifact_location if is_an_id else uri
                place = Path(download_artifacts(at, dst_path=folder, tracking_uri=self._uri, registry_uri=self._uri))
                run_id = str(Model.load(str(place / "MLmodel")).run_id)
            except (MlflowException, OSError) as error:
                raise InputError(f"cannot fetch the model {uri} from {self.where}: {brief(error)}") from None
            files = {path.name: path.read_bytes() for path in place.glob("artifacts/*") if path.is_file()}
        if "weights.safetensors" not in files:
            raise InputError(f"{uri} is not a model that bp logged")
        return run_id, files
