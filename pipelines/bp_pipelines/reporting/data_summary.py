"""What was understood of the data, and what in it would make a score misleading."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bp.arrays import HostArray
from bp_pipelines.data.amounts import dominating_rows
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.source import Part, Source
from bp_pipelines.data.split import PARTS
from bp_pipelines.data.tables.reading import Reading
from bp_pipelines.inference.columns import Levels, Values
from bp_pipelines.inference.dates import ORDERS
from bp_pipelines.inference.encoder import TableInputs
from bp_pipelines.inference.features import Category, Column
from bp_pipelines.inference.meaning import Meaning, loosely
from bp_pipelines.records.data_summary import DataFile, DataSummary

_LISTED = 12
_FEW_ROWS = 250
_SAMPLE, _MOST_COLUMNS = 10_000, 500  # that are searched for a leak
_KEPT_BY = {
    "identifier": "; data.categorical keeps it, or data.dates",
    "free text": "; data.categorical keeps it",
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
    first, facts = column.features[0], _how_it_is_read(column.meaning)
    if isinstance(first, Category):
        facts.insert(0, f"{len(first.levels)}{' + rare' if first.has_rest else ''}")
    elif first.flags_gaps:
        facts.append("gaps")
    return f"{column.name} ({', '.join(facts)})" if facts else column.name


def _dropped(name: str, meaning: Meaning, values: Values | None) -> str:
    """With one of its cells, and the key that keeps it."""
    if isinstance(values, Levels):
        reason = "no level recurs in" if len(np.unique(values.codes)) > 1 else "constant in"
        return f"{name} ({reason} the training rows, such as {values.names[values.codes[0]][:30]!r})"
    if values is not None:
        return f"{name} (constant in the training rows: {values[0]:g})"
    sample = f", such as {meaning.sample!r}" if meaning.sample else ""
    return f"{name} ({meaning.reason}{sample}{_KEPT_BY.get(meaning.reason, '')})"


def _alike_levels(column: Column) -> list[str]:
    """Two levels that differ only in case or a final full stop, if there are any."""
    seen: dict[str, str] = {}
    for level in (
        column.features[0].levels + column.features[0].rare if isinstance(column.features[0], Category) else ()
    ):
        if len(level) > 2 and (other := seen.setdefault(loosely(level).removesuffix("."), level)) != level:
            return [f"{column.name} has both {other!r} and {level!r}, which are kept apart"]
    return []


def _plain(values: Values) -> HostArray:
    """A level stands as a hash of its name, which is the same in any file."""
    if isinstance(values, Levels):
        return np.asarray(pd.util.hash_array(np.array(values.names, object))[values.codes])
    return values


def _predictable_from(column: pd.Series, y: HostArray) -> bool:
    """Whether a look-up table on this column alone, made from half the rows, is nearly always right on the rest."""
    if column.dtype.kind == "f" and column.nunique() > 50:
        column = np.ceil(column.rank(pct=True) * 50)
    keys, target = pd.Series(pd.factorize(column)[0]), pd.Series(y.ravel())
    if y.ndim == 2:
        guesses = keys[1::2].map(target[::2].groupby(keys[::2]).mean()).fillna(target.mean())
        return bool(((guesses - target[1::2]) ** 2).mean() < 0.005 * target.var())
    counts = pd.DataFrame({"key": keys[::2], "y": target[::2]}).value_counts().reset_index().drop_duplicates("key")
    wrong = (keys[1::2].map(counts.set_index("key")["y"]) != target[1::2]).mean()
    return bool(wrong < 0.04 * (1 - target.value_counts(normalize=True).max()))


def _linear_parts(x: pd.DataFrame, y: HostArray) -> list[str]:
    """The numeric columns of which the target is a linear function, if it is one."""
    numbers = x.select_dtypes("float").dropna(axis=1, how="all")
    numbers = numbers.loc[:, numbers.std() > 0]
    numbers = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    if not 0 < numbers.shape[1] <= min(500, len(y) // 5) or not y.std():
        return []
    target = (y.ravel() - y.mean()) / y.std()
    weights = np.linalg.lstsq(numbers.to_numpy(), target)[0]
    exact = np.mean((numbers.to_numpy() @ weights - target) ** 2) < 1e-4
    return list(numbers.columns[np.abs(weights) > 0.02]) if exact else []


def _leaks(sample: Part, names: list[str]) -> list[str]:
    if len(sample.y) < 50:
        return []
    frame = pd.DataFrame({name: _plain(sample.x.by_name[name]) for name in names[:_MOST_COLUMNS]}, copy=False)
    targets = [sample.y] if sample.y.ndim == 1 else [column[:, None] for column in sample.y.T[:_LISTED]]
    alone = [name for name in frame if any(_predictable_from(frame[name], y) for y in targets)]
    return alone or list(dict.fromkeys(name for y in targets if y.ndim == 2 for name in _linear_parts(frame, y)))


def _duplicates(data: Prepared, names: list[str]) -> int:
    """The test rows that equal a training row. Column by column, rows with no match so far are left behind."""
    (test, tested), (train, trained) = data.locate("test"), data.locate("train")
    first_targets = (y if y.ndim == 1 else y[:, 0] for y in (test.y[tested], train.y[trained]))
    test_hashes, train_hashes = map(pd.util.hash_array, first_targets)
    for number, name in enumerate(names, 1):
        test_hashes = pd.util.hash_array(test_hashes) + pd.util.hash_array(_plain(test.x.by_name[name][tested]))
        train_hashes = pd.util.hash_array(train_hashes) + pd.util.hash_array(_plain(train.x.by_name[name][trained]))
        if number in (2, 4, 16, len(names)):
            is_tested = pd.Index(train_hashes).isin(test_hashes)
            trained, train_hashes = trained[is_tested], train_hashes[is_tested]
            is_trained = pd.Index(test_hashes).isin(train_hashes)
            tested, test_hashes = tested[is_trained], test_hashes[is_trained]
        if not len(tested):
            break
    return len(tested)


def _warnings(data: Prepared, sample: Part, inputs: TableInputs) -> Iterator[str]:
    yield from [line for column in inputs.columns for line in _alike_levels(column)][:_LISTED]
    if data.folds is not None and (sizes := np.bincount(data.folds)).max() > 0.6 * sizes.sum() and len(sizes) > 2:
        yield f"one fold holds {sizes.max():,} of the {sizes.sum():,} training rows, since its groups are so large"
    if data.folds is not None and len(data.folds) < _FEW_ROWS:
        yield "each fold keeps the epoch that is best on its few rows, so the valid scores flatter the model"
    yield from dominating_rows(data.source) if data.config.scale_target != "log" else ()
    if leaks := _leaks(sample, inputs.names):
        yield (
            f"{'a' if len(data.source.targets) > 1 else 'the'} target can be read almost exactly off {_listed(leaks)}. "
            f"If that will not be known when you predict, add 'data.ignore=[{','.join(leaks[:_LISTED])}]'"
        )
    if count := _duplicates(data, inputs.names):
        rows = data.count("test")
        yield f"{count:,} of the {rows:,} test rows duplicate training rows, which flatters the test scores"


def _targets_dress(source: Source) -> str:
    meaning = source.reading.target.meaning if source.reading and source.reading.target else Meaning("number")
    facts = _how_it_is_read(meaning) + ["in hours"] * (meaning.kind != "number")
    return f" ({', '.join(facts)})" if facts else ""


def _sizes(data: Prepared) -> str:
    config = data.config
    column = config.split_by_time or config.split_by_group
    sizes = ", ".join(f"{data.count(part):,} {part}" for part in PARTS)
    if data.folds is not None:
        sizes = f"{data.count('train'):,} train rows in {config.folds} folds, {data.count('test'):,} test"
    return f"{data.name}: {sizes} rows{f' by {column}' if column else ''}"


def _what_is_learnt(data: Prepared) -> Iterator[tuple[str, str]]:
    source, config = data.source, data.config
    if source.labels:
        shares = np.bincount(data.targets("train"), minlength=len(source.labels)) / data.count("train")
        classes = [f"{label} ({share:.0%})" for label, share in zip(source.labels, shares, strict=True)]
        yield "target", f"{source.target}: classification into {_listed(classes)}"
    else:
        on_logarithms = ", on a log scale" * (config.scale_target == "log")
        yield "target", f"{source.target}: regression{_targets_dress(source)}{on_logarithms}"
    if (weights := data.weights("train")) is not None:
        yield "weight", f"{config.weight}: from {weights.min():,.6g} to {weights.max():,.6g}"


def _columns(inputs: TableInputs, reading: Reading, train: Part) -> Iterator[tuple[str, str]]:
    for kind in dict.fromkeys(column.meaning.kind for column in inputs.columns):
        yield kind, _listed([_described(each) for each in inputs.columns if each.meaning.kind == kind], 60)
    used = {*inputs.names, *reading.weight}
    dropped = [
        _dropped(name, meaning, train.x.by_name.get(name))
        for name, meaning in (reading.columns or {}).items()
        if name not in used and not (meaning.reason == "empty" and name.startswith("column_"))
    ]
    if dropped:
        yield "dropped", _listed(dropped, 60)


def _files(data: Prepared, name: str) -> list[DataFile]:
    """`name` is the main file's."""
    path, digest = next(iter(data.files.values()), (None, data.name))
    main = DataFile(name, path if data.config.path else None, digest, "train", len(data.source.main.y))
    given = {part: data.files[f"{part}_path"] for part in data.source.others if f"{part}_path" in data.files}
    return [main, *(DataFile(Path(file[0]).name, *file, part, data.count(part)) for part, file in given.items())]


