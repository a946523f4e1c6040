"""What was understood of the data, and what in it would make a score misleading.

A summary is sent to the store, so it quotes no cell that the model does not hold.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from bp_pipelines.assessment import leaks
from bp_pipelines.data.amounts import dominating_rows
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.source import Part, Source
from bp_pipelines.data.split import PARTS
from bp_pipelines.data.tables.named import is_given
from bp_pipelines.data.tables.reader import with_accented_text
from bp_pipelines.data.tables.reading import Reading
from bp_pipelines.data.tables.vocabulary import FEWEST_ROWS
from bp_pipelines.inference.columns import Levels, Values
from bp_pipelines.inference.dates import ORDERS
from bp_pipelines.inference.encoder import TableInputs
from bp_pipelines.inference.features import Category, Column, Number
from bp_pipelines.inference.meaning import Meaning, loosely
from bp_pipelines.records.data_summary import DataFile, DataSummary

_LISTED = 12
_MANY_RARE = 0.1
_SAMPLE = 10_000  # rows
_TOO_VARIED = {"category": "no level recurs", "text": "no word both recurs and varies"}
_KEPT_BY = {
    "identifier": "; data.categorical keeps it, or data.text or data.dates",
    "free text": "; data.text keeps it",
    "row counter": "; data.numeric keeps it",
}


def _listed(items: list[str], most: int = _LISTED) -> str:
    return ", ".join(items[:most]) + (f", and {len(items) - most:,} more" if len(items) > most else "")


def _how_it_is_read(meaning: Meaning) -> list[str]:
    marks = {",": "comma", ".": "point"}
    is_number, is_date = meaning.kind == "number", meaning.kind == "date"
    facts = {
        "decimal comma": is_number and meaning.decimal == ",",
        f"thousands {marks.get(str(meaning.thousands))}": meaning.thousands,
        f"in {meaning.unit or meaning.currency}": meaning.unit or meaning.currency,
        "K and M multiply": meaning.has_multipliers,
        str(meaning.format or ORDERS.get(str(meaning.order))): is_date and (meaning.format or meaning.order),
        "as minutes:seconds": meaning.counts_minutes,
    }
    said = [fact for fact, holds in facts.items() if holds]
    if is_date and meaning.lowest is not None and meaning.highest is not None:
        said.append(" to ".join(str(np.datetime64(int(day), "D")) for day in (meaning.lowest, meaning.highest)))
    return said + [f"{word} is a level" for word in meaning.not_missing]


def _described(column: Column) -> str:
    first, facts = next(iter(column.features), None), _how_it_is_read(column.meaning)
    if column.words:
        facts.insert(0, f"{column.words.width:,} terms")
    if isinstance(first, Category):
        share = f" in {first.rare_share:.0%} of the rows" if first.rare_share >= _MANY_RARE else ""
        facts.insert(0, f"{len(first.levels):,}{' + rare' if first.has_rest else ''}{share}")
    elif isinstance(first, Number) and first.flags_gaps:
        facts.append("gaps")
    return f"{column.name} ({', '.join(facts)})" if facts else column.name


def _dropped(name: str, meaning: Meaning, values: Values | None, example: str | None) -> str:
    """With the reason, and the key that keeps it."""
    reason = meaning.reason
    if values is not None:
        varies = isinstance(values, Levels) and len(np.unique(values.codes)) > 1
        reason = f"{_TOO_VARIED[meaning.kind] if varies else 'constant'} in the training rows"
    such_as = f", such as {example!r}" if example and not is_given(meaning) else ""
    return f"{name} ({reason}{such_as}{_KEPT_BY.get(reason, '')})"


def _alike_levels(column: Column, values: Values) -> list[str]:
    """Two levels that differ only in case or a final full stop, if there are any. A rare one is not quoted."""
    if not isinstance(values, Levels) or not (category := column.category) or column.words:
        return []
    common, seen = set(category.levels), dict[str, str]()
    for level in (*category.levels, *values.names):
        other = seen.setdefault(loosely(level).removesuffix("."), level)
        if len(level) > 2 and other != level and other in common:
            second = repr(level) if level in common else "a rare spelling of it"
            return [f"{column.name} has both {other!r} and {second}, which are kept apart"]
    return []


def _scored_but_learnt(data: Prepared) -> Iterator[str]:
    """bp's own splits keep such rows apart. It cannot move those of a user's file, or unlearn an earlier run's."""
    for part, rows in data.source.others.items():
        if data.splitter.defaults.keeps_copies_together and (count := data.copies_of_training_rows(rows)):
            yield (
                f"{count:,} of the {len(rows.y):,} {part} rows in {rows.file} duplicate training rows, so their score "
                "is better than that of new rows will be"
            )
    if (earlier := data.inherited) is None or data.split.digest() == earlier.split or data.scored == "train":
        return
    if earlier.learnt is None:
        yield "the run in model.init_from does not say which rows it learnt: scores on any of those will be too good"
    elif earlier.learnt.among(earlier.encoder, data.whole(data.scored)).any():
        yield "the run in model.init_from has learnt nearly all of these rows, so the scores are better than new rows'"


