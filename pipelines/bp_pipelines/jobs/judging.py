"""What a trial's networks add up to: their validation scores, and the model that they make."""

import statistics
from collections.abc import Sequence

import numpy as np

from bp.problem import held_out_class_weights
from bp.training import Scores, Validation
from bp_pipelines.data import scoring
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.scoring import Outcomes
from bp_pipelines.inference.decision import Decision, Residuals
from bp_pipelines.inference.members import Member
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs.planning import Trial
from bp_pipelines.records.checkpoints import Checkpoint


def planned_decision(trial: Trial, data: Prepared) -> Decision:
    """A threshold that is yet to be chosen is left out."""
    labels, positive, threshold = data.source.labels, data.config.positive, trial.config.model.threshold
    of_classes = held_out_class_weights(trial.plan, data.targets("train"), data.weights("train"), len(labels))
    return Decision(
        None if positive is None else labels.index(positive),
        None if isinstance(threshold, str) else threshold,
        None if of_classes is None else of_classes.tolist(),
    )


def out_of_fold(folds: Sequence[Checkpoint], data: Prepared) -> Validation | None:
    """Each row's result under the network that did not learn from it, in the rows' order."""
    validations = [each.validation for each in folds if each.validation]
    if data.folds is None or not validations:
        return next(iter(validations), None)
    by_fold = np.argsort(data.folds[data.folds < len(folds)], kind="stable")
    z, losses = (np.concatenate([getattr(each, name) for each in validations]) for name in ("z", "losses"))
    return Validation(z[in_order := np.argsort(by_fold)], losses[in_order])


def validated(folds: Sequence[Checkpoint], trial: Trial, data: Prepared) -> Outcomes | None:
    """Of the kept weights of the trial's first folds, at the threshold that the config asks for."""
    if (validation := out_of_fold(folds, data)) is None:
        return None
    rows = data.truth(data.validated)
    rows = rows if data.folds is None else rows.take(np.flatnonzero(data.folds < len(folds)))
    decision, target = planned_decision(trial, data), data.encoder.target
    outcomes = scoring.of_z(trial.plan.network, validation.z, rows, target, decision, validation.losses)
    return outcomes.with_threshold(trial.config.model.threshold)


def scores(folds: Sequence[Checkpoint], outcomes: Outcomes | None) -> Scores:
    """`outcomes` are what `validated` gave for these folds."""
    kept = [each.state.progress.kept for each in folds]
    if outcomes is None:
        return kept[0]
    if len(folds) == 1 and not outcomes.target.labels:  # to the last digit, they are those of its curve
        return kept[0]
    return {"train_loss": statistics.fmean(each["train_loss"] for each in kept)} | outcomes.scores("valid_")


def model(folds: Sequence[Checkpoint], trial: Trial, data: Prepared, outcomes: Outcomes | None) -> Predictor:
    plan = trial.plan
    members = [Member(1 / len(folds), data.encoder, plan.network, each.state.kept, plan.dtype) for each in folds]
    if outcomes is None:
        return Predictor(members, planned_decision(trial, data), Residuals())
    return Predictor(members, outcomes.decision, outcomes.residuals())
