"""Finding runs in MLflow, and reading back what they stored."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from pathlib import Path

from mlflow.artifacts import download_artifacts
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from mlflow.models import Model as MlflowModel

from bp_pipelines.config.schema import Tracking
from bp_pipelines.environment import environment
from bp_pipelines.errors import InputError, brief, redact
from bp_pipelines.records.results import RunResult, Status, SweepResult
from bp_pipelines.records.stored import Stored
from bp_pipelines.storage import Json
from bp_pipelines.tracking import links
from bp_pipelines.tracking.location import sqlite_file, user_at
from bp_pipelines.tracking.store import MlflowRun, all_experiments, all_runs, open_store
from bp_pipelines.tracking.views import NO_VIEW

MODEL_URIS = ("models:/", "runs:/")
ENSEMBLE_URI = "bp.ensemble_uri"  # a sweep with this tag has its ensemble's files only in that logged model
_ROOTS = "tags.`bp.root` = 'true'"


def status_of(run: MlflowRun) -> Status:
    """A sweep that has a winner has finished, whatever became of an extension of it."""
    return Status.FINISHED if "bp.best_trial" in run.data.tags else Status(run.data.tags["bp.status"])


def jobs_of(run: MlflowRun) -> list[str]:
    """The names of the job that made it, and of each that has extended it."""
    return list(run.data.tags.get("bp.jobs", run.data.tags["bp.job"]).split())


def is_sweep(run: MlflowRun) -> bool:
    return bool(run.data.tags["bp.kind"] == "sweep")


def own_tags(run: MlflowRun) -> dict[str, str]:
    """Those that its user gave it."""
    return {name: value for name, value in run.data.tags.items() if not name.startswith(("bp.", "mlflow."))}


def scored_rows(run: MlflowRun) -> dict[str, str]:
    """A digest of its valid and of its test rows. An older run has none."""
    return {part: run.data.tags[tag] for part in ("valid", "test") if (tag := f"bp.{part}_rows") in run.data.tags}


def comparable(run: MlflowRun) -> Json:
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


def page_of(run: MlflowRun) -> str:
    """Where MLflow's UI shows it, or a sweep's trials."""
    experiment_id, run_id, tags = run.info.experiment_id, run.info.run_id, run.data.tags
    if not is_sweep(run):
        return links.to_run(experiment_id, run_id)
    if "bp.view" not in tags:  # then its trials have no ranks either
        return links.to_trials(experiment_id, run_id)
    has_view = tags["bp.view"] != NO_VIEW
    return links.to_view(experiment_id, run_id) if has_view else links.to_trials(experiment_id, run_id, links.RANK)


def listing(run: MlflowRun) -> Json:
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

    def _search(self, where: str, most: int, is_wanted: Callable[[MlflowRun], bool] | None = None) -> list[MlflowRun]:
        """Newest first."""
        pages = (all_runs(self.client, ids, where, page=max(most, 10)) for ids in self._experiments)
        found = [run for runs in pages for run in islice(filter(is_wanted, runs), most)]
        return sorted(found, key=lambda run: -run.info.start_time)[:most]

    def recent(self, most: int) -> list[MlflowRun]:
        return self._search(_ROOTS, most)

    def _last(self) -> list[MlflowRun]:
        """On a shared store it is this user's. Older runs have only MLflow's tag for that."""
        if not (user := self._user):
            return self.recent(1)
        pattern = re.sub(r"[^\w.@ -]", "_", user)  # a search cannot quote, so any other sign is matched loosely

        def by(tag: str) -> list[MlflowRun]:
            return self._search(
                f"{_ROOTS} AND tags.`{tag}` LIKE '{pattern}'", 1, lambda run: run.data.tags[tag] == user
            )

        return by("bp.user") or by("mlflow.user")

    def trials(self, sweep: MlflowRun, with_deleted: bool = False, only: int | None = None) -> dict[int, MlflowRun]:
        """By their numbers. A sweep may also have a user's runs under it, or those of an abandoned extension."""
        where = f"tags.`mlflow.parentRunId` = '{sweep.info.run_id}'"
        where += "" if only is None else f" AND tags.`bp.trial` = '{only}'"
        view, jobs = ViewType.ALL if with_deleted else ViewType.ACTIVE_ONLY, jobs_of(sweep)
        oldest_first = reversed(list(all_runs(self.client, [sweep.info.experiment_id], where, view)))
        own = (run for run in oldest_first if run.data.tags.get("bp.job") in jobs and "bp.trial" in run.data.tags)
        return dict(sorted({int(run.data.tags["bp.trial"]): run for run in own}.items()))

    def find(self, name: str) -> MlflowRun:
        """By id, by a unique prefix of one, or `last`. A model's URI stands for the run that logged it."""
        if name.startswith(MODEL_URIS):
            name = self.logged_model(name)[0]
        if name == "last":
            found = self._last()
        elif re.fullmatch("[0-9a-f]{32}|[0-9a-f-]{36}", name) and self.exists:
            found = self.by_id(name)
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

    def by_id(self, run_id: str) -> list[MlflowRun]:
        try:
            run = self.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return []
            raise InputError(f"cannot fetch run {run_id}: {brief(error)}") from None
        return [run] if "bp.job" in run.data.tags and run.info.lifecycle_stage == "active" else []

    def download(self, run: MlflowRun, name: str, folder: Path) -> Path:
        """One of its files, or with no name all of them."""
        folder.mkdir(parents=True, exist_ok=True)
        with environment(MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="0"):
            try:
                if not name:
                    return Path(self.client.download_artifacts(run.info.run_id, "", str(folder)))
                # Given the run's id, MLflow would fetch the run twice more and search its models, for every file.
                at = f"{run.info.artifact_uri}/{name}"
                return Path(download_artifacts(at, dst_path=str(folder), tracking_uri=self._uri))
            except (MlflowException, OSError) as error:
                raise InputError(
                    f"cannot fetch {name or 'the files'} of run {run.info.run_id}: {brief(error)}"
                ) from None

    def curve(self, run: MlflowRun) -> list[dict[str, float]]:
        epochs: dict[int, dict[str, float]] = defaultdict(dict)
        for name in (name for name in run.data.metrics if name.startswith(("train_", "valid_"))):
            for point in self.client.get_metric_history(run.info.run_id, name):
                epochs[point.step][name] = point.value
        return [epochs[step] for step in sorted(epochs) if step]  # step 0 has the finished model's scores

    def stored(self, run: MlflowRun) -> Stored:
        def read(name: str) -> bytes:
            with tempfile.TemporaryDirectory() as folder:
                return self.download(run, name, Path(folder)).read_bytes()

        return Stored(read)

    def result(self, run: MlflowRun) -> RunResult | SweepResult:
        """What `train` or `sweep` returned, or as much as MLflow knows of an unfinished one."""
        status, page = status_of(run), page_of(run)
        if not is_sweep(run):
            has_record = status.has_ended and status != Status.CANCELLED
            return replace(self._linked(self.stored(run).run.result if has_record else None, run), page=page)
        children, sweep = self.trials(run), SweepResult(status)
        if status.has_ended:
            history = self.stored(run).sweep.history
            sweep = history.sweep(lambda one: self._linked(one, children[one.trial]) if one.trial in children else one)
        else:
            sweep = replace(sweep, trials=[self._linked(None, child) for child in children.values()])
        uri = run.data.tags.get("bp.model_uri") if sweep.ensemble or not sweep.best else sweep.best.model_uri
        return replace(sweep, run_id=run.info.run_id, model_uri=uri, page=page)

    def experiment_of(self, run: MlflowRun) -> str:
        return str(self.client.get_experiment(run.info.experiment_id).name)

    def _linked(self, stored: RunResult | None, run: MlflowRun) -> RunResult:
        """A stored result, with what only became known after it was stored."""
        tags = run.data.tags
        result = stored or RunResult(status_of(run), trial=int(tags["bp.trial"]))
        is_winner = status_of(run) == Status.FINISHED and (tags["bp.kind"] == "run" or tags.get("bp.winner") == "true")
        if is_winner and "bp.model_uri" in tags:
            later = sorted(name for name in run.data.metrics if name.startswith(("test_", "train_")))
            test = {name: run.data.metrics[name] for name in later if name not in result.metrics}
            baselines = self.stored(run).document("baselines.json")
            result = replace(result, metrics=result.metrics | test, baselines=baselines, model_uri=tags["bp.model_uri"])
        identical = {"true": True, "false": False}.get(tags.get("bp.identical", ""))
        return replace(result, run_id=run.info.run_id, identical=identical)

    def logged_model(self, uri: str) -> tuple[str, dict[str, bytes]]:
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
                run_id = str(MlflowModel.load(str(place / "MLmodel")).run_id)
            except (MlflowException, OSError) as error:
                raise InputError(f"cannot fetch the model {uri} from {self.where}: {brief(error)}") from None
            files = {path.name: path.read_bytes() for path in place.glob("artifacts/*") if path.is_file()}
        if not any(re.fullmatch(r"weights(-\d+)?\.safetensors", name) for name in files):
            raise InputError(f"{uri} is not a model that bp logged")
        return run_id, files
