"""`bp predict`: a file in and a file out, a chunk at a time."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from bp_pipelines.config.schema import Data
from bp_pipelines.data.arrays import read_npz_array
from bp_pipelines.errors import InputError
from bp_pipelines.model import cells
from bp_pipelines.model.cells import Conventions
from bp_pipelines.model.encoder import ArrayInputs, select
from bp_pipelines.model.predictor import Predictor
from bp_pipelines.storage import replacing
from bp_pipelines.tables.reader import Table

Chunks = Iterator[pd.DataFrame]
_SHEET_ROWS = 1_048_576
_EXAMPLES = 3


def _input_chunks(
    predictor: Predictor, path: Path, config: Data, say: Callable[[str], None]
) -> Iterator[tuple[pd.DataFrame, Conventions]]:
    inputs = predictor.encoder.inputs
    if path.suffix.lower() == ".npz":
        if not isinstance(inputs, ArrayInputs):
            raise InputError(f"this model takes a table with the columns {', '.join(inputs.names[:8])}, not arrays")
        x = read_npz_array(path, "x")
        for start in range(0, len(x), 50_000):
            block = x[start : start + 50_000]
            yield pd.DataFrame(block.reshape(len(block), -1).astype(np.float64)), Conventions(path.name)
        return
    by_position = isinstance(inputs, ArrayInputs) or bool(inputs.habits.positions)
    table = Table(path, config, [] if by_position else inputs.names, None if by_position else True)
    empty = pd.DataFrame([], columns=table.names, dtype="str")
    for chunk in (
        each for chunks in (table.chunks(), [empty]) for each in chunks
    ):  # the last, so that a bare header is answered
        if by_position and not isinstance(inputs, ArrayInputs):
            chunk = predictor.named(
                chunk if table.has_header else chunk.set_axis(pd.RangeIndex(chunk.shape[1]), axis=1), path.name
            )
        yield chunk, table.conventions
    for note in table.skipped():
        say(f"note: {note}")
    if table.empty_rows:
        say(f"note: {table.empty_rows:,} wholly empty rows of {path.name} have no prediction")


def predictions(
    predictor: Predictor, path: Path, ids: Sequence[str], config: Data, say: Callable[[str], None]
) -> Chunks:
    inputs, labels = predictor.encoder.inputs, np.array(predictor.encoder.target.labels, object)
    unseen: dict[str, Counter[str]] = defaultdict(Counter)
    totals: Counter[str] = Counter()
    for chunk, conventions in _input_chunks(predictor, path, config, say):
        carried = select(chunk, ids, path.name).reset_index(drop=True)
        parsed = inputs.parse(
            chunk.drop(columns=ids, errors="ignore") if isinstance(inputs, ArrayInputs) else chunk, conventions
        )
        for name, levels in inputs.unseen(parsed).items():
            totals[name] += len(levels)
            if len(unseen[name]) < _EXAMPLES:
                unseen[name].update(levels.unique()[:_EXAMPLES])
        predicted = predictor.predict_parsed(parsed, labels)
        for name in carried.columns.intersection(predicted.columns):
            raise InputError(f"--id {name} has the name of an output column: rename it in {path.name}")
        yield pd.concat([carried, predicted], axis=1)
    for name, examples in unseen.items():
        shown = ", ".join(map(repr, list(examples)[:_EXAMPLES]))
        say(f"note: in {totals[name]:,} rows, {name} has a category that training did not see, such as {shown}")


def as_inert_text(text: pd.Series) -> pd.Series:
    """A spreadsheet would run text that starts like a formula. A leading apostrophe stops that; numbers need none."""
    text = text.astype("str")
    is_number = text.str.fullmatch(cells.NUMBER["."]) | text.str.fullmatch(cells.NUMBER[","])
    return text.mask(text.str.match(r"[=+\-@\t\r]") & ~is_number, "'" + text)


def write_delimited(chunks: Chunks, file: IO[bytes], delimiter: str = ",") -> None:
    for number, chunk in enumerate(chunks):
        inert = pd.DataFrame({name: c if c.dtype.kind in "biuf" else as_inert_text(c) for name, c in chunk.items()})
        header = list(as_inert_text(chunk.columns.to_series())) if number == 0 else False
        file.write(inert.to_csv(sep=delimiter, index=False, header=header).encode())


def _write_parquet(chunks: Chunks, file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    first = pa.Table.from_pandas(next(chunks), preserve_index=False)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for chunk in filter(len, chunks):
            writer.write_table(pa.Table.from_pandas(chunk, first.schema, preserve_index=False))


def _write_workbook(chunks: Chunks, file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book, rows = Workbook(write_only=True), 1
    sheet = book.create_sheet("predictions")

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        made = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        made.data_type = "s"  # never a formula
        return made

    for number, chunk in enumerate(chunks):
        if (rows := rows + len(chunk)) > _SHEET_ROWS:
            raise InputError(f"a sheet holds {_SHEET_ROWS:,} rows, and there are more: write .csv or .parquet")
        for row in [*([chunk.columns] if number == 0 else []), *chunk.itertuples(index=False)]:
            sheet.append(list(map(cell, row)))
    book.save(file)


WRITERS: dict[str, Callable[[Chunks, IO[bytes]], None]] = {
    ".csv": write_delimited,
    ".tsv": lambda chunks, file: write_delimited(chunks, file, "\t"),
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}


def check_output(output: Path, source: Path) -> None:
    if output.suffix.lower() not in WRITERS:
        raise InputError(f"-o {output} must end in {', '.join(WRITERS)}")
    if output.exists() and output.samefile(source):
        raise InputError(f"-o {output} would overwrite the input: choose another name")


def write(chunks: Chunks, output: Path | None) -> None:
    if output is None:
        write_delimited(chunks, sys.stdout.buffer)
        return
    try:
        with replacing(output) as file:
            WRITERS[output.suffix.lower()](chunks, file)
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from None
