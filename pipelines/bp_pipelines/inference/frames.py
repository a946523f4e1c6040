"""Data frames of any library. Each becomes one of pandas, with its own names and its declared types."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bp_pipelines.inference.cells import as_text


def as_pandas(rows: Any) -> pd.DataFrame | None:
    """None for anything that is not a data frame, such as an array or a list."""
    if isinstance(rows, pd.DataFrame):
        return rows
    import narwhals

    frame = narwhals.from_native(pa.table(rows) if isinstance(rows, pa.RecordBatch) else rows, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame):
        return None
    columns = frame.lazy().collect().iter_columns()
    return pd.DataFrame(
        {each.name: _from_arrow(each, each.dtype in (narwhals.Object, narwhals.Int128)) for each in columns}
    )


def _from_arrow(column: Any, holds_objects: bool) -> pd.Series:
    """Of a column of Narwhals. Arrow has no type for Python's objects, or for integers of 128 bits."""
    if holds_objects:
        return pd.Series(column.to_list(), dtype=object)
    return pd.Series(pd.arrays.ArrowExtensionArray(column.to_arrow()))


def is_categorical(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.ArrowDtype):
        return bool(pa.types.is_dictionary(column.dtype.pyarrow_dtype))
    return isinstance(column.dtype, pd.CategoricalDtype)


def values_of(column: pd.Series) -> pa.Array:
    """A categorical column gives its levels, and not their codes."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return values_of(column.cat.categories.to_series()).take(pa.array(column.cat.codes, mask=column.isna()))
    if (
        column.dtype == object
        or column.dtype.kind == "c"
        or isinstance(column.dtype, pd.PeriodDtype | pd.IntervalDtype)
    ):
        return pa.array([as_text(value) for value in column], pa.large_string())
    if isinstance(column.dtype, np.dtype | pd.SparseDtype):
        numbers = column.to_numpy()
        return pa.array(numbers.astype(numbers.dtype.newbyteorder("="), copy=False), from_pandas=True)
    values = pa.array(column.array, from_pandas=True)
    values = values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values
    return plain(values)


def plain(values: pa.Array) -> pa.Array:
    """Lists, records and a library's own types become text."""
    if pa.types.is_nested(values.type) or isinstance(values.type, pa.BaseExtensionType):
        return pa.array([as_text(value) for value in values.to_pylist()], pa.string())
    return values.cast(pa.large_string()) if pa.types.is_string_view(values.type) else values
