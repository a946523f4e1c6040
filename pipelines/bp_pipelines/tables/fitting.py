"""Fitting a table's encoding on its training rows."""

import numpy as np
import pandas as pd

from bp import exact
from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data.scaling import fit_scaling
from bp_pipelines.model.cells import Series, level_key
from bp_pipelines.model.dates import part_of
from bp_pipelines.model.encoder import Column
from bp_pipelines.model.features import Category, Number, locate
from bp_pipelines.tables.roles import Role

_KNOTS = 128
_REMEMBERED_LEVELS = 10_000
# Ramps multiply a table's width, so all its columns' together are held to both of these.
MOST_RAMPS = 2048
RAMP_CELLS = 200_000_000


def _spread(count: int, most: int) -> HostArray:
    """Up to `most` + 1 evenly spaced places among `count`, with the first and the last."""
    intervals = min(most, count - 1)
    return np.arange(intervals + 1) * (count - 1) // intervals


def _normal_scores(share: HostArray) -> HostArray:
    """Tukey's lambda approximation to the normal quantile. It is within 0.02 up to 3, and needs only exp and log."""
    lower, upper = (exact.exp(np, 0.14 * exact.log(np, each)) for each in (share, 1 - share))
    return np.asarray(4.91 * (lower - upper))


def _fit_number(values: HostArray, part: str, scale: str, bins: int) -> Number | None:
    """None for a constant."""
    gaps = np.isnan(values)
    present = np.sort(values[~gaps])
    distinct = np.unique(present)
    if not len(present) or (len(distinct) == 1 and not gaps.any() and scale != "none"):
        return None
    fill = float(present[(len(present) - 1) // 2])
    filled = np.where(gaps, fill, values)
    (offset,), (spread,) = fit_scaling(filled[:, None], "none" if scale == "none" else "standard")
    knots = scores = edges = centres = np.empty(0)
    if scale == "quantile" and len(distinct) > 2:
        knots = np.unique(present[_spread(len(present), _KNOTS)])
        middle_ranks = present.searchsorted(knots, "left") + present.searchsorted(knots, "right")
        scores = _normal_scores(np.clip(middle_ranks / (2 * len(present)), 1e-3, 1 - 1e-3))
    if bins and len(distinct) > 2:
        edges = distinct[_spread(len(distinct), bins)]
        interval, along = locate(filled, edges)
        past = len(filled) - np.cumsum(np.bincount(interval, minlength=len(edges) - 1))
        centres = (past + np.bincount(interval, along, len(edges) - 1)) / len(filled)
    return Number(
        part, fill, bool(gaps.any()), offset, spread, *(each.tolist() for each in (knots, scores, edges, centres))
    )


def _fit_category(column: Series, most: int) -> Category | None:
    codes, spellings = pd.factorize(column)  # in order of appearance, so that how a level is spelt changes nothing
    keys = pd.factorize(np.array(list(map(level_key, spellings)), object))[0]
    levels, counts = spellings[np.unique(keys, return_index=True)[1]], np.bincount(keys[codes])
    by_count = np.argsort(-counts, kind="stable")
    common = int(min(most, (counts >= min(2 + len(column) // 2000, 10, len(column) // 20)).sum()))
    if len(levels) == 1 or not common:
        return None
    names = [str(levels[code]) for code in by_count[: _REMEMBERED_LEVELS + common]]
    return Category(names[:common], common < len(levels), names[common:])


def automatic_bins(rows: int) -> int:
    """A bin needs some rows to be learnt from."""
    return min(128, rows // 64) if rows >= 256 else 0


def _within_budget(bins: int, distinct: list[int], rows: int) -> int:
    budget = min(MOST_RAMPS, RAMP_CELLS // rows)
    bins = min(bins, budget)
    while sum(min(bins, count - 1) for count in distinct if count > 2) > budget:
        bins -= 1
    return bins if bins > 1 else 0


def fit_columns(training: pd.DataFrame, roles: dict[str, Role], config: Data) -> tuple[list[Column], int]:
    """The columns that are not constant, and the bins that each number was allowed."""
    assert isinstance(config.bins, int)
    parts = {
        name: ("value", "weekday", "month", "hour") if role.kind == "date" else ("value",)
        for name, role in roles.items()
        if role.kind not in ("category", "dropped")
    }
    head = training.iloc[:: len(training) // 20_000 + 1]
    distinct = [len(np.unique(part_of(head[name].to_numpy(), part))) for name in parts for part in parts[name]]
    bins, columns = _within_budget(config.bins, distinct, len(training)), []
    for name, role in roles.items():
        if role.kind == "category":
            category = _fit_category(training[name], config.max_categories)
            columns.append(Column(name, role.kind, "", [category] if category else []))
        elif role.kind != "dropped":
            fitted = [
                _fit_number(part_of(training[name].to_numpy(), part), part, config.scale, bins) for part in parts[name]
            ]
            columns.append(Column(name, role.kind, role.detail, [each for each in fitted if each]))
    return [column for column in columns if column.features], bins
