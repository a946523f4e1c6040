"""Cutting text into terms: words, pairs of words and runs of letters. Stored models depend on every rule here.

Only Unicode 3.2 is asked what a character is, since that one table is the same in every Python. Its letters' case
folding is stable too. A later character is taken for a letter, unless it lies among the emoji.
"""

import re
from functools import lru_cache
from itertools import chain, pairwise
from unicodedata import ucd_3_2_0 as unicode

RUN = "~"  # before a run of letters, in which < and > are a word's ends. A pair has a space
_RUN_LENGTHS = (3, 4)
_ADDRESS, _NUMBER = "\ue000", "\ue001"  # two characters that Unicode leaves for private use
_STREET = "street|st|road|rd|avenue|ave|lane|ln|drive|boulevard|blvd|court|terrace|crescent|parkway|highway"
_ALSO_A_WORD = "Way|Close|Place|Square|Gardens|Grove|Row|Hill|Circle|Dr|Ct|Pl"  # so these count only with capitals
_STREET_ENDING = r"stra\xdfe|strasse|str\.|gasse|weg|platz|allee|markt|damm|straat|laan|gracht|plein|gatan|v\xe4gen"
# Each begins only where a word does, and is bounded, so a long cell takes time in proportion to its length.
_KINDS_OF_ADDRESS = (
    r"(?<![^\x00-\x20])[^\x00-\x20]*?(@|://|www\.|[a-z0-9]\.(com|org|net|gov|edu|co\.uk)\b)[^\x00-\x20]*",
    rf"\b[0-9]{{1,6}}[a-z]?,? ([a-z0-9.'-]{{1,30}} ){{1,5}}({_STREET})\b",
    rf"\b[0-9]{{1,6}}[a-z]?,? (?-i:([A-Z][a-z.'-]{{1,30}} ){{1,3}}({_ALSO_A_WORD}))\b",
    rf"\b([a-z\xc0-\xff]{{1,40}}[ -]?)?({_STREET_ENDING}) ?[0-9]{{1,4}}[a-z]?\b",
    r"\bp\.? ?o\.? box [0-9]+|\b(?-i:[A-Z]{1,2}[0-9][A-Z0-9]? [0-9][A-Z]{2})\b",  # and British postcodes
    r"\b[0-9]{1,3}(\.[0-9]{1,3}){3}\b|\b[0-9a-f]{1,4}(::?[0-9a-f]{1,4}){3,7}\b",
)
_ADDRESSES = re.compile("|".join(_KINDS_OF_ADDRESS), re.ASCII | re.IGNORECASE)
# An IBAN; or five digits or more, with any letters among them, and with signs or spaces between groups of digits.
_LONG_NUMBERS = re.compile(
    r"\b[a-z]{2}[0-9]{2} [a-z0-9]{4}( [0-9]{1,4}){2,7}\b"
    r"|\b(?=([a-z]{0,8}[0-9]([ ()./-]{1,2}(?=[0-9]))?){5})([a-z0-9]|(?<=[0-9])[ ()./-]{1,2}(?=[0-9]))+",
    re.ASCII | re.IGNORECASE,
)
_DIGITS_OF_AN_ACCOUNT = 7  # a level with fewer is more likely a postal code or a product's
# In these scripts a character is about a word, and no spaces part them: Chinese and Japanese. Emoji are words too.
_STAND_ALONE = (
    (0x2600, 0x27BF),
    (0x3040, 0x30FF),
    (0x3400, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x1F000, 0x1FAFF),
    (0x20000, 0x3FFFF),
)
_WITHOUT_SPACES = ((0x0E00, 0x0FFF), (0x1000, 0x109F), (0x1780, 0x17FF), *_STAND_ALONE[1:4])  # and Thai and its kin
_PASSED_OVER = "'\u2019\xad\u200c\u200d\ufe0f"  # apostrophes, and marks of no width within a word


def _is_among(code: int, ranges: tuple[tuple[int, int], ...]) -> bool:
    return any(first <= code <= last for first, last in ranges)


class _Folding(dict[int, str]):
    """For `str.translate`: each character in lower case, or a space in place of anything that is no part of a word."""

    def __missing__(self, code: int) -> str:
        character, kind = chr(code), unicode.category(chr(code))
        if character in _PASSED_OVER:
            self[code] = ""
        elif _is_among(code, _STAND_ALONE) or character in "!?":
            self[code] = f" {character} "
        else:
            self[code] = character if kind == "Cn" else character.casefold() if kind[0] in "LMN" else " "
        return self[code]


_FOLDING = _Folding({ord(_ADDRESS): " <address> ", ord(_NUMBER): " <number> "})
_DIGITS = {code: str(digit) for code in range(0x660, 0x1820) if (digit := unicode.decimal(chr(code), None)) is not None}
_AS_ASCII = _DIGITS | dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")


def without_private_parts(text: str) -> str:
    """Whatever looks like an address or an account number is replaced by a mark."""
    if not text.isascii():
        text = unicode.normalize("NFKC", text).translate(_AS_ASCII)
    if not re.search(r"[0-9@]|://|\.[a-zA-Z]", text):
        return text
    return _LONG_NUMBERS.sub(_NUMBER, _ADDRESSES.sub(_ADDRESS, text))


def looks_private(level: str) -> bool:
    marked = without_private_parts(level)
    return _ADDRESS in marked or (_NUMBER in marked and sum(map(str.isdecimal, level)) >= _DIGITS_OF_AN_ACCOUNT)


def lacks_spaces(character: str) -> bool:
    """Whether its script is written without them."""
    return _is_among(ord(character), _WITHOUT_SPACES)


def words_of(text: str) -> list[str]:
    return [word for word in without_private_parts(text).translate(_FOLDING).split(" ") if word] or ["<nothing>"]


@lru_cache(1 << 16)
def _runs_of(word: str) -> tuple[str, ...]:
    if len(word) < 2 or word[0] == "<":
        return ()
    ended = f"<{word}>"
    return tuple(RUN + ended[at : at + length] for length in _RUN_LENGTHS for at in range(len(ended) - length + 1))


def terms_of(text: str, with_runs: bool) -> list[str]:
    """A term is listed as often as it occurs."""
    words = words_of(text)
    runs = chain.from_iterable(map(_runs_of, words)) if with_runs else ()
    return [*words, *map(" ".join, pairwise(words)), *runs]
