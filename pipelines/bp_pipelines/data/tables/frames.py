"""A data frame as a table. It is either held in memory, or kept as a file so that its run can be reproduced."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa

from bp_pipelines.errors import InputError
from bp_pipelines.inference.cells import from_pandas, is_text
from bp_pipelines.storage import replacing


@dataclass(frozen=True)
class Held:
    """It stands where a file's path would."""

    table: pa.Table
    name: str = "the data frame"

    def __str__(self) -> str:
        return self.name


Origin = Path | Held


def as_table(frame: pd.DataFrame) -> pa.Table:
    """Its index is left out."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"data is a path or a pandas data frame, and not {type(frame).__name__}")
    names = list(map(str, frame.columns))
    if not names or not len(frame):
        raise InputError("the data frame is empty")
    if (twice := pd.Index(names).duplicated()).any():
        raise InputError(f"the data frame has two columns named {names[twice.argmax()]}")
    return pa.table([from_pandas(column) for _, column in frame.items()], names)


def _digest(table: pa.Table) -> str:
    """Of its content alone. A Parquet file's bytes also depend on the library that wrote it."""
    digest = hashlib.sha256(repr([(each.name, str(each.type)) for each in table.schema]).encode())
    for column in table.columns:
        values = column.to_pandas() if is_text(column) or not column.null_count else column.to_pandas().astype(str)
        digest.update(pd.util.hash_pandas_object(values, index=False).to_numpy().tobytes())
    return digest.hexdigest()[:16]


def keep(frame: pd.DataFrame, folder: Path) -> Path:
    """In a file that is named for its content, so the same frame is written once."""
    import pyarrow.parquet

    table = as_table(frame)
    path = folder.absolute() / f"frame-{_digest(table)}.parquet"
    if not path.exists():
        with replacing(path) as file:
            pyarrow.parquet.write_table(table, file)
    return path


def is_kept_frame(path: str) -> bool:
    return bool(re.fullmatch(r"frame-[0-9a-f]{16}\.parquet", Path(path).name))
