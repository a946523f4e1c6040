"""Completing a job's winner and its ensemble's trials, on an executor of their own."""

import shutil
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from bp_pipelines.cluster.demand import Demand
from bp_pipelines.cluster.executor import Executor
from bp_pipelines.errors import JobError
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs import staging, unseen_ids
from bp_pipelines.jobs.completion import Completion
from bp_pipelines.jobs.dispatcher import Dispatcher
from bp_pipelines.jobs.observer import Observer
from bp_pipelines.jobs.trials import Trials
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import RunResult

OpenExecutor = Callable[[Demand], AbstractContextManager[Executor]]


class Completer:
    """The search's executor cannot be used, since it may still be training trials that a time budget cancelled."""

    def __init__(
        self, job: Job, trials: Trials, executor_for: OpenExecutor, demand: Demand, observer: Observer
    ) -> None:
        self._job, self._trials, self._observer = job, trials, observer
        self._executor_for, self._demand = executor_for, demand

    def complete(self, chosen: Collection[int]) -> None:
        """A reproduction completes the trials that its original did, and no others."""
        original, results = self._job.spec.original, self._job.history.results()
        wanted = [number for number in (original.completed if original else chosen) if number in results]
        completions = {number: found for number in sorted(wanted) if (found := self._completion(results[number]))}
        if count := sum(len(each.networks) for found in completions.values() for each in found.side_networks):
            self._train(completions, count)
        for number, completion in completions.items():
            if not completion.side_networks:
                self._finish(number, completion)

    def _completion(self, result: RunResult) -> Completion | None:
        """None if the trial needs none."""
        if result.is_completed or not result.status.has_weights:
            return None
        data = self._trials.data_of(trial := self._trials[result.trial])
        check = unseen_ids.Check(data)
        return Completion(trial, data, check, result) if check or data.config.refit else None

    def _train(self, completions: dict[int, Completion], count: int) -> None:
        """To the machines they are like one run with many folds, which on one machine needs no Ray."""
        demand = replace(self._demand, trials=1, first_trials=1, folds=count)
        with self._executor_for(demand) as executor, self._observer.watching(self._job.header, self._job.history):
            dispatcher = Dispatcher(self._job, self._trials, executor, self._observer)

            def go_on(number: int) -> None:
                """With the trial's next networks, or if there are none to its end."""
                sets = completions[number].side_networks
                if errors := [each.error for each in sets if each.error]:
                    raise JobError(f"the further networks of trial {number} failed: {errors[0]}")
                if untrained := [each for each in sets if not each.have_ended]:
                    dispatcher.train_beside(number, untrained[0], partial(go_on, number))
                elif sets:
                    self._finish(number, completions[number])

            for number in completions:
                go_on(number)
            while dispatcher.is_busy:
                dispatcher.step()

    def _finish(self, number: int, completion: Completion) -> None:
        job, stored = self._job, self._job.stored_trial(number)
        done = completion.finish(Predictor.load(stored.document, stored.read), partial(staging.valid_z, job, number))
        job.log(staging.stage_completed(job, number, self._trials.data_of(self._trials[number]), done))
        shutil.rmtree(job.folder.checkpoints(number), ignore_errors=True)
