"""Putting a job's models into MLflow: as logged models, or as a run's artifacts where the server has none of those."""

import re
import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric

from bp.training import Scores
from bp_pipelines.records.folder import JobFolder
from bp_pipelines.records.spec import Header
from bp_pipelines.records.stored import StoredEnsemble, StoredRun
from bp_pipelines.tracking.store import has_logged_models

_LOGGED = "models:/"


def _name(header: Header, ending: str) -> str:
    """Such as `churn-Churn-ensemble`. MLflow allows few signs in it."""
    data = re.sub(r"(\.[a-z]\w*)+(?= →|$)", "", header.outline.data_name if header.outline else "")
    return "-".join(re.findall(r"\w+", f"{(header.tracking.run_name or data)[:100]} {ending}")) or "model"


class ModelLogger:
    def __init__(self, client: MlflowClient, experiment_id: str, folder: JobFolder) -> None:
        self._client, self._experiment_id, self._folder = client, experiment_id, folder
        self._has_logged_models = has_logged_models(client, experiment_id)

    def log(self, run_id: str, trial: int | None, header: Header) -> str:
        """Of the trial, or with None of the ensemble. Returns its URI. An earlier attempt is finished, not doubled."""
        from bp_pipelines.tracking.models import Packager

        stored: StoredRun | StoredEnsemble
        earlier_trials = header.spec.earlier.trials
        later_winner = f"trial-{trial}" if trial and 0 < earlier_trials <= trial else ""
        if trial is None:  # an extended search has had another
            stored = StoredEnsemble(lambda name: (self._folder.ensemble_files / name).read_bytes())
            ending = f"ensemble-of-{header.outline.trials}" if header.outline and earlier_trials else "ensemble"
            trial = stored.document("model.json")["members"][0]["trial"]
        else:
            stored, ending = StoredRun.in_folder(self._folder.latest_files(trial)), ""
        packager = Packager(stored, StoredRun.in_folder(self._folder.trial_files(trial)).document("data.json"))
        client, name = self._client, _name(header, ending or later_winner)
        with tempfile.TemporaryDirectory() as folder:
            if not self._has_logged_models:
                client.log_artifacts(run_id, str(packager.save(Path(folder), run_id, None)), ending or "model")
                return f"runs:/{run_id}/{ending or 'model'}"
            earlier = client.search_logged_models([self._experiment_id], f"source_run_id = '{run_id}'")
            if not (logged := next((each for each in earlier if each.name == name), None)):
                params = {} if ending else client.get_run(run_id).data.params
                tags = header.tracking.tags | {"mlflow.note.content": packager.description()}
                logged = client.create_logged_model(self._experiment_id, name, run_id, tags, params)
            if logged.status != "READY":
                client.log_model_artifacts(logged.model_id, str(packager.save(Path(folder), run_id, logged)))
                client.finalize_logged_model(logged.model_id, "READY")
        return f"{_LOGGED}{logged.model_id}"

    def link(self, run_id: str, uri: str, header: Header) -> None:
        outputs, model_id = self._client.get_run(run_id).outputs, uri.removeprefix(_LOGGED)
        if uri.startswith(_LOGGED) and model_id not in [
            each.model_id for each in (outputs.model_outputs if outputs else [])
        ]:
            self._client.log_outputs(run_id, [LoggedModelOutput(model_id, step=header.spec.earlier.trials)])
        self._client.set_tag(run_id, "bp.model_uri", uri)

    def score(self, run_id: str, uri: str, scores: Scores) -> None:
        """A model's page shows only points that name it. These repeat the run's own, time and all, so it gains none."""
        if not uri.startswith(_LOGGED):
            return
        curves = (self._client.get_metric_history(run_id, name) for name in scores)
        last = [max(curve, key=lambda point: point.step) for curve in curves if curve]
        named = [Metric(p.key, p.value, p.timestamp, p.step, model_id=uri.removeprefix(_LOGGED)) for p in last]
        self._client.log_batch(run_id, named, synchronous=True)
