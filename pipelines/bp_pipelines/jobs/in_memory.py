"""One run from a table in memory to its model, with no job folder, Ray or MLflow. It has the bits that a job's has."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from bp import DivergedError
from bp.problem import Dataset, Plan
from bp.training import Scores, divergence_message
from bp_pipelines.cluster.work import Report, Task, perform
from bp_pipelines.config.defaults import DEFAULTS
from bp_pipelines.config.schema import RunConfig
from bp_pipelines.data import scoring
from bp_pipelines.data.loader import Loader
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.tables.frames import Held
from bp_pipelines.errors import InputError
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs import judging, length
from bp_pipelines.jobs.planning import Planner, Trial
from bp_pipelines.records.checkpoints import Checkpoint


@dataclass(frozen=True)
class Trained:
    model: Predictor
    config: RunConfig  # settled
    metrics: Scores
    curves: list[list[Scores]]  # of each fold


def _perform_all(plans: Sequence[Plan], trial: Trial, data: Dataset, threads: int) -> list[Report]:
    """Each one's last report, with its whole curve."""

    def to_its_end(number: int) -> Report:
        start = trial.first_state(0 if trial.probes else number)
        reports = list(perform(Task(0, number, plans[number], start, None, math.inf), data, None, 1))
        return replace(reports[-1], curve=[scores for each in reports for scores in each.curve])

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(to_its_end, range(len(plans))))


def train(config: RunConfig, table: Held, threads: int, announce: Callable[[Prepared], None]) -> Trained:
    """Its folds are trained on up to this many threads."""
    if config.model.init_from or config.data.valid_path or config.data.test_path:
        raise InputError("model.init_from, data.valid_path and data.test_path need bp_pipelines.train")
    planner = Planner(DEFAULTS, Loader(held=table), announce)
    trial = planner.trial(config)
    if trial.probes:
        probed = _perform_all(trial.probes, trial, planner.dataset_of(trial), threads)
        trial = length.with_best_length(trial, {each.fold: length.final_cost(trial, each) for each in probed})
    reports = _perform_all([trial.plan] * trial.data.folds, trial, planner.dataset_of(trial), threads)
    data, folds = planner.data_of(trial), [Checkpoint(r.state, r.curve, r.validation) for r in reports if r.state]
    for progress in (each.state.progress for each in folds if each.state.progress.stopped_by == "diverged"):
        raise DivergedError(divergence_message(trial.plan, progress.epoch))
    outcomes = judging.validated(folds, trial, data)
    model = judging.model(folds, trial, data, outcomes)
    test = scoring.of_model(model, data.whole("test")).scores("test_") if data.count("test") else {}
    return Trained(model, trial.config, judging.scores(folds, outcomes) | test, [each.curve for each in folds])
