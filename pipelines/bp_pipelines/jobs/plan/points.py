"""The configs and the plans of a space's points. The latest are held, since each is needed several times."""

import json
from functools import lru_cache

from bp_pipelines.config.schema import RunConfig
from bp_pipelines.config.space import Point, Space
from bp_pipelines.jobs.plan.planner import Planner, Trial

_HELD = 2000


class Points:
    def __init__(self, space: Space, planner: Planner) -> None:
        self.planner = planner
        self._asked = lru_cache(_HELD)(lambda text: space.config(json.loads(text)))
        self._planned = lru_cache(_HELD)(lambda text: planner.trial(self._asked(text)))

    def asked(self, point: Point) -> RunConfig:
        return self._asked(json.dumps(point))

    def trial(self, point: Point) -> Trial:
        """One with starting weights is not held, since those are large."""
        model = (asked := self.asked(point)).model
        return self.planner.trial(asked) if model.init_weights or model.init_from else self._planned(json.dumps(point))
