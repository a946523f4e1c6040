"""`bp predict`: the predictions for a file's rows, a chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bp_pipelines.config.schema import Data
from bp_pipelines.data.arrays import read_npz_array
from bp_pipelines.data.tables import dialect
from bp_pipelines.data.tables.layout import find_layout
from bp_pipelines.data.tables.reader import Chunk, TableFile, explained, with_accented_text
from bp_pipelines.errors import InputError
from bp_pipelines.inference.cells import Cells, is_text
from bp_pipelines.inference.columns import find_columns
from bp_pipelines.inference.encoder import ArrayInputs
from bp_pipelines.inference.meaning import Meaning
from bp_pipelines.inference.predictor import Predictor

_ARRAY_ROWS = 50_000


def _of_arrays(predictor: Predictor, path: Path, ids: Sequence[str], **more: Any) -> Iterator[pd.DataFrame]:
    if ids:
        raise InputError(f"{path.name} holds arrays, which have no column {ids[0]} for --id")
    if not isinstance(predictor.inputs, ArrayInputs):
        raise InputError(
            f"this model takes a table with the columns {', '.join(predictor.inputs.names[:8])}, not arrays"
        )
    x = read_npz_array(path, "x")
    x = x.reshape(len(x), -1)
    predictor.places(None, x.shape[1], path.name)
    for start in range(0, len(x), _ARRAY_ROWS):
        labels = np.array(predictor.target.labels, object)
        yield predictor.predict_parsed(x[start : start + _ARRAY_ROWS], labels, **more)


def _carried(cells: Cells) -> pd.Series:
    """An --id column, as it was written."""
    if not is_text(cells.values):
        return cells.values.to_pandas(types_mapper=pd.ArrowDtype if cells.values.null_count else None)
    return cells.distinct.text.take(pa.array(cells.distinct.codes)).to_pandas()


class _TableToPredict:
    def __init__(self, predictor: Predictor, path: Path, ids: Sequence[str], config: Data) -> None:
        inputs = predictor.inputs
        if isinstance(inputs, ArrayInputs):
            self.meanings, by_name, encoding = dict.fromkeys(inputs.names, Meaning("number")), False, None
        else:
            self.meanings = {column.name: column.meaning for column in inputs.columns}
            by_name, encoding = not inputs.positions, inputs.encoding
        with explained(path):
            layout = find_layout(path, config, inputs.names if by_name else [], by_name or None, encoding)
        self.table = TableFile(path, layout)
        names, self.ids = self.table.names, find_columns(ids, self.table.names, path.name)
        # A model of arrays takes its columns by position, so the ids must not count among them.
        offered = [at for at in range(len(names)) if not isinstance(inputs, ArrayInputs) or at not in self.ids.values()]
        places = predictor.places([names[at] for at in offered] if layout.has_header else None, len(offered), path.name)
        self._places = {name: offered[at] for name, at in places.items()}

    def inputs(self, chunk: Chunk) -> dict[str, Cells]:
        cells = {name: self.table.cells(chunk, at, name) for name, at in self._places.items()}
        for each in cells.values():
            self.table.check_formulas(each)
        return cells

    def chunks(self) -> Iterator[Chunk]:
        """At least one, so that a bare header is answered with a header."""
        chunk = None
        for chunk in self.table.chunks():
            yield chunk
        if chunk is None:
            empty = [pa.array([], pa.string())] * len(self.table.names)
            yield Chunk(pa.table(empty, self.table.names), np.empty(0, np.int64))


def predictions(
    predictor: Predictor,
    path: Path,
    ids: Sequence[str],
    config: Data,
    say: Callable[[str], None],
    interval: float | None = None,
    reasons: int | None = None,
) -> Iterator[pd.DataFrame]:
    if path.suffix.lower() == ".npz":
        yield from _of_arrays(predictor, path, ids, interval=interval, reasons=reasons)
        return
    file, notices = _TableToPredict(predictor, path, ids, config), predictor.new_notices()
    meanings, notes = dialect.adapt(file.meanings, lambda: map(file.inputs, file.chunks()), config, path.name)
    for chunk in file.chunks():
        notices.look_at(rows := predictor.inputs.read(file.inputs(chunk), meanings))
        predicted = predictor.predict_parsed(rows, np.array(predictor.target.labels, object), None, interval, reasons)
        if clashing := file.ids.keys() & set(predicted.columns):
            raise InputError(f"--id {min(clashing)} has the name of an output column: rename it in {path.name}")
        carried = {name: _carried(file.table.cells(chunk, at)) for name, at in file.ids.items()}
        yield pd.concat([pd.DataFrame(carried), predicted], axis=1) if carried else predicted
    if file.table.empty_rows:
        notes.append(f"{file.table.empty_rows:,} wholly empty rows of {path.name} have no prediction")
    of_the_file = [with_accented_text(note, file.table.accented) for note in file.table.notes()]
    for note in (*of_the_file, *notes, *notices.lines()):
        say(f"note: {note}")
