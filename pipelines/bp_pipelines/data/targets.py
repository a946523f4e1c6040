"""The target: whether it is classes or numbers, and which classes. Labels stay as they were written."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data.tables import guessing
from bp_pipelines.data.tables.guess_numbers import FileMarks
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.inference import columns
from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.known_levels import KnownLevels
from bp_pipelines.inference.meaning import MISSING, Meaning, loosely

MAX_AUTO_CLASSES = 20
MAX_CLASSES = 10_000
_FEWEST_COUNTS, _SMALL_SHARE = 4, 0.02


def _renaming(wrong: str, right: str) -> str:
    return f"[{wrong},{right}]" if not set(wrong + right) & set(",[]'") else f'["{wrong}","{right}"]'


def renamed(cells: Cells, config: Data) -> Cells:
    if not config.rename_labels:
        return cells
    names = dict(config.rename_labels)
    text = pa.array([names.get(each, each) for each in cells.distinct.text.to_pylist()], pa.string())
    return replace(cells, values=text.take(pa.array(cells.distinct.codes)))


@dataclass(frozen=True)
class TargetReader:
    name: str
    meaning: Meaning
    labels: list[str]  # empty for regression
    values: list[float]  # what each label stands for in a numeric column, where 1 and 1.0 are one class

    def read(self, cells: Cells, meaning: Meaning | None = None) -> tuple[HostArray, HostArray]:
        """Which rows have a target, and for those their class numbers or values. `meaning` is for another dialect."""
        meaning = meaning or self.meaning
        if meaning.kind == "category":
            known = KnownLevels(self.labels, meaning)
            levels = known.read(cells)
            present = np.array(list(map(bool, levels.names)), bool)[levels.codes]
            codes = np.array(known.places(levels.names), np.int64)[levels.codes]
        else:
            values = columns.read_floats(cells, meaning)
            present = ~np.isnan(values)
            if not self.labels:
                return present, values[present, None]
            codes = pd.Index(self.values).get_indexer(values)
        if (unseen := present & (codes < 0)).any():
            raise cells.error(unseen, self._never_seen(cells.where(unseen).distinct.text[:10].to_pylist()))
        return present, codes[present]

    def _never_seen(self, strangers: list[str]) -> str:
        nearest = {each: suggest(each, self.labels).removeprefix("did you mean ")[:-1] for each in strangers}
        pairs = ",".join(_renaming(wrong, right) for wrong, right in nearest.items() if right in self.labels)
        fix = f"If they are the same, add 'data.rename_labels=[{pairs}]'"
        fix = fix if pairs else "Remove those rows, or list the label in data.missing"
        return f"is a label that training never saw; it has {', '.join(map(repr, self.labels[:12]))}.\n{fix}"


def _text_meaning(cells: Cells, config: Data) -> Meaning:
    """Only empty cells and data.missing are gaps, unless the labels are a pair such as yes and no."""
    base = Meaning("category", config.missing or (), plain_spaces=True)
    words = guessing.words_for_gaps(cells, base)
    others = {text.lower() for text in cells.distinct.text[:100].to_pylist() if text not in base.missing}
    if config.missing is None and others in guessing.BOOLEAN_PAIRS:
        return base
    doubtful = [word for word in words if word and word.lower() not in guessing.ANSWERS_LIKE_GAPS]
    if doubtful and "" not in words and config.missing is None:
        fixes = f"If it is a gap, add 'data.missing=[{doubtful[0]}]'; if it is a class, 'data.missing=[]'"
        cells.refuse_distinct(cells.distinct.among(doubtful[:1]), f"may be a class or a gap.\n{fixes}")
    return replace(base, not_missing=tuple(sorted(MISSING - {""})))


def _as_numbers(cells: Cells, config: Data, marks: FileMarks) -> tuple[Meaning, HostArray] | None:
    """None if the target is text."""
    understood: guessing.Understood = Meaning("category"), None
    # In a classification, a word among numbers is one more class.
    with suppress(InputError) if config.task == "classification" else nullcontext():
        asked = Meaning("number") if config.task == "regression" else None
        understood = guessing.understand(cells, config, marks, asked)
    meaning, values = understood
    if meaning.reason == "empty":
        raise InputError(f"the target {cells.name} has no values in {cells.source}")
    is_amount = meaning.kind == "number" or (meaning.kind in ("duration", "time") and _is_many(values, config))
    return (meaning, values) if is_amount and isinstance(values, np.ndarray) else None


def _is_many(values: object, config: Data) -> bool:
    return config.task == "regression" or (
        config.task == "auto" and len(np.unique(np.asarray(values))) > MAX_AUTO_CLASSES
    )


def fit_target(cells: Cells, config: Data, marks: FileMarks) -> TargetReader:
    if numbers := _as_numbers(cells, config, marks):
        meaning, values = numbers
        distinct = np.sort(pd.unique(values[~np.isnan(values)]))
        is_few_and_whole = len(distinct) <= MAX_AUTO_CLASSES and (distinct == np.rint(distinct)).all()
        if config.task == "regression" or (config.task == "auto" and not is_few_and_whole):
            return TargetReader(cells.name, meaning, [], [])
        firsts = np.unique(values, return_index=True)[1][: min(len(distinct), MAX_CLASSES + 1)]
        reader = TargetReader(cells.name, meaning, [cells.text_at(at) for at in firsts], distinct.tolist())
    else:
        meaning = _text_meaning(cells, config)
        reader = TargetReader(cells.name, meaning, sorted(filter(None, columns.read_levels(cells, meaning).names)), [])
    _check_classes(reader.labels, len(cells), cells.name, config)
    return reader


def fit_targets(each_column: list[Cells], config: Data, marks: FileMarks) -> list[TargetReader]:
    """Several targets are all numbers to regress on."""
    if len(each_column) == 1:
        return [fit_target(renamed(each_column[0], config), config, marks)]
    advice = "Several targets must all be numbers: for classes, train a model for each, with the others in data.ignore"
    if config.task == "classification":
        raise InputError(f"data.task=classification takes one target. {advice}")
    try:
        as_numbers = config.model_copy(update={"task": "regression"})
        readers = [fit_target(renamed(cells, config), as_numbers, marks) for cells in each_column]
    except InputError as error:
        raise InputError(f"{str(error).splitlines()[0]}\n{advice}") from None
    if with_classes := [reader.name for reader in readers if reader.labels]:
        raise InputError(f"the target {with_classes[0]} holds classes. {advice}")
    return readers


def may_be_counts(labels: list[str], y: HostArray) -> bool:
    """Whether these classes are whole numbers that run from 0 and grow ever rarer, from the commonest on."""
    values = pd.to_numeric(pd.Series(labels, dtype=str), "coerce").to_numpy()
    if len(labels) < _FEWEST_COUNTS or values[:3].tolist() != [0, 1, 2] or np.isnan(values).any():
        return False
    rows = np.bincount(y, minlength=len(labels))
    tail = rows[rows.argmax() :]
    thins_out = ((tail[2:] < tail[1:-1]) | (tail[2:] <= _SMALL_SHARE * len(y))).all()  # the rarest may rise by chance
    if rows.argmax() == 0:  # equal classes may also happen to fall, but not by much
        return bool(thins_out and (tail[0] - tail[-1]) ** 2 > 9 * (tail[0] + tail[-1]))
    return bool(thins_out and len(tail) >= _FEWEST_COUNTS and 10 * tail[-1] < tail[0])


def positive_class(labels: list[str], y: HostArray, given: str | None) -> str | None:
    """Of two classes, the one that is given, or else the rarer in these rows."""
    if len(labels) != 2:
        if given is not None:
            raise InputError(f"data.positive is for two classes, and the target has {len(labels) or 'numbers'}")
        return None
    if given is None:
        return labels[int(2 * np.count_nonzero(y) <= len(y))]
    alike = [given] if given in labels else [label for label in labels if loosely(label) == loosely(given)]
    alike = alike or [label for label in labels if pd.to_numeric(label, "coerce") == pd.to_numeric(given, "coerce")]
    if len(alike) != 1:
        raise InputError(f"data.positive={given} is not a class: choose {labels[0]} or {labels[1]}")
    return alike[0]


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
