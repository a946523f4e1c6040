"""A small search, for the tests of ensembles, budgets and extensions."""

import itertools

from bp_pipelines.jobs.schedule.budget import Budget
from tests.tables import customers

FRAME = customers(260)[["income", "visits", "city", "churn"]]
SEARCH = [
    *("data.bins=0,6", "model.hidden=[6]", "optimizer.lr=tag(log,interval(0.003,0.1))"),
    *("data.folds=3", "train.epochs=3", "sweep.wave=4", "sweep.eta=2", "cluster.parallel_trials=1"),
]


def essence(sweep):
    return [trial.fingerprint() for trial in sweep.trials], sweep.best.trial, sweep.ensemble, sweep.metrics


def time_runs_out(patch, after):
    """At the scheduler's `after`-th look at the clock."""
    looks = itertools.count()
    patch.setattr(Budget, "seconds_left", lambda self: after - next(looks))
