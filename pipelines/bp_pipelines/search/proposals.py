"""Where a search looks next.

This arithmetic may differ on another machine. So proposals are rounded, and a job stores them and replays them.
"""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from operator import gt, lt
from typing import Any

from bp import randomness
from bp_pipelines.config.schema import Sweep
from bp_pipelines.config.space import Axis, Point, Space
from bp_pipelines.search.ranking import Setting, Standing, best_first

# TPE sees only the best and the latest settings, so that a late proposal costs no more than an early one.
_BEST_KEPT, _LATEST_KEPT = 100, 200
_MOST_REPEATS = 50  # proposals in a row that were all tried before, after which a small space counts as used up
# A local search takes its parents in these turns, by rank. Each value is moved or borrowed with these chances.
_TURNS = (0, 1, 0, 2, 0, 1, 3)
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


def tpe(axes: Sequence[Axis], seed: int, wave: int, history: Sequence[tuple[int, Point]]) -> Iterator[Point]:
    """`history` is (trial number, point), best first. TPE uses only that order, so pruned trials count too."""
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
    latest = sorted(number for number, _ in history)[-_LATEST_KEPT:][0]
    for rank, (number, point) in enumerate(history):
        if point and (rank < _BEST_KEPT or number >= latest):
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
        parent, draws = (
            parents[_TURNS[child % len(_TURNS)] % len(parents)],
            randomness.uniform(seed, f"local/{wave}/{child}", 2 * len(axes)),
        )
        point = {}
        for axis, (choice, draw) in zip(axes, draws.reshape(-1, 2).tolist(), strict=True):
            value = parents[int(draw * len(parents))][axis.key] if choice > 1 - _BORROWED else parent[axis.key]
            point[axis.key] = _moved(axis, value, draw) if choice < _MOVED else value
        yield point


def next_wave(
    space: Space,
    sweep: Sweep,
    standings: Sequence[Standing],
    values_of: Callable[[Setting], Point],
    key_of: Callable[[Point], bytes],
    tried: set[bytes],
) -> list[Point]:
    """From how the earlier settings did, in their order. Points with one key are the same setting.

    A wave that was left short, as by a search's first budget, is filled with the points that it would have had.
    """
    is_blind = sweep.method == "random"
    wave, begun = (0, len(standings)) if is_blind else divmod(len(standings), sweep.wave)
    room = math.inf if is_blind and not sweep.minutes else sweep.wave - (0 if is_blind else begun)
    wanted, known = min(room, int(sweep.trials) - len(standings)), best_first(standings[: len(standings) - begun])
    streams = [sobol(space.axes, sweep.seed, wave)]  # which fills the wave if the others only repeat themselves
    if known and sweep.method == "tpe":
        streams.insert(
            0, tpe(space.axes, sweep.seed, wave, [(each.setting.trials.start, each.setting.point) for each in known])
        )
    elif known:
        parents = [values_of(each.setting) | each.setting.point for each in known[: max(_TURNS) + 1]]
        streams.insert(0, local(space.axes, sweep.seed, wave, parents))
    proposed, points = set(tried), list[Point]()
    for stream in [iter(space.first_points), *streams]:
        repeats = 0
        while len(points) < wanted and repeats < _MOST_REPEATS + begun and (point := next(stream, None)) is not None:
            repeats = repeats + 1 if (key := key_of(point)) in proposed else 0
            if not repeats:
                proposed.add(key)
                points.append(point)
    return points
