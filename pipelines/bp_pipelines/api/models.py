"""The calls that take a trained model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike, fspath

from bp_pipelines.api.arguments import FileOrFrame, Named, Overrides, in_its_store
from bp_pipelines.api.assessing import Assessor
from bp_pipelines.api.finding import find
from bp_pipelines.config.composition import settings_only
from bp_pipelines.config.schema import READING_KEYS, Config
from bp_pipelines.data.source import existing
from bp_pipelines.data.tables import frames
from bp_pipelines.errors import InputError
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.records.kept import Kept
from bp_pipelines.reporting.assessments import Evaluation, Explanation

_FOR_LABELLED_ROWS = ["data.rename_labels", *(f"data.{key}" for key in READING_KEYS)]


def _origin_of(data: FileOrFrame) -> frames.Origin:
    return existing(fspath(data)) if isinstance(data, str | PathLike) else frames.Held(frames.as_table(data))


def open_model(run: str, overrides: Sequence[str], also: Sequence[str] = ()) -> tuple[Predictor, Kept, Config]:
    """The overrides may be `tracking.*`, `model.threshold`, and the keys in `also`."""
    config = settings_only(overrides, ["tracking", "model.threshold", *also])
    if isinstance(threshold := config.model.threshold, str):
        raise InputError(f"model.threshold={threshold} is chosen in training, on validation rows: give a number here")
    files = (job := find(run, config)).model()
    model = Predictor.load(files.document, files.read)
    return model.with_threshold(threshold) if config.model.model_fields_set else model, job, config


def load_model(run: Named = "last", *overrides: Overrides) -> Predictor:
    """A run's or a trial's model, a sweep's ensemble or else its winner, or the model at a `model_uri` or in a bundle.

    `overrides` are `tracking.*` and `model.threshold`.
    """
    model, job, _ = open_model(*in_its_store(run, overrides))
    if job.label.has_ensemble:
        with suppress(InputError):  # its winner may have been deleted, and then no weights can be exported
            winner = job.trained().stored
            return replace(model, exported=Predictor.load(winner.document, winner.read).members[0])
    return model


def _assessor(run: Named, overrides: Sequence[Overrides]) -> tuple[Assessor, Config]:
    model, job, config = open_model(*in_its_store(run, overrides), _FOR_LABELLED_ROWS)
    return Assessor(model, job.trained(), job.label.run_id), config


def evaluate(
    run: Named,
    data: FileOrFrame,
    *overrides: Overrides,
    interval: float | None = None,
    against: Named | None = None,
) -> Evaluation:
    """`bp evaluate`. `against` is another run, whose model is scored on the same rows."""
    origin, (assessor, config) = _origin_of(data), _assessor(run, overrides)
    if against is None:
        return assessor.evaluate(origin, config.data, interval)
    other, _ = _assessor(against, in_its_store(run, overrides)[1] if isinstance(against, str) else overrides)
    return assessor.evaluate_against(other, origin, config.data, interval)


def explain(run: Named = "last", data: "FileOrFrame | None" = None, *overrides: Overrides) -> Explanation:
    """`bp explain`. Without data, it takes the rows that the run held out."""
    origin, (assessor, config) = None if data is None else _origin_of(data), _assessor(run, overrides)
    return assessor.explain(origin, config.data)
