"""Putting settings in order, and naming the winner."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bp.objectives import cost
from bp_pipelines.config.space import Point
from bp_pipelines.records.results import Place, Ranking


@dataclass(frozen=True, slots=True)
class Setting:
    """A point of the space, and the trials that repeat it on successive seeds."""

    point: Point
    trials: range
    metric: str
    validation_set: str  # settings are compared only with those that were validated on the same rows


@dataclass(frozen=True, slots=True)
class Standing:
    setting: Setting
    scores: Sequence[float]  # one for each repeat, or none at all if any of them diverged or failed
    pruned_at: int | None = None  # the rung


def order(standing: Standing) -> tuple[bool, float, float, int]:
    """Those with scores come first, then those that went further, then the better score, then the earlier trial."""
    setting, scores = standing.setting, standing.scores
    rungs_passed = math.inf if standing.pruned_at is None else standing.pruned_at
    mean_cost = cost(setting.metric, statistics.fmean(scores)) if scores else math.inf
    return not scores, -rungs_passed, mean_cost, setting.trials.start


def best_first(standings: Iterable[Standing]) -> list[Standing]:
    return sorted(standings, key=order)


def by_validation_set(standings: Iterable[Standing]) -> list[list[Standing]]:
    """The groups are in the order of their first trials, and each is best first."""
    groups = defaultdict(list)
    for standing in sorted(standings, key=lambda each: each.setting.trials.start):
        groups[standing.setting.validation_set].append(standing)
    return [best_first(group) for group in groups.values()]


def _place(standing: Standing) -> Place:
    scores, rung = standing.scores, standing.pruned_at
    spread = statistics.stdev(scores) if len(scores) > 1 else None
    return Place(standing.setting.trials.start, statistics.fmean(scores), spread, rung is not None, rung)


def rank(standings: Iterable[Standing]) -> list[Ranking]:
    return [
        Ranking(group[0].setting.metric, [_place(each) for each in group if each.scores], len(group[0].setting.trials))
        for group in by_validation_set(standings)
    ]


def leaders(rankings: Sequence[Ranking]) -> list[int]:
    """The first trial of each ranking, if it was trained to its end."""
    return [ranking.places[0].trial for ranking in rankings if ranking.places and not ranking.places[0].pruned]


def winner(rankings: Sequence[Ranking]) -> int | None:
    """Scores on different validation rows cannot be compared, so with several rankings there is no winner."""
    return next(iter(leaders(rankings)), None) if len(rankings) == 1 else None