def summarise(data: Prepared, name: str) -> DataSummary:
    source, inputs = data.source, data.encoder.inputs
    roles, warnings, kinds = list(_what_is_learnt(data)), [], {}
    if isinstance(inputs, TableInputs) and (reading := source.reading):
        train = data.sample("train", _SAMPLE)
        roles += _columns(inputs, reading, train)
        warnings = [note for part in (source.main, *source.others.values()) for note in part.notes]
        warnings += _warnings(data, train, inputs)
        meanings = (reading.columns or {}) | reading.weight | {each.name: each.meaning for each in reading.targets}
        kinds = {column: meaning.kind for column, meaning in meanings.items()}
    return DataSummary(_sizes(data), roles, warnings, _files(data, name), kinds)


def as_lines(summary: DataSummary, inputs: int) -> Iterator[str]:
    yield f"{summary.sizes}; {inputs:,} inputs"
    yield from (f"  {role:<9} {columns}" for role, columns in summary.roles)
    if summary.kinds:
        yield "  To change these: data.task, data.categorical, data.numeric, data.dates, data.ignore"
    yield from (f"note: {warning}" for warning in summary.warnings)


def describe(data: Prepared) -> Iterator[str]:
    return as_lines(summarise(data, data.name), data.encoder.inputs.width)
