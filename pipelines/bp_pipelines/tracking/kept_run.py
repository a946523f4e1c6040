"""A run in MLflow, as the commands that also take a bundle see it."""

from typing import Any, NoReturn

from bp.objectives import Scores
from bp_pipelines.errors import InputError
from bp_pipelines.records.kept import Kept, Label
from bp_pipelines.records.results import Status
from bp_pipelines.records.stored import Stored
from bp_pipelines.tracking.catalog import ENSEMBLE_URI, MODEL_URIS, Catalog, is_sweep, scored_rows, status_of
from bp_pipelines.tracking.store import MlflowRun


def _label(run: MlflowRun) -> Label:
    tags: Any = run.data.tags
    winner = int(tags["bp.best_trial"]) if is_sweep(run) and "bp.best_trial" in tags else None
    return Label(
        run_id=run.info.run_id,
        kind=tags["bp.kind"],
        name=run.info.run_name,
        status=status_of(run),
        command=tags.get("bp.command"),
        scored_rows=scored_rows(run),
        winner=winner,
        has_ensemble=winner is not None and "bp.ensemble" in tags,
    )


class _ModelAlone(Kept):
    """A logged model whose run has been deleted. It can predict, and whatever needs the run says why it cannot."""

    def __init__(self, uri: str, run_id: str, files: Stored) -> None:
        self._uri, self._files, self.stored = uri, files, Stored(self._refuse)
        self.label = Label(run_id, "run", uri, Status.FINISHED, None, {}, None, has_ensemble=False)

    def _refuse(self, *_: object) -> NoReturn:
        raise InputError(
            f"the run that made {self._uri} was deleted, so the model can only predict or be exported as ONNX"
        )

    def _trials(self, only: int | None) -> dict[int, Kept]:
        return {}

    def curve(self) -> list[Scores]:
        return []

    def inputs(self) -> dict[str, str]:
        return {}

    def model(self) -> Stored:
        return self._files


class KeptRun(Kept):
    def __init__(self, catalog: Catalog, run: MlflowRun, logged_model: Stored | None = None) -> None:
        self._catalog, self._run, self._logged_model = catalog, run, logged_model
        self.label, self.stored = _label(run), catalog.stored(run)

    @staticmethod
    def find(catalog: Catalog, name: str) -> Kept:
        """A model's URI gives that model's own files, since an extended search has had several ensembles."""
        if not name.startswith(MODEL_URIS):
            return KeptRun(catalog, catalog.find(name))
        run_id, files = catalog.logged_model(name)
        if not (found := catalog.by_id(run_id)):
            return _ModelAlone(name, run_id, Stored.of(files))
        return KeptRun(catalog, found[0], Stored.of(files))

    def experiment(self) -> str | None:
        return self._catalog.experiment_of(self._run)

    def _trials(self, only: int | None) -> dict[int, Kept]:
        runs = self._catalog.trials(self._run, only=only)
        return {number: KeptRun(self._catalog, run) for number, run in runs.items()}

    def curve(self) -> list[Scores]:
        return self._catalog.curve(self._run)

    def model(self) -> Stored:
        if not self._logged_model and self.label.has_ensemble and (uri := self._run.data.tags.get(ENSEMBLE_URI)):
            try:
                self._logged_model = Stored.of(self._catalog.logged_model(uri)[1])
            except InputError as error:
                ways = "use one of the sweep's trials, or make its ensemble again with bp reproduce"
                raise InputError(f"{error}\nIf it was deleted, {ways}") from None
        return self._logged_model or super().model()
