"""What the text in a column's cells means. Training and prediction read cells through the same functions.

Each parser gives NaN for a cell that is missing or is not of its kind; `strictly` tells the two apart.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from bp.arrays import HostArray
from bp_pipelines.errors import InputError

Series: TypeAlias = pd.Series  # text, or numbers from a typed source; indexed by row number

_MISSING_WORDS = ("na", "n/a", "n.a.", "nan", "null", "none", "nil", "#n/a", "<na>", "\\n")
MISSING = {"", "?", "-", "--", "\u2014", ".", "NaN", "NaT"} | {
    spelling for word in _MISSING_WORDS for spelling in (word, word.upper(), word.title())
}
BOOLEANS = {"true": 1, "yes": 1, "y": 1, "t": 1, "1": 1, "false": 0, "no": 0, "n": 0, "f": 0, "0": 0}
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
NUMBER = {
    ".": r"[+-]?(?:(?:[0-9]+|[1-9][0-9]{0,2}(?:[, '][0-9]{3})+)(?:\.[0-9]*)?|\.[0-9]+)" + _EXPONENT,
    ",": r"[+-]?(?:(?:[0-9]+|[1-9][0-9]{0,2}(?:[. '][0-9]{3})+)(?:,[0-9]*)?|,[0-9]+)" + _EXPONENT,
}
_WHICH_MARK = "may have a decimal point or comma: set data.decimal=point or comma"
TYPED = "typed"  # in place of a delimiter: a workbook or Parquet, whose numbers bp has itself turned into text


@dataclass
class Conventions:
    """How one file writes its values, as far as is known. Reading adds to it."""

    source: str = "the input"
    missing: tuple[str, ...] = ()
    delimiter: str | None = None
    decimal: str | None = None
    decimal_is_given: bool = False
    day_first: dict[str, bool] = field(default_factory=dict)  # by column
    usual_day_first: dict[str, bool] = field(default_factory=dict)  # for a column that does not show which it is

    def error(self, column: Series, where: HostArray, problem: str) -> InputError:
        first, others = int(where.argmax()), int(where.sum()) - 1
        cell = str(column.iloc[first])[:60] + "'" + (f" (and {others:,} more cells)" if others else "")
        return InputError(f"{self.source}, row {column.index[first]}, column {column.name}: '{cell} {problem}")


def loosely(name: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("\0", "").casefold().split())


def level_key(level: str) -> str:
    """Paris, PARIS and Paris. are one category. A short code is taken as it is, since a may differ from A."""
    return loosely(level).removesuffix(".") if len(level) > 2 else level


def is_typed(column: Series) -> bool:
    return bool(column.dtype.kind in "iuf")


def as_text(column: Series) -> Series:
    return column.astype("str").fillna("").str.strip()


def by_distinct_value(text: Series, parse: Callable[[Series], HostArray]) -> HostArray:
    codes, distinct = pd.factorize(text)
    return np.asarray(parse(pd.Series(distinct, dtype="str"))[codes])


def plain(text: Series) -> Series:
    """Numbers without their dress: wide digits, currency and percent signs, and accountants' minus signs."""
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC").str.replace("[\u2212\u2013]", "-", regex=True).str.replace("\u2019", "'")
    text = text.str.replace(r"^([-+(]?)[$€£¥] ?|( ?[$€£¥])$", r"\1", regex=True)
    text = text.str.replace(" ?%$", "e-2", regex=True)  # a fraction, as a spreadsheet holds it
    return text.str.replace(r"^\(([0-9., ]+)\)$|^([0-9.,]+)-$", r"-\1\2", regex=True)


def _floats(text: Series, wanted: HostArray) -> HostArray:
    """Correctly rounded, which pandas' own parser is not."""
    return np.array(text.where(wanted).astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan))


def _read_as(text: Series, mark: str) -> HostArray:
    fits = text.str.fullmatch(NUMBER[mark]).to_numpy()
    bare = text.str.replace(r"[ ']|^\+|" + (r"\." if mark == "," else ","), "", regex=True)
    return _floats(bare.str.replace(",", "."), fits)


