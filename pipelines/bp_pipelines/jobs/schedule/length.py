"""How long to train a table that has no validation rows.

Its training rows are split once more. Probes train on that inner split, each for twice the epochs of the one before,
and the trial takes the length of the one that ends best. Each goes through its whole schedule, since the best epoch of
one long probe says little of how a run ends once its learning rate has fallen.
"""

import math
from functools import partial

from bp_pipelines.cluster.work import Report
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.jobs.plan.planner import Trial
from bp_pipelines.jobs.schedule.side_networks import SideNetwork, SideNetworks


def probes(trial: Trial, data: Prepared) -> SideNetworks:
    """Only their outcome goes into the journal, as the epochs of the trial's config."""
    networks = [SideNetwork(plan, trial.first_state(0)) for plan in trial.probes]
    dataset = partial(data.inner_dataset, data.splitter.defaults.inner_fraction)
    return SideNetworks("probe", "trying a length on an inner split", networks, dataset)


def _final_cost(trial: Trial, last: Report) -> float:
    """Of a probe's last epoch. Lower is better."""
    if not last.state or last.state.progress.stopped_by == "diverged":
        return math.inf
    scores = last.curve[-1]
    return -scores["valid_accuracy"] if trial.plan.objective.loss.takes_signs else scores["valid_loss"]


def with_best_length(trial: Trial, ended: SideNetworks) -> Trial:
    """Of two probes that tie, the shorter is taken."""
    best = min(sorted(ended.ended), key=lambda number: _final_cost(trial, ended.ended[number]))
    return trial.with_epochs(trial.probes[best].epochs)
