"""Successive halving: at each rung, only the best settings go on."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from bp_pipelines.config.schema import Sweep
from bp_pipelines.search.ranking import Setting, Standing, by_validation_set


@dataclass(frozen=True)
class Rung:
    number: int
    share: float  # of each trial's own folds, or without folds of its epochs

    def of(self, count: int) -> int:
        return max(1, round(self.share * count))


def rungs(sweep: Sweep) -> list[Rung]:
    return [Rung(number, share) for number, share in enumerate(sweep.rungs)] if sweep.halving else []


def survivors(standings: Iterable[Standing], eta: int) -> list[Setting]:
    """The best one in `eta` of each validation set, rounded up, in the order of their trials."""
    kept = [
        standing.setting
        for group in by_validation_set(standings)
        for standing in group[: math.ceil(len(group) / eta)]
        if standing.scores
    ]
    return sorted(kept, key=lambda setting: setting.trials.start)
