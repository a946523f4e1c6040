"""How a source's rows are split, so that a score on those that are held out is what new rows will get."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bp.arrays import HostArray
from bp.problem import ALWAYS_LEARNT
from bp_pipelines.config.defaults import Defaults
from bp_pipelines.config.schema import Data
from bp_pipelines.data import folds, split
from bp_pipelines.data.source import Source
from bp_pipelines.data.split import Split, Ties
from bp_pipelines.errors import InputError

_VALID_FRACTION, _VALID_FRACTION_OF_A_REFIT = 0.15, 0.1
_LARGEST_MERGED = 0.1  # of the rows. Copies that link groups into a larger one than this would leave little to split


def with_copies(groups: HostArray, copies: HostArray | None) -> HostArray:
    """Groups that hold copies of one row become one."""
    if copies is None:
        return groups
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, groups_of_firsts = int(groups.max()) + 1, groups[np.unique(copies, return_index=True)[1]]
    links = coo_array((np.ones(len(groups), bool), (groups, groups_of_firsts[copies])), (count, count))
    merged = connected_components(links, directed=False)[1][groups]
    is_too_large = np.bincount(merged).max() > max(np.bincount(groups).max(), _LARGEST_MERGED * len(groups))
    return groups if is_too_large else np.asarray(merged)


@dataclass(frozen=True)
class Splitter:
    source: Source
    config: Data
    defaults: Defaults

    @cached_property
    def ties(self) -> Ties | None:
        keys = self.source.keys
        if column := self.config.time_column:
            return Ties("times", keys.times[column])
        copies = self.source.copies if self.defaults.keeps_copies_together else None
        if keys.groups is not None:
            return Ties("groups", with_copies(keys.groups, copies))
        return None if copies is None else Ties("copies", copies)

    def settled(self) -> "Splitter":
        """With no `auto` in the keys of the split."""
        config, column = self.config, self.source.keys.ordered_by
        if config.split_by_time != "auto":
            return self._with_sizes()
        if column and not config.split_by_group and not config.valid_path and config.folds == "auto":
            with suppress(InputError):  # its dates may be too few for these fractions
                if (by_time := self._with(split_by_time=column)._with_sizes())._suits_the_classes():
                    return by_time
        return self._with(split_by_time=None)._with_sizes()

    def split(self, is_learnt: HostArray | None = None) -> Split:
        """Rows that are learnt already, and any that are tied to them, are only trained on."""
        y, config = self.source.main.y, self.config
        if is_learnt is not None and self.ties:
            is_learnt = np.isin(self.ties.keys, self.ties.keys[is_learnt])
        free = np.arange(len(y)) if is_learnt is None else np.flatnonzero(~is_learnt)
        membership = np.zeros(len(y), np.uint8)
        membership[free] = self._membership(free, float(config.valid_fraction))
        training, fold_numbers = split.rows_of(membership, "train"), None
        if config.folds != 1:
            rows, numbers = free[membership[free] == 0], np.full(len(y), ALWAYS_LEARNT, np.uint8)
            how = int(config.folds), config.seed, self.defaults.rolling_share
            numbers[rows] = folds.assign(y[rows], self._ties_of(rows), *how)
            fold_numbers = numbers[training]
        halves = self._halves(membership, fold_numbers) if self.defaults.scores_by_halves else None
        return Split(membership, fold_numbers, halves)

    @property
    def folds_of_a_refit(self) -> int:
        """After rolling folds."""
        return max(int(self.config.folds), self.defaults.folds)

    def for_a_refit(self, everything: Source) -> "Splitter":
        """Folds, or the validation rows of a split by time, become random ones. Other validation rows are learnt."""
        config, count, valid = self.config, self.config.folds, 0.0
        if config.time_column and count != 1:
            count = self.folds_of_a_refit
        elif config.time_column and (config.valid_fraction or config.valid_path):
            valid = _VALID_FRACTION_OF_A_REFIT
        sizes = {"folds": count, "valid_fraction": valid, "test_fraction": 0.0}
        found = replace(self._with(split_by_time=None, valid_path=None, refit=False, **sizes), source=everything)
        return found._with(folds=min(int(count), folds.most_folds(len(everything.main.y), found.ties)))

    def inner(self, rows: HostArray, fraction: float) -> tuple[HostArray, HostArray]:
        """Places among these training rows, to learn from and to validate on."""
        ties = self._ties_of(rows)
        numbers = split.membership(
            self.source.main.y[rows], ties if ties and ties.count > 1 else None, fraction, 0, self.config.seed
        )
        return split.rows_of(numbers, "train"), split.rows_of(numbers, "valid")

    def _with(self, **changes: object) -> "Splitter":
        return replace(self, config=self.config.model_copy(update=changes))

    def _ties_of(self, rows: HostArray) -> Ties | None:
        return self.ties[rows] if self.ties else None

    def _membership(self, rows: HostArray, valid_fraction: float) -> HostArray:
        """A part with a file of its own gets none of the main file's rows."""
        valid = 0 if "valid" in self.source.others else valid_fraction
        test = 0 if "test" in self.source.others else self.config.test_fraction
        return split.membership(self.source.main.y[rows], self._ties_of(rows), valid, test, self.config.seed)

    def _automatic_folds(self) -> int:
        config, defaults, rows = self.config, self.defaults, len(self.source.main.y)
        is_free = config.valid_fraction == "auto" and not config.valid_path
        if not is_free or self.source.reading is None or rows > defaults.most_rows_for_folds:
            return 1
        count = defaults.rolling_folds if config.time_column else defaults.folds
        training = split.rows_of(self._membership(np.arange(rows), 0), "train")
        return count if folds.most_folds(len(training), self._ties_of(training)) >= count else 1

    def _with_sizes(self) -> "Splitter":
        config = self.config
        count = self._automatic_folds() if config.folds == "auto" else config.folds
        valid = (_VALID_FRACTION if count == 1 else 0.0) if config.valid_fraction == "auto" else config.valid_fraction
        test = 0 if "test" in self.source.others else config.test_fraction
        if (held_out := (0 if config.valid_path else valid) + test) >= 1:
            raise InputError(f"data.valid_fraction and data.test_fraction add up to {held_out:g}: keep them below 1")
        refit = bool(config.time_column and self.defaults.refits) if config.refit == "auto" else config.refit
        holds_rows_out = bool(count > 1 or held_out or config.valid_path)
        return self._with(folds=count, valid_fraction=valid, refit=refit and holds_rows_out)

    def _suits_the_classes(self) -> bool:
        """Every network must learn from them all, and be validated on more than one."""
        if not self.source.labels:
            return True
        made, y = self.split(), self.source.main.y
        validated = y[made.validated_rows()]
        has_a_contrast = not len(validated) or len(np.unique(validated)) > 1
        return has_a_contrast and len(np.unique(y[made.earliest_rows(rolls=True)])) == len(self.source.labels)

    def _halves(self, membership: HostArray, fold_numbers: HostArray | None) -> HostArray | None:
        y, seed = self.source.main.y, self.config.seed
        if "valid" in self.source.others:
            return folds.halves(self.source.others["valid"].y, None, seed)
        if fold_numbers is None:
            rows = split.rows_of(membership, "valid")
            return folds.halves(y[rows], self._ties_of(rows), seed) if len(rows) else None
        training, halves = split.rows_of(membership, "train"), np.zeros(len(fold_numbers), np.uint8)
        for fold in range(int(self.config.folds)):
            rows = training[fold_numbers == fold]
            halves[fold_numbers == fold] = folds.halves(y[rows], self._ties_of(rows), seed)
        return np.asarray(halves[fold_numbers != ALWAYS_LEARNT])
