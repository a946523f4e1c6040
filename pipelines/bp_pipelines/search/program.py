"""Which trials a job runs."""

import hashlib
from dataclasses import replace

from bp_pipelines.cluster.demand import Demand
from bp_pipelines.jobs.job import Spec
from bp_pipelines.jobs.planning import Planner
from bp_pipelines.jobs.runner import Runner
from bp_pipelines.search.space import Point


class Program:
    def __init__(self, spec: Spec, planner: Planner) -> None:
        """Validates every trial. Points that come to the same config are one trial."""
        distinct: dict[bytes, Point] = {}
        demand = Demand()
        for point in spec.space.grid():
            trial = planner.trial(spec.space.config(point))
            distinct.setdefault(hashlib.sha256(trial.config.model_dump_json().encode()).digest(), point)
            demand = demand.including(trial.plan, trial.data.count("train"))
        self.points = list(distinct.values())
        self.trials, self.metric = len(self.points), "valid_loss"
        self.demand = replace(demand, trials=self.trials)
        self.name = f"{trial.data.name} grid of {self.trials}"

    def run(self, runner: Runner) -> list[list[int]]:
        runner.points = self.points
        runner.advance(range(self.trials))
        scored = [
            (result.metrics.get(self.metric, result.metrics["train_loss"]), number)
            for number, record in runner.job.records.items()
            if (result := record.result) and result.status == "finished"
        ]
        return [[number for _, number in sorted(scored)]] if scored else []
