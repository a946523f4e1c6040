"""Numbers as people write them. A parser gives NaN for a cell that is missing or is not a number."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bp.arrays import HostArray
from bp_pipelines.inference.cells import Cells, Distinct, flags, floats, is_text
from bp_pipelines.inference.meaning import Meaning

WHICH_MARK = "may have a decimal point or comma: set data.decimal=point or comma"
OTHER_MARK = {".": ",", ",": "."}
MULTIPLIERS = {"K": "e3", "k": "e3", "M": "e6", "B": "e9"}
CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?)"


def _pattern(decimal: str) -> str:
    point, group = re.escape(decimal), f"[{OTHER_MARK[decimal]} ']"
    in_threes = f"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    in_lakhs = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}|" if decimal == "." else ""
    return f"^[+-]?(?:(?:[0-9]+|{in_lakhs}{in_threes})(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][+-]?[0-9]+)?$"


NUMBER = {mark: _pattern(mark) for mark in ".,"}
_UNDRESSING = [
    ("[\u2212\u2013]", "-"),
    ("\u2019", "'"),
    ('^="(.*)"$', r"\1"),  # how exports keep a spreadsheet from changing a number
    (rf"^{CURRENCY} *-$|^- *{CURRENCY}$", "0"),  # how an accountant's format shows zero
    (rf"^([-+(]?) *{CURRENCY} *| *{CURRENCY}(\)?)$", r"\1\2"),
    ("([0-9])[.,]--?$", r"\1"),  # 836,- is a price with no cents
    (" ?%$", "e-2"),  # a fraction, as a spreadsheet holds it
    (r"^\( *([0-9., ]*[0-9](?:e-2)?) *\)$|^([0-9.,]+)-$", r"-\1\2"),
]


def matches(text: pa.Array, pattern: str) -> HostArray:
    return flags(pc.match_substring_regex(text, pattern))


def contains(text: pa.Array, part: str) -> bool:
    return bool(pc.any(pc.match_substring(text, part)).as_py())


def undressed(text: pa.Array, meaning: Meaning) -> pa.Array:
    """Without units, currency signs, wide digits and accountants' minus signs."""
    if not meaning.unit and not matches(text, "[^0-9.,-]|.-").any():
        return text
    if meaning.unit:
        text = pc.replace_substring_regex(text, rf"\s*{re.escape(meaning.unit)}$", "")
    text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in _UNDRESSING:
        text = pc.replace_substring_regex(text, pattern, replacement)
    for letter, exponent in MULTIPLIERS.items() if meaning.has_multipliers else ():
        text = pc.replace_substring_regex(text, f"([0-9]) ?{letter}$", rf"\1{exponent}")
    return text


def _read_with(text: pa.Array, decimal: str) -> HostArray:
    fitting = pc.if_else(pc.match_substring_regex(text, NUMBER[decimal]), text, None)
    bare = pc.replace_substring_regex(fitting, f"[ '+{OTHER_MARK[decimal]}]", "")
    return floats(pc.replace_substring(bare, ",", "."))


def both_ways(distinct: Distinct, meaning: Meaning) -> dict[str, HostArray]:
    """Each distinct cell, read with each decimal mark. A cell that was a number in its source reads alike in both."""
    text = undressed(pc.if_else(pa.array(distinct.among(meaning.missing)), "", distinct.text), meaning)
    point = _read_with(text, ".")
    return {".": point, ",": np.where(distinct.is_number, point, _read_with(text, ","))}


def has_two_readings(ways: dict[str, HostArray]) -> HostArray:
    """Like 1.234, whose one mark may be decimal or may group thousands."""
    return np.asarray((ways["."] < ways[","]) | (ways["."] > ways[","]))


def needs(ways: dict[str, HostArray], decimal: str) -> HostArray:
    """The cells that can be read with this decimal mark alone."""
    return np.asarray(~np.isnan(ways[decimal]) & np.isnan(ways[OTHER_MARK[decimal]]))


