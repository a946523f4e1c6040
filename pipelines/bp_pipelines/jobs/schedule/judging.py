"""What a trial's networks add up to: their validation scores, and the model that they make."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from bp import weights
from bp.arrays import HostArray
from bp.objectives import Scores
from bp.problem import Plan, class_weights, held_out_class_weights, loss_weights
from bp.training import Validation
from bp_pipelines.assessment import diagnosis, scoring
from bp_pipelines.assessment.diagnosis import Learning, Yardstick
from bp_pipelines.assessment.scoring import Outcomes
from bp_pipelines.config import formulas
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.inference.decision import Decision, Residuals
from bp_pipelines.inference.members import Member
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs.plan.planner import Trial
from bp_pipelines.records.checkpoints import Checkpoint
from bp_pipelines.records.results import FoldResult
from bp_pipelines.storage import Json

_YARDSTICKS: WeakKeyDictionary[Prepared, dict[str, Yardstick]] = WeakKeyDictionary()


def planned_decision(trial: Trial, data: Prepared) -> Decision:
    """A threshold that is yet to be chosen is left out."""
    labels, positive, threshold = data.source.labels, data.config.positive, trial.config.model.threshold
    of_classes = held_out_class_weights(trial.plan, data.targets("train"), data.weights("train"))
    return Decision(
        None if positive is None else labels.index(positive),
        None if isinstance(threshold, str) else threshold,
        None if of_classes is None else of_classes.tolist(),
        formulas.metrics(trial.formulas),
    )


def out_of_fold(folds: Sequence[Checkpoint], data: Prepared) -> Validation | None:
    """Each row's result under the network that did not learn from it, in the rows' order."""
    validations = [each.validation for each in folds if each.validation]
    if data.folds is None or not validations:
        return next(iter(validations), None)
    by_fold = np.argsort(data.validated_folds[data.validated_folds < len(folds)], kind="stable")
    z, losses = (np.concatenate([getattr(each, name) for each in validations]) for name in ("z", "losses"))
    return Validation(z[in_order := np.argsort(by_fold)], losses[in_order])


def validated(folds: Sequence[Checkpoint], trial: Trial, data: Prepared) -> Outcomes | None:
    """Of the trial's first folds, at the threshold that the config asks for."""
    if (validation := out_of_fold(folds, data)) is None:
        return None
    places = np.flatnonzero(data.validated_folds < len(folds))
    rows, decision, halves = data.truth(data.validated).take(places), planned_decision(trial, data), data.split.halves
    outcomes = scoring.of_z(trial.plan.objective, validation.z, rows, decision, validation.losses)
    return outcomes.with_threshold(trial.config.model.threshold, None if halves is None else halves[places])


def scores(folds: Sequence[Checkpoint], outcomes: Outcomes | None) -> Scores:
    """`outcomes` are what `validated` gave for these folds."""
    kept = [each.state.progress.kept for each in folds]
    if outcomes is None:
        return kept[0]
    if len(folds) == 1 and not outcomes.target.labels and not folds[0].state.crossed:
        return kept[0] | outcomes.own_scores("valid_")  # to the last digit, they are those of its curve
    return {"train_loss": statistics.fmean(each["train_loss"] for each in kept)} | outcomes.scores("valid_")


def _each_fold(folds: Sequence[Checkpoint], data: Prepared, outcomes: Outcomes | None) -> list[FoldResult]:
    numbers, results = data.validated_folds[data.validated_folds < len(folds)], []
    for number, each in enumerate(folds):
        progress = each.state.progress
        metrics = progress.kept
        if outcomes and each.state.crossed:  # its curve's best point is the one that its rows chose
            own = outcomes.take(numbers == number).scores("valid_")
            metrics = {
                name: own.get(name, value) for name, value in metrics.items() if name in own or name == "train_loss"
            }
        results.append(FoldResult(progress.stopped_by, progress.epoch, progress.best_epoch, metrics))
    return results


def facts(folds: Sequence[Checkpoint], data: Prepared, outcomes: Outcomes | None) -> Json:
    """Those fields of a result that tell of the kept weights. With folds, the best epoch is their median."""
    progresses = [each.state.progress for each in folds]
    return {
        "metrics": scores(folds, outcomes),
        "best_epoch": statistics.median_low(p.best_epoch if "valid_loss" in p.kept else p.epoch for p in progresses),
        "folds": [] if data.folds is None else _each_fold(folds, data, outcomes),
        "weights_sha256": weights.sha256(*(each.state.kept for each in folds)),
        "last_weights_sha256": weights.sha256(*(each.state.weights for each in folds)),
    }


def model(folds: Sequence[Checkpoint], trial: Trial, data: Prepared, outcomes: Outcomes | None) -> Predictor:
    plan = trial.plan
    members = [Member(1 / len(folds), data.encoder, plan.network, plan.objective, each.state.kept) for each in folds]
    if outcomes is None:
        return Predictor(members, planned_decision(trial, data), Residuals())
    return Predictor(members, outcomes.decision, outcomes.residuals(data.source.main.y))


def _yardstick(
    plan: Plan, y: HostArray, row_weights: HostArray | None, exposure: HostArray | None, is_for_training: bool
) -> Yardstick:
    if classes := len(plan.objective.target.labels):  # the rows of a class all have the same loss
        y, row_weights = np.arange(classes), np.bincount(y, row_weights, classes).astype(np.float64)
    wanted = plan.training_targets(y) if is_for_training else plan.objective.wanted_outputs(y, "float64")
    return Yardstick.of(plan.objective, wanted.astype(np.float64), row_weights, exposure)


def _training_yardstick(plan: Plan, data: Prepared) -> Yardstick:
    """Most trials have the same."""
    known, key = _YARDSTICKS.setdefault(data, {}), repr([plan.objective, plan.class_weight, plan.label_smoothing])
    if key not in known:
        y, own = data.targets("train"), data.weights("train")
        weights = loss_weights(y, own, None if plan.class_weight is None else class_weights(plan, y, own))
        known[key] = _yardstick(plan, y, weights, data.exposure("train"), is_for_training=True)
    return known[key]


def learning(folds: Sequence[Checkpoint], plan: Plan, data: Prepared, outcomes: Outcomes | None) -> Learning | None:
    """How far it has come beyond a constant. A perceptron's loss says little of that."""
    losses = [loss for each in folds if (loss := each.state.progress.least_train_loss) is not None]
    if not losses or plan.objective.loss.takes_signs:
        return None
    found = Learning(statistics.fmean(losses), _training_yardstick(plan, data), is_shown_in_validation=False)
    if found.has_begun or not outcomes:
        return found
    exposure = data.exposure(data.validated)
    exposure = None if exposure is None else exposure[data.validated_folds < len(folds)]
    validated = _yardstick(plan, outcomes.actual, outcomes.loss_weights, exposure, is_for_training=False)
    return replace(
        found, is_shown_in_validation=validated.is_beaten_by(outcomes.loss(), diagnosis.LEARNT_IN_VALIDATION)
    )
