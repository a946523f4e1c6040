"""Loading a table: finding its rows, and deciding what each column means, or loading what was decided before."""

import os
from collections.abc import Callable, Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data import targets
from bp_pipelines.data.source import Part, Source, check_size
from bp_pipelines.data.tables import dialect, guessing, not_data, row_weights
from bp_pipelines.data.tables.guess_numbers import FileMarks, file_marks
from bp_pipelines.data.tables.layout import Layout, find_layout
from bp_pipelines.data.tables.named import IGNORED, WEIGHT, given_meanings, named_column
from bp_pipelines.data.tables.plain_numbers import GrowingColumns, PlainNumbers, find_plain_numbers
from bp_pipelines.data.tables.reader import Table, explained
from bp_pipelines.data.tables.reading import FileReading, Reading
from bp_pipelines.data.targets import TargetReader
from bp_pipelines.errors import InputError
from bp_pipelines.inference import columns
from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.columns import Columns, find_columns
from bp_pipelines.inference.meaning import MISSING, Meaning, loosely

_HEAD_CELLS = 100_000
_ROWS_FOR_THREADS = 20_000  # on shorter columns, threads mostly wait for each other


@dataclass
class _File:
    """A file's rows, as columns of cells. A column is taken out when it is read, which frees its text."""

    table: Table
    cells: dict[str, Cells]
    marks: FileMarks
    notes: list[str]
    rows_read: int  # before any were left out

    def keep_rows(self, wanted: HostArray) -> None:
        if not wanted.all():
            rows = next(iter(self.cells.values())).rows[wanted]
            mask = pa.array(wanted)
            for name, each in self.cells.items():
                self.cells[name] = replace(each, values=each.values.filter(mask), rows=rows)

    def leave_out(self, rows: Sequence[int], what: str) -> None:
        if rows:
            self.keep_rows(~np.isin(next(iter(self.cells.values())).rows, rows))
            listed = ", ".join(map(str, rows[:8])) + ", ..." * (len(rows) > 8)
            self.notes.append(f"left out {_rows(len(rows))} of {self.table.path.name} with {what}: row {listed}")


def _rows(count: int) -> str:
    return f"{count:,} {'row' if count == 1 else 'rows'}"


