"""Writing a table to a file a chunk at a time, so that users' text stays text."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

import pandas as pd

from bp_pipelines.errors import InputError, writing
from bp_pipelines.inference.numerals import NUMBER
from bp_pipelines.storage import file_sha256, replacing, write_atomically

Chunks = Iterator[pd.DataFrame]
_SHEET_ROWS = 1_048_576


def as_inert_text(text: pd.Series) -> pd.Series:
    """A spreadsheet would run text that starts like a formula. A leading apostrophe stops that; numbers need none."""
    text = text.astype("str")
    is_number = text.str.fullmatch(NUMBER["."]) | text.str.fullmatch(NUMBER[","])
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


def check_output(output: Path, endings: Collection[str], sources: Iterable[Path]) -> None:
    if output.suffix.lower() not in endings:
        raise InputError(f"-o {output} must end in {', '.join(endings)}")
    if output.exists() and any(each.exists() and output.samefile(each) for each in sources):
        raise InputError(f"-o {output} would overwrite the input: choose another name")


def check_not_training_data(output: Path, inputs: Mapping[str, str]) -> None:
    """`inputs` has the SHA-256 of a run's data files, by their paths. A file may have been moved or changed since."""
    place = output.resolve()
    is_at_their_place = any(place.is_relative_to(Path(path).resolve()) and Path(path).exists() for path in inputs)
    if is_at_their_place or (output.is_file() and file_sha256(output) in inputs.values()):
        raise InputError(f"-o {output} would overwrite the data that the model was trained on: choose another name")


def write(chunks: Chunks, output: Path | None) -> None:
    if output is None:
        write_delimited(chunks, sys.stdout.buffer)
        return
    with writing(output), replacing(output) as file:
        WRITERS[output.suffix.lower()](chunks, file)


def write_files(files: dict[str, bytes], folder: Path) -> None:
    with writing(f"to the folder {folder}"):
        for name, content in files.items():
            write_atomically(folder / name, content)
