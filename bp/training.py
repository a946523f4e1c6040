"""Training takes a state to a later state. A run, a sweep's rung, a retry and a resume are all this."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bp import exact, optimizers, randomness, readings
from bp.arrays import HostArray
from bp.engines import make_engine
from bp.engines.interface import AllReduce, Engine, Epoch, Tally
from bp.objectives import Scores
from bp.problem import Dataset, Plan, held_out_class_weights, loss_weights, with_exposure
from bp.readings import Readings

# So many updates' rates, and so many rows' order, are worked out together. A short epoch costs less than those do.
_STEPS_AHEAD, _ROWS_AHEAD = 4096, 12_000
_NO_UPDATES = Epoch(np.empty(0, np.int64), np.empty(0), np.empty(0, np.uint32))


@dataclass(frozen=True)
class Progress:
    epoch: int = 0
    updates: int = 0
    best_epoch: int = 0  # by valid_loss (a perceptron's mistakes), or by train_loss without validation rows
    best_loss: float | None = None
    kept: Scores = field(default_factory=dict)  # the scores of the weights that would be kept
    stopped_by: str | None = None  # epochs, target_loss, patience or diverged
    seconds: float = 0.0
    best_on_halves: list[float] = field(default_factory=list)  # the lowest total loss of each half of the rows
    least_train_loss: float | None = None
    readings: Readings = field(default_factory=dict)


@dataclass(frozen=True)
class Validation:
    z: HostArray  # the last layer's, for each row
    losses: HostArray

    def with_rows_of(self, other: "Validation", rows: HostArray) -> "Validation":
        """`rows` is true where the other's results are taken."""
        return Validation(np.where(rows[:, None], other.z, self.z), np.where(rows, other.losses, self.losses))


@dataclass(frozen=True)
class State:
    progress: Progress
    weights: HostArray
    moments: HostArray  # (the optimizer's moments, parameters)
    kept: HostArray  # the best epoch's weights; without validation rows, the last
    crossed: Validation | None = None  # each half's results at the epoch that has been best on the other half


def initial_state(plan: Plan, weights: HostArray | None = None) -> State:
    if weights is None:
        weights = plan.network.initial_weights(plan.init, plan.seed)
        if plan.objective.start:
            plan.network.by_block(weights)[-1][1][...] = plan.objective.start
    weights = weights.astype(plan.dtype)
    moments = np.zeros((optimizers.RULES[plan.optimizer.rule].moments, weights.size), plan.dtype)
    return State(Progress(), weights, moments, weights)


def divergence_message(plan: Plan, epoch: int) -> str:
    lr = plan.optimizer.lr
    said = f"diverged in epoch {epoch}: the learning rate {lr:g} is probably too high; try {lr / 10:g}"
    if formula := plan.objective.formula:
        said += f". Or else the formula {formula} is not finite for some prediction, as log(a) is not for one below 0"
    return said


