"""Checking a job's whole space before its first trial, and finding out what it will need."""

import hashlib
import itertools
from collections import defaultdict
from dataclasses import dataclass, replace

from bp_pipelines.cluster.demand import Demand
from bp_pipelines.config import formulas
from bp_pipelines.config.space import Point
from bp_pipelines.errors import InputError
from bp_pipelines.jobs.plan.naming import task_name
from bp_pipelines.jobs.plan.planner import Trial
from bp_pipelines.jobs.plan.points import Points
from bp_pipelines.records.spec import Spec
from bp_pipelines.search.scoring import Likeness, choose_metric


@dataclass(frozen=True)
class Survey:
    grid: list[Point]  # a grid's points, less those that come to the same config as an earlier one
    settings: int
    likeness: Likeness
    demand: Demand
    data_name: str
    inputs: dict[str, str]
    example: Trial


def config_key(trial: Trial) -> bytes:
    return hashlib.sha256(trial.config.model_dump_json().encode()).digest()


def metric_of(trial: Trial, asked: str, likeness: Likeness) -> str:
    own = [each.name for each in formulas.metrics(trial.formulas)]
    return choose_metric(asked, trial.data.name, likeness, trial.plan.objective, own, trial.data.is_validated)


def survey(spec: Spec, points: Points) -> Survey:
    """Plans every point of a grid, or the corners of a search. Raises if any of them is not valid."""
    space, sweep = spec.space, spec.sweep
    is_grid, demand, loss_scales = sweep.method == "grid", Demand(), defaultdict(set)
    grid: dict[bytes, Point] = {}
    names: dict[str, None] = {}
    inputs: dict[str, str] = {}
    class_weights, ranking_formulas, counts_mistakes = set(), set(), False
    defined, used = set[str](), set[str]()  # the formulas' names
    # Other keys may refer to the seed, and then each seed's config must be checked too.
    seeds = [{"seed": seed} for seed in space.seeds[: None if space.has_references else 1]] or [{}]
    for point in itertools.chain(space.first_points, space.grid() if is_grid else space.corners()):
        for seed in reversed(seeds):
            asked, trial = points.asked(point | seed), points.trial(point | seed)
            defined, used = defined | asked.formulas.keys(), used | trial.formulas.keys()
            metric_of(trial, sweep.metric, Likeness())
            demand = demand.including(trial.plan, trial.data.rows["train"], trial.data.cells, trial.data.folds)
            loss_scales[trial.data.validation_set].add(trial.plan.objective.scale_of_loss)
            class_weights.add(trial.plan.class_weight if trial.plan.weighs_valid_classes else None)
            ranking_formulas.add(trial.config.formulas.get(sweep.metric.removeprefix("valid_")))
            counts_mistakes |= trial.plan.is_judged_by_mistakes
            names[task_name(trial.data, space.folder)] = None
            inputs |= trial.data.inputs
        if is_grid:
            grid.setdefault(config_key(trial), point)
    for name in sorted(defined - used):
        unused = f"formulas.{name} has no effect until model.activation or optimizer.schedule is {name}"
        if f"formulas.{name}" in spec.varied_keys:
            raise InputError(f"{unused}, so there is nothing to sweep")
        points.planner.note(unused)
    if len(ranking_formulas) > 1:
        raise InputError(
            f"sweep.metric={sweep.metric} must be one formula for all the trials, and the sweep changes it"
        )
    settings = len(grid) if is_grid else int(sweep.trials)
    first = most = settings
    if sweep.method in ("tpe", "local"):
        last_lag = spec.lag.waves((settings - 1) // sweep.wave, sweep.wave)
        unseen = int(spec.lag.least * (1 - spec.lag.glimpsed))
        first, most = min(settings, unseen + sweep.wave), min(settings, (last_lag + 1) * sweep.wave)
    elif sweep.method == "random" and sweep.minutes:
        first = min(settings, sweep.wave)
    losses_compare = all(len(scales) == 1 for scales in loss_scales.values()) and not counts_mistakes
    likeness = Likeness(losses_compare, len(class_weights) == 1)
    if sweep.ensemble is True and (len(loss_scales) > 1 or not trial.data.is_validated):
        raise InputError("sweep.ensemble=true needs trials that are all validated, and on the same rows")
    demand = replace(demand, trials=most * sweep.repeats, first_trials=first * sweep.repeats)
    return Survey(list(grid.values()), settings, likeness, demand, ", ".join(names), inputs, trial)
