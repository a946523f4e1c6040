"""What a column's cells mean. Training decides it once, and after that a cell is read by it alone."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

_MISSING_WORDS = ("na", "n/a", "n.a.", "nan", "null", "none", "nil", "#n/a", "<na>", "\\n")
# Stored meanings say how they differ from this set, so it must never change.
MISSING = frozenset(
    {"", "?", "-", "--", "\u2014", ".", "NaN", "NaT"}
    | {spelling for word in _MISSING_WORDS for spelling in (word, word.upper(), word.title())}
)
_PLAIN_SPACES = (
    dict.fromkeys([0xA0, 0x1680, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " ")
    | dict.fromkeys([0xAD, 0x200B, 0x2060, 0xFEFF], "")  # which have no width
    | {0x0D: "\n"}
)


def loosely(name: object) -> str:
    """A name without its case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("\0", "").casefold().split())


@dataclass(frozen=True)
class Meaning:
    """A stored one may leave out any field that has its default, so the defaults must never change."""

    kind: str  # number, boolean, date, time, duration, category, text or dropped
    also_missing: tuple[str, ...] = ()  # beside the usual words for a gap
    not_missing: tuple[str, ...] = ()  # those of the usual words that are values here
    lowest: float | None = None  # these two are the range that training saw
    highest: float | None = None

    # A number. A mark is None if training gave no sign of it.
    decimal: str | None = "."
    thousands: str | None = None
    unit: str = ""  # which may follow the number
    currency: str = ""
    has_multipliers: bool = False  # K for thousands and M for millions
    counts_ticks: bool = False  # whether a column of time spans is a count of their smallest unit
    is_exposure: bool = False  # then it is no input, and multiplies the prediction

    # A date.
    order: str | None = None  # dmy, mdy or ymd; None if training had no date that needed one
    earliest_year: int = 1940  # a year of two digits is this one or within 99 years after it
    format: str | None = None
    has_zone: bool | None = None  # whether its times name their zone; None if training showed no time
    zone_minutes: int | None = None  # ahead of UTC, if all of them name the same

    # A time or a duration.
    counts_minutes: bool = False  # whether 45:30 is minutes and seconds, and not hours and minutes

    # A category. `text` keeps levels as they are written. `numbers` takes 1 and 1.0 for one level. `loose` also
    # ignores case and a final full stop.
    levels: str = "text"
    plain_spaces: bool = False  # whether all kinds of space are one, as are all line ends
    has_words: bool = False  # whether its levels' words are inputs too

    # A dropped column. Meanings are stored, so this never quotes a cell.
    reason: str = ""

    @cached_property
    def missing(self) -> frozenset[str]:
        return MISSING.difference(self.not_missing).union(self.also_missing)

    @property
    def has_levels(self) -> bool:
        """Whether its cells stay text. Those of any other kind become numbers."""
        return self.kind in ("category", "text")

    def level_key(self, level: str) -> str:
        """The same for two spellings of one level. The two ways of composing an accent always are one."""
        level = unicodedata.normalize("NFC", level)
        if self.plain_spaces and not level.isprintable():
            level = level.replace("\r\n", "\n").translate(_PLAIN_SPACES)
        if self.levels != "text":
            level = re.sub(r"^(-?[0-9]+)\.0+$", r"\1", level)
        return loosely(level).removesuffix(".") if self.levels == "loose" and len(level) > 2 else level