def _orders(plan: Plan, rows: int, first: int) -> Iterator[HostArray]:
    if not plan.shuffle:
        yield from itertools.repeat(np.arange(rows))
    for start in itertools.count(first, ahead := max(1, _ROWS_AHEAD // rows)):
        yield from randomness.permutations(plan.seed, [f"order/{start + each}" for each in range(ahead)], rows)


def epochs_from(plan: Plan, rows: int, first: int) -> Iterator[Epoch]:
    """Each epoch's order, rates and dropout keys. They depend on the plan and the epoch's number alone."""
    updates = plan.updates_per_epoch(rows)
    batches = np.minimum(plan.batch_size, rows - plan.batch_size * np.arange(updates))
    scale = 1 / batches if plan.reduction == "mean" else np.ones(updates)
    hidden, ahead = len(plan.network.blocks) - 1, max(1, _STEPS_AHEAD // updates)
    orders = _orders(plan, rows, first)
    for start in range(first, plan.epochs, ahead):
        count = min(ahead, plan.epochs - start)
        numbers = np.arange(start * updates, (start + count) * updates)
        steps = optimizers.steps(plan.optimizer, numbers, plan.epochs * updates, np.tile(scale, count))
        keys = randomness.dropout_keys(plan.seed, start * updates, count * updates, hidden)
        with np.errstate(over="ignore"):  # a rate beyond float32 diverges like any other
            rates = steps.astype(plan.dtype)
        for offset in range(count):
            these = slice(offset * updates, (offset + 1) * updates)
            watched = readings.watched_updates(start + offset + 1, plan.epochs, rows, plan.batch_size)
            yield Epoch(next(orders), rates[these], keys[these], watched)


def _least(one: float | None, other: float | None) -> float | None:
    return other if one is None else one if other is None else min(one, other)


class Trainer:
    """Carries a state forward. Workers that share a run each have one, and all hold the same state."""

    def __init__(
        self, plan: Plan, data: Dataset, state: State, all_reduce: AllReduce | None = None, threads: int = 1
    ) -> None:
        self.plan, self.data, self.all_reduce, self.progress = plan, data, all_reduce, state.progress
        rates = replace(data, train=data.train.as_rates(plan.objective), valid=data.valid.as_rates(plan.objective))
        self.engine, self._train_loss_factor = make_engine(plan, rates, all_reduce, threads), 1.0
        if (exposure := data.train.exposure) is not None:  # an engine's row weights average 1
            self._train_loss_factor = exact.mean(plan.objective.weights_of_exposure(exposure), data.train.weights)
        self.engine.load(state.weights, state.moments, state.kept)
        of_classes = held_out_class_weights(plan, data.train.y, data.train.weights)
        self._valid_loss_weights = loss_weights(data.valid.y, data.valid.weights, of_classes)
        self._crossed, halves = state.crossed, data.valid.halves
        self._halves = [] if halves is None else [np.flatnonzero(halves == half) for half in (0, 1)]

    def run(self, until: int | None = None) -> Iterator[Scores]:
        """Yields each epoch's scores, until a stop rule holds or epoch `until` is done."""
        epochs = epochs_from(self.plan, len(self.data.train), self.progress.epoch)
        while not self.progress.stopped_by and (until is None or self.progress.epoch < until):
            started = time.perf_counter()
            epoch = next(epochs)
            scores, validation = self._train_and_score(epoch)
            before = self.progress
            self.progress = replace(
                before,
                **self._judge(scores, before.epoch + 1),
                best_on_halves=self._cross(validation) if scores and validation else before.best_on_halves,
                epoch=before.epoch + 1,
                updates=before.updates + len(epoch.steps),
                least_train_loss=_least(before.least_train_loss, scores.get("train_loss")),
                seconds=before.seconds + time.perf_counter() - started,
            )
            if scores:
                yield scores

    def state(self) -> State:
        weights, moments, best = self.engine.save()
        return State(self.progress, weights, moments, best if len(self.data.valid) else weights, self._crossed)

    def validation(self) -> Validation:
        """The validation rows' results. Unless they are in halves, those are of the weights that would be kept."""
        if self._crossed:
            return self._crossed
        state = self.state()
        self.engine.load(state.kept, state.moments, state.kept)
        tally = self.engine.run(_NO_UPDATES)
        self.engine.load(state.weights, state.moments, state.kept)
        return self._validation_of(self.all_reduce.share(tally) if self.all_reduce else [tally])

    def _validation_of(self, tallies: Sequence[Tally]) -> Validation:
        z = np.concatenate([each.valid_z for each in tallies])
        losses, exposure = np.concatenate([each.valid_losses for each in tallies]), self.data.valid.exposure
        return Validation(with_exposure(z, exposure), losses if exposure is None else losses * self._exposure_weights)

    @cached_property
    def _exposure_weights(self) -> HostArray:
        assert self.data.valid.exposure is not None
        return self.plan.objective.weights_of_exposure(self.data.valid.exposure)

    def _train_and_score(self, epoch: Epoch) -> tuple[Scores, Validation | None]:
        """No scores means that the run diverged."""
        tally, validation = self.engine.run(epoch), None
        tallies = self.all_reduce.share(tally) if self.all_reduce else [tally]
        if seen := [each.seen for each in tallies if each.seen]:
            scale, so_far = float(epoch.steps[epoch.watched[-1], 0]), self.progress.readings
            more = readings.with_reading(so_far, self.progress.epoch + 1, seen, scale)
            self.progress = replace(self.progress, readings=more)
        with np.errstate(all="ignore"):
            # Each shard's loss is zero for all but one worker, so adding the workers' tables rounds nothing.
            losses = reduce(np.add, [each.train_losses for each in tallies])
            scores = {"train_loss": exact.total(losses) / len(self.data.train) * self._train_loss_factor}
            if len(valid := self.data.valid):
                validation = self._validation_of(tallies)
                others = self.plan.objective.scores(valid.y, *self._predicted(validation), valid.weights)
                scores["valid_loss"] = exact.mean(validation.losses, self._valid_loss_weights)
                scores |= {f"valid_{name}": value for name, value in others.items()}
        return (scores if tally.finite and all(map(math.isfinite, scores.values())) else {}), validation

    def _predicted(self, validation: Validation) -> tuple[HostArray, HostArray]:
        """The predictions, and the answers that they follow from."""
        objective, z = self.plan.objective, validation.z.astype(np.float64, copy=False)
        answers = objective.answers(z)
        return objective.predictions(answers, z), answers

    def _cross(self, validation: Validation) -> list[float]:
        """Rows look too good at an epoch that they chose themselves, so each half is scored at the other's choice.

        Returns the lowest cost of each half so far.
        """
        if not self._halves:
            return []
        valid, costs, weights = self.data.valid, validation.losses, self._valid_loss_weights
        if self.plan.is_judged_by_mistakes:
            costs, weights = self._predicted(validation)[0] != valid.y, valid.weights
        costs = costs if weights is None else costs * weights
        best, crossed = list(self.progress.best_on_halves or (math.inf, math.inf)), self._crossed or validation
        for half, rows in enumerate(self._halves):
            if (cost := exact.total(costs[rows])) <= best[half]:  # so an empty half chooses the last epoch
                best[half], crossed = cost, crossed.with_rows_of(validation, np.asarray(valid.halves) != half)
        self._crossed = crossed
        return best

    def _has_met_target(self, train_loss: float) -> bool:
        if self.plan.target_loss is None or train_loss > self.plan.target_loss:
            return False
        return not self.plan.is_judged_by_mistakes or self._share_of_mistakes() <= self.plan.target_loss

    @cached_property
    def _engine_on_training_rows(self) -> Engine:
        return make_engine(self.plan, replace(self.data, valid=self.data.train), None, 1)

    def _share_of_mistakes(self) -> float:
        """Of a perceptron as it stands, among the training rows. A margin of 0 is a mistake."""
        self._engine_on_training_rows.load(*self.engine.save())
        z, train = self._engine_on_training_rows.run(_NO_UPDATES).valid_z, self.data.train
        margins = self.plan.objective.wanted_outputs(train.y, self.plan.dtype) * z
        return exact.mean(margins.min(axis=1) <= 0, train.weights)

    def _judge(self, scores: Scores, epoch: int) -> dict[str, Any]:
        """What this epoch's scores change in the progress."""
        plan, best_epoch, best_loss = self.plan, self.progress.best_epoch, self.progress.best_loss
        if not scores:
            return {"stopped_by": "diverged"}
        watched = scores.get("valid_loss", scores["train_loss"])
        if plan.is_judged_by_mistakes and "valid_accuracy" in scores:
            watched = 1 - scores["valid_accuracy"]
        if best_loss is None or watched < best_loss:
            best_epoch, best_loss = epoch, watched
            self.engine.keep_as_best()
        stop_rules = {
            "target_loss": self._has_met_target(scores["train_loss"]),
            "patience": plan.patience is not None and epoch - best_epoch >= plan.patience,
            "epochs": epoch == plan.epochs,
        }
        return {
            "best_epoch": best_epoch,
            "best_loss": best_loss,
            "kept": scores if best_epoch == epoch or "valid_loss" not in scores else self.progress.kept,
            "stopped_by": next((rule for rule, holds in stop_rules.items() if holds), None),
        }
