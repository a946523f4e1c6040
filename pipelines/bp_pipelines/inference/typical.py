"""A typical row, and nobody's real one: the medians and the commonest levels."""

import datetime
from typing import Any

import numpy as np
import pandas as pd

from bp_pipelines.inference.encoder import ArrayInputs, TableInputs
from bp_pipelines.inference.features import Column, Number


def _value(column: Column) -> Any:
    if column.category:
        return next(filter(None, column.category.levels), "")
    if not column.features or not isinstance(feature := column.features[0], Number):
        return 1.0 if column.meaning.is_exposure else ""
    if column.meaning.kind == "date":
        day = np.datetime64(int(feature.fill) if feature.part == "value" else 0, "D")
        return f"{day}T00:00:00Z" if column.meaning.has_zone else str(day)
    if column.meaning.kind in ("time", "duration"):
        return str(datetime.timedelta(seconds=round(3600 * feature.fill)))
    return bool(feature.fill) if column.meaning.kind == "boolean" else feature.fill


def typical_row(inputs: ArrayInputs | TableInputs) -> pd.DataFrame:
    """Its text is empty, and its exposure is 1."""
    if isinstance(inputs, ArrayInputs):
        return pd.DataFrame([inputs.offset], columns=inputs.names)
    return pd.DataFrame([{column.name: _value(column) for column in inputs.columns}])
