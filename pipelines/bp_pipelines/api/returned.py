"""Results as Python gets them: with their curves, as data frames, and readable in a notebook."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from bp_pipelines.assessment.remarks import remarks
from bp_pipelines.config.schema import Tracking
from bp_pipelines.errors import InputError
from bp_pipelines.records.results import RunResult, Status, SweepResult
from bp_pipelines.reporting import summary
from bp_pipelines.reporting.blocks import Block, Readable
from bp_pipelines.storage import Json

if TYPE_CHECKING:
    import pandas as pd

    from bp_pipelines.tracking.catalog import Catalog


def _catalog(tracking: Tracking | None, runs: list[RunResult]) -> "Catalog":
    from bp_pipelines.tracking.catalog import Catalog

    if tracking is None or not any(run.run_id for run in runs):
        raise InputError("the curves are read from MLflow, which does not have this result")
    return Catalog(Tracking(uri=tracking.uri))


def _curves(tracking: Tracking | None, runs: list[RunResult]) -> "pd.DataFrame":
    import pandas as pd

    catalog = _catalog(tracking, runs)
    rows = [
        {"trial": run.trial, "epoch": epoch} | scores
        for run in runs
        if run.run_id
        for epoch, scores in enumerate(catalog.curve(catalog.find(run.run_id)), 1)
    ]
    return pd.DataFrame(rows, columns=None if rows else ["trial", "epoch"])


class _Returned(Readable):
    _tracking: Tracking | None = None

    @property
    def notes(self: Any) -> list[str]:
        """What the scores mean, in words, where that may be a surprise."""
        return remarks(self)

    def to_json(self) -> Json:
        return dict(super().to_json(), notes=self.notes)  # type: ignore[misc]


class Run(_Returned, RunResult):
    def history(self) -> "pd.DataFrame":
        """A row for each epoch. With folds, it is their mean."""
        return _curves(self._tracking, [self]).drop(columns="trial").set_index("epoch")

    def layers(self) -> "pd.DataFrame":
        """Each layer's gradient norm and share of idle units, with a row for each epoch at which they were read."""
        import pandas as pd

        catalog = _catalog(self._tracking, [self])
        readings = catalog.stored(catalog.find(str(self.run_id))).run.readings
        return pd.DataFrame(readings or {"epoch": []}).astype({"epoch": int}).set_index("epoch")

    def blocks(self) -> Iterator[Block]:
        yield from summary.of_run(self)
        if self.status != Status.FINISHED:
            yield summary.status(self)


class Sweep(_Returned, SweepResult):
    def history(self) -> "pd.DataFrame":
        """A row for each epoch of each trial."""
        return _curves(self._tracking, self.trials)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each trial, best first, with a column for each swept key and each score."""
        import pandas as pd

        ranks = {number: rank for number, (rank, _) in self.ranks().items()}
        shares, facts = {share.trial: share.weight for share in self.ensemble}, ("epochs", "train_seconds", "run_id")
        rows = [
            {"trial": each.trial, "rank": ranks.get(each.trial), "status": str(each.status)}
            | {key: tuple(value) if isinstance(value, list) else value for key, value in each.varied.items()}
            | each.metrics
            | {"ensemble_weight": shares.get(each.trial, 0.0)}
            | {name: getattr(each, name) for name in facts}
            for each in self.trials
        ]
        frame = pd.DataFrame(rows, columns=None if rows else ["trial", "rank"]).astype({"rank": "Int64"})
        return frame.sort_values(["rank", "trial"], ignore_index=True)

    def blocks(self) -> Iterator[Block]:
        yield from summary.of_sweep(self)
        if self.error:
            yield f"error: {self.error}"


R = TypeVar("R", Run, Sweep)


def _as(kind: type[R], result: Any, tracking: Tracking) -> R:
    made = kind(**vars(result))
    made._tracking = tracking
    return made


def returned(result: RunResult | SweepResult, tracking: Tracking) -> Run | Sweep:
    if isinstance(result, RunResult):
        return _as(Run, result, tracking)
    trials = {each.trial: _as(Run, each, tracking) for each in result.trials}
    linked = replace(result, trials=list(trials.values()), best=result.best and trials[result.best.trial])
    return _as(Sweep, linked, tracking)


def store_of(result: RunResult | SweepResult) -> str:
    """The URI of the MLflow store that has it, if that is known."""
    return result._tracking.uri if isinstance(result, _Returned) and result._tracking else ""
