"""What is done for a winner and an ensemble's trials alone, since it takes more networks.

That is a refit, the scores for unseen ids, and intervals that follow the noise.
"""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np
from safetensors.numpy import load, save

from bp import weights
from bp.arrays import HostArray
from bp.training import divergence_message
from bp_pipelines.assessment import scoring
from bp_pipelines.data import learnt
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.errors import JobError
from bp_pipelines.exporting.weights import model_files
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs.conclude import noise_fitting, unseen_ids
from bp_pipelines.jobs.conclude.refit import Refit
from bp_pipelines.jobs.plan.trials import Trials
from bp_pipelines.jobs.schedule import staging
from bp_pipelines.jobs.schedule.dispatcher import Dispatcher
from bp_pipelines.records import events
from bp_pipelines.records.job import Job
from bp_pipelines.records.stored import FOLDS_ENCODER, HELD_OUT
from bp_pipelines.serial import to_json
from bp_pipelines.storage import document

OpenDispatcher = Callable[[int], AbstractContextManager[Dispatcher]]  # for this many networks


def is_needed(data: Prepared) -> bool:
    return bool(data.config.refit or unseen_ids.Check(data))


def held_out_answers(job: Job, number: int, part: str) -> HostArray:
    """For a completed trial's `unseen` rows, or for the `test` rows that its refit has learnt."""
    return load(job.stored_trial(number).read(HELD_OUT))[part]


class _Completion:
    """Of one trial. It gives the trial a second result and second files, which take the place of its first."""

    def __init__(self, job: Job, trials: Trials, number: int) -> None:
        trial, result = trials[number], job.history.results[number]
        self._job, self._trial, self._result, self._data = job, trial, result, (data := trials.data_of(trial))
        self._check, kept_epochs = unseen_ids.Check(data), [fold.best_epoch for fold in result.folds]
        self._unseen = self._check.networks(trial, kept_epochs or [result.best_epoch]) if self._check else None
        self._refit = Refit.on_all_rows(trial, data, result) if data.config.refit else None
        # Networks that were validated on the latest training rows have not learnt them, so they are out of date.
        is_stale = data.config.time_column and trial.data.is_validated and data.holds_out_test_rows
        self._tested = Refit.up_to_the_test_rows(trial, data, result) if self._refit and is_stale else None
        sets = [self._unseen, *(each.networks for each in (self._tested, self._refit) if each)]
        self.side_networks = [each for each in sets if each and each.networks]
        self._answers: dict[str, HostArray] = {}  # for rows that the networks which gave them had not learnt

    def go_on(self, dispatcher: Dispatcher) -> None:
        """With its next networks, or if there are none to its end."""
        if errors := [each.error for each in self.side_networks if each.error]:
            raise JobError(f"the further networks of trial {self._result.trial} failed: {errors[0]}")
        if untrained := [each for each in self.side_networks if not each.have_ended]:
            dispatcher.train_beside(self._result.trial, untrained[0], lambda: self.go_on(dispatcher))
        else:
            self.finish()

    def finish(self) -> None:
        job, number = self._job, self._result.trial
        stored = job.stored_trial(number)
        files = {name: stored.read(name) for name in job.history.files[number]}
        model = first_model = Predictor.load(stored.document, stored.read)
        if noise_fitting.applies(data := self._data):
            z, objective = staging.valid_z(job, number), self._trial.plan.objective
            validated = scoring.of_z(objective, z, data.truth(data.validated), model.decision)
            model = noise_fitting.with_noise(model, validated, data, self._trial.config.engine)
        if model is first_model and not is_needed(data):
            return
        if self._unseen and self._unseen.diverged_in is None:
            self._answers["unseen"] = self._check.answers(self._trial, self._unseen, staging.valid_z(job, number))
            model = self._with_unseen_ids(model)
        if self._refit and (epoch := self._refit.networks.diverged_in) is not None:
            error = f"the refit {divergence_message(self._trial.plan, epoch)}. The model is that of the folds"
            self._result = replace(self._result, error=error)
        elif self._refit:
            model, everything = self._refitted(model, self._refit), self._refit.data
            files |= {FOLDS_ENCODER: files["encoder.json"], learnt.FILE_NAME: everything.documents[learnt.FILE_NAME]}
            files["data.json"] = document(stored.document("data.json") | {"refit_split": everything.split.to_json()})
        if self._answers:
            files[HELD_OUT] = save({part: np.ascontiguousarray(each) for part, each in self._answers.items()})
        files["run.json"] = document(to_json(replace(stored.run, result=self._result)))
        job.log_with_files(events.TrialCompleted(number, self._result), files | model_files(model))
        job.drop_checkpoints(number)

    def _with_unseen_ids(self, model: Predictor) -> Predictor:
        outcomes = self._check.outcomes(self._trial, model.decision, self._answers["unseen"])
        metrics = self._result.metrics | outcomes.scores("unseen_")
        self._result = replace(self._result, metrics=metrics, repeated_id=self._check.column)
        return replace(model, unseen_ids=self._check.for_a_model(outcomes))

    def _refitted(self, model: Predictor, refit: Refit) -> Predictor:
        """Its threshold and its intervals stay those of the held-out rows."""
        if self._data.count("test"):  # by which a report sets it beside the trials that are not refitted
            self._answers["test_before_refit"] = model.answers(self._data.whole("test").x)[0]
        if self._tested and self._tested.networks.diverged_in is None:
            self._answers["test"] = self._tested.test_answers(self._data)
        elif self._data.holds_out_test_rows:
            self._answers["test"] = self._answers["test_before_refit"]
        states = refit.networks.states
        kept, last = weights.sha256(*(each.kept for each in states)), weights.sha256(*(each.weights for each in states))
        self._result = replace(self._result, refitted=True, weights_sha256=kept, last_weights_sha256=last)
        return model.with_members(refit.members())


def complete(job: Job, trials: Trials, winner: int, others: Collection[int], open_dispatcher: OpenDispatcher) -> None:
    """A reproduction completes its winner and the trials that its original did, and no others."""
    if job.header.reproduces:
        others = [number for number, result in job.past.results.items() if result.is_completed]
    results = [job.history.results[number] for number in sorted({winner, *others} & job.history.results.keys())]
    numbers = [each.trial for each in results if each.status.has_weights and not each.is_completed]

    def has_work(number: int) -> bool:
        data = trials.data_of(trials[number])
        was_left_so = job.header.reproduces and number not in others
        return (is_needed(data) and not was_left_so) or (
            number == winner and not is_needed(data) and noise_fitting.applies(data)
        )

    completions = [
        _Completion(job, trials, each) for each in numbers if each not in job.history.completed and has_work(each)
    ]
    if count := sum(len(each.networks) for completion in completions for each in completion.side_networks):
        with open_dispatcher(count) as dispatcher:
            for completion in completions:
                completion.go_on(dispatcher)
            while dispatcher.is_busy:
                dispatcher.step()
    else:
        for completion in completions:
            completion.finish()
