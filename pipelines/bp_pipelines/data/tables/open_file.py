"""A whole file as columns of cells, from which rows can be left out."""

from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data.source import check_size
from bp_pipelines.data.tables import long_cells, not_data
from bp_pipelines.data.tables.frames import Origin
from bp_pipelines.data.tables.guess_numbers import FileMarks, file_marks
from bp_pipelines.data.tables.layout import Layout
from bp_pipelines.data.tables.plain_numbers import GrowingColumns, PlainNumbers, find_plain_numbers
from bp_pipelines.data.tables.reader import TableFile
from bp_pipelines.data.tables.reading import FileReading
from bp_pipelines.errors import InputError, first_few
from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.columns import find_columns
from bp_pipelines.inference.meaning import MISSING

_HEAD_CELLS = 100_000


@dataclass
class OpenFile:
    """A file's rows, as columns of cells. A column is taken out when it is read, which frees its text."""

    table: TableFile
    cells: dict[str, Cells]
    marks: FileMarks
    notes: list[str]
    rows_read: int  # before any were left out
    identifiers: list[str]  # columns that were found to be so while they were read. Their cells are cut short

    def keep_rows(self, wanted: HostArray) -> None:
        if not wanted.all():
            rows = next(iter(self.cells.values())).rows[wanted]
            mask = pa.array(wanted)
            for name, each in self.cells.items():
                self.cells[name] = replace(each, values=each.values.filter(mask), rows=rows)

    def leave_out(self, rows: Sequence[int], what: str) -> None:
        if rows:
            self.keep_rows(~np.isin(next(iter(self.cells.values())).rows, rows))
            listed = first_few(list(map(str, rows[:9])), 8)
            self.notes.append(f"left out {counted_rows(len(rows))} of {self.table.path.name} with {what}: row {listed}")


def counted_rows(count: int) -> str:
    return f"{count:,} {'row' if count == 1 else 'rows'}"


def _whole(
    table: TableFile, config: Data, places: Collection[int], short: Container[int], numbers: PlainNumbers | None
) -> tuple[dict[int, pa.Array], HostArray] | None:
    """The columns at these places, and the rows' numbers. None if one of `numbers` turns out to be something else."""
    plain, name = list(numbers.types) if numbers else [], table.path.name
    others = [place for place in places if not numbers or place not in numbers.types]
    # A number and its delimiter seldom take under six bytes.
    converted = GrowingColumns(len(plain), min(table.stored_size(), 1 << 33) // (6 * len(table.names)))
    tables, rows, count, size = [], [], 0, 0
    for chunk in table.chunks(numbers):
        count += len(chunk.rows)
        check_size(max(count, table.layout.known_rows), len(table.names), 4, config, f"in {name}, at least")
        if numbers:
            if (values := numbers.values(chunk.table)) is None:
                return None
            converted.add(values)
        kept = [long_cells.cut_short(chunk.table[at]) if at in short else chunk.table[at] for at in others]
        tables.append(pa.table(kept, list(map(str, others))))
        rows.append(chunk.rows)
        if (size := size + tables[-1].get_total_buffer_size()) > 4e9 * config.max_gigabytes:
            raise InputError(f"{name} holds over {4 * config.max_gigabytes:g} GB of text: raise data.max_gigabytes")
    if not count:
        raise InputError(f"{name} has no rows below its header")
    found = zip([*plain, *others], [*converted.columns(), *pa.concat_tables(tables).columns], strict=True)
    return dict(found), np.concatenate(rows)


def open_file(
    path: Origin,
    config: Data,
    layout: Layout,
    wanted: Sequence[str],
    may_convert: Container[str] = (),
    twins: Collection[str] = (),
    unused: Container[str] = (),
    may_drop: Container[str] = (),
) -> OpenFile:
    """`twins` are columns that must not be taken for the wanted ones, however alike their names are.

    Long cells are cut short in the `unused` columns, and in those of `may_drop` that are identifiers.
    """
    table = TableFile(path, layout)
    places = find_columns(wanted, table.names, path.name, twins)
    head = table.head(max(32, min(1000, _HEAD_CELLS // len(table.names))))
    marks, numbers = file_marks(head.table.columns if head else [], config, layout.delimiter), None
    if head and layout.delimiter:
        convertible = [place for name, place in places.items() if name in may_convert]
        numbers = find_plain_numbers(head.table, convertible, marks.usual or ".", MISSING.union(config.missing or ()))

    def read(identifiers: list[int]) -> tuple[dict[int, pa.Array], HostArray]:
        how = table, config, places.values(), {*identifiers, *(at for name, at in places.items() if name in unused)}
        whole = (numbers and _whole(*how, numbers)) or _whole(*how, None)
        assert whole
        return whole

    droppable = [place for name, place in places.items() if name in may_drop]
    likely = long_cells.likely_identifiers(head.table, droppable) if head else []
    by_place, rows = read(likely)
    if (identifiers := [place for place in likely if long_cells.is_all_but_distinct(by_place[place])]) != likely:
        by_place, rows = read(identifiers)
    cells = {name: Cells(by_place[place], name, path.name, rows) for name, place in places.items()}
    return OpenFile(table, cells, marks, table.notes(), len(rows), [table.names[at] for at in identifiers])


def leave_out_other_rows(file: OpenFile, target: str, known: FileReading | None) -> FileReading:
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