def _whole(table: Table, config: Data, numbers: PlainNumbers | None) -> tuple[dict[int, pa.Array], HostArray] | None:
    """Each column by its place, and the rows' numbers. None if one of `numbers` turns out to be something else."""
    plain, name = list(numbers.types) if numbers else [], table.path.name
    others = [place for place in range(len(table.names)) if not numbers or place not in numbers.types]
    # A number and its delimiter seldom take under six bytes.
    converted = GrowingColumns(len(plain), min(table.path.stat().st_size, 1 << 33) // (6 * len(table.names)))
    tables, rows, count, size = [], [], 0, 0
    for chunk in table.chunks(numbers):
        count += len(chunk.rows)
        check_size(
            max(count, table.layout.known_rows),
            len(table.names),
            4,
            config,
            f"in {name}, at least",
        )
        if numbers:
            if (values := numbers.values(chunk.table)) is None:
                return None
            converted.add(values)
        tables.append(chunk.table.select(others))
        rows.append(chunk.rows)
        if (size := size + tables[-1].get_total_buffer_size()) > 4e9 * config.max_gigabytes:
            raise InputError(f"{name} holds over {4 * config.max_gigabytes:g} GB of text: raise data.max_gigabytes")
    if not count:
        raise InputError(f"{name} has no rows below its header")
    found = zip([*plain, *others], [*converted.columns(), *pa.concat_tables(tables).columns], strict=True)
    return dict(found), np.concatenate(rows)


def _open(path: Path, config: Data, layout: Layout, wanted: Sequence[str], may_convert: Container[str] = ()) -> _File:
    table = Table(path, layout)
    places, head = (
        find_columns(wanted, table.names, path.name),
        table.head(max(32, min(1000, _HEAD_CELLS // len(table.names)))),
    )
    marks, numbers = file_marks(head.table.columns if head else [], config, layout.delimiter), None
    if head and layout.delimiter:
        convertible = [place for name, place in places.items() if name in may_convert]
        numbers = find_plain_numbers(head.table, convertible, marks.usual or ".", MISSING.union(config.missing or ()))
    whole = (numbers and _whole(table, config, numbers)) or _whole(table, config, None)
    assert whole
    by_place, rows = whole
    cells = {name: Cells(by_place[place], name, path.name, rows) for name, place in places.items()}
    return _File(table, cells, marks, table.notes(), len(rows))


def _leave_out_other_rows(file: _File, target: str, known: FileReading | None) -> FileReading:
    def numbers(places: HostArray) -> list[int]:
        return [int(row) for row in file.cells[target].rows[places]]

    headers = known.headers if known else numbers(not_data.headers(list(file.cells.values()), file.cells[target]))
    file.leave_out(headers, "another header")
    has_rows = len(file.cells[target]) > 1
    totals = (
        known.totals if known else numbers(not_data.totals(list(file.cells.values()), file.marks)) if has_rows else []
    )
    file.leave_out(totals, "totals")
    return FileReading(file.table.layout, headers, totals)


def _keep_labelled_rows(file: _File, target: TargetReader, config: Data, meaning: Meaning | None = None) -> HostArray:
    """Returns their targets."""
    present, y = target.read(targets.renamed(file.cells[target.name], config), meaning)
    if not present.all():
        file.notes.append(f"left out {_rows(int((~present).sum()))} of {file.table.path.name} with no {target.name}")
    file.keep_rows(present)
    return y


def _each_column(file: _File, understand: Callable[[Cells], guessing.Understood]) -> dict[str, guessing.Understood]:
    def take(name: str) -> guessing.Understood:
        return understand(file.cells.pop(name))

    names = list(file.cells)
    if not names or len(file.cells[names[0]]) < _ROWS_FOR_THREADS:
        return {name: take(name) for name in names}
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        return dict(zip(names, threads.map(take, names), strict=True))


def _split_keys(file: _File, config: Data, given: dict[str, Meaning]) -> HostArray | None:
    key = "split_by_time" if config.split_by_time else "split_by_group"
    if not getattr(config, key):
        return None
    cells = file.cells[named_column(getattr(config, key), list(file.cells), f"data.{key}", file.table.path.name)]
    is_dated = cells.name in given and given[cells.name].kind == "date"
    wanted = Meaning("category") if config.split_by_group else given[cells.name] if is_dated else None
    meaning, values = guessing.understand(cells, config, file.marks, wanted)
    if config.split_by_time and meaning.kind not in ("date", "number"):
        raise InputError(f"data.split_by_time needs a column of dates or numbers, and {cells.name} is neither")
    cells.refuse_distinct(cells.distinct.among(meaning.missing), f"is a gap, and data.{key} needs a value in every row")
    return np.asarray(pd.factorize(values.codes)[0] if isinstance(values, columns.Levels) else values)


def _drop_counters(
    found: dict[str, guessing.Understood], file: _File, given: dict[str, Meaning], by_name: bool
) -> None:
    layout = file.table.layout
    written = dict(zip(layout.column_names, layout.names if layout.has_header else layout.column_names, strict=True))
    counters = {
        name: Meaning("dropped", reason="row counter", sample=f"{values[0]:.0f}")
        for name, (meaning, values) in found.items()
        if meaning.kind == "number" and name not in given and isinstance(values, np.ndarray)
        if guessing.counts_rows(written[name].strip(), values, meaning, file.rows_read, by_name)
    }
    if len(counters) < sum(values is not None for _, values in found.values()):  # else they must be meant as inputs
        found |= {name: (meaning, None) for name, meaning in counters.items()}


def _guess_columns(
    file: _File, config: Data, given: dict[str, Meaning], like_format_1: bool
) -> dict[str, guessing.Understood]:
    def understand(cells: Cells) -> guessing.Understood:
        meaning, values = guessing.understand(cells, config, file.marks, given.get(cells.name))
        if like_format_1 and meaning.kind == "category":
            meaning = Meaning("category", meaning.also_missing, levels="loose")
            values = columns.read_levels(cells, meaning)
        return meaning, values

    found = _each_column(file, understand)
    if config.scale != "none":
        _drop_counters(found, file, given, by_name=not like_format_1)
    return found


def _leave_out_weightless_rows(file: _File, weight: dict[str, Meaning]) -> None:
    """They count as no rows at all, so they must not shape the classes, the scales or the split either."""
    for name, meaning in weight.items():
        is_weightless = columns.read_floats(file.cells[name], meaning) == 0
        if is_weightless.all():
            raise InputError(f"data.weight: {name} is 0 in every row of {file.table.path.name}")
        file.leave_out(file.cells[name].rows[is_weightless].tolist(), "a weight of 0")


def _weights(file: _File, weight: dict[str, Meaning]) -> HostArray | None:
    return next((row_weights.read(file.cells[name], meaning) for name, meaning in weight.items()), None)


def _as_part(found: dict[str, guessing.Understood], y: HostArray, notes: list[str], weights: HostArray | None) -> Part:
    by_name = {name: values for name, (_, values) in found.items() if values is not None}
    return Part(Columns(by_name, len(y)), y, notes, weights)


def _read_as(meanings: dict[str, Meaning]) -> Callable[[Cells], guessing.Understood]:
    def understand(cells: Cells) -> guessing.Understood:
        meaning = meanings.get(cells.name) or guessing.dropped(cells, "as when the run was first made")
        return meaning, None if meaning.kind == "dropped" else columns.read(cells, meaning)

    return understand


def _load_main(path: Path, config: Data, known: Reading, like_format_1: bool) -> tuple[Reading, Part, HostArray | None]:
    wanted = [config.target] if config.target else []
    with explained(path):
        layout = known.main.layout if known.main else find_layout(path, config, wanted, None if wanted else True)
    names = layout.column_names
    name = named_column(config.target, names, "--target", path.name)
    given = given_meanings(config, names, name, path.name)
    may_be_numbers = {each for each, meaning in (known.columns or {}).items() if meaning.kind == "number"} or set(names)
    file = _open(path, config, layout, names, may_be_numbers - {name, *given})
    main = _leave_out_other_rows(file, name, known.main)
    for cells in file.cells.values():
        if given.get(cells.name) != IGNORED:
            file.table.check_formulas(cells)
    weighing = [file.cells[each] for each, meaning in given.items() if meaning == WEIGHT]
    weight = known.weight or {cells.name: row_weights.guess_meaning(cells, config, file.marks) for cells in weighing}
    _leave_out_weightless_rows(file, weight)
    told = config.model_copy(update={"task": known.task, "missing": config.missing or ()}) if known.task else config
    target = known.target or targets.fit_target(targets.renamed(file.cells[name], config), told, file.marks)
    y = _keep_labelled_rows(file, target, config)
    split_keys = _split_keys(file, config, given)
    weights = _weights(file, weight)
    del file.cells[name]
    if known.columns is None:
        found = _guess_columns(file, config, given, like_format_1)
        if config.missing is None:
            numbers = [(np.asarray(values), each) for each, values in found.values() if each.kind == "number"]
            guessing.check_for_stand_ins(numbers, None if target.labels else (y.ravel(), target.meaning), path.name)
    else:
        find_columns([name for name, each in known.columns.items() if each.kind != "dropped"], names, path.name)
        found = _each_column(file, _read_as(known.columns))
    meanings = {name: meaning for name, (meaning, _) in found.items()}
    reading = replace(known, main=main, target=target, columns=meanings, weight=weight)
    return reading, _as_part(found, y, file.notes, weights), split_keys


def _load_other(path: Path, config: Data, reading: Reading, known: FileReading | None) -> tuple[FileReading, Part]:
    """A validation or test file is read like a file to predict, by the main file's meanings."""
    assert reading.main and reading.target and reading.columns is not None
    target, usual = reading.target, reading.main.layout
    meanings = {name: each for name, each in reading.columns.items() if each.kind != "dropped"}
    meanings |= {target.name: target.meaning} | reading.weight
    with explained(path):
        layout = (
            known.layout
            if known
            else find_layout(
                path,
                config,
                [name for name in meanings if name not in reading.weight],
                usual.has_header,
                usual.legacy_encoding,
            )
        )
    if not usual.has_header and len(layout.names) != len(usual.names):
        raise InputError(f"{path.name} has {len(layout.names)} columns, and the training file has {len(usual.names)}")
    for name in (name for name in reading.weight if loosely(name) not in map(loosely, layout.column_names)):
        raise InputError(f"{path.name} has no column {name}, and data.weight weighs its rows' scores too")
    file = _open(path, config, layout, list(meanings))
    for cells in file.cells.values():
        file.table.check_formulas(cells)
    found = _leave_out_other_rows(file, target.name, known)
    adapted, notes = (
        (meanings | known.columns, []) if known else dialect.adapt(meanings, lambda: [file.cells], config, path.name)
    )
    found = replace(found, columns={name: each for name, each in adapted.items() if each != meanings[name]})
    weight = {name: adapted[name] for name in reading.weight}
    _leave_out_weightless_rows(file, weight)
    y = _keep_labelled_rows(file, target, config, adapted[target.name])
    weights = _weights(file, weight)
    for name in (target.name, *reading.weight):
        del file.cells[name]
    return found, _as_part(_each_column(file, _read_as(adapted)), y, file.notes + notes, weights)


def load(config: Data, files: dict[str, Path], known: Reading, like_format_1: bool = False) -> Source:
    """`known` is how the job read these files before. Nothing that it holds is guessed again."""
    reading, main, split_keys = _load_main(files["path"], config, known, like_format_1)
    others = {}
    for part in ("valid", "test"):
        if path := files.get(f"{part}_path"):
            found, others[part] = _load_other(path, config, reading, known.others.get(part))
            reading = replace(reading, others=reading.others | {part: found})
    pa.default_memory_pool().release_unused()  # the text is the largest thing that is ever held
    assert reading.target
    return Source(main, others, reading.target.name, reading.target.labels, split_keys, reading)
