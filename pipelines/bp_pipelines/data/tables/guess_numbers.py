"""Deciding whether a column is numbers, and how it writes them: its marks, its unit or scale, and its currency."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.inference import numerals
from bp_pipelines.inference.cells import Cells, Distinct, is_text
from bp_pipelines.inference.meaning import Meaning
from bp_pipelines.inference.numerals import OTHER_MARK, WHICH_MARK

FEW = 20  # distinct values, up to which a column may well be levels
GIVEN_MARKS = {"point": ".", "comma": ","}
_HEAD, _MOST_UNITS, _LONGEST_SYMBOL = 64, 3, 3
_ENDING = re.compile(r"[-+]?[$€£¥₹]?[\d.,' ]*\d ?([^\d\s.,:+/-][^\d,]{0,11}[23]?)")


@dataclass(frozen=True)
class FileMarks:
    """What a file as a whole says about its numbers."""

    decimal: str | None = None
    is_given: bool = False
    points_may_group: bool = False  # only in a file with semicolons is 1.234 not as plain as it looks

    @property
    def usual(self) -> str | None:
        return self.decimal or (None if self.points_may_group else ".")


def file_marks(columns: Sequence[pa.Array], config: Data, delimiter: str | None) -> FileMarks:
    """From the first rows of the columns that are mostly numbers, if those agree."""
    if config.decimal != "auto":
        return FileMarks(GIVEN_MARKS[config.decimal], is_given=True)
    text = [each for each in columns[:: len(columns) // 500 + 1] if is_text(each)]
    shown = set()
    if text:
        heads = [chunk.cast(pa.string()) for each in text for chunk in each[: max(20, 20_000 // len(text))].chunks]
        sample = Cells(pa.chunked_array(heads), "", "", None).distinct
        ways, by_column = numerals.both_ways(sample, Meaning("number")), sample.codes.reshape(len(text), -1)
        is_number = ~np.isnan(np.fmax(ways["."], ways[","]))
        numeric = by_column[2 * is_number[by_column].sum(axis=1) > (~sample.among([""]))[by_column].sum(axis=1)]
        shown = {mark for mark in ".," if numerals.needs(ways, mark)[numeric].any()}
    return FileMarks(shown.pop() if len(shown) == 1 else None, points_may_group=delimiter == ";")


def shows_decimal_mark(text: pa.Array, mark: str) -> HostArray:
    """Of plain numbers, those whose mark cannot be one that groups thousands."""
    return numerals.matches(text, rf"\{mark}([0-9]{{0,2}}\s*$|[0-9]{{4}}|.*[eE])|([0-9]{{4}}|^\s*-?0?)\{mark}")


def plain_numbers(cells: Cells, base: Meaning, marks: FileMarks) -> tuple[Meaning, HostArray] | None:
    """The usual case, with no look at single cells. None if the column needs a closer look."""
    if (values := cells.typed_numbers()) is not None:
        return replace(base, decimal=marks.usual), values
    if not is_text(cells.values):
        return None
    for mark in [marks.decimal] if marks.is_given else ",." if marks.decimal == "," else ".,":
        assert mark
        if len(cells) > 64 * _HEAD and numerals.plain(cells.values[:_HEAD], mark, base.missing) is None:
            continue  # failing is slow, so a long column is tried on its first rows
        if (values := numerals.plain(cells.values, mark, base.missing)) is None:
            continue
        if not numerals.contains(cells.values, mark):
            return replace(base, decimal=marks.usual), values
        is_certain = marks.is_given or shows_decimal_mark(cells.values[: 16 * _HEAD], mark).any()
        return (replace(base, decimal=mark), values) if is_certain else None
    return None


def _words(sample: Distinct, meaning: Meaning) -> HostArray:
    ways = numerals.both_ways(sample, meaning)
    return np.asarray(np.isnan(ways["."]) & np.isnan(ways[","]))


def is_mostly_numbers(sample: Distinct, meaning: Meaning) -> bool:
    """True also for numbers with a few words among them, which must then be reported rather than guessed at."""
    words, distinct = _words(sample, meaning), len(sample.text)
    share, recur = sample.counts[words].sum() / len(sample.codes), (sample.counts[words] > 1).all()
    if words.any() and distinct <= FEW and recur and numerals.matches(sample.text, "[0-9]")[words].all():
        return False  # levels such as 0, 1, 2, 3+
    return bool(share <= 0.1 or (share < 0.5 and words.sum() <= (FEW if distinct > 2 * FEW else 3)))


def _are_parts_of_levels(endings: Counter[str], sample: Distinct) -> bool:
    """As in 2015FALL and 2016SPRING: several common words, in cells that recur. Mixed units are short, as kg is."""
    common = [ending for ending, count in endings.items() if 10 * count >= len(sample.codes)]
    recur = 2 * sample.counts[sample.counts > 1].sum() > len(sample.codes)
    return len(common) > 1 and max(map(len, common)) > _LONGEST_SYMBOL and bool(recur)


def with_suffix(sample: Distinct, base: Meaning) -> Meaning | None:
    """The unit or the multipliers, if nearly every cell is a number with or without a suffix."""
    words, endings = _words(sample, base), Counter[str]()
    cells = dict(zip(sample.text.filter(pa.array(words)).to_pylist(), sample.counts[words], strict=True))
    for text, count in cells.items():
        if found := _ENDING.fullmatch(text):
            endings[found[1]] += count
    if not endings or sum(cells.values()) - endings.total() > 0.1 * len(sample.codes):
        return None
    ((unit, count),) = endings.most_common(1)
    is_a_unit = words.all() and all(text.endswith(f" {unit}") for text in cells)  # as in 300 K
    may_be_bytes = "B" in endings and not any(re.search("[$€£¥₹]", text) for text in cells)
    if endings.keys() <= numerals.MULTIPLIERS.keys() and not is_a_unit and not may_be_bytes:
        return replace(base, has_multipliers=True)
    if _are_parts_of_levels(endings, sample):
        return None
    is_common = 2 * count >= len(sample.codes) or (len(endings) <= _MOST_UNITS and 10 * count >= len(sample.codes))
    return replace(base, unit=unit) if is_common else None


def _decimal_mark(cells: Cells, ways: dict[str, HostArray], marks: FileMarks) -> str | None:
    distinct, doubtful = cells.distinct, numerals.has_two_readings(ways)
    for_point, for_comma = (distinct.counts[numerals.needs(ways, mark)].sum() for mark in ".,")
    if marks.is_given:
        return marks.decimal
    if for_point or for_comma:
        return "." if for_point >= for_comma else ","
    if marks.decimal is None:
        cells.refuse_distinct(doubtful if marks.points_may_group else numerals.is_decimal_in(ways, ","), WHICH_MARK)
    if marks.usual:  # 950 beside 1.200 looks like thousands, whatever else says that the mark is decimal
        values = ways[marks.usual]
        if (~doubtful & ~np.isnan(values) & ~distinct.is_number).any() and not (np.abs(values) >= 1000).any():
            cells.refuse_distinct(doubtful & numerals.matches(distinct.text, "0$"), WHICH_MARK)
    return marks.usual


def written_numbers(cells: Cells, base: Meaning, marks: FileMarks) -> tuple[Meaning, HostArray]:
    """For numbers in any dress. Stops if the column does not write them all in one way."""
    distinct, ways = cells.distinct, numerals.both_ways(cells.distinct, base)
    meaning = replace(base, decimal=_decimal_mark(cells, ways, marks))
    if meaning.decimal:
        other = OTHER_MARK[meaning.decimal]
        # Cells that need the other mark are then reported as not being numbers.
        ways[other] = np.where(numerals.needs(ways, other), np.nan, ways[other])
        groups = numerals.matches(distinct.text, rf"[0-9]\{other}[0-9]{{3}}") & ~distinct.is_number
        meaning = replace(meaning, thousands=other if groups.any() else None)
    if meaning.unit:
        lacks_it = ~numerals.matches(distinct.text, f"{re.escape(meaning.unit)}$") & (
            np.abs(np.fmax(*ways.values())) > 0
        )
        problem = (
            f"has no unit, and other cells are in {meaning.unit}.\nCorrect it, or see data.categorical and data.ignore"
        )
        cells.refuse_distinct(lacks_it, problem)
    currencies = pc.drop_null(numerals.currencies(distinct).filter(pa.array(~np.isnan(np.fmax(*ways.values())))))
    meaning = replace(meaning, currency=currencies[0].as_py() if len(currencies) else "")
    return meaning, numerals.from_both_ways(cells, ways, meaning)


def are_codes(cells: Cells, values: HostArray, largest: float) -> bool:
    """Whether reading these cells as numbers would merge some that differ, as with 1.1 and 1.10, or very long ids."""
    is_long = largest >= 2**53
    may_be_few = (
        is_text(cells.values) and len({each for each in values[:_HEAD].tolist() if not math.isnan(each)}) <= FEW
    )
    if pa.types.is_floating(cells.values.type) or not (is_long or may_be_few):
        return False
    as_numbers = len(pd.unique(values[~np.isnan(values)]))
    if not is_long and (as_numbers > FEW or pc.count_distinct(cells.values).as_py() <= as_numbers):
        return False
    distinct, value_of = cells.distinct, np.empty(len(cells.distinct.text))
    value_of[distinct.codes] = values
    if is_long:
        written = int((~np.isnan(value_of)).sum())
        are_whole = numerals.matches(distinct.text, "^-?[0-9]+$")[np.abs(value_of) >= 2**53].all()
        return bool(are_whole and (written > as_numbers or 2 * written <= len(cells)))
    frequent = numerals.matches(distinct.text, "^-?[0-9]+([.,][0-9]+)?$") & (distinct.counts > 1) & ~np.isnan(value_of)
    spellings = {re.sub("[.,]0+$", "", text) for text in distinct.text.filter(pa.array(frequent)).to_pylist()}
    return len(spellings) > len(set(value_of[frequent]))
