"""Which columns of a table in time order show a trend that goes on beyond the range of its earlier rows.

Ramps and normal scores are flat there, and standardised numbers are not. Each way is tried with a short run on the
rolling folds, in the driver. The runs have the same bits everywhere, and so has the verdict.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from bp.problem import Dataset, Plan
from bp.training import Trainer, initial_state
from bp_pipelines.config.schema import Data, RunConfig, Train
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.inference.meaning import Meaning

_UPDATES, _MOST_ROWS = 1500, 20_000
_SHARE_BEYOND = 0.05  # of the later rows, for a column to count as drifting


def _drifting(data: Prepared) -> Iterator[tuple[str, Meaning]]:
    earlier, later = data.split.earliest_rows(data.rolls), data.split.validated_rows()
    for name, meaning in data.source.reading.used.items() if data.source.reading else ():
        if not meaning.has_levels and len(later):
            values = data.source.main.x.by_name[name]
            lowest, highest = np.fmin.reduce(values[earlier]), np.fmax.reduce(values[earlier])
            if lowest < highest and np.mean((values[later] < lowest) | (values[later] > highest)) > _SHARE_BEYOND:
                yield name, meaning


def choose(data: Prepared, loss_with: Callable[[tuple[str, ...]], float], share: float) -> tuple[str, ...]:
    """The columns that drift, with the dates or without, if following them takes the loss below this share."""
    drifting = dict(_drifting(data))
    numbers = tuple(name for name, meaning in drifting.items() if meaning.kind != "date")
    losses = {columns: loss_with(columns) for columns in dict.fromkeys([numbers, tuple(drifting)]) if columns}
    best = min(losses, key=losses.__getitem__, default=())
    return best if best and losses[best] < share * loss_with(()) else ()


def short_run(data: Data, engine: str) -> RunConfig:
    """It is the same for every trial on this data. The driver may have no GPU, and the cpu engine has its bits."""
    return RunConfig(data=data, engine="numpy" if engine == "numpy" else "cpu", train=Train(updates=_UPDATES))


def _thinned(data: Dataset) -> Dataset:
    train, valid = (rows[np.arange(0, len(rows), len(rows) // _MOST_ROWS + 1)] for rows in (data.train, data.valid))
    return Dataset(train, valid)


def loss_on_later_rows(plan: Plan, data: Dataset, folds: int) -> float:
    """The sum of each fold's at its best epoch."""
    total = 0.0
    for fold in range(folds):
        rows = _thinned(data.fold(fold))
        short = replace(plan, epochs=-(-_UPDATES // plan.updates_per_epoch(len(rows.train))), patience=None)
        trainer = Trainer(short, rows, initial_state(short))
        total += min((scores["valid_loss"] for scores in trainer.run()), default=math.inf)
    return total
