"""How much wider or narrower than usual each row's interval is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bp import exact
from bp.arrays import HostArray
from bp_pipelines.inference.members import Mean, Member


@dataclass(frozen=True)
class Noise:
    """It is a power of the prediction, times the exponential of what some small networks add up to."""

    power: float = 0.0
    floor: float = 1.0  # a lower prediction counts as this
    limits: tuple[float, float] = (0.0, 0.0)  # of the networks' sum, which are those that training saw
    members: Sequence[Member] = ()

    @cached_property
    def mean(self) -> Mean:
        return Mean(self.members)

    def by_prediction(self, predicted: HostArray) -> HostArray:
        """As a logarithm."""
        return np.asarray(self.power * exact.log(np, np.maximum(predicted / self.floor, 1.0)))

    def factors(self, parsed: Any, predicted: HostArray) -> HostArray:
        learnt = self.mean(parsed)[0].clip(*self.limits) if self.members else 0.0
        return np.asarray(exact.exp(np, self.by_prediction(predicted) + learnt))
