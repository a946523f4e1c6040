"""Columns off which the target can be read, and which will therefore hardly be known when a row is to be predicted."""

import numpy as np
import pandas as pd

from bp.arrays import HostArray
from bp_pipelines.data.source import Part
from bp_pipelines.inference.columns import Levels, Values

_MOST_COLUMNS, _MOST_TARGETS = 500, 12


def _plain(values: Values) -> HostArray:
    """A level stands as a hash of its name, which is the same in any file."""
    if isinstance(values, Levels):
        return np.asarray(pd.util.hash_array(np.array(values.names, object))[values.codes])
    return values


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
    numbers = numbers.loc[:, numbers.std() > 0]
    numbers = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    if not 0 < numbers.shape[1] <= min(500, len(y) // 5) or not y.std():
        return []
    target = (y.ravel() - y.mean()) / y.std()
    weights = np.linalg.lstsq(numbers.to_numpy(), target)[0]
    exact = np.mean((numbers.to_numpy() @ weights - target) ** 2) < 1e-4
    return list(numbers.columns[np.abs(weights) > 0.02]) if exact else []


def find(sample: Part, names: list[str]) -> list[str]:
    """Those of these columns that give the target away, each alone or else as a sum."""
    if len(sample.y) < 50:
        return []
    frame = pd.DataFrame({name: _plain(sample.x.by_name[name]) for name in names[:_MOST_COLUMNS]}, copy=False)
    targets = [sample.y] if sample.y.ndim == 1 else [column[:, None] for column in sample.y.T[:_MOST_TARGETS]]
    alone = [name for name in frame if any(_predictable_from(frame[name], y) for y in targets)]
    return alone or list(dict.fromkeys(name for y in targets if y.ndim == 2 for name in _linear_parts(frame, y)))
