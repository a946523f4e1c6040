"""A data frame as a table. It is either held in memory, or kept as a file so that its run can be reproduced."""

import hashlib
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa

from bp_pipelines.errors import InputError
from bp_pipelines.inference.cells import is_text
from bp_pipelines.inference.frames import as_pandas, is_categorical, values_of
from bp_pipelines.storage import file_sha256, replacing

_CATEGORICAL = {b"bp.categorical": b"true"}


@dataclass(frozen=True)
class Held:
    """It stands where a file's path would."""

    table: pa.Table
    name: str = "the data frame"

    def __str__(self) -> str:
        return self.name


Origin = Path | Held


def as_table(data: object) -> pa.Table:
    """Its index is left out. A column that the frame declares to be categorical is marked so in the schema."""
    if (frame := as_pandas(data)) is None:
        raise InputError(f"data is a path, or a data frame of pandas, Polars or Arrow, and not {type(data).__name__}")
    names = list(map(str, frame.columns))
    if not names or not len(frame):
        raise InputError("the data frame is empty")
    if (twice := pd.Index(names).duplicated()).any():
        raise InputError(f"the data frame has two columns named {names[twice.argmax()]}")
    columns = [values_of(column) for _, column in frame.items()]
    marks = [_CATEGORICAL if is_categorical(column) else None for _, column in frame.items()]
    fields = [pa.field(name, each.type, metadata=mark) for name, each, mark in zip(names, columns, marks, strict=True)]
    return pa.table(columns, schema=pa.schema(fields))


def declared_categories(schema: pa.Schema) -> list[str]:
    """The columns that a frame, or whatever wrote a Parquet file, declared to be categorical."""
    described = (schema.pandas_metadata or {}).get("columns", [])
    by_pandas = {each.get("field_name") for each in described if each.get("pandas_type") == "categorical"}
    return [
        each.name
        for each in schema
        if each.metadata == _CATEGORICAL or pa.types.is_dictionary(each.type) or each.name in by_pandas
    ]


def _digest(table: pa.Table) -> str:
    """Of its content alone. A Parquet file's bytes also depend on the library that wrote it."""
    digest = hashlib.sha256(repr([(each.name, str(each.type)) for each in table.schema]).encode())
    for column in table.columns:
        values = column.to_pandas() if is_text(column) or not column.null_count else column.to_pandas().astype(str)
        digest.update(pd.util.hash_pandas_object(values, index=False).to_numpy().tobytes())
    return digest.hexdigest()[:16]


def keep(frame: object, folder: Path) -> Path:
    """In a file that is named for its cells and its categorical columns, so the same frame is written once."""
    import pyarrow.parquet

    table = as_table(frame)
    categories = declared_categories(table.schema)
    ending = f"-{zlib.crc32(repr(categories).encode()):08x}" if categories else ""
    path = folder.absolute() / f"frame-{_digest(table)}{ending}.parquet"
    if not path.exists():
        with replacing(path) as file:
            pyarrow.parquet.write_table(table, file)
    return path


def is_the_file(origin: Origin, path: str, sha256: str | None) -> bool:
    """Whether this is the file that had that path and hash, or the frame that was kept there."""
    if isinstance(origin, Held):
        return cells_digest(path) is not None and cells_digest(path) == _digest(origin.table)
    return file_sha256(origin) == sha256


def cells_digest(path: str) -> str | None:
    """Of a kept frame, from its file's name. None for any other file."""
    found = re.fullmatch(r"frame-([0-9a-f]{16})(-[0-9a-f]{8})?\.parquet", Path(path).name)
    return found[1] if found else None
