"""What was understood of the data, and what in it would make a score misleading."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bp.arrays import HostArray
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.source import Part
from bp_pipelines.data.split import PARTS
from bp_pipelines.data.tables.fitting import useful_roles
from bp_pipelines.inference.encoder import Column, TableInputs
from bp_pipelines.inference.features import Category

_LISTED = 12
_SAMPLE = 10_000


def _listed(items: list[str], most: int = _LISTED) -> str:
    return ", ".join(items[:most]) + (f", and {len(items) - most:,} more" if len(items) > most else "")


def _described(column: Column) -> str:
    first = column.features[0]
    if isinstance(first, Category):
        return f"{column.name} ({len(first.levels)}{' + rare' if first.has_rest else ''})"
    return column.name + (" (gaps)" if first.flags_gaps else "")


def _predictable_from(column: pd.Series, y: HostArray) -> bool:
    """Whether a look-up table on this column alone, made from half the rows, is nearly always right on the rest."""
    if column.dtype.kind == "f" and column.nunique() > 50:
        column = np.ceil(column.rank(pct=True) * 50)
    keys, target = pd.Series(pd.factorize(column)[0]), pd.Series(y.ravel())
    if y.ndim == 2:
        guesses = keys[1::2].map(target[::2].groupby(keys[::2]).mean()).fillna(target.mean())
        return bool(((guesses - target[1::2]) ** 2).mean() < 0.005 * target.var())
    counts = pd.DataFrame({"key": keys[::2], "y": target[::2]}).value_counts().reset_index().drop_duplicates("key")
    wrong = (keys[1::2].map(counts.set_index("key")["y"]) != target[1::2]).mean()
    return bool(wrong < 0.04 * (1 - target.value_counts(normalize=True).max()))


def _linear_parts(x: pd.DataFrame, y: HostArray) -> list[str]:
    """The numeric columns of which the target is a linear function, if it is one."""
    numbers = x.select_dtypes("float").dropna(axis=1, how="all")
    numbers = ((numbers - numbers.mean()) / numbers.std()).dropna(axis=1, how="all").fillna(0)
    if not 0 < numbers.shape[1] <= min(500, len(y) // 5) or not y.std():
        return []
    target = (y.ravel() - y.mean()) / y.std()
    weights = np.linalg.lstsq(numbers.to_numpy(), target)[0]
    exact = np.mean((numbers.to_numpy() @ weights - target) ** 2) < 1e-4
    return list(numbers.columns[np.abs(weights) > 0.02]) if exact else []


def _leaks(train: Part, names: list[str]) -> list[str]:
    sample = train.take(np.arange(0, len(train.y), len(train.y) // _SAMPLE + 1))
    if len(sample.y) < 50:
        return []
    alone = [name for name in names[:500] if _predictable_from(sample.x[name], sample.y)]
    return alone or (_linear_parts(sample.x[names], sample.y) if sample.y.ndim == 2 else [])


def _duplicates(train: Part, test: Part, names: list[str]) -> int:
    seen, tested = (
        pd.util.hash_pandas_object(part.x[names].assign(**{"": part.y.ravel()}), index=False) for part in (train, test)
    )
    return int(tested.isin(seen).sum())


def _warnings(data: Prepared, inputs: TableInputs) -> Iterator[str]:
    train, test = data.part("train"), data.part("test")
    if leaks := _leaks(train, inputs.names):
        yield (
            f"the target can be read almost exactly off {_listed(leaks)}. "
            f"If that will not be known when you predict, add 'data.ignore=[{','.join(leaks[:_LISTED])}]'"
        )
    if count := _duplicates(train, test, inputs.names):
        yield f"{count:,} of the {len(test.y):,} test rows duplicate training rows, which flatters the test scores"


def describe(data: Prepared) -> Iterator[str]:
    source, inputs, config = data.source, data.encoder.inputs, data.config
    how = (
        f" by {config.split_by_time or config.split_by_group}" if config.split_by_time or config.split_by_group else ""
    )
    sizes = ", ".join(f"{data.count(part):,} {part}" for part in PARTS)
    yield f"{data.name}: {sizes} rows{how}; {inputs.width:,} inputs"
    if source.labels:
        shares = np.bincount(data.targets("train"), minlength=len(source.labels)) / data.count("train")
        classes = [f"{label} ({share:.0%})" for label, share in zip(source.labels, shares, strict=True)]
        yield f"  target    {source.target}: classification into {_listed(classes)}"
    else:
        yield f"  target    {source.target}: regression"
    if not isinstance(inputs, TableInputs) or source.roles is None:
        return
    for kind in dict.fromkeys(column.kind for column in inputs.columns):
        yield f"  {kind:<9} {_listed([_described(column) for column in inputs.columns if column.kind == kind], 60)}"
    used = set(inputs.names)
    if dropped := [
        f"{name} ({role.detail if role.kind == 'dropped' else 'constant'})"
        for name, role in useful_roles(source, data.part("train").x, config).items()
        if name not in used
    ]:
        yield f"  dropped   {_listed(dropped, 60)}"
    yield "  To change these: data.task, data.categorical, data.numeric, data.ignore"
    of_files = [*source.main.notes, *(note for part in source.others for note in data.part(part).notes)]
    yield from (f"note: {note}" for note in (*of_files, *_warnings(data, inputs)))
