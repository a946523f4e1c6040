"""Guessing what each column is. Every guess can be overridden, and none depends on a particular data set."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.errors import InputError
from bp_pipelines.inference import cells, dates
from bp_pipelines.inference.cells import Conventions, Series

_SAMPLE = 2000
_FEW = 20
_BOOLEAN_PAIRS = ({"true", "false"}, {"yes", "no"}, {"y", "n"}, {"t", "f"})
_NAMED_AS_ID = re.compile(r"(?i:(^|[\s_.-])id$|^id[\s_.-])|[a-z]I[Dd]$")


@dataclass(frozen=True)
class Role:
    kind: str  # number, boolean, date, time, category or dropped
    detail: str = ""  # a number's unit, or why the column is dropped


def sample_of(column: Series, conventions: Conventions) -> Series:
    present = column[~cells.is_missing(column, conventions)]
    return present.iloc[:: len(present) // _SAMPLE + 1]


def is_numeric(sample: Series, conventions: Conventions) -> bool:
    """True also for numbers with a few words among them, which must then be reported rather than guessed at."""
    any_mark = replace(conventions, decimal=conventions.decimal or ".")
    words = sample[np.isnan(cells.numbers(sample, any_mark))].value_counts()
    share = words.sum() / max(1, len(sample))
    if len(words) and sample.nunique() <= _FEW and words.min() > 1 and words.index.str.contains("[0-9]").all():
        return False  # levels such as 0, 1, 2, 3+
    return bool(share <= 0.1 or (share < 0.5 and len(words) <= (_FEW if sample.nunique() > 2 * _FEW else 3)))


def unit_of(sample: Series, conventions: Conventions) -> str:
    endings = sample.str.extract(r"[0-9] ?([^0-9\s.,]{1,8})$")[0].value_counts()
    if sample.nunique() <= _FEW or endings.empty or 2 * endings.iloc[0] < len(sample):
        return ""
    unit = str(endings.index[0])
    return unit if is_numeric(sample.str.removesuffix(unit).str.rstrip(), conventions) else ""


def guess(column: Series, conventions: Conventions) -> Role:
    sample = sample_of(column, conventions)
    if sample.empty:
        return Role("dropped", "empty")
    if cells.is_typed(column) or is_numeric(sample, conventions):
        return Role("number")
    if sample.nunique() <= 6:
        spellings = {text.lower() for text in column[~cells.is_missing(column, conventions)].unique()}
        if any(spellings <= pair for pair in _BOOLEAN_PAIRS):
            return Role("boolean")
    if 2 * sample.str.contains("[0-9]").sum() > len(sample):
        if not np.isnan(dates.times(sample, conventions)).any():
            return Role("time")
        if 2 * min(np.isnan(each).sum() for each in dates.both_ways(sample)) < len(sample):
            return Role("date")
        if unit := unit_of(sample, conventions):
            return Role("number", unit)
    return Role("category")


def counts_rows(name: str, parsed: Series) -> bool:
    """Whether a numeric column only tells rows apart: it is nearly consecutive, or distinct and called an id."""
    values = parsed.to_numpy()
    if len(values) < _FEW or not (values == np.rint(values)).all():
        return False
    distinct = parsed.nunique()
    consecutive = distinct == len(values) and values.max() - values.min() < 1.05 * len(values)
    return bool(consecutive or (distinct > 0.9 * len(values) and _NAMED_AS_ID.search(name)))


def useless_category(training: Series) -> str | None:
    """Why a text column cannot help, if it cannot: nearly every cell is its own level."""
    counts = training[training != ""].value_counts()
    counts = counts[counts > 0]
    if counts.sum() < _FEW or len(counts) <= 0.8 * counts.sum():
        return None
    return "free text" if np.mean([level.count(" ") for level in counts.index[:100]]) >= 3 else "identifier"


def _stand_in(values: HostArray, distance: float) -> float | None:
    """A negative number that is repeated far below all the others, in units of their range."""
    values = values[~np.isnan(values)]
    lowest = values.min(initial=0)
    rest = values[values > lowest]
    if lowest >= 0 or len(values) - len(rest) < 3 or len(np.unique(rest[:_SAMPLE])) < 10:
        return None
    return float(lowest) if rest.min() - lowest > distance * np.ptp(rest) else None


def check_for_stand_ins(numbers: dict[str, HostArray], target: HostArray | None, source: str) -> None:
    """Instruments write -200 or -999 for a gap. In one input that does no harm; in the target, or in many, it does."""
    found = Counter(filter(None, (_stand_in(values, 0.25) for values in numbers.values())))
    suspects = [(value, f"{count} columns") for value, count in found.items() if count >= 3]
    if target is not None and (value := _stand_in(target, 1.0)):
        suspects.insert(0, (value, "the target"))
    for value, where in suspects:
        raise InputError(
            f"in {source}, {value:g} stands far below every other value of {where}.\n"
            f"If it means missing, add 'data.missing=[{value:g}]'; if it is a real value, 'data.missing=[]'"
        )
