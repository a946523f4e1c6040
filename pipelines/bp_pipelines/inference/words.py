"""A column of text as a bag of the terms that training found common."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np

from bp import exact
from bp.tables import Bags
from bp_pipelines.inference.columns import Levels
from bp_pipelines.inference.terms import RUN, terms_of

_BLOCK = 2000  # texts that are cut up together, so that only their terms are held as strings


@dataclass(frozen=True)
class Words:
    """An input for each term. Its value is (1 + log of its count) times its weight, and a row's have a length of 1."""

    terms: list[str]  # the commonest first
    weights: list[float]  # higher for a rarer term

    @property
    def width(self) -> int:
        return len(self.terms)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.terms, self.weights)).encode(errors="backslashreplace")).hexdigest()

    @cached_property
    def _places(self) -> dict[str, int]:
        return {term: place for place, term in enumerate(self.terms)}

    @cached_property
    def _has_runs(self) -> bool:
        return any(term.startswith(RUN) for term in self.terms)

    @cached_property
    def _weights(self) -> np.ndarray:
        return np.array(self.weights)

    def _bags_of(self, texts: Sequence[str]) -> Bags:
        found, counts = list[int](), list[int]()
        for text in texts:
            counts.append(len(terms := terms_of(text, self._has_runs)))
            found += map(self._places.get, terms, repeat(-1))
        places, rows = np.array(found, np.int64), np.repeat(np.arange(len(texts)), counts)
        keys, repeats = np.unique((rows * self.width + places)[places >= 0], return_counts=True)
        rows, places = np.divmod(keys, self.width)
        by_count = 1 + exact.log(np, np.arange(1.0, repeats.max(initial=0) + 1))
        values = by_count[repeats - 1] * self._weights[places]
        values /= np.sqrt(np.bincount(rows, values * values))[rows]
        return Bags.of(np.bincount(rows, minlength=len(texts)), places, values.astype(np.float32))

    def of_names(self, column: Levels) -> Bags:
        """A row for each of the column's different texts. They are cut up once, however its rows are then taken."""
        if self.digest not in column.bags:
            blocks = (column.names[start : start + _BLOCK] for start in range(0, len(column.names) or 1, _BLOCK))
            while len(column.bags) >= 2:
                column.bags.pop(next(iter(column.bags)), None)
            column.bags[self.digest] = Bags.below_each_other(list(map(self._bags_of, blocks)))
        return column.bags[self.digest]
