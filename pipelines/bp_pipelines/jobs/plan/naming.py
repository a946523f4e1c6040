"""What a job's data and its trials are called, and the command that trains one trial alone."""

import re
import shlex
from pathlib import Path

from bp_pipelines.config.overrides import render
from bp_pipelines.config.schema import Data
from bp_pipelines.config.space import Point
from bp_pipelines.data.prepared import DataFacts
from bp_pipelines.data.tables.frames import cells_digest
from bp_pipelines.records.spec import Spec

_ANY_TABLES_NAME = re.compile(r"(train(ing)?|data(set)?|table|rows|input)([_-]?(data|set))?(\..*)?", re.I)


def data_name(data: Data, working_folder: str) -> str:
    """A file goes with its folder, unless it is in the working folder and has a name of its own."""
    if data.name != "file":
        return data.name
    path = Path(str(data.path))
    if digest := cells_digest(str(path)):
        return f"data frame {digest[:6]}"
    is_clear = path.parent == Path(working_folder) and not _ANY_TABLES_NAME.fullmatch(path.name)
    return path.name if is_clear else f"{path.parent.name}/{path.name}"


def task_name(data: DataFacts, working_folder: str) -> str:
    name = data_name(data.config, working_folder)
    return f"{name} → {data.target.name}" if data.is_table else name


def command(spec: Spec, point: Point) -> str | None:
    """None for the reproduction of a single run, which does not know what was typed."""
    prefixes = {axis.key: axis.prefix for axis in spec.space.axes if axis.is_group}
    overrides = [f"{prefixes.get(key, '')}{key}={render(value)}" for key, value in point.items()]
    return shlex.join([*spec.command, *overrides]) if spec.command else None
