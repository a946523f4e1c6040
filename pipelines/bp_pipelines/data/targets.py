"""The target: whether it is classes or numbers, and which classes. Labels stay as they were written."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data.tables.roles import is_numeric, sample_of, unit_of
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.inference import cells
from bp_pipelines.inference.cells import Conventions, Series, loosely
from bp_pipelines.inference.encoder import parse

MAX_AUTO_CLASSES = 20
MAX_CLASSES = 10_000


def _renaming(wrong: str, right: str) -> str:
    return f"[{wrong},{right}]" if not set(wrong + right) & set(",[]'") else f'["{wrong}","{right}"]'


@dataclass(frozen=True)
class TargetReader:
    config: Data
    numeric: bool
    unit: str
    labels: list[str]  # empty for regression
    values: list[str] | list[float]  # what each label stands for: in a numeric column, 1 and 1.0 are one class

    @staticmethod
    def fit(column: Series, conventions: Conventions, config: Data) -> "TargetReader":
        column = _renamed(column, config)
        sample = sample_of(column, conventions)
        numeric = cells.is_typed(column) or (len(sample) > 0 and is_numeric(sample, conventions))
        if config.task == "classification" and numeric:  # then a word among numbers is one more class
            numeric = not np.isnan(cells.numbers(column, conventions)[~cells.is_missing(column, conventions)]).any()
        unit = "" if numeric or config.task == "classification" else unit_of(sample, conventions)
        reader = TargetReader(config, numeric or bool(unit) or config.task == "regression", unit, [], [])
        values = reader._values(column, conventions).dropna()
        if values.empty:
            raise InputError(f"the target {column.name} has no values in {conventions.source}")
        firsts = values.drop_duplicates().sort_values()
        whole = reader.numeric and len(firsts) <= MAX_AUTO_CLASSES and (firsts == np.rint(firsts)).all()
        if config.task == "regression" or (config.task == "auto" and reader.numeric and not whole):
            return reader
        labels = list(cells.as_text(column.loc[firsts.index]) if reader.numeric else firsts)
        _check_classes(labels, len(values), str(column.name), config)
        return replace(reader, labels=labels, values=list(firsts))

    def _values(self, column: Series, conventions: Conventions) -> Series:
        if self.numeric:
            return parse(column, "number", self.unit, conventions)
        text = cells.as_text(column)
        return text.where(~text.isin(["", *conventions.missing]))

    def read(self, column: Series, conventions: Conventions) -> tuple[HostArray, HostArray]:
        """Which rows have a target, and for those their class numbers or values."""
        column = _renamed(column, self.config)
        values = self._values(column, conventions)
        present = values.notna().to_numpy()
        if not self.labels:
            return present, values.to_numpy()[present, None]
        codes = pd.Index(self.values).get_indexer(values)
        if (unseen := present & (codes < 0)).any():
            strangers = list(cells.as_text(column[unseen]).unique()[:10])
            nearest = {each: suggest(each, self.labels).removeprefix("did you mean ")[:-1] for each in strangers}
            pairs = ",".join(_renaming(wrong, right) for wrong, right in nearest.items() if right in self.labels)
            fix = (
                f"If they are the same, add 'data.rename_labels=[{pairs}]'"
                if pairs
                else "Remove those rows, or list the label in data.missing"
            )
            known = ", ".join(map(repr, self.labels[:12]))
            raise conventions.error(column, unseen, f"is a label that training never saw; it has {known}.\n{fix}")
        return present, codes[present]


def _renamed(column: Series, config: Data) -> Series:
    return cells.as_text(column).replace(dict(config.rename_labels)) if config.rename_labels else column


def _check_classes(labels: list[str], rows: int, name: str, config: Data) -> None:
    if len(labels) == 1:
        raise InputError(
            f"the target {name} has only one class, {labels[0]!r}; if it is a number, set data.task=regression"
        )
    if len(labels) > MAX_CLASSES:
        raise InputError(f"the target {name} has {len(labels):,} classes, over the limit of {MAX_CLASSES:,}")
    if config.task != "auto":
        return
    if len(labels) > max(MAX_AUTO_CLASSES, rows // 2):
        raise InputError(
            f"the target {name} has {len(labels):,} different texts in {rows:,} rows: "
            "check --target, or set data.task=classification"
        )
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(loosely(label).rstrip("."), label)) != label:
            raise InputError(
                f"the target {name} has both {other!r} and {label!r}.\nIf they are one class, add "
                f"'data.rename_labels=[{_renaming(label, other)}]'; if two, data.task=classification"
            )
