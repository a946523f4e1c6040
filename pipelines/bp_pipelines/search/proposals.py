"""Where a search looks next.

This arithmetic may differ on another machine. So proposals are rounded, and a job stores them and replays them.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from bp import randomness
from bp_pipelines.config.space import Axis, Point, Space
from bp_pipelines.search.ranking import Standing, best_first

# TPE sees only the best and the latest settings, so that a late proposal costs no more than an early one.
_BEST_KEPT, _LATEST_KEPT = 100, 200
_MOST_REPEATS = 50  # proposals in a row that were all tried before, after which a small space counts as used up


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


def propose(
    space: Space,
    seed: int,
    wave: int,
    standings: Iterable[Standing],
    key_of: Callable[[Point], bytes],
    tried: set[bytes],
) -> Iterator[Point]:
    """A wave's new points, from how the earlier settings did. Points with one key are the same setting."""
    streams = [sobol(space.axes, seed, wave)]  # which fills the wave if TPE only repeats itself
    if wave:
        history = [(each.setting.trials.start, each.setting.point) for each in best_first(standings)]
        streams.insert(0, tpe(space.axes, seed, wave, history))
    elif space.is_default:
        streams.insert(0, iter([{}]))
    proposed = set(tried)
    for stream in streams:
        repeats = 0
        while repeats < _MOST_REPEATS and (point := next(stream, None)) is not None:
            if (key := key_of(point)) in proposed:
                repeats += 1
            else:
                repeats = 0
                proposed.add(key)
                yield point
