"""The column that `data.weight` names."""

import numpy as np

from bp.arrays import HostArray
from bp_pipelines.config.schema import Data
from bp_pipelines.data.tables import guessing
from bp_pipelines.data.tables.guess_numbers import FileMarks
from bp_pipelines.errors import InputError
from bp_pipelines.inference.cells import Cells
from bp_pipelines.inference.columns import read_floats
from bp_pipelines.inference.meaning import Meaning

_LARGEST = 1e100  # so that no sum of weighted scores overflows


def guess_meaning(cells: Cells, config: Data, marks: FileMarks) -> Meaning:
    try:
        meaning, _ = guessing.understand(cells, config, marks, Meaning("number"))
    except InputError as error:
        raise InputError(f"data.weight needs a column of numbers: {str(error).splitlines()[0]}") from None
    if meaning.kind != "number":
        raise InputError(f"data.weight needs a column of numbers, and {cells.name} is empty")
    return meaning


def read(cells: Cells, meaning: Meaning) -> HostArray:
    weights = read_floats(cells, meaning)
    problems = {
        "is a gap, and data.weight needs a number in every row": np.isnan(weights),
        "is negative, which a row's weight cannot be": weights < 0,
        f"is over {_LARGEST:g}, which a row's weight cannot be": weights > _LARGEST,
    }
    for problem, where in problems.items():
        if where.any():
            raise cells.error(where, problem)
    return weights
