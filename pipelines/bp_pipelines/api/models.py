"""The calls that take a trained model."""

from collections.abc import Sequence
from os import PathLike, fspath

from bp_pipelines.api.arguments import FileOrFrame, Overrides, Result, in_its_store
from bp_pipelines.api.assessing import Assessor
from bp_pipelines.api.launching import open_catalog
from bp_pipelines.config.composition import settings_only
from bp_pipelines.config.schema import READING_KEYS, Config
from bp_pipelines.data.source import existing
from bp_pipelines.data.tables import frames
from bp_pipelines.errors import InputError
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.reporting.assessments import Evaluation, Explanation
from bp_pipelines.tracking.catalog import Catalog

_FOR_LABELLED_ROWS = ["data.rename_labels", *(f"data.{key}" for key in READING_KEYS)]


def _origin_of(data: FileOrFrame) -> frames.Origin:
    return existing(fspath(data)) if isinstance(data, str | PathLike) else frames.Held(frames.as_table(data))


def open_model(run: str, overrides: Sequence[str], also: Sequence[str] = ()) -> tuple[Predictor, Catalog, Config]:
    """The overrides may be `tracking.*`, `model.threshold`, and the keys in `also`."""
    config = settings_only(overrides, ["tracking", "model.threshold", *also])
    if isinstance(threshold := config.model.threshold, str):
        raise InputError(f"model.threshold={threshold} is chosen in training, on validation rows: give a number here")
    catalog = open_catalog(config)
    model = catalog.predictor(run)
    return model.with_threshold(threshold) if config.model.model_fields_set else model, catalog, config


def load_model(run: str | Result = "last", *overrides: Overrides) -> Predictor:
    """A run's or a trial's model, a sweep's ensemble or else its winner, or the model at a `model_uri`.

    `overrides` are `tracking.*` and `model.threshold`.
    """
    return open_model(*in_its_store(run, overrides))[0]


def _assessor(run: str | Result, overrides: Sequence[Overrides]) -> tuple[Assessor, Config]:
    name, texts = in_its_store(run, overrides)
    model, catalog, config = open_model(name, texts, _FOR_LABELLED_ROWS)
    run_id = catalog.find(name).info.run_id
    return Assessor(model, catalog.stored(catalog.trained(run_id)), run_id), config


def evaluate(run: str | Result, data: FileOrFrame, *overrides: Overrides, interval: float | None = None) -> Evaluation:
    """`bp evaluate`."""
    origin, (assessor, config) = _origin_of(data), _assessor(run, overrides)
    return assessor.evaluate(origin, config.data, interval)


def explain(run: str | Result = "last", data: "FileOrFrame | None" = None, *overrides: Overrides) -> Explanation:
    """`bp explain`. Without data, it takes the rows that the run held out."""
    origin, (assessor, config) = None if data is None else _origin_of(data), _assessor(run, overrides)
    return assessor.explain(origin, config.data)