def _leak_warnings(data: Prepared, sample: Part, names: list[str]) -> Iterator[str]:
    if found := leaks.find(sample, names):
        yield (
            f"{'a' if len(data.source.targets) > 1 else 'the'} target can be read almost exactly off {_listed(found)}. "
            f"If that will not be known when you predict, add 'data.ignore=[{','.join(found[:_LISTED])}]'"
        )


def _warnings(data: Prepared, sample: Part, inputs: TableInputs) -> Iterator[str]:
    alike = [line for each in inputs.columns for line in _alike_levels(each, sample.x.by_name[each.name])]
    yield from alike[:_LISTED]
    sizes = np.bincount(data.validated_folds)
    if len(sizes) > 2 and sizes.max() > 0.6 * sizes.sum():
        why = "so many have one time" if data.rolls else "its groups are so large"
        yield f"one fold holds {sizes.max():,} of the {sizes.sum():,} rows in folds, since {why}"
    yield from dominating_rows(data.source, bool(data.config.scale_target)) if data.config.scale_target != "log" else ()
    yield from _leak_warnings(data, sample, inputs.names)


def _targets_dress(source: Source) -> str:
    meaning = source.reading.target.meaning if source.reading and source.reading.target else Meaning("number")
    facts = _how_it_is_read(meaning) if meaning.kind == "number" else [*_how_it_is_read(meaning), "in hours"]
    return f" ({', '.join(facts)})" if facts else ""


def _sizes(data: Prepared) -> str:
    config = data.config
    column = config.split_by_time or config.split_by_group
    sizes = ", ".join(f"{data.count(part):,} {part}" for part in PARTS)
    if data.folds is not None:
        folds = f"with {config.folds} rolling folds" if data.rolls else f"in {config.folds} folds"
        sizes = f"{data.count('train'):,} train rows {folds}, {data.count('test'):,} test"
    return f"{data.name}: {sizes} rows{f' by {column}' if column else ''}"


def _split(data: Prepared) -> Iterator[tuple[str, str]]:
    config, ties = data.config, data.splitter.ties
    if column := config.split_by_time:
        refit = ", and the model is then refitted on all of them" if config.refit else ""
        other = "; data.split_by_time=null splits at random" if column == data.source.keys.ordered_by else ""
        yield "split", f"by time: the latest rows by {column} are held out{refit}{other}"
    elif ties and ties.kind == "copies":
        yield "split", f"{len(ties.keys) - ties.count:,} rows are copies of others, and stay together with them"


def _what_is_learnt(data: Prepared) -> Iterator[tuple[str, str]]:
    source, config = data.source, data.config
    if source.labels:
        shares = np.bincount(data.targets("train"), minlength=len(source.labels)) / data.count("train")
        classes = [f"{label} ({share:.0%})" for label, share in zip(source.labels, shares, strict=True)]
        yield "target", f"{source.target}: classification into {_listed(classes)}"
    else:
        on_logarithms = ", on a log scale" if config.scale_target == "log" else ""
        yield "target", f"{source.target}: regression{_targets_dress(source)}{on_logarithms}"
    if (weights := data.weights("train")) is not None:
        yield "weight", f"{config.weight}: from {weights.min():,.6g} to {weights.max():,.6g}"


def _dropped_columns(data: Prepared, train: Part, examples: Mapping[str, str]) -> dict[str, str]:
    """A description of each, by its name."""
    reading = data.source.reading or Reading()
    used = {*data.encoder.inputs.names, *reading.weight}
    return {
        name: _dropped(name, meaning, train.x.by_name.get(name), examples.get(name))
        for name, meaning in (reading.columns or {}).items()
        if name not in used and not (meaning.reason == "empty" and name.startswith("column_"))
    }