def _dressed_numbers(text: Series, conventions: Conventions) -> HostArray:
    codes, distinct = pd.factorize(text)
    undressed, mark = plain(pd.Series(distinct, dtype="str")), conventions.decimal
    if mark and conventions.decimal_is_given:
        return np.asarray(_read_as(undressed, mark)[codes])
    point, comma = _read_as(undressed, ".")[codes], _read_as(undressed, ",")[codes]
    for_point, for_comma = (np.isnan(comma) & ~np.isnan(point)).sum(), (np.isnan(point) & ~np.isnan(comma)).sum()
    if for_point != for_comma:
        mark = "." if for_point > for_comma else ","
    doubtful = np.abs(point - comma) > 0
    if conventions.delimiter != ";":  # elsewhere, 1.234 is as plain as it looks
        doubtful &= text.str.contains(",", regex=False).to_numpy()
    if mark is None and doubtful.any():
        raise conventions.error(text, doubtful, _WHICH_MARK)
    return np.asarray(comma if mark == "," else point)


def _check_grouping(text: Series, conventions: Conventions) -> None:
    """950 beside 1.200 looks like thousands, whatever else says that the mark is decimal."""
    mark = re.escape(conventions.decimal or ".")
    bare, grouped = (
        text.str.fullmatch(each).to_numpy() for each in ("-?[0-9]{1,3}", rf"-?[1-9][0-9]{{0,2}}{mark}[0-9]{{3}}")
    )
    if (
        bare.any()
        and (bare | grouped | (text == "").to_numpy()).all()
        and (padded := grouped & text.str.endswith("0").to_numpy()).any()
    ):
        raise conventions.error(text, padded, _WHICH_MARK)


def numbers(column: Series, conventions: Conventions) -> HostArray:
    if is_typed(column):
        return np.array(column.to_numpy(np.float64, na_value=np.nan))
    present = ~column.isin([*MISSING, *conventions.missing]).to_numpy()
    column = column.where(present, "")
    if conventions.delimiter == TYPED and not column.str.contains(",", regex=False).any():
        conventions = replace(conventions, decimal=".", decimal_is_given=True)
    if not conventions.decimal_is_given:
        _check_grouping(column.iloc[:1000], conventions)
    mark = conventions.decimal
    try:  # the usual case, in one pass
        if mark == "," and not column.str.contains(".", regex=False).any():
            return _floats(column.str.replace(",", "."), present)
        if mark == "." or (mark is None and conventions.delimiter != ";"):
            return _floats(column, present)
    except ValueError:
        pass
    return _dressed_numbers(column, conventions)


def booleans(column: Series, conventions: Conventions) -> HostArray:
    return by_distinct_value(levels(column), lambda text: text.str.lower().map(BOOLEANS).to_numpy(np.float64))


def levels(column: Series) -> Series:
    """A category's name for each cell. 3 and 3.0 are one category, as are two ways of composing an accent."""
    text = as_text(column).str.replace(r"^(-?[0-9]+)\.0+$", r"\1", regex=True)
    return text if text.str.isascii().all() else text.str.normalize("NFC")


def is_missing(column: Series, conventions: Conventions) -> HostArray:
    return np.array(column.isna() if is_typed(column) else column.isin([*MISSING, *conventions.missing]))


def strictly(values: HostArray, column: Series, conventions: Conventions, kind: str) -> HostArray:
    """Parsed values with NaN for missing cells alone: any other cell that did not parse is an error."""
    missing = is_missing(column, conventions)
    if kind == "number" and conventions.missing:  # -200 also covers -200.0 and -200,0
        given = pd.Series(conventions.missing, dtype="str").str.replace(",", ".")
        missing |= np.isin(values, _read_as(given, "."))
    if (stray := ~np.isfinite(values) & ~missing).any():
        problem = "is infinite" if np.isinf(values[stray][0]) else f"is not a {kind}"
        fixes = "Correct it, or see data.missing, data.categorical and data.ignore (data.task for a target)"
        raise conventions.error(column, stray, f"{problem}.\n{fixes}")
    values[missing] = np.nan
    return values
