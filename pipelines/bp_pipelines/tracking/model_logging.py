"""Putting a job's models into MLflow: as logged models, or as a run's artifacts where the server has none of those."""

import hashlib
import re
import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric

from bp.objectives import Scores
from bp_pipelines.records.folder import JobFolder
from bp_pipelines.records.spec import Header
from bp_pipelines.records.stored import Stored
from bp_pipelines.tracking.catalog import ENSEMBLE_URI
from bp_pipelines.tracking.own_texts import DESCRIPTION
from bp_pipelines.tracking.sharing import SharedFiles
from bp_pipelines.tracking.store import has_logged_models
from bp_pipelines.tracking.updates import ShownModel

_LOGGED = "models:/"


def _name(header: Header, shown: ShownModel) -> str:
    """Such as `churn-Churn-ensemble`. MLflow allows few signs in it."""
    data = re.sub(r"(\.[a-z]\w*)+(?= →|$)", "", header.outline.data_name if header.outline else "")
    return "-".join(re.findall(r"\w+", f"{(header.tracking.run_name or data)[:100]} {shown.ending}")) or "model"


class ModelLogger:
    def __init__(self, client: MlflowClient, experiment_id: str, folder: JobFolder, shared: SharedFiles) -> None:
        self._client, self._experiment_id, self._folder, self._shared = client, experiment_id, folder, shared
        self._has_logged_models = has_logged_models(client, experiment_id)

    def log(self, run_id: str, shown: ShownModel, header: Header) -> str:
        """Returns its URI. A model that the run has already, or that an earlier attempt began, is not doubled."""
        from bp_pipelines.tracking.models import Packager

        client, trial = self._client, Stored.in_folder(self._folder.latest_files(shown.trial))
        stored = Stored.in_folder(self._folder.path / "ensemble") if shown.is_ensemble else trial
        packager = Packager(stored, trial.document("data.json"))
        identity = {"bp.model_sha256": hashlib.sha256(packager.files["model.json"]).hexdigest()}
        with tempfile.TemporaryDirectory() as folder:
            if not self._has_logged_models:
                place = shown.ending if shown.is_ensemble else "model"
                client.log_artifacts(run_id, str(packager.save(Path(folder), run_id, None)), place)
                return f"runs:/{run_id}/{place}"
            earlier = client.search_logged_models([self._experiment_id], f"source_run_id = '{run_id}'")
            if not (logged := next((each for each in earlier if identity.items() <= each.tags.items()), None)):
                params = {} if shown.is_ensemble else client.get_run(run_id).data.params
                tags = header.tracking.tags | identity | {DESCRIPTION: packager.description()}
                logged = client.create_logged_model(self._experiment_id, _name(header, shown), run_id, tags, params)
            if logged.status != "READY":
                saved = packager.save(Path(folder), run_id, logged)
                with self._shared.while_logging(saved, f"models/{logged.model_id}"):
                    client.log_model_artifacts(logged.model_id, str(saved))
                client.finalize_logged_model(logged.model_id, "READY")
        return f"{_LOGGED}{logged.model_id}"

    def link(self, run_id: str, uri: str, shown: ShownModel) -> None:
        outputs, model_id = self._client.get_run(run_id).outputs, uri.removeprefix(_LOGGED)
        linked = [each.model_id for each in outputs.model_outputs] if outputs else []
        if uri.startswith(_LOGGED) and model_id not in linked:
            self._client.log_outputs(run_id, [LoggedModelOutput(model_id, step=shown.step)])
        self._client.set_tag(run_id, "bp.model_uri", uri)
        if shown.is_ensemble:
            self._client.set_tag(run_id, ENSEMBLE_URI, uri)

    def score(self, run_id: str, uri: str, scores: Scores) -> None:
        """A model's page shows only points that name it. These repeat the run's own, time and all, so it gains none."""
        if not uri.startswith(_LOGGED):
            return
        curves = (self._client.get_metric_history(run_id, name) for name in scores)
        last = [max(curve, key=lambda point: point.step) for curve in curves if curve]
        named = [Metric(p.key, p.value, p.timestamp, p.step, model_id=uri.removeprefix(_LOGGED)) for p in last]
        self._client.log_batch(run_id, named, synchronous=True)
