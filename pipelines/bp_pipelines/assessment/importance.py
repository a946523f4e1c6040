"""Which columns a model leans on: how much its score worsens when one of them is shuffled among the rows."""

import math
import statistics
from dataclasses import dataclass, replace

import numpy as np

from bp import exact, randomness
from bp.arrays import HostArray
from bp_pipelines.assessment import scoring
from bp_pipelines.data.source import Part
from bp_pipelines.errors import InputError
from bp_pipelines.inference.columns import Columns
from bp_pipelines.inference.predictor import Predictor

_MOST_ROWS, _SHUFFLES = 2000, 5
_MOST_CELLS = 5_000_000  # shuffled in all, so a very wide table is judged on fewer rows
_FEWEST_ROWS = 200
_WORDS_IN_A_BAG = 10
_CHEAP = 8e9  # multiplications, which is about a second's work


@dataclass(frozen=True)
class Importance:
    name: str
    importance: float  # the mean over the shuffles
    spread: float  # their standard deviation


@dataclass(frozen=True)
class Importances:
    score: str  # rmse or loss
    unshuffled: float
    rows: int
    columns: list[Importance]  # most important first


def _rows_wanted(model: Predictor, available: int) -> int:
    return min(available, _MOST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // (_SHUFFLES * len(model.inputs.names))))


def is_cheap(model: Predictor, rows: int) -> bool:
    """Looking a cell up takes about as long as ten multiplications."""
    cells = [
        each.cells + _WORDS_IN_A_BAG * len(each.bags) for each in (m.encoder.inputs.expansion for m in model.members)
    ]
    for_a_row = sum(each.network.with_inputs(10 * count).size for each, count in zip(model.members, cells, strict=True))
    return rows > 1 and for_a_row * _rows_wanted(model, rows) * _SHUFFLES * len(model.inputs.names) <= _CHEAP


def _with_shuffled(rows: Part, place: int, name: str, own: HostArray, others: HostArray) -> Part:
    """The rows numbered `own`, with one column's values taken from the rows numbered `others`."""
    taken = rows.take(own)
    if isinstance(rows.x, Columns):
        return replace(taken, x=Columns(taken.x.by_name | {name: rows.x.by_name[name][others]}, len(own)))
    taken.x[:, place] = rows.x[others, place]
    return taken


def measure(model: Predictor, rows: Part) -> Importances:
    if len(rows.y) < 2:
        raise InputError("a column cannot be shuffled among fewer than two rows")
    count, target = _rows_wanted(model, len(rows.y)), model.target
    rows = rows.take(np.sort(randomness.permutation(0, "explain", len(rows.y))[:count]))
    is_rmse = len(target.scale) == 1 and target.log_shift is None and not model.objective.loss.is_for_numbers

    def scores(outcomes: scoring.Outcomes) -> list[float]:
        """Of each copy of the rows."""
        each_row = (outcomes.answers - outcomes.actual) ** 2 if is_rmse else outcomes.losses
        weights = None if outcomes.loss_weights is None else outcomes.loss_weights[:count]
        means = [exact.mean(each, weights) for each in each_row.reshape(-1, count)]
        return list(map(math.sqrt, means)) if is_rmse else means

    (unshuffled,), columns = scores(scoring.of_model(model, rows)), []
    if not math.isfinite(unshuffled):
        raise InputError("the model's loss is undefined on these rows, since a target has no logarithm")
    own = np.tile(np.arange(count), _SHUFFLES)
    others = np.concatenate([randomness.permutation(0, f"explain/{turn}", count) for turn in range(_SHUFFLES)])
    for place, name in enumerate(model.inputs.input_names):
        shuffled = scores(scoring.of_model(model, _with_shuffled(rows, place, name, own, others)))
        rises = [each - unshuffled for each in shuffled]
        columns.append(Importance(name, statistics.fmean(rises), statistics.stdev(rises)))
    return Importances("rmse" if is_rmse else "loss", unshuffled, count, sorted(columns, key=lambda c: -c.importance))
