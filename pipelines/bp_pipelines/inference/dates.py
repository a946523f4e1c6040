"""Dates as days since 1970 in UTC, and times and durations as hours. A cell that is none of these gives NaN."""

import datetime
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bp.arrays import HostArray
from bp_pipelines.inference.cells import Cells, flags, floats
from bp_pipelines.inference.meaning import Meaning
from bp_pipelines.inference.numerals import matches

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_EPOCH, _LAST_DAY = datetime.date(1970, 1, 1).toordinal(), datetime.date.max.toordinal()
_COUNTED = {"excel": (1, 25569), "unix": (86400, 0)}  # formats that are a number: (units in a day, days before 1970)

_CLOCK = (
    r"(?P<hour>[01]?[0-9]|2[0-3])[:.](?P<minute>[0-5][0-9])(?:[:.](?P<second>[0-5][0-9](?:\.[0-9]+)?))?"
    r"[ \x{202f}]?(?P<half>[AaPp]\.?[Mm]\.?)?"
)
_ZONE = r" ?(?P<zone>Z|UTC|GMT|(?P<sign>[+-])(?P<zone_hour>[0-9]{2})(?::?(?P<zone_minute>[0-9]{2}))?)?"
_MOMENT = rf"^(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?(?P<date>[^:]*?)(?:(?:[T :]+|, ){_CLOCK}{_ZONE})?$"
_NAMES_A_ZONE = rf"[T :,]{_CLOCK} ?(?:Z|UTC|GMT|[+-][0-9:]{{2,5}})$"
_YEAR, _SMALL, _NAME = r"(?P<y>\d{4}|\d\d)", r"\d\d?", r"(?P<m>[A-Za-z]{3,9})\.?"
_PLAIN_DATES = [
    rf"(?P<y>\d{{4}})[-/.年] ?(?P<m>{_SMALL})[-/.月] ?(?P<d>{_SMALL})[日.]?",
    rf"(?P<y>\d{{4}})-(?P<m>{_SMALL})",
    r"(?P<y>\d{4})(?P<m>\d\d)(?P<d>\d\d)",
    rf"(?P<d>{_SMALL})(?:st|nd|rd|th|\.)?[ /-]?{_NAME},?[ /-]?{_YEAR}",
    rf"{_NAME}[ -](?P<d>{_SMALL})(?:st|nd|rd|th)?,?[ -]{_YEAR}",
    rf"{_NAME}[ -](?P<y>\d{{4}})",
]
_PLAIN_PATTERNS = [re.compile(pattern, re.ASCII) for pattern in _PLAIN_DATES]
# With full stops and a short year, every part needs two digits: 1.2.10 is a version.
_THREE_NUMBERS = re.compile(r"(\d\d?)[/-](\d\d?)[/-](\d{4}|\d\d)|(\d\d?)\. ?(\d\d?)\. ?(\d{4})|(\d\d)\.(\d\d)\.(\d\d)")

_TIME_OF_DAY = f"^{_CLOCK}$"
_DURATIONS = [
    r"^(?:(?P<days>-?[0-9]+) days?,? \+?)?(?P<minus>-)?(?P<hour>[0-9]+):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9](?:\.[0-9]+)?))?$",
    r"^(?P<days>-?[0-9]+) days?$",
    r"^P(?:(?P<days>-?[0-9]+)D)?T(?:(?P<hour>[0-9]+)H)?(?:(?P<minute>[0-9]+)M)?(?:(?P<second>[0-9]+(?:\.[0-9]+)?)S)?$",
]


class _Fields:
    """What a pattern's named groups hold in each cell."""

    def __init__(self, text: pa.Array, pattern: str) -> None:
        self._found = pc.extract_regex(text, pattern)
        self.fits = flags(self._found.is_valid())

    def text(self, name: str) -> pa.Array:
        has_it = name in self._found.type.names
        return pc.struct_field(self._found, name).fill_null("") if has_it else pa.repeat("", len(self._found))

    def has(self, name: str) -> HostArray:
        return flags(pc.not_equal(self.text(name), ""))

    def number(self, name: str) -> HostArray:
        return floats(pc.if_else(pa.array(self.has(name)), self.text(name), "0"))

    def zone_minutes(self) -> HostArray:
        minutes = 60 * self.number("zone_hour") + self.number("zone_minute")
        return np.asarray(np.where(matches(self.text("sign"), "-"), -minutes, minutes))

    def seconds(self) -> HostArray:
        """Since midnight in UTC."""
        hour = self.number("hour")
        hour = np.where(self.has("half"), hour % 12 + 12 * matches(self.text("half"), "[Pp]"), hour)
        return np.asarray(60 * (60 * hour + self.number("minute") - self.zone_minutes()) + self.number("second"))


def _full_year(year: int, earliest: int) -> int:
    return earliest + (year - earliest) % 100


def _day(year: str, month: str, day: str, earliest: int) -> float:
    try:
        full_year = _full_year(int(year), earliest) if len(year) == 2 else int(year)
        month_number = int(month) if month.isdecimal() else _MONTHS[month.lower()]
        return datetime.date(full_year, month_number, int(day)).toordinal() - _EPOCH
    except (KeyError, ValueError):
        return np.nan


def _in_each_order(date: str, earliest: int) -> tuple[float, float, float]:
    if numbers := _THREE_NUMBERS.fullmatch(date):
        a, b, c = filter(None, numbers.groups())
        year_first = _day(a, b, c, earliest) if len(a) == len(c) == 2 else np.nan
        return _day(c, b, a, earliest), _day(c, a, b, earliest), year_first
    for pattern in _PLAIN_PATTERNS:
        if found := pattern.fullmatch(date):
            day = _day(found["y"], found["m"], found.groupdict().get("d", "1"), earliest)
            return day, day, day
    return np.nan, np.nan, np.nan


