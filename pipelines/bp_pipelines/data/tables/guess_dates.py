"""Deciding whether a column is dates, times or durations, and a date's order and century."""

from dataclasses import replace

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.inference import dates
from bp_pipelines.inference.cells import Cells, Distinct
from bp_pipelines.inference.meaning import Meaning
from bp_pipelines.inference.numerals import matches

# A column of two-digit years is taken to end in this year or before. It is fixed, so that no result follows the clock.
_LATEST_YEAR = 2039


def given_order(config: Data) -> str | None:
    return None if config.day_first == "auto" else "dmy" if config.day_first else "mdy"


def kind_of(sample: Distinct, base: Meaning) -> Meaning | None:
    """None unless the cells are times, durations or mostly dates."""
    text, counts = sample.text, sample.counts
    if 2 * counts[matches(text, "[0-9]")].sum() <= counts.sum():
        return None
    if not np.isnan(dates.times_of_day(text)).any():
        return replace(base, kind="time")
    if 10 * counts[np.isnan(hours := dates.hours(text, base))].sum() <= counts.sum():
        # In race times, 45:30 stands beside 1:02:10.
        short, long = matches(text, "^[0-9]+:[0-9]+$"), matches(text, "^[0-9]+:[0-9]+:")
        counts_minutes = short.any() and long.any() and hours[long].max() < 24 <= hours[short].max() < 60
        return replace(base, kind="duration", counts_minutes=bool(counts_minutes))
    unread = min(counts[np.isnan(days)].sum() for days in dates.every_way(text, base).values())
    return replace(base, kind="date") if 2 * unread < counts.sum() else None


def _calendar(days: HostArray, unit: str) -> HostArray:
    return np.asarray(np.floor(days[~np.isnan(days)]).astype("datetime64[D]").astype(f"datetime64[{unit}]"))


def _years(days: HostArray) -> HostArray:
    return _calendar(days, "Y").astype(np.int64) + 1970


def _days_of_the_month_seen(days: HostArray) -> int:
    return len(np.unique(_calendar(days, "D") - _calendar(days, "M")))


def disagree(ways: dict[str, HostArray], orders: list[str]) -> HostArray:
    readings = [ways[order] for order in orders]
    return np.asarray(np.fmin.reduce(readings) < np.fmax.reduce(readings))


def _order(cells: Cells, ways: dict[str, HostArray]) -> str | None:
    """The one in which the most cells are dates. Stops if two are equally good and differ."""
    read = {order: int(cells.distinct.counts[~np.isnan(days)].sum()) for order, days in ways.items()}
    possible = [order for order in ways if read[order] == max(read.values())]
    if possible == ["dmy", "ymd"]:
        # 14/03/21 can always be 2014-03-21. But a column whose first number takes most of a month's values, while
        # its last takes few, has its days first.
        first, last = (_days_of_the_month_seen(ways[order]) for order in possible)
        possible = ["dmy"] if first >= max(15, 2 * last) else possible
    cells.refuse_distinct(disagree(ways, possible), dates.order_question(possible, cells.name))
    return possible[0] if len(possible) == 1 else None


def _earliest_year(cells: Cells, meaning: Meaning, days: HostArray) -> int:
    """The start of a century that is centred on the column's dates, so that they lie as close together as they can."""
    is_short = np.zeros(len(days), bool)
    if meaning.format or not matches(cells.distinct.text, "[0-9]{4}")[~np.isnan(days)].all():
        later = replace(meaning, earliest_year=meaning.earliest_year + 100)
        is_short = dates.every_way(cells.distinct.text, later)[meaning.order or "dmy"] > days
    if len(full := _years(days[~is_short])):
        return int(np.median(full)) - 50
    short = np.unique(_years(days) % 100)
    if not len(short):
        return meaning.earliest_year
    gaps = np.diff(short, append=short[0] + 100)
    last = _LATEST_YEAR - (_LATEST_YEAR - int(short[gaps.argmax()])) % 100
    return last - 99 + int(gaps.max()) // 2


def with_order_and_century(cells: Cells, meaning: Meaning, config: Data) -> Meaning:
    ways = dates.every_way(cells.distinct.text, meaning)
    meaning = replace(meaning, order=None if meaning.format else given_order(config) or _order(cells, ways))
    earliest = config.earliest_year or _earliest_year(cells, meaning, ways[meaning.order or "dmy"])
    return replace(meaning, earliest_year=earliest)
