"""Fitting a table's encoding on its training rows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd

from bp import exact
from bp.arrays import HostArray
from bp_pipelines.config.defaults import Defaults
from bp_pipelines.config.schema import Data
from bp_pipelines.data.scaling import fit_scaling
from bp_pipelines.data.tables import vocabulary
from bp_pipelines.inference.columns import Columns, Levels, Values
from bp_pipelines.inference.dates import part_of
from bp_pipelines.inference.drift import Usual
from bp_pipelines.inference.features import Category, Column, Feature, Number
from bp_pipelines.inference.intervals import Intervals
from bp_pipelines.inference.known_levels import hidden
from bp_pipelines.inference.meaning import Meaning
from bp_pipelines.inference.terms import looks_private
from bp_pipelines.machine import cores

_MOST_USUAL_ROWS = 20_000
_BLOCK = 1 << 16  # rows that stay in cache, and enough for threads not to wait for each other


def _spread(count: int, most: int) -> HostArray:
    """Up to `most` + 1 evenly spaced places among `count`, with the first and the last."""
    intervals = min(most, count - 1)
    return np.arange(intervals + 1) * (count - 1) // intervals


def _normal_scores(share: HostArray) -> HostArray:
    """Tukey's lambda approximation to the normal quantile. It is within 0.02 up to 3, and needs only exp and log."""
    lower, upper = (exact.exp(np, 0.14 * exact.log(np, each)) for each in (share, 1 - share))
    return np.asarray(4.91 * (lower - upper))


def _mean_ramps(values: HostArray, edges: HostArray) -> HostArray:
    intervals, counts, sums = Intervals([edges.tolist()]), np.zeros(len(edges) - 1, np.int64), np.zeros(len(edges) - 1)
    for start in range(0, len(values), _BLOCK):
        (interval,), (along,) = intervals.locate(values[None, start : start + _BLOCK])
        counts += np.bincount(interval, minlength=len(counts))
        np.add.at(sums, interval, along)  # in the rows' order, whatever the blocks
    return np.asarray((len(values) - np.cumsum(counts) + sums) / len(values))


