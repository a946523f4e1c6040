"""Telling text from identifiers and from plain categories, and choosing the terms of a column of text."""

import statistics
from collections import Counter
from collections.abc import Sequence

import numpy as np

from bp import exact
from bp_pipelines.inference.columns import Levels
from bp_pipelines.inference.terms import RUN, lacks_spaces, terms_of, without_private_parts
from bp_pipelines.inference.words import Words

FEWEST_ROWS = 3  # that must have a term for it to be stored. What only one or two have may be private
MOST_DISTINCT = 0.8  # of its cells, in a column that is a category
_SEVERAL_WORDS = 1.25  # in the average cell
_MOST_CHARACTERS = 4_000_000  # of a column, from which its terms are chosen
_LONGEST_WITH_RUNS = 100  # characters in the average cell


def _count_words(text: str) -> float:
    """Those with letters and no digits, so a code is none. In a script without spaces, two signs are a word."""
    text = without_private_parts(text[:1000])
    pieces = text.replace("|", " ").replace(",", " ").split()
    parts = sum(any(map(str.isalpha, each)) and not any(map(str.isdigit, each)) for each in pieces)
    return parts if text.isascii() else max(parts, sum(map(lacks_spaces, text)) / 2)


def has_several_words(texts: Sequence[str]) -> bool:
    return bool(texts) and statistics.fmean(map(_count_words, texts)) >= _SEVERAL_WORDS


def fit_words(column: Levels, most_terms: int) -> Words | None:
    """None if no term tells its rows apart. Ties go by the terms' own order, so the rows' order plays no part."""
    lengths = np.fromiter(map(len, column.names), np.int64, len(column.names))
    distinct_size = int(lengths[np.unique(column.codes)].sum())
    sample = column.codes[:: distinct_size // _MOST_CHARACTERS + 1]
    codes, counts = np.unique(sample, return_counts=True)
    has_no_spaces = any(map(lacks_spaces, "".join(column.names[code][:20] for code in codes[:50])))
    with_runs, rows_with = has_no_spaces or lengths[sample].mean() <= _LONGEST_WITH_RUNS, Counter[str]()
    for code, count in zip(codes.tolist(), counts.tolist(), strict=True):
        terms = set(terms_of(column.names[code], with_runs))
        rows_with.update(terms if count == 1 else dict.fromkeys(terms, count))
    common = sorted(
        (-rows, term.startswith(RUN), term) for term, rows in rows_with.items() if FEWEST_ROWS <= rows < len(sample)
    )
    if not (kept := common[:most_terms]):
        return None
    weights = 1 + exact.log(np, len(sample) / -np.array([rows for rows, _, _ in kept], np.float64))
    return Words([term for _, _, term in kept], (np.rint(weights * 1000) / 1000).tolist())
