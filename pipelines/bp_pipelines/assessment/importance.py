"""Which columns a model leans on: how much its score worsens when one of them is shuffled among the rows."""

import math
import statistics
from dataclasses import dataclass, replace

import numpy as np

from bp import blas, exact, randomness
from bp.arrays import HostArray
from bp_pipelines.assessment import scoring
from bp_pipelines.data.source import Part
from bp_pipelines.errors import InputError
from bp_pipelines.inference.blocks_of_rows import for_each_block
from bp_pipelines.inference.predictor import Predictor

_MOST_ROWS, _SHUFFLES = 2000, 5
_MOST_CELLS = 5_000_000  # shuffled in all, so a very wide table is judged on fewer rows
_FEWEST_ROWS = 200
_AS_IF_INPUTS = 100  # which take about as long as a shuffle's other work for a unit of the first layer
_NUMBERS_IN_A_BLOCK = 1 << 20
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
    """Only the layers after the first are worked out anew for each shuffle."""
    for_a_row = sum(each.network.with_inputs(_AS_IF_INPUTS).size for each in model.members)
    return rows > 1 and for_a_row * _rows_wanted(model, rows) * _SHUFFLES * len(model.inputs.names) <= _CHEAP


class _Shuffler:
    """Scores the rows with one column's part of the first layer's product taken from other rows."""

    def __init__(self, model: Predictor, rows: Part) -> None:
        self._model, self._count, self._product = model, len(rows.y), model.mean.product(rows.x)
        self._own = np.tile(np.arange(self._count), _SHUFFLES)
        orders = [randomness.permutation(0, f"explain/{turn}", self._count) for turn in range(_SHUFFLES)]
        self._others, self._truth = np.concatenate(orders), replace(rows, x=None).take(self._own)
        target = model.target
        self.is_rmse = len(target.scale) == 1 and target.log_shift is None and not model.objective.loss.is_for_numbers

    def _outcomes(self, part: HostArray | None) -> scoring.Outcomes:
        model = self._model

        def outputs(block: slice) -> list[HostArray]:
            own, others = self._own[block], self._others[block]
            return model.mean.outputs(self._product[own] + (0 if part is None else part[others] - part[own]))

        found = for_each_block(outputs, len(self._own), max(32, _NUMBERS_IN_A_BLOCK // self._product.shape[1]))
        if len(model.members) > 1 or model.inputs.exposure:
            return scoring.of_answers(model.objective, model.mean.of_outputs(found)[0], self._truth, model.decision)
        return scoring.of_z(model.objective, np.concatenate([z[0] for z, _ in found]), self._truth, model.decision)

    def scores(self, part: HostArray | None) -> list[float]:
        """Of each shuffle."""
        outcomes = self._outcomes(part)
        each_row = (outcomes.answers - outcomes.actual) ** 2 if self.is_rmse else outcomes.losses
        weights = None if outcomes.loss_weights is None else outcomes.loss_weights[: self._count]
        means = [exact.mean(each, weights) for each in each_row.reshape(-1, self._count)]
        return list(map(math.sqrt, means)) if self.is_rmse else means


def measure(model: Predictor, rows: Part) -> Importances:
    if len(rows.y) < 2:
        raise InputError("a column cannot be shuffled among fewer than two rows")
    count, names, columns = _rows_wanted(model, len(rows.y)), model.inputs.input_names, []
    rows = rows.take(np.sort(randomness.permutation(0, "explain", len(rows.y))[:count]))
    with blas.one_thread():
        unshuffled = (shuffler := _Shuffler(model, rows)).scores(None)
        if not math.isfinite(unshuffled[0]):
            raise InputError("the model's loss is undefined on these rows, since a target has no logarithm")
        for name, part in zip(names, model.mean.parts(rows.x, names), strict=True):
            rises = np.subtract(shuffler.scores(part), unshuffled).tolist()
            columns.append(Importance(name, statistics.fmean(rises), statistics.stdev(rises)))
    score = "rmse" if shuffler.is_rmse else "loss"
    return Importances(score, unshuffled[0], count, sorted(columns, key=lambda each: -each.importance))
