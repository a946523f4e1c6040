"""What an ensemble's trials are picked by, at the end of a sweep and in its races."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bp import exact
from bp.arrays import HostArray
from bp.objectives import Criterion
from bp_pipelines.jobs.plan.trials import Trials
from bp_pipelines.jobs.schedule import judging, staging
from bp_pipelines.records.job import Job
from bp_pipelines.search import ensemble
from bp_pipelines.search.pruning import Rung
from bp_pipelines.search.ranking import Setting


@dataclass(frozen=True)
class Blending:
    """The loss of a mean of trials, on some of the validated rows."""

    criterion: Criterion
    y: HostArray
    weights: HostArray | None

    @staticmethod
    def of(job: Job, trials: Trials, leader: int, metric: str) -> "Blending":
        """On them all, for trials that are like this one and are ranked by this metric."""
        trial = trials[leader]
        data, objective = trials.data_of(trial), trial.plan.objective
        rows, decision = data.truth(data.validated), judging.planned_decision(trial, data)
        formula = trial.formulas.get(metric.removeprefix("valid_"))
        if formula and not formula.is_stepwise:  # picks by a count of mistakes would fit the noise, as by accuracy
            return Blending(objective.criterion_of_formula(formula, decision.positive), rows.y, rows.weights)
        criterion = objective.criterion(metric, job.spec.defaults.ensembles_by_own_loss)
        return Blending(criterion, rows.y, decision.loss_weights(rows.y, rows.weights))

    def on(self, rows: HostArray | slice) -> "Blending":
        return replace(self, y=self.y[rows], weights=None if self.weights is None else self.weights[rows])

    def condensed(self, answers: HostArray) -> HostArray:
        return self.criterion.condensed(answers, self.y)

    def loss(self, mean: HostArray) -> float:
        """Of a mean of condensed answers."""
        return exact.mean(self.criterion.losses(mean, self.y), self.weights)


def picks_at(rung: Rung, job: Job, trials: Trials, settings: Sequence[Setting]) -> list[int]:
    """The first trial of each pick, on the rows of the folds before the rung. The settings must have come that far."""
    leader, defaults = settings[0].trials.start, job.spec.defaults
    rows = trials.data_of(trials[leader]).validated_folds < rung.of(trials.folds(leader))
    blending = Blending.of(job, trials, leader, settings[0].metric).on(rows)

    def answers(number: int) -> HostArray:
        is_paused = rung.number in job.history.paused[number]
        z = staging.paused_z(job, number) if is_paused else staging.valid_z(job, number)[rows]
        return trials[number].plan.objective.answers(z)

    means = {each.trials.start: np.asarray(sum(map(answers, each.trials)) / len(each.trials)) for each in settings}
    condensed = {first: blending.condensed(mean) for first, mean in means.items()}
    return ensemble.pick(condensed, blending.loss, defaults.ensemble_picks, defaults.ensemble_trials)[0]