def _fit_number(values: HostArray, part: str, scale: str, bins: int, most_knots: int) -> Number | None:
    """None for a constant."""
    gaps = np.isnan(values)
    present = np.sort(values)[: len(values) - np.count_nonzero(gaps)]
    if not len(present) or (present[0] == present[-1] and not gaps.any() and scale != "none"):
        return None
    distinct = present[np.concatenate([[True], present[1:] != present[:-1]])]
    fill = float(present[(len(present) - 1) // 2])
    filled = np.where(gaps, fill, values) if gaps.any() else values
    (offset,), (spread,) = fit_scaling(filled[:, None], "none" if scale == "none" else "standard")
    knots = scores = edges = centres = np.empty(0)
    if scale == "quantile" and len(distinct) > 2:
        knots = np.unique(present[_spread(len(present), most_knots)])
        middle_ranks = present.searchsorted(knots, "left") + present.searchsorted(knots, "right")
        scores = _normal_scores(np.clip(middle_ranks / (2 * len(present)), 1e-3, 1 - 1e-3))
    if bins and len(distinct) > 2:
        edges = distinct[_spread(len(distinct), bins)]
        centres = _mean_ramps(filled, edges)
    return Number(
        part, fill, bool(gaps.any()), offset, spread, *(each.tolist() for each in (knots, scores, edges, centres))
    )


def commonest_first(column: Levels) -> tuple[list[str], HostArray]:
    """The levels and their counts. Ties go by order of appearance, so that how a level is spelt changes nothing."""
    codes, seen = pd.factorize(column.codes)
    counts = np.bincount(codes)
    by_count = np.argsort(-counts, kind="stable")
    return [str(column.names[code]) for code in seen[by_count]], counts[by_count]


def _fit_category(column: Levels, meaning: Meaning, most: int, defaults: Defaults) -> Category | None:
    """A level whose words are inputs needs as many rows as a word does."""
    levels, counts = commonest_first(column)
    fewest = min(2 + len(column) // 2000, defaults.recurrence, len(column) // 20)
    common = levels[: np.count_nonzero(counts >= (vocabulary.FEWEST_ROWS if meaning.has_words else fewest))][:most]
    if len(levels) == 1 or not common:
        return None
    rare_share = (len(column) - int(counts[: len(common)].sum())) / len(column)
    is_bag = defaults.most_looked_up is not None and len(common) > defaults.most_looked_up
    if defaults.hides_private_levels:
        common = [hidden(level, meaning) if looks_private(level) else level for level in common]
    return Category(common, len(common) < len(levels), rare_share, is_bag)


def _fit_written(column: Levels, meaning: Meaning, config: Data, most_terms: int, defaults: Defaults) -> list[Feature]:
    is_text = meaning.kind == "text"
    category = None if is_text else _fit_category(column, meaning, config.max_categories, defaults)
    words = vocabulary.fit_words(column, most_terms) if is_text or meaning.has_words else None
    return [each for each in (category, words) if each]


def _automatic_bins(rows: int, has_classes: bool, defaults: Defaults) -> int:
    """A bin needs some rows to be learnt from."""
    bins = min(defaults.most_bins, rows // defaults.rows_per_bin) if rows >= defaults.fewest_rows_for_bins else 0
    if has_classes and defaults.coarser_bins_for_classes:
        for_any_rows, rows_per_bin = defaults.coarser_bins_for_classes
        return min(bins, max(for_any_rows, rows // rows_per_bin))
    return bins


def _parts(meaning: Meaning) -> tuple[str, ...]:
    """The numbers that a column is turned into."""
    if meaning.kind in ("category", "text", "dropped") or meaning.is_exposure:
        return ()
    return ("value", "weekday", "month", "hour") if meaning.kind == "date" else ("value",)


def _span(values: HostArray) -> float:
    return float(np.fmax.reduce(values) - np.fmin.reduce(values))


def settle_bins(
    table: Columns, rows: HostArray, meanings: dict[str, Meaning], has_classes: bool, config: Data, defaults: Defaults
) -> int:
    """`data.bins`, lowered until the ramps of all the columns together fit their budget. `rows` are for training."""
    budget = defaults.most_ramps
    if defaults.most_ramp_cells:
        budget = min(budget, defaults.most_ramp_cells // len(rows))
    if config.bins == "auto":
        budget = min(budget, max(defaults.ramps_for_any_table, len(rows)))
        bins = 0 if config.scale == "none" else _automatic_bins(len(rows), has_classes, defaults)
    else:
        bins = config.bins
    bins, sample = min(bins, budget), rows[:: len(rows) // 20_000 + 1]
    numbers = [(name, part) for name, meaning in meanings.items() for part in _parts(meaning)]
    if bins * len(numbers) > budget:
        distinct = np.array([len(np.unique(part_of(table.by_name[name][sample], part))) for name, part in numbers])
        while np.minimum(bins, distinct[distinct > 2] - 1).sum() > budget:
            bins -= 1
    return bins if bins > 1 else 0


def _with_usual(column: Column, values: Values) -> Column:
    """Later dates are no surprise, so only their gaps are watched."""
    if column.meaning.is_exposure:  # which is set to 1 to get a rate
        return column
    plain, is_gap = column.with_gaps(values)
    if column.meaning.has_levels:
        return replace(
            column, usual=Usual.of_levels(plain, is_gap, len(column.category.levels) if column.category else 0)
        )
    return replace(column, usual=Usual.of_numbers(plain, column.meaning.kind != "date" and not is_gap.all()))


def fit_columns(
    table: Columns, rows: HostArray, earliest: HostArray, meanings: dict[str, Meaning], config: Data, defaults: Defaults
) -> list[Column]:
    """Those that are neither dropped nor constant in these training rows.

    Numbers are fitted on the `earliest` of them, so that later rows lie beyond their range as future ones will. A
    column that only begins to vary after those is fitted on them all.
    """
    texts = sum(each.kind == "text" or each.has_words for each in meanings.values())
    most_terms = max(defaults.most_terms // max(texts, 1), defaults.most_terms // 16)

    def fit(name: str) -> Column:
        meaning, values = meanings[name], table.by_name[name][rows]
        if len(earliest) < len(rows) and not meaning.has_levels and _span(table.by_name[name][earliest]) > 0:
            values = table.by_name[name][earliest]
        if meaning.has_levels:
            return Column(name, meaning, _fit_written(values, meaning, config, most_terms, defaults))
        usual = config.scale, int(config.bins)
        of_value = ("none" if config.scale == "none" else "standard", 0) if name in config.trend else usual
        is_short = meaning.kind == "date" and _span(values) < defaults.fewest_days_for_month
        parts = [part for part in _parts(meaning) if not (is_short and part == "month")]
        fitted = [
            _fit_number(part_of(values, part), part, *(of_value if part == "value" else usual), defaults.knots)
            for part in parts
        ]
        return Column(name, meaning, [each for each in fitted if each])

    def fit_if_used(name: str) -> Column | None:
        column = fit(name)
        return (
            _with_usual(column, table.by_name[name][sample]) if column.features or column.meaning.is_exposure else None
        )

    sample = rows[:: len(rows) // _MOST_USUAL_ROWS + 1]
    with ThreadPoolExecutor(min(4, cores()) if len(rows) > _BLOCK else 1) as threads:
        columns = list(filter(None, threads.map(fit_if_used, table.by_name)))
    return columns if any(each.features for each in columns) else []
