"""Deciding what each column means. Every guess can be overridden, and none depends on a particular data set."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data.scaling import LARGEST
from bp_pipelines.data.tables import guess_dates, guess_numbers, vocabulary
from bp_pipelines.data.tables.guess_numbers import FEW, FileMarks
from bp_pipelines.errors import InputError
from bp_pipelines.inference import columns, dates, numerals
from bp_pipelines.inference.cells import Cells, Distinct
from bp_pipelines.inference.columns import Values
from bp_pipelines.inference.meaning import MISSING, Meaning

BOOLEAN_PAIRS = ({"true", "false"}, {"yes", "no"}, {"y", "n"}, {"t", "f"})
ANSWERS_LIKE_GAPS = {"none", "nil"}  # these are real answers at least as often as they are gaps
_SAMPLE, _TEXTS = 2000, 500
_MANY_LEVELS = 100
NAMED_AS_ID = re.compile(r"(?i:(^|[\s_.-])id$|^id[\s_.-])|[a-z]I[Dd]$")
_NAMED_AS_INDEX = re.compile(
    r"(?i)|unnamed: ?\d+|#|n[or]\.?|idx|index|level_0|row[ _]?(names?|num(ber)?|no|index)?|serial[ _]?(number|no\.?)"
)
_NAMED_AS_MEASURE = re.compile(r"(?i)(^|[^a-z])(years?|quarter|months?|weeks?|days?|hours?|time|period|step|age|t|x)$")

Understood = tuple[Meaning, Values | None]  # a column that is dropped has no values


def _sample(cells: Cells, meaning: Meaning) -> Distinct:
    """Of the cells that are not gaps, from all over the column."""
    distinct = cells.distinct
    is_gap = distinct.among(meaning.missing)
    present = distinct.codes[~is_gap[distinct.codes]] if is_gap.any() else distinct.codes
    chosen, codes = np.unique(present[:: len(present) // _SAMPLE + 1], return_inverse=True)
    return Distinct(distinct.text.take(pa.array(chosen)), distinct.is_number[chosen], codes)


def is_mostly_numbers(cells: Cells) -> bool:
    sample = _sample(cells, Meaning("number"))
    return bool(len(sample.codes)) and guess_numbers.is_mostly_numbers(sample, Meaning("number"))


def _is_boolean(cells: Cells, meaning: Meaning) -> bool:
    if len(cells.distinct.text) > FEW:
        return False
    spellings = {text.lower() for text in cells.distinct.text.to_pylist() if text not in meaning.missing}
    return any(spellings <= pair for pair in BOOLEAN_PAIRS)


def _kind(cells: Cells, base: Meaning, must_be_numbers: bool) -> Meaning:
    """With a number's suffix. Its marks, and a date's order, come later."""
    sample = _sample(cells, base)
    if not len(sample.codes):
        return dropped("empty")
    if not must_be_numbers and _is_boolean(cells, base):
        return replace(base, kind="boolean")
    has_digits = numerals.matches(sample.text, r"\p{Nd}")
    if must_be_numbers or has_digits.any():
        may_have_suffix = must_be_numbers or len(sample.text) > FEW
        is_numeric = guess_numbers.is_mostly_numbers(sample, base)
        temporal = None if is_numeric else guess_dates.kind_of(sample, base)
        if temporal and not (must_be_numbers and temporal.kind == "date"):
            return replace(temporal, kind="duration") if pa.types.is_duration(cells.values.type) else temporal
        if suffixed := guess_numbers.with_suffix(sample, base) if may_have_suffix else None:
            return suffixed
        if must_be_numbers or is_numeric:
            return base
    return replace(base, kind="category")


def words_for_gaps(cells: Cells, meaning: Meaning) -> Counter[str]:
    """How often each of the usual ones occurs. Values in data.missing count as empty cells."""
    distinct, found = cells.distinct, Counter[str]()
    for place in np.flatnonzero(distinct.among(meaning.missing)):
        text = distinct.text[int(place)].as_py()
        found["" if text in meaning.also_missing else text] += int(distinct.counts[place])
    return found


def as_category(cells: Cells, base: Meaning) -> Meaning:
    """A column has one way of writing a gap. Beside empty cells NA is a level, and beside NA so is None."""
    words = words_for_gaps(cells, base)
    gap = max(words, key=lambda word: (word == "", word.lower() not in ANSWERS_LIKE_GAPS, words[word]), default="")
    are_numbers = numerals.matches(cells.distinct.text, r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$") | cells.distinct.among(
        MISSING
    )
    return Meaning(
        "category",
        base.also_missing,
        not_missing=tuple(sorted(words.keys() - {gap, ""})),
        levels="numbers" if are_numbers.all() else "text",
        plain_spaces=True,
    )


def dropped(reason: str) -> Meaning:
    return Meaning("dropped", reason=reason)


def _of_written_cells(cells: Cells, category: Meaning, reads_text: bool) -> Meaning:
    """If nearly every cell is its own level, the column is text or else an identifier."""
    present = ~cells.distinct.among(category.missing)
    rows, levels = len(cells) if present.all() else cells.distinct.counts[present].sum(), int(present.sum())
    is_a_category = rows < FEW or levels <= vocabulary.MOST_DISTINCT * rows
    if is_a_category and levels <= _MANY_LEVELS:
        return category
    some = cells.distinct.text.take(pa.array(np.flatnonzero(present)[:: levels // _TEXTS + 1])).to_pylist()
    has_words = vocabulary.has_several_words(some)
    if is_a_category:
        return replace(category, has_words=has_words and reads_text)
    if has_words and reads_text:
        return replace(category, kind="text")
    return dropped("free text" if has_words else "identifier")


def counts_rows(name: str | None, values: HostArray, meaning: Meaning, file_rows: int, by_name_too: bool) -> bool:
    """Whether a numeric column only tells rows apart. `name` is '' if the header gives it none, and None without one.

    Doses, years and the like may be consecutive too. With `by_name_too`, a column with a name of its own is kept unless
    it also goes up or down row by row, and neither its name nor its first value is a measure's.
    """
    lowest, highest, rows = meaning.lowest, meaning.highest, len(values)
    if rows < FEW or lowest is None or highest is None or lowest % 1 or highest % 1 or highest - lowest < 0.8 * rows:
        return False
    is_consecutive = highest - lowest < 1.05 * (file_rows if by_name_too else rows)
    is_named_so = name is not None and (NAMED_AS_ID.search(name) or (by_name_too and _NAMED_AS_INDEX.fullmatch(name)))
    if not (is_consecutive or is_named_so) or (values != np.rint(values)).any():
        return False
    distinct = len(pd.unique(values))
    if is_named_so:
        return distinct > 0.9 * rows
    if distinct < rows or not by_name_too:
        return distinct == rows
    starts_like_a_counter = lowest in (0, 1) or lowest > 2200
    return starts_like_a_counter and (name is None or (is_in_order(values) and not _NAMED_AS_MEASURE.search(name)))


def is_in_order(values: HostArray) -> bool:
    """Rising or falling."""
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _with_range(meaning: Meaning, values: HostArray) -> Meaning:
    lowest, highest = float(np.fmin.reduce(values, initial=np.inf)), float(np.fmax.reduce(values, initial=-np.inf))
    return replace(meaning, lowest=lowest, highest=highest) if lowest <= highest else meaning


def understand(
    cells: Cells, config: Data, marks: FileMarks, given: Meaning | None = None, reads_text: bool = True
) -> Understood:
    """The column's meaning, and its values by that meaning. `given` is the kind that the config asks for, if any."""
    base = replace(given or Meaning("number"), also_missing=config.missing or ())
    found = guess_numbers.plain_numbers(cells, base, marks) if base.kind == "number" else None
    meaning = found[0] if found else _kind(cells, base, bool(given)) if base.kind == "number" else base
    if meaning.kind == "number":
        meaning, unchecked = found or guess_numbers.written_numbers(cells, meaning, marks)
        values = columns.checked(unchecked, cells, meaning)
        meaning = _with_range(meaning, values)
        if meaning.lowest is None or meaning.highest is None:
            return dropped("empty"), None
        if max(-meaning.lowest, meaning.highest) > LARGEST:
            problem = f"is beyond {LARGEST:g}, too large to compute with. If it stands for a gap, see data.missing"
            raise cells.error(np.abs(values) > LARGEST, problem)
        if given or not guess_numbers.are_codes(cells, values, max(-meaning.lowest, meaning.highest)):
            return meaning, values
        meaning = replace(base, kind="category")
    if meaning.kind == "dropped":
        return meaning, None
    if meaning.has_levels:
        category = as_category(cells, base)
        meaning = replace(category, kind=meaning.kind) if given else _of_written_cells(cells, category, reads_text)
        return meaning, columns.read_levels(cells, meaning) if meaning.has_levels else None
    if meaning.kind == "date":
        meaning = dates.with_zone(cells.distinct.text, guess_dates.with_order_and_century(cells, meaning, config))
    values = columns.read_floats(cells, meaning)
    return meaning if meaning.kind == "boolean" else _with_range(meaning, values), values


def _stand_in(values: HostArray, meaning: Meaning, distance: float) -> float | None:
    """A negative number that is repeated far below all the others, in units of their range."""
    lowest = meaning.lowest or 0
    if lowest >= 0 or np.count_nonzero(values == lowest) < 3:
        return None
    rest = values[values > lowest]
    return lowest if len(np.unique(rest[:_SAMPLE])) >= 10 and rest.min() - lowest > distance * np.ptp(rest) else None


def check_for_stand_ins(
    numbers: list[tuple[HostArray, Meaning]], targets: list[tuple[HostArray, Meaning]], source: str
) -> None:
    """Instruments write -200 or -999 for a gap. In one input that is harmless, but not in the target or in many."""
    found = Counter(filter(None, (_stand_in(values, meaning, 0.25) for values, meaning in numbers)))
    suspects = [(value, f"{count} columns") for value, count in found.items() if count >= 3]
    suspects[:0] = [(value, "the target") for target in targets if (value := _stand_in(*target, 1.0))]
    if suspects:
        value, where = suspects[0]
        raise InputError(
            f"in {source}, {value:g} stands far below every other value of {where}.\n"
            f"If it means missing, add 'data.missing=[{value:g}]'; if it is a real value, 'data.missing=[]'"
        )
