"""What is done for a winner and an ensemble's trials alone, since it takes more networks: a refit, and unseen ids."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from bp import weights
from bp.arrays import HostArray
from bp.training import divergence_message
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs import unseen_ids
from bp_pipelines.jobs.planning import Trial
from bp_pipelines.jobs.refit import Refit
from bp_pipelines.jobs.side_networks import SideNetworks
from bp_pipelines.records.results import RunResult


@dataclass(frozen=True)
class Completed:
    result: RunResult
    model: Predictor
    # What networks that had not learnt them said of the `unseen` rows, and of `test` rows that a refit then learnt.
    answers: dict[str, HostArray] = field(default_factory=dict)
    refitted_on: Prepared | None = None


class Completion:
    """Of one trial. Its side networks are to be trained, and then it can be finished."""

    def __init__(self, trial: Trial, data: Prepared, check: unseen_ids.Check, result: RunResult) -> None:
        self._trial, self._data, self._check, self._result = trial, data, check, result
        kept_epochs = [fold.best_epoch for fold in result.folds] or [result.best_epoch]
        self._unseen = check.networks(trial, kept_epochs) if check else None
        self._refit = Refit.on_all_rows(trial, data, result) if data.config.refit else None
        # Networks that were validated on the latest training rows have not learnt them, so they are out of date.
        is_stale = data.config.time_column and trial.data.is_validated and data.holds_out_test_rows
        self._tested = Refit.up_to_the_test_rows(trial, data, result) if self._refit and is_stale else None

    @property
    def side_networks(self) -> list[SideNetworks]:
        sets = [self._unseen, *(each.networks for each in (self._tested, self._refit) if each)]
        return [each for each in sets if each and each.networks]

    def finish(self, model: Predictor, valid_z: Callable[[], HostArray]) -> Completed:
        """`model` is the mean of the trial's folds."""
        done = Completed(self._result, model)
        if self._unseen and self._unseen.diverged_in is None:
            done = self._with_unseen_ids(done, self._check.answers(self._trial, self._unseen, valid_z()))
        return self._refitted(done, self._refit) if self._refit else done

    def _with_unseen_ids(self, done: Completed, answers: HostArray) -> Completed:
        outcomes = self._check.outcomes(self._trial, done.model.decision, answers)
        metrics = done.result.metrics | outcomes.scores("unseen_")
        result = replace(done.result, metrics=metrics, repeated_id=self._check.column)
        model = replace(done.model, unseen_ids=self._check.for_a_model(outcomes))
        return Completed(result, model, {"unseen": answers})

    def _refitted(self, done: Completed, refit: Refit) -> Completed:
        """Its threshold and its intervals stay those of the held-out rows."""
        if (epoch := refit.networks.diverged_in) is not None:
            error = f"the refit {divergence_message(self._trial.plan, epoch)}. The model is that of the folds"
            return replace(done, result=replace(done.result, error=error))
        answers = dict(done.answers)
        if self._tested and self._tested.networks.diverged_in is None:
            answers["test"] = self._tested.test_answers(self._data)
        elif self._data.holds_out_test_rows:
            answers["test"] = done.model.answers(self._data.whole("test").x)[0]
        states = refit.networks.states
        kept, last = (
            weights.sha256(np.concatenate([getattr(s, name) for s in states])) for name in ("kept", "weights")
        )
        result = replace(done.result, refitted=True, weights_sha256=kept, last_weights_sha256=last)
        return Completed(result, done.model.with_members(refit.members()), answers, refit.data)