def is_decimal_in(ways: dict[str, HostArray], mark: str) -> HostArray:
    """Of the cells with two readings, those whose one mark is this one."""
    return np.asarray(np.abs(ways[mark]) < np.abs(ways[OTHER_MARK[mark]]))


def _is_plausible(values: HostArray, meaning: Meaning) -> HostArray:
    """Whether each is within a factor of ten of the sizes that training saw."""
    if meaning.lowest is None or meaning.highest is None:
        return np.zeros(len(values), bool)
    smallest, largest = max(meaning.lowest, -meaning.highest, 0), max(-meaning.lowest, meaning.highest)
    return np.asarray((np.abs(values) >= smallest / 10) & (np.abs(values) <= largest * 10))


def choose(ways: dict[str, HostArray], meaning: Meaning) -> tuple[HostArray, HostArray]:
    """Each cell's value by the column's meaning, and which cells that meaning cannot settle.

    A cell with one reading has that one. A cell with two goes by what its mark did in training. If training never
    showed that mark, it goes by which reading is of a size that the column can have.
    """
    values = np.where(np.isnan(ways["."]), ways[","], ways["."])
    if meaning.thousands == ",":  # then 8,5 is a mistake, or belongs to a file in which 8,125 would be misread
        values = ways["."].copy()
    unsettled = np.zeros(len(values), bool)
    for mark in ".,":
        doubtful = is_decimal_in(ways, mark)
        small, large = ways[mark][doubtful], ways[OTHER_MARK[mark]][doubtful]
        if mark in (meaning.decimal, meaning.thousands):
            values[doubtful] = small if mark == meaning.decimal else large
            continue
        small_fits, large_fits = _is_plausible(small, meaning), _is_plausible(large, meaning)
        values[doubtful] = np.where(large_fits, large, small)
        # If neither fits, a point is taken as decimal, since that is how programs print a number.
        unsettled[doubtful] = small_fits & large_fits if mark == "." else small_fits == large_fits
    return values, unsettled


def plain(values: pa.Array, decimal: str, missing: frozenset[str]) -> HostArray | None:
    """The usual case, in one pass: every cell is a gap, or a bare number with no mark but this decimal one."""
    if decimal == ",":
        if contains(values, "."):
            return None
        values = pc.replace_substring(values, ",", ".")
    with suppress(pa.ArrowInvalid):
        return floats(values)
    with suppress(pa.ArrowInvalid):
        trimmed = pc.utf8_trim_whitespace(values)
        return floats(pc.if_else(pc.is_in(trimmed, pa.array(list(missing), values.type)), None, trimmed))
    return None


def currencies(distinct: Distinct) -> pa.Array:
    """Each distinct cell's currency, or null."""
    return pc.struct_field(pc.extract_regex(distinct.text, f"(?P<currency>{CURRENCY})"), 0)


def from_both_ways(cells: Cells, ways: dict[str, HostArray], meaning: Meaning) -> HostArray:
    values, unsettled = choose(ways, meaning)
    cells.refuse_distinct(unsettled, WHICH_MARK)
    if meaning.currency:
        is_foreign = flags(pc.not_equal(currencies(cells.distinct), meaning.currency)) & ~np.isnan(values)
        problem = (
            f"is in another currency than {meaning.currency}.\nCorrect it, or see data.categorical and data.ignore"
        )
        cells.refuse_distinct(is_foreign, problem)
    return np.asarray(values[cells.distinct.codes])


def read_numbers(cells: Cells, meaning: Meaning) -> HostArray:
    if meaning.counts_ticks and pa.types.is_duration(cells.values.type):
        return floats(cells.values.cast(pa.int64()))
    values = cells.typed_numbers()
    if values is None and meaning.decimal and is_text(cells.values):
        values = plain(cells.values, meaning.decimal, meaning.missing)
    return from_both_ways(cells, both_ways(cells.distinct, meaning), meaning) if values is None else values
