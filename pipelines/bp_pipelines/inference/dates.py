"""Dates as days since 1970 in UTC, and times of day as hours."""

import numpy as np
import pandas as pd

from bp.arrays import HostArray
from bp_pipelines.inference.cells import Conventions, Series, as_text, by_distinct_value

_CLOCK = (
    r"(?P<hour>[01]?[0-9]|2[0-3])[:.](?P<minute>[0-5][0-9])(?:[:.](?P<second>[0-5][0-9](?:\.[0-9]+)?))?"
    r" ?(?P<half>[AaPp][Mm])?"
)
_ZONE = r" ?(?:Z|UTC|(?P<sign>[+-])(?P<zone_hour>[0-9]{2})(?::?(?P<zone_minute>[0-9]{2}))?)?"
_PLAIN_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%Y-%m"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y"),
)
_DAY_FIRST = ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d/%m/%y")
_MONTH_FIRST = ("%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y", "%m/%d/%y")


def _seconds(parts: pd.DataFrame) -> HostArray:
    def number(name: str) -> HostArray:
        return np.asarray(parts[name].fillna("0").to_numpy(object), np.float64) if name in parts else np.zeros(1)

    half = parts["half"].str.lower()
    hour = np.where(half.isna(), number("hour"), number("hour") % 12 + 12 * (half == "pm"))
    zone = 60 * number("zone_hour") + number("zone_minute")
    west = parts["sign"] == "-" if "sign" in parts else False
    return np.asarray(60 * (60 * hour + number("minute") - np.where(west, -zone, zone)) + number("second"))


def _days(text: Series, formats: tuple[str, ...]) -> HostArray:
    days = np.full(len(text), np.nan)
    for pattern in formats:
        unread = np.isnan(days)
        parsed = pd.to_datetime(text[unread], format=pattern, errors="coerce").to_numpy("datetime64[D]")
        days[unread] = np.where(np.isnat(parsed), np.nan, parsed.astype(np.int64))
    return days


def both_ways(column: Series) -> tuple[HostArray, HostArray]:
    """Read with the day first, and with the month first."""
    codes, distinct = pd.factorize(as_text(column))
    parts = pd.Series(distinct, dtype="str").str.extract(rf"^(?P<date>[^:]*?)(?:[T ]+{_CLOCK}{_ZONE})?$")
    date_codes, dates = pd.factorize(parts["date"].fillna(""))
    dates, time = pd.Series(dates, dtype="str"), _seconds(parts) / 86400
    dates = dates.str.replace(r"^([0-9]{2})\.([0-9]{2})\.([0-9]{2})$", r"\1/\2/\3", regex=True)  # not 1.2.10, a version
    plain = _days(dates, _PLAIN_FORMATS)
    first, second = (np.where(np.isnan(plain), _days(dates, formats), plain) for formats in (_DAY_FIRST, _MONTH_FIRST))
    return (first[date_codes] + time)[codes], (second[date_codes] + time)[codes]


def dates(column: Series, conventions: Conventions) -> HostArray:
    name, (day_first, month_first) = str(column.name), both_ways(column)
    if name not in conventions.day_first:
        lead, doubtful = np.isnan(month_first).sum() - np.isnan(day_first).sum(), np.abs(day_first - month_first) > 0
        if lead:
            conventions.day_first[name] = bool(lead > 0)
        elif doubtful.any() and name not in conventions.usual_day_first:
            raise conventions.error(column, doubtful, "may be day or month first: set data.day_first=true or false")
        elif doubtful.any():
            conventions.day_first[name] = conventions.usual_day_first[name]
    return day_first if conventions.day_first.get(name) else month_first


def times(column: Series, conventions: Conventions) -> HostArray:
    def hours(text: Series) -> HostArray:
        parts = text.str.extract(f"^{_CLOCK}$")
        return np.where(parts["hour"].isna(), np.nan, _seconds(parts) / 3600)

    return by_distinct_value(as_text(column), hours)


def part_of(days: HostArray, part: str) -> HostArray:
    """`value` is the date itself."""
    whole = np.floor(days)
    if part == "month":
        months = np.nan_to_num(whole).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
        return np.where(np.isnan(days), np.nan, months % 12)
    if part == "weekday":
        return np.asarray((whole + 3) % 7)
    return np.asarray(np.rint((days - whole) * 1440) / 60) if part == "hour" else days
