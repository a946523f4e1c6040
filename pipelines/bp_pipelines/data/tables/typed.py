"""Tables whose files name their own columns and types: Parquet, and JSON Lines."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bp_pipelines.data.opening import LONGEST_LINE, check_expansion, check_line, opened, seekable
from bp_pipelines.data.tables.delimited import Block, Record
from bp_pipelines.errors import InputError
from bp_pipelines.inference.cells import NUMBER_MARK, as_text, is_text
from bp_pipelines.inference.frames import plain


@contextmanager
def parquet(path: Path) -> Iterator[tuple[list[Any], pa.Schema]]:
    """Its files and their common schema. In a folder, names such as `tier=gold` are columns too."""
    import pyarrow.dataset as ds

    def parquet_format(text_columns: list[str]) -> Any:  # old writers' timestamps overflow as nanoseconds
        return ds.ParquetFileFormat(coerce_int96_timestamp_unit="us", dictionary_columns=text_columns)

    if not path.is_dir():
        with opened(path) as (file, _, _):
            schema = parquet_format([]).make_fragment(source := seekable(file)).physical_schema
            yield [parquet_format([each.name for each in schema if is_text(each)]).make_fragment(source)], schema
        return
    found = ds.dataset(path, format=parquet_format([]), partitioning="hive")
    if not found.files:
        raise InputError(f"{path} is a folder with neither Parquet files nor IDX files in it")
    own = pa.unify_schemas([each.physical_schema for each in found.get_fragments()], promote_options="permissive")
    keys = pa.schema([(name, pa.string()) for name in found.schema.names if name not in own.names])  # so 007 stays 007
    dataset = ds.dataset(path, format=parquet_format([]), partitioning=ds.HivePartitioning(keys))
    yield list(dataset.get_fragments()), pa.unify_schemas([own, keys])


def _plain(column: pa.Array, path: Path) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        if is_text(column.dictionary):  # one long text in many rows takes little room until it is repeated here
            size = pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
            check_expansion(size, column.nbytes, path.name)
        return column.dictionary_decode()
    return plain(column)


def parquet_blocks(path: Path, names: list[str], rows: int) -> Iterator[Block]:
    with parquet(path) as (files, schema):
        first = 1
        for file in files:
            as_stored = schema if path.is_dir() else None
            for batch in file.to_batches(as_stored, names, batch_size=rows, use_threads=False):
                batch.validate(full=True)
                yield first, pa.table([_plain(column, path) for column in batch.columns], names)
                first += batch.num_rows


def json_objects(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Numbers stay as they were written, so that a long one loses no digit."""
    decoder = json.JSONDecoder(parse_int=NUMBER_MARK.__add__, parse_float=NUMBER_MARK.__add__)
    with opened(path) as (binary, _, _), io.TextIOWrapper(binary, "utf-8-sig") as file:
        for row, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
            check_line(len(line), path.name)
            try:
                value = decoder.decode(line) if line.strip() else {}
            except (ValueError, RecursionError):
                value = None
            if not isinstance(value, dict):
                raise InputError(f"{path.name}, row {row}: the line is not one JSON object")
            yield row, value


def _json_cell(value: Any) -> str:
    return str(value).replace(repr(NUMBER_MARK)[1:-1], "") if isinstance(value, dict | list) else as_text(value)


def json_records(path: Path, names: list[str]) -> Iterator[Record]:
    for row, value in json_objects(path):
        yield row, [_json_cell(value.get(name)) for name in names]
