"""Loading a table, settling each column's role, and splitting its rows."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from bp_pipelines.config.schema import Data
from bp_pipelines.data import split
from bp_pipelines.data.source import Part, Source, Splitter, check_size, split_rows
from bp_pipelines.data.targets import TargetReader
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.model import cells
from bp_pipelines.model.cells import Conventions, loosely
from bp_pipelines.model.encoder import Habits, find_column, parse, select
from bp_pipelines.tables.reader import Table
from bp_pipelines.tables.roles import Role, check_for_stand_ins, counts_rows, guess, useless_category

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


def _splitter(frame: pd.DataFrame, config: Data, conventions: Conventions) -> Splitter | None:
    key = "split_by_time" if config.split_by_time else "split_by_group"
    if not getattr(config, key):
        return None
    column = frame[_column(getattr(config, key), list(frame.columns), f"data.{key}", conventions.source)]
    if (gaps := cells.is_missing(column, conventions)).any():
        raise conventions.error(column, gaps, f"is a gap, and data.{key} needs a value in every row")
    if key == "split_by_group":
        return partial(split.by_group, pd.factorize(cells.levels(column))[0], seed=config.seed)
    kind = guess(column, conventions).kind
    if kind not in ("date", "number"):
        raise InputError(f"data.split_by_time needs a column of dates or numbers, and {column.name} is neither")
    return partial(split.by_time, parse(column, kind, "", conventions).to_numpy())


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


def _drop_identifiers(
    parsed: pd.DataFrame, training: pd.DataFrame, roles: dict[str, Role], given: set[str], config: Data
) -> None:
    for name in (name for name in parsed.columns if name not in given):
        if roles[name].kind == "category" and (reason := useless_category(training[name])):
            roles[name] = Role("dropped", reason)
    counters = [
        name
        for name in parsed.columns
        if roles[name].kind == "number" and name not in given and counts_rows(name, parsed[name])
    ]
    # A counter that is the only input must be meant as one.
    if config.scale != "none" and len(counters) < sum(role.kind != "dropped" for role in roles.values()):
        roles |= dict.fromkeys(counters, Role("dropped", "identifier"))


def load(config: Data, files: dict[str, Path]) -> Source:
    notes: list[str] = []
    table = Table(files["path"], config, [config.target] if config.target else [], None if config.target else True)
    conventions, names = table.conventions, table.names
    target = _column(config.target, names, "--target", table.path.name)
    given = _given_roles(config, names, target, table.path.name)
    frame = _whole(table, config, notes)
    reader = TargetReader.fit(frame[target], conventions, config)
    whole = _with_target(frame, target, reader, conventions, notes)
    roles = {name: given.get(name) or guess(whole.x[name], conventions) for name in names if name != target}
    own_files = {part: files[f"{part}_path"] for part in ("valid", "test") if f"{part}_path" in files}
    rows = split_rows(whole.y, set(own_files), config, _splitter(whole.x, config, conventions))
    whole = Part(_parse_all(whole.x, roles, conventions), whole.y)
    del frame
    if config.missing is None:
        numbers = {name: whole.x[name].to_numpy() for name, role in roles.items() if role.kind == "number"}
        check_for_stand_ins(numbers, None if reader.labels else whole.y.ravel(), table.path.name)
    pa.default_memory_pool().release_unused()  # the text is the largest thing that is ever held
    parts = {name: whole.take(each) for name, each in rows.items()}
    _drop_identifiers(whole.x, parts["train"].x, roles, set(given), config)

    positions = [] if table.has_header else names
    habits = Habits(
        list(conventions.missing), conventions.delimiter, conventions.decimal, conventions.day_first, positions
    )
    used = [name for name, role in roles.items() if role.kind != "dropped"]
    for part, path in own_files.items():
        other = Table(path, config, [*used, target], table.has_header)
        if positions and other.names != positions:
            raise InputError(f"{path.name} has {len(other.names)} columns, and {table.path.name} has {len(names)}")
        frame = select(_whole(other, config, notes), [*used, target], path.name)
        habits.inform(other.conventions)
        labelled = _with_target(frame, target, reader, other.conventions, notes)
        parts[part] = Part(_parse_all(labelled.x, roles, other.conventions), labelled.y)
    return Source(parts, target, reader.labels, rows.get("valid", np.empty(0)), roles, habits, notes)
