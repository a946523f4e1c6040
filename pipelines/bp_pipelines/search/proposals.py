"""Each method's stream of points to try.

This arithmetic may differ on another machine. So proposals are rounded, and a job stores them and replays them.
"""

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from operator import gt, lt
from typing import Any

from bp import randomness
from bp_pipelines.config.space import Axis, Point

# A local search takes its parents in these turns, by rank. Each value is moved or borrowed with these chances.
_TURNS = (0, 1, 0, 2, 0, 1, 3)
PARENTS = max(_TURNS) + 1
_MOVED, _BORROWED = 0.4, 0.15
_STRIDE = 0.3  # the longest move, as a share of an interval


def _seed(seed: int, wave: int) -> int:
    return int(randomness.bits(seed, f"wave/{wave}", 1)[0]) >> 32


def _rounded(axis: Axis, value: float) -> float:
    assert axis.interval
    low, high = axis.interval
    return min(max(round(value) if axis.is_whole else float(f"{value:.4g}"), low), high)


def _at(axis: Axis, share: float) -> Any:
    if not axis.interval:
        return axis.values[int(share * len(axis.values))]
    low, high = axis.interval[0] - axis.is_whole / 2, axis.interval[1] + axis.is_whole / 2
    return _rounded(axis, low * math.exp(share * math.log(high / low)) if axis.log else low + share * (high - low))


def sobol(axes: Sequence[Axis], seed: int, wave: int) -> Iterator[Point]:
    from scipy.stats import qmc

    sequence = qmc.Sobol(len(axes), scramble=True, seed=_seed(seed, wave))
    while True:
        for shares in sequence.random(64):
            yield {axis.key: _at(axis, float(share)) for axis, share in zip(axes, shares, strict=True)}


def tpe(axes: Sequence[Axis], seed: int, wave: int, history: Sequence[Point]) -> Iterator[Point]:
    """`history` is best first. TPE uses only that order, so pruned trials count too."""
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    def distribution(axis: Axis) -> Any:
        if axis.interval:
            kind: Any = IntDistribution if axis.is_whole else FloatDistribution
            return kind(*axis.interval, log=axis.log)
        if all(type(value) in (int, float) for value in axis.values):  # near numbers should do alike
            return IntDistribution(0, len(axis.values) - 1)
        return CategoricalDistribution(range(len(axis.values)))

    space, verbosity = {axis.key: distribution(axis) for axis in axes}, optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # Optuna calls both options experimental
        sampler = optuna.samplers.TPESampler(
            seed=_seed(seed, wave), n_startup_trials=1, multivariate=True, constant_liar=True
        )
    study = optuna.create_study(sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    for rank, point in enumerate(history):
        if point:
            params = {a.key: point[a.key] if a.interval else a.values.index(point[a.key]) for a in axes}
            study.add_trial(optuna.trial.create_trial(params=params, distributions=space, value=rank))
    while True:
        asked = study.ask(space).params
        yield {a.key: _rounded(a, asked[a.key]) if a.interval else a.values[asked[a.key]] for a in axes}


def _moved(axis: Axis, value: Any, draw: float) -> Any:
    """To a value nearby. `draw` is uniform from 0 to 1."""
    if axis.interval:
        (low, high), scaled = axis.interval, math.log if axis.log else float
        share = (scaled(min(max(value, low), high)) - scaled(low)) / (scaled(high) - scaled(low))
        return _at(axis, min(max(share + _STRIDE * (2 * draw - 1), 0), 1))
    if all(type(each) in (int, float) for each in (value, *axis.values)):
        below, above = ([each for each in sorted(axis.values) if is_on_side(each, value)] for is_on_side in (lt, gt))
        others = below[-1:] + above[:1]
    else:
        others = [each for each in axis.values if each != value]
    return others[int(draw * len(others))] if others else axis.values[0]


def local(axes: Sequence[Axis], seed: int, wave: int, parents: Sequence[Point]) -> Iterator[Point]:
    """Each point is one of the best so far, with some of its values moved or taken from another of them."""
    for child in itertools.count():
        parent = parents[_TURNS[child % len(_TURNS)] % len(parents)]
        draws = randomness.uniform(seed, f"local/{wave}/{child}", 2 * len(axes))
        point = {}
        for axis, (choice, draw) in zip(axes, draws.reshape(-1, 2).tolist(), strict=True):
            value = parents[int(draw * len(parents))][axis.key] if choice > 1 - _BORROWED else parent[axis.key]
            point[axis.key] = _moved(axis, value, draw) if choice < _MOVED else value
        yield point
