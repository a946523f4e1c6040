"""Which columns of a table in time order show a trend that goes on beyond the range of its earlier rows.

Ramps and normal scores are flat there, and standardised numbers are not. Each way is tried with a short run on the
rolling folds, in the driver. The runs have the same bits everywhere, and so has the verdict.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bp import exact
from bp.problem import Dataset, Plan
from bp.tables import as_compact
from bp.training import Trainer, initial_state
from bp_pipelines.config.schema import Architecture, Data, RunConfig, Train
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.inference.meaning import Meaning

_UPDATES, _MOST_ROWS = 1500, 20_000
_SHARE_BEYOND = 0.05  # of the later rows, for a column to count as drifting


class Losses(NamedTuple):
    as_they_are: float
    within_range: float  # of the same networks, if no input goes beyond its training range


def _drifting(data: Prepared) -> Iterator[tuple[str, Meaning]]:
    earlier, later = data.split.earliest_rows(data.rolls), data.split.validated_rows()
    for name, meaning in data.source.reading.used.items() if data.source.reading else ():
        if not meaning.has_levels and not meaning.is_exposure and len(later):
            values = data.source.main.x.by_name[name]
            lowest, highest = np.fmin.reduce(values[earlier]), np.fmax.reduce(values[earlier])
            if lowest < highest and np.mean((values[later] < lowest) | (values[later] > highest)) > _SHARE_BEYOND:
                yield name, meaning


def choose(data: Prepared, losses_with: Callable[[tuple[str, ...]], Losses], share: float) -> tuple[str, ...]:
    """The columns that drift, with the dates or without, if following them takes the loss below this share.

    The gain must come from going beyond the range, and not from merely having no ramps.
    """
    drifting = dict(_drifting(data))
    numbers = tuple(name for name, meaning in drifting.items() if meaning.kind != "date")
    tried = {columns: losses_with(columns) for columns in dict.fromkeys([numbers, tuple(drifting)]) if columns}
    gaining = {
        columns: each.as_they_are for columns, each in tried.items() if each.as_they_are < share * each.within_range
    }
    best = min(gaining, key=gaining.__getitem__, default=())
    return best if best and gaining[best] < share * losses_with(()).as_they_are else ()


def short_run(data: Data, engine: str, loss: str) -> RunConfig:
    """It is the same for every trial on this data. The driver may have no GPU, and the cpu engine has its bits."""
    engine, model = "numpy" if engine == "numpy" else "cpu", Architecture(loss=loss)
    return RunConfig(data=data, engine=engine, model=model, train=Train(updates=_UPDATES))


def _thinned(data: Dataset) -> Dataset:
    train, valid = (rows[np.arange(0, len(rows), len(rows) // _MOST_ROWS + 1)] for rows in (data.train, data.valid))
    return Dataset(train, valid)


def _within_range(data: Dataset) -> Dataset:
    """With the validation rows' plain inputs clipped to the range of the training rows'."""
    train, valid = as_compact(data.train.x), as_compact(data.valid.x)
    cells, plain = valid.cells.copy(), slice(len(valid.expansion.plain))
    cells[:, plain] = cells[:, plain].clip(train.cells[:, plain].min(axis=0), train.cells[:, plain].max(axis=0))
    return replace(data, valid=replace(data.valid, x=replace(valid, cells=cells), halves=None))


def losses_on_later_rows(plan: Plan, data: Dataset, folds: int) -> Losses:
    """Each is a sum over the folds, at their best epochs."""
    as_they_are = within_range = 0.0
    for fold in range(folds):
        rows = _thinned(data.fold(fold))
        short = replace(plan, epochs=-(-_UPDATES // plan.updates_per_epoch(len(rows.train))), patience=None)
        trainer = Trainer(short, rows, initial_state(short))
        as_they_are += min((scores["valid_loss"] for scores in trainer.run()), default=math.inf)
        clipped = Trainer(short, _within_range(rows), replace(trainer.state(), crossed=None)).validation()
        within_range += exact.mean(clipped.losses, rows.valid.weights)
    return Losses(as_they_are, within_range)
