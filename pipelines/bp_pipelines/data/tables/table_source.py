"""Loading a table, and settling each column's role."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data.source import Part, Source, check_size
from bp_pipelines.data.tables.reader import Table
from bp_pipelines.data.tables.roles import Role, check_for_stand_ins, guess
from bp_pipelines.data.targets import TargetReader
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.inference import cells
from bp_pipelines.inference.cells import Conventions, loosely
from bp_pipelines.inference.encoder import Habits, find_column, parse, select
from bp_pipelines.storage import Json

_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "合计", "总计"}


def _whole(table: Table, config: Data, notes: list[str]) -> pd.DataFrame:
    for name in table.repeated_names():
        raise InputError(f"{table.path.name} has two columns named {name}: rename one")
    notes += table.skipped()
    chunks, rows = [], 0
    for chunk in table.chunks():
        chunks.append(chunk)
        rows += len(chunk)
        check_size(max(rows, table.known_rows), len(table.names), 4, config, f"in {table.path.name}, at least")
    if not rows:
        raise InputError(f"{table.path.name} has no rows below its header")
    frame = pd.concat(chunks)
    name, first = next(((name, cell) for name, cell in frame.iloc[-1].items() if cell != ""), ("", ""))
    if loosely(first).rstrip(":") in _TOTALS and (frame[name] == first).sum() == 1:
        notes.append(f"left out row {frame.index[-1]} of {table.path.name}, which holds totals")
        return frame.iloc[:-1]
    return frame


def _column(name: str | None, names: Sequence[str], key: str, source: str) -> str:
    """By name, or by position from 1."""
    if name is not None:
        if found := find_column(name, names):
            return str(found)
        if name.isdecimal() and 1 <= int(name) <= len(names):
            return names[int(name) - 1]
    hint = suggest(name or "", names)
    if key == "--target" and not hint.endswith("?"):
        hint += f". If the file has no header, give a position, such as --target {len(names)}"
    raise InputError(f"{source} has no column {name} for {key}: {hint}" if name else f"{key} is needed: {hint}")


def _given_roles(config: Data, names: list[str], target: str, source: str) -> dict[str, Role]:
    listed = {
        "categorical": (config.categorical, Role("category")),
        "numeric": (config.numeric, Role("number")),
        "split_by_group": (
            [config.split_by_group] if config.split_by_group else [],
            Role("dropped", "groups the split"),
        ),
        "ignore": (config.ignore, Role("dropped", "in data.ignore")),
    }
    roles = {}
    for key, (columns, role) in listed.items():
        for name in (_column(each, names, f"data.{key}", source) for each in columns):
            if name == target:
                raise InputError(f"data.{key} names the target, {target}: data.task says what kind it is")
            roles[name] = role
    return roles


def _split_keys(frame: pd.DataFrame, config: Data, conventions: Conventions) -> HostArray | None:
    key = "split_by_time" if config.split_by_time else "split_by_group"
    if not getattr(config, key):
        return None
    column = frame[_column(getattr(config, key), list(frame.columns), f"data.{key}", conventions.source)]
    if (gaps := cells.is_missing(column, conventions)).any():
        raise conventions.error(column, gaps, f"is a gap, and data.{key} needs a value in every row")
    if key == "split_by_group":
        return np.asarray(pd.factorize(cells.levels(column))[0])
    kind = guess(column, conventions).kind
    if kind not in ("date", "number"):
        raise InputError(f"data.split_by_time needs a column of dates or numbers, and {column.name} is neither")
    return np.asarray(parse(column, kind, "", conventions))


def _with_target(
    frame: pd.DataFrame, target: str, reader: TargetReader, conventions: Conventions, notes: list[str]
) -> Part:
    present, y = reader.read(frame[target], conventions)
    if not present.all():
        notes.append(f"left out {(~present).sum():,} rows of {conventions.source} that have no {target}")
    return Part(frame if present.all() else frame[present], y)


def _parse_all(frame: pd.DataFrame, roles: dict[str, Role], conventions: Conventions) -> pd.DataFrame:
    used = {name: role for name, role in roles.items() if role.kind != "dropped"}
    parsed = {name: parse(frame[name], role.kind, role.detail, conventions) for name, role in used.items()}
    return pd.DataFrame(parsed, frame.index, copy=False).reset_index(drop=True)


def _stored_roles(stored: Json, names: list[str]) -> dict[str, Role]:
    unused = {"kind": "dropped", "detail": "as when the job was started"}
    return {name: Role(**stored["roles"].get(name, unused)) for name in names}


def load(config: Data, files: dict[str, Path], stored: Json | None = None) -> Source:
    """`stored` is how the job read these files before. Nothing that it holds is guessed again."""
    notes: list[str] = []
    table = Table(files["path"], config, [config.target] if config.target else [], None if config.target else True)
    conventions, names = table.conventions, table.names
    if stored:
        conventions.decimal = stored["habits"]["decimal"]
        conventions.day_first = dict(stored["habits"]["day_first"])
    target = _column(config.target, names, "--target", table.path.name)
    inputs = [name for name in names if name != target]
    given = _given_roles(config, names, target, table.path.name)
    frame = _whole(table, config, notes)
    if stored and stored["target"]:
        reader = TargetReader(config, **stored["target"])
    else:
        reader = TargetReader.fit(frame[target], conventions, config)
    main = _with_target(frame, target, reader, conventions, notes)
    if stored:
        roles = _stored_roles(stored, inputs)
    else:
        roles = {name: given.get(name) or guess(main.x[name], conventions) for name in inputs}
    split_keys = _split_keys(main.x, config, conventions)
    main = Part(_parse_all(main.x, roles, conventions), main.y, notes)
    del frame
    if config.missing is None and not stored:
        numbers = {name: main.x[name].to_numpy() for name, role in roles.items() if role.kind == "number"}
        check_for_stand_ins(numbers, None if reader.labels else main.y.ravel(), table.path.name)
    pa.default_memory_pool().release_unused()  # the text is the largest thing that is ever held

    positions = [] if table.has_header else names
    habits = Habits(
        list(conventions.missing), conventions.delimiter, conventions.decimal, conventions.day_first, positions
    )

    def read_other(path: Path, used: tuple[str, ...]) -> Part:
        its_notes: list[str] = []
        other = Table(path, config, [*used, target], table.has_header)
        if positions and other.names != positions:
            raise InputError(f"{path.name} has {len(other.names)} columns, and {table.path.name} has {len(names)}")
        frame = select(_whole(other, config, its_notes), [*used, target], path.name)
        habits.inform(other.conventions)
        labelled = _with_target(frame, target, reader, other.conventions, its_notes)
        return Part(
            _parse_all(labelled.x, {name: roles[name] for name in used}, other.conventions), labelled.y, its_notes
        )

    paths = {part: files[f"{part}_path"] for part in ("valid", "test") if f"{part}_path" in files}
    others: Json = {part: lru_cache(1)(partial(read_other, path)) for part, path in paths.items()}
    reading = {
        "roles": {name: asdict(role) for name, role in roles.items()},
        "habits": asdict(habits),
        "target": {name: value for name, value in vars(reader).items() if name != "config"},
    }
    return Source(main, others, target, reader.labels, split_keys, roles, frozenset(given), habits, reading)