def _columns(inputs: TableInputs, dropped: dict[str, str]) -> Iterator[tuple[str, str]]:
    kinds = [("exposure" if each.meaning.is_exposure else each.meaning.kind, each) for each in inputs.columns]
    for kind in dict(kinds):
        yield kind, _listed([_described(each) for own, each in kinds if own == kind], 60)
    if texts := [column.name for column in inputs.columns if column.words]:
        common = f"the words of {_listed(texts)} that {FEWEST_ROWS} or more rows have are stored in the model"
        yield "stored", f"{common}, but for addresses and long numbers; data.ignore leaves a column out"
    if dropped:
        yield "dropped", _listed(list(dropped.values()), 60)


def _learnt_by_the_model(data: Prepared) -> Prepared:
    """A refit may use a column that is constant in the earlier rows."""
    return data.for_a_refit(keeps_encoder=False) if data.config.refit else data


def _files(data: Prepared, name: str) -> list[DataFile]:
    """`name` is the main file's."""
    path, digest = next(iter(data.files.values()), (None, data.name))
    main = DataFile(name, path if data.config.path else None, digest, "train", len(data.source.main.y))
    given = {part: data.files[f"{part}_path"] for part in data.source.others if f"{part}_path" in data.files}
    return [main, *(DataFile(Path(file[0]).name, *file, part, data.count(part)) for part, file in given.items())]


def summarise(data: Prepared, name: str) -> DataSummary:
    source, kept = data.source, _learnt_by_the_model(data)
    roles, warnings, kinds = list(_what_is_learnt(data)), [], {}
    if isinstance(inputs := kept.encoder.inputs, TableInputs) and (reading := source.reading):
        train = kept.sample("train", _SAMPLE)
        roles += _columns(inputs, _dropped_columns(kept, train, {}))
        warnings = [note for part in (source.main, *source.others.values()) for note in part.notes]
        warnings += _warnings(data, train, inputs)
        meanings = (reading.columns or {}) | reading.weight | {each.name: each.meaning for each in reading.targets}
        kinds = {column: meaning.kind for column, meaning in meanings.items()}
    return DataSummary(
        _sizes(data), [*roles, *_split(data)], [*warnings, *_scored_but_learnt(data)], _files(data, name), kinds
    )


def with_examples(summary: DataSummary, data: Prepared) -> DataSummary:
    """For the terminal alone, since these are cells that the model does not hold."""
    roles, warnings = dict(summary.roles), summary.warnings
    if "dropped" in roles:
        kept = _learnt_by_the_model(data)
        dropped = _dropped_columns(kept, kept.sample("train", _SAMPLE), data.source.main.examples.by_column)
        roles["dropped"] = _listed(list(dropped.values()), 60)
    for part in (data.source.main, *data.source.others.values()):
        text = part.examples.accented
        warnings = [with_accented_text(each, text) if each in part.notes else each for each in warnings]
    return replace(summary, roles=list(roles.items()), warnings=warnings)


def surprises(data: Prepared) -> Iterator[str]:
    """What even someone who wants no summary must hear: rows and columns that were left out unasked, and leaks."""
    kept, reading = _learnt_by_the_model(data), data.source.reading or Reading()
    train, meanings = kept.sample("train", _SAMPLE), reading.columns or {}
    yield from data.source.main.notes
    if dropped := [text for name, text in _dropped_columns(kept, train, {}).items() if not is_given(meanings[name])]:
        yield f"these columns are dropped: {_listed(dropped, 60)}"
    yield from _leak_warnings(data, train, kept.encoder.inputs.names)


def as_lines(summary: DataSummary, inputs: int) -> Iterator[str]:
    yield f"{summary.sizes}; {inputs:,} inputs"
    yield from (f"  {role:<9} {columns}" for role, columns in summary.roles)
    if summary.kinds:
        yield "  To change these: data.task, data.categorical, data.text, data.numeric, data.dates, data.ignore"
    yield from (f"note: {warning}" for warning in summary.warnings)


def describe(data: Prepared) -> Iterator[str]:
    return as_lines(with_examples(summarise(data, data.name), data), data.encoder.inputs.width)
