"""Scores for ids that a model has not learnt, in a table that has several rows for each patient, customer or the like.

Held-out rows mostly have an id that was learnt, so their scores say little of a new one. More networks are therefore
trained just as the folds' were, each without some of the ids, and are scored on those ids' rows.
"""

import math
from dataclasses import replace

import numpy as np

from bp.arrays import HostArray
from bp.problem import Dataset, learnt_in_fold
from bp_pipelines.assessment import scoring
from bp_pipelines.assessment.scoring import Outcomes
from bp_pipelines.data import folds
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.splitting import with_copies
from bp_pipelines.inference.columns import Columns, Levels
from bp_pipelines.inference.decision import Decision, UnseenIds
from bp_pipelines.inference.members import Member
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs.plan.planner import Trial
from bp_pipelines.jobs.schedule.side_networks import SideNetwork, SideNetworks

_BUCKETS, _ENOUGH_IDS, _FEWEST_ROWS = 5, 1000, 20
_NO_LEVEL = "\0"


class Check:
    """Which rows of some data are scored as having unseen ids, and how."""

    def __init__(self, data: Prepared) -> None:
        self._data, self.column = data, data.source.keys.repeated_id
        self._buckets: HostArray | None = None  # of each training row; a network is trained without each of the first
        self._count, self._places = 0, np.empty(0, np.int64)
        ids, config = data.source.keys.ids, data.config
        if ids is None or not data.splitter.defaults.scores_unseen_ids or config.valid_path:
            return
        training, validated = data.locate("train")[1], data.locate(data.validated)[1]
        if config.time_column:
            self._part, self._places = data.validated, _first_seen(ids, training, validated, data)
        elif len(validated):
            groups = np.unique(with_copies(ids, data.source.copies)[training], return_inverse=True)[1]
            self._buckets = folds.shuffled_groups(groups, _BUCKETS, config.seed)
            self._count = min(_BUCKETS, math.ceil(_ENOUGH_IDS / (groups.max() + 1)))
            self._part, self._places = "train", np.flatnonzero(self._buckets < self._count)

    def __bool__(self) -> bool:
        return len(self._places) >= _FEWEST_ROWS

    def networks(self, trial: Trial, kept_epochs: list[int]) -> SideNetworks:
        """Each stops at an epoch that a fold kept, since the model has fitted its own ids for that long."""

        def dataset() -> Dataset:
            whole = self._data.dataset()
            return replace(whole, train=replace(whole.train, halves=None), valid=whole.valid[:0], folds=self._buckets)

        plan, numbers = replace(trial.plan, patience=None), range(self._count)
        each = [SideNetwork(plan, trial.first_state(n), kept_epochs[n % len(kept_epochs)]) for n in numbers]
        return SideNetworks("unseen", f"scoring unseen values of {self.column}", each, dataset)

    def answers(self, trial: Trial, ended: SideNetworks, valid_z: HostArray) -> HostArray:
        """A split by time needs no more networks: its later periods bring new ids of their own."""
        data, plan = self._data, trial.plan
        if self._buckets is None:
            return plan.objective.answers(valid_z[self._places])
        x, buckets = data.whole("train").x[self._places], self._buckets[self._places]
        if isinstance(x.by_name.get(self.column), Levels):  # the encoder knows these ids, and must not
            x = Columns(x.by_name | {str(self.column): Levels(np.zeros(len(x), np.int64), [_NO_LEVEL])}, len(x))
        answers = np.empty((len(x), len(data.source.labels) or plan.network.outputs))
        for bucket, state in enumerate(ended.states):
            model = Predictor([Member(1.0, data.encoder, plan.network, plan.objective, state.weights)])
            answers[buckets == bucket] = model.answers(x[np.flatnonzero(buckets == bucket)])[0]
        return answers

    def outcomes(self, trial: Trial, decision: Decision, answers: HostArray) -> Outcomes:
        rows = self._data.truth(self._part).take(self._places)
        return scoring.of_answers(trial.plan.objective, answers, rows, decision)

    def for_a_model(self, outcomes: Outcomes) -> UnseenIds:
        """A category's known ids are its levels. Those of a column of numbers are listed, for the intervals' sake."""
        data, known = self._data, []
        values = data.source.main.x.by_name.get(self.column)
        if isinstance(values, np.ndarray) and not data.source.labels:
            learnt = values if data.config.refit else values[data.locate("train")[1]]
            distinct, counts = np.unique(learnt[~np.isnan(learnt)], return_counts=True)
            known = distinct[counts > 1].tolist()
        return UnseenIds(str(self.column), outcomes.residuals(data.source.main.y), known)


def _first_seen(ids: HostArray, training: HostArray, validated: HostArray, data: Prepared) -> HostArray:
    """The places of the validated rows whose id is in no row that their network learnt from."""
    is_unseen = np.zeros(len(validated), bool)
    for fold in np.unique(data.validated_folds):
        learnt = training if data.folds is None else training[learnt_in_fold(data.folds, fold, rolls=True)]
        is_unseen |= (data.validated_folds == fold) & ~np.isin(ids[validated], ids[learnt])
    return np.flatnonzero(is_unseen)
