"""One run from a table in memory to its model, with no job folder, Ray or MLflow. It has the bits that a job's has."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from bp import DivergedError
from bp.training import Scores, divergence_message
from bp_pipelines.cluster.work import Report, perform
from bp_pipelines.config.defaults import DEFAULTS
from bp_pipelines.config.schema import RunConfig
from bp_pipelines.data import scoring
from bp_pipelines.data.loader import Loader
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.tables.frames import Held
from bp_pipelines.errors import InputError
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs import judging, length, unseen_ids
from bp_pipelines.jobs.completion import Completion
from bp_pipelines.jobs.planning import Planner
from bp_pipelines.jobs.side_networks import SideNetwork, SideNetworks
from bp_pipelines.records.checkpoints import Checkpoint
from bp_pipelines.records.results import RunResult, Status


@dataclass(frozen=True)
class Trained:
    model: Predictor
    config: RunConfig  # settled
    metrics: Scores
    curves: list[list[Scores]]  # of each fold


def _train_all(networks: SideNetworks, threads: int) -> SideNetworks:
    """Each one's last report gets its whole curve."""
    data, is_abandoned = networks.dataset(), threading.Event()

    def to_its_end(number: int) -> Report:
        reports = list[Report]()
        for report in perform(networks.task(0, number, None, math.inf), data, None, 1):
            reports.append(report)
            if is_abandoned.is_set():
                break
        return replace(reports[-1], curve=[scores for each in reports for scores in each.curve])

    # Engines limit BLAS's threads and then put back what they found, which may be another engine's limit.
    with threadpool_limits(None), ThreadPoolExecutor(threads) as pool:
        try:
            networks.ended.update(enumerate(pool.map(to_its_end, range(len(networks.networks)))))
        finally:
            is_abandoned.set()  # so that Ctrl-C waits for no more than a report
    return networks


def train(
    config: RunConfig,
    table: Held,
    threads: int,
    announce: Callable[[Prepared], None],
    while_reading: AbstractContextManager[object],
) -> Trained:
    """Its networks are trained on up to this many threads."""
    if config.model.init_from or config.data.valid_path or config.data.test_path:
        raise InputError("model.init_from, data.valid_path and data.test_path need bp_pipelines.train")
    planner = Planner(DEFAULTS, Loader(held=table), announce)
    with while_reading:
        data = planner.data_of(trial := planner.trial(config))
    if trial.probes:
        trial = length.with_best_length(trial, _train_all(length.probes(trial, data), threads))
    each_fold = [SideNetwork(trial.plan, trial.first_state(fold)) for fold in range(trial.data.folds)]
    trained = _train_all(SideNetworks("fold", "training", each_fold, data.dataset), threads)
    if (epoch := trained.diverged_in) is not None:
        raise DivergedError(divergence_message(trial.plan, epoch))
    folds = [Checkpoint(each.state, each.curve, each.validation) for each in trained.ended.values() if each.state]
    outcomes, validation = judging.validated(folds, trial, data), judging.out_of_fold(folds, data)
    model = judging.model(folds, trial, data, outcomes)
    result = RunResult(Status.FINISHED, **judging.facts(folds, data, outcomes))
    completion = Completion(trial, data, unseen_ids.Check(data), result)
    for networks in completion.side_networks:
        _train_all(networks, threads)
    done = completion.finish(model, lambda: validation.z.astype(np.float64) if validation else np.empty(0))
    if done.result.error:
        raise DivergedError(done.result.error)
    metrics = done.result.metrics
    if "test" in done.answers:
        how = trial.data.target, model.decision
        metrics |= scoring.of_answers(trial.plan.network, done.answers["test"], data.truth("test"), *how).scores(
            "test_"
        )
    elif data.count("test"):
        metrics |= scoring.of_model(model, data.whole("test")).scores("test_")
    return Trained(done.model, trial.config, metrics, [each.curve for each in folds])
