"""`bp predict`: the predictions for a file's rows, a chunk at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bp_pipelines.config.schema import Data
from bp_pipelines.data.arrays import read_npz_array
from bp_pipelines.data.tables.reader import Table
from bp_pipelines.errors import InputError
from bp_pipelines.inference.cells import Conventions
from bp_pipelines.inference.encoder import ArrayInputs, select
from bp_pipelines.inference.predictor import Predictor

_EXAMPLES = 3


def _input_chunks(
    predictor: Predictor, path: Path, config: Data, say: Callable[[str], None]
) -> Iterator[tuple[pd.DataFrame, Conventions]]:
    inputs = predictor.inputs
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
) -> Iterator[pd.DataFrame]:
    inputs, labels = predictor.inputs, np.array(predictor.target.labels, object)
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