def _by_format(text: pa.Array, meaning: Meaning) -> HostArray:
    if meaning.format in _COUNTED:
        per_day, before_1970 = _COUNTED[meaning.format]
        days = floats(pc.if_else(pa.array(matches(text, r"^-?[0-9]+(\.[0-9]+)?$")), text, None)) / per_day - before_1970
        return np.where((days + _EPOCH >= 1) & (days + _EPOCH < _LAST_DAY + 1), days, np.nan)
    if re.fullmatch("(%[dmyYHMS])+", pattern := str(meaning.format)):  # as a number, it has lost its leading zero
        text = pc.utf8_lpad(text, len(pattern) + 2 * pattern.count("%Y"), "0")
    moments = pd.to_datetime(text.to_pandas(), format=meaning.format, errors="coerce", utc=True).dt.tz_localize(None)
    if "%y" in str(meaning.format):
        years = moments.dt.year
        for shift in (shifts := (_full_year(years, meaning.earliest_year) - years)).dropna().unique():
            moments = moments.mask(shifts == shift, moments + pd.DateOffset(years=int(shift)))
    days, rest = divmod(moments - pd.Timestamp(0).as_unit("s"), pd.Timedelta(days=1).as_unit("s"))
    return np.asarray(days + rest.dt.total_seconds() / 86400, np.float64)


def every_way(text: pa.Array, meaning: Meaning) -> dict[str, HostArray]:
    """The cells, read in each order. A date that shows its own order, or fits the format, is the same in all three."""
    fields = _Fields(text, _MOMENT)
    dates = fields.text("date").dictionary_encode()
    days = np.array([_in_each_order(each, meaning.earliest_year) for each in dates.dictionary.to_pylist()])
    ways = days.reshape(-1, 3)[dates.indices.to_numpy()].T + fields.seconds() / 86400
    if meaning.format:
        formatted = _by_format(text, meaning)
        is_plain = (ways == ways[0]).all(axis=0)
        ways[:] = np.where(np.isnan(formatted) & is_plain, ways[0], formatted)
    return dict(zip(ORDERS, ways, strict=True))


def order_question(orders: list[str], column: str) -> str:
    if "ymd" in orders:
        example = f"'data.dates={{{column}:%y/%m/%d}}'"
        return f"may have its year first or last: set data.day_first, or a format such as {example}"
    return "may be day or month first: set data.day_first=true or false"


def with_zone(text: pa.Array, meaning: Meaning) -> Meaning:
    """The meaning, with what these training cells show of their clock."""
    fields = _Fields(text, _MOMENT)
    if meaning.format or not fields.has("hour").any():
        return meaning
    zones = np.unique(fields.zone_minutes()[fields.has("zone")])
    return replace(meaning, has_zone=len(zones) > 0, zone_minutes=int(zones[0]) if len(zones) == 1 else None)


def _on_trainings_clock(days: HostArray, cells: Cells, meaning: Meaning) -> HostArray:
    """A time without a zone is in the one zone that training had. Any other mixture of clocks is an error."""
    names_zone = matches(cells.distinct.text, _NAMES_A_ZONE)
    if not meaning.has_zone:
        problem = "names its time zone, unlike training's times.\nWrite it on their clock, without the zone"
        cells.refuse_distinct(names_zone, problem)
        return days
    if meaning.zone_minutes is None:
        problem = "has no time zone, and other times of this column have several.\nAdd its zone, as in 16:00-05:00"
        cells.refuse_distinct(~names_zone & ~np.isnan(days), problem)
        return days
    return np.where(names_zone, days, days - meaning.zone_minutes / 1440)


def read_dates(cells: Cells, meaning: Meaning) -> HostArray:
    ways = every_way(cells.distinct.text, meaning)
    if meaning.order:
        days, in_any_order = ways[meaning.order], np.fmax.reduce(list(ways.values()))
        problem = f"is not a date with its {ORDERS[meaning.order]}, as the column's dates are"
        cells.refuse_distinct(np.isnan(days) & ~np.isnan(in_any_order), problem)
    else:
        days = np.fmin.reduce(list(ways.values()))
        is_doubtful = days < np.fmax.reduce(list(ways.values()))
        possible = [order for order in ORDERS if not np.isnan(ways[order][is_doubtful][:1]).any()]
        cells.refuse_distinct(is_doubtful, order_question(possible, cells.name))
    if meaning.has_zone is not None:
        days = _on_trainings_clock(days, cells, meaning)
    return np.asarray(days[cells.distinct.codes])


def times_of_day(text: pa.Array) -> HostArray:
    fields = _Fields(text, _TIME_OF_DAY)
    return np.where(fields.fits, fields.seconds() / 3600, np.nan)


def hours(text: pa.Array, meaning: Meaning) -> HostArray:
    found = np.full(len(text), np.nan) if meaning.counts_minutes else times_of_day(text)
    for pattern in _DURATIONS:
        fields = _Fields(text, pattern)
        seconds = np.where(fields.has("minus"), -1, 1) * fields.seconds()
        if meaning.counts_minutes:
            seconds = np.where(matches(text, "^-?[0-9]+:[0-9]+$"), seconds / 60, seconds)
        found = np.where(np.isnan(found) & fields.fits, (86400 * fields.number("days") + seconds) / 3600, found)
    return found


def part_of(days: HostArray, part: str) -> HostArray:
    """`value` is the date itself."""
    if part == "value":
        return days
    whole = np.floor(days)
    if part == "month":
        months = np.nan_to_num(whole).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
        return np.where(np.isnan(days), np.nan, months % 12)
    return np.asarray((whole + 3) % 7 if part == "weekday" else np.rint((days - whole) * 1440) / 60)
