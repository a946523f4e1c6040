"""What a run is: the rows it learns from, and the plan that it follows."""

from dataclasses import dataclass, field, replace

import numpy as np

from bp import exact, randomness
from bp.arrays import HostArray
from bp.extended import Extended
from bp.formulas import Formula
from bp.network import Network
from bp.objectives import Objective
from bp.optimizers import NAMES, RULES, SCHEDULES, Optimizer
from bp.tables import Inputs

ALWAYS_LEARNT = 255  # the fold of a training row that no network is validated on


@dataclass(frozen=True)
class Rows:
    x: Inputs  # (rows, inputs), or a table that stands for that
    y: HostArray  # class numbers (rows,), or numbers (rows, outputs) in their own units
    weights: HostArray | None = None  # how much each row counts, beside the others
    halves: HostArray | None = None  # 0 or 1. As validation rows, each half chooses the epoch that scores the other
    exposure: HostArray | None = None  # which multiplies each row's predicted mean

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | HostArray) -> "Rows":
        others = (None if each is None else each[rows] for each in (self.weights, self.halves, self.exposure))
        return Rows(self.x[rows], self.y[rows], *others)

    def as_rates(self, objective: Objective) -> "Rows":
        """Without an exposure, and with the same losses up to one factor. So no engine need know of exposures."""
        if self.exposure is None:
            return self
        weights = objective.weights_of_exposure(self.exposure) * (1 if self.weights is None else self.weights)
        return Rows(self.x, self.y / self.exposure[:, None], weights, self.halves)


def with_exposure(z: HostArray, exposure: HostArray | None) -> HostArray:
    """The last layer's z for each row, such that exp(z) is the row's own mean and not its rate."""
    return z if exposure is None else np.asarray(z + exact.log(np, np.maximum(exposure, 1e-305))[:, None], z.dtype)


def mean_rates(y: HostArray, weights: HostArray | None, exposure: HostArray | None) -> HostArray:
    return np.asarray(exact.column_means(y, weights) / (1 if exposure is None else exact.mean(exposure, weights)))


def learnt_in_fold(folds: HostArray, number: int, rolls: bool) -> HostArray:
    """Whether that fold's network learns from each row. Folds that roll are periods, and it sees only earlier ones."""
    return np.asarray((folds < number) | (folds == ALWAYS_LEARNT) if rolls else folds != number)


@dataclass(frozen=True)
class Dataset:
    train: Rows
    valid: Rows  # may be empty
    folds: HostArray | None = None  # the fold of each training row; then there are no other validation rows
    rolls: bool = False

    def fold(self, number: int) -> "Dataset":
        """It is validated on that fold."""
        if self.folds is None:
            return self
        learnt, validated = learnt_in_fold(self.folds, number, self.rolls), self.folds == number
        train, valid = self.train[np.flatnonzero(learnt)], self.train[np.flatnonzero(validated)]
        return replace(self, train=train, valid=valid, folds=None)


@dataclass(frozen=True)
class Plan:
    network: Network
    objective: Objective
    optimizer: Optimizer = field(default_factory=Optimizer)
    seed: int = 0
    engine: str = "cpu"
    init: str = "he"
    epochs: int = 40
    batch_size: int = 32
    shards: int = 1
    shuffle: bool = True
    dtype: str = "float32"
    reduction: str = "mean"
    target_loss: float | None = None
    patience: int | None = None
    class_weight: str | tuple[float, ...] | None = None
    label_smoothing: float = 0.0
    weighs_valid_classes: bool = True  # without that, the best epoch is the one that undoes the class weights
    counts_mistakes: bool = True  # a perceptron is judged by them, since its loss is also 0 when its weights are

    def __post_init__(self) -> None:
        choices = {
            "optimizer": (self.optimizer.name, NAMES),
            "init": (self.init, tuple(randomness.INITS)),
            "dtype": (self.dtype, ("float32", "float64")),
            "reduction": (self.reduction, ("mean", "sum")),
        }
        if isinstance(schedule := self.optimizer.schedule, Formula):
            schedule.as_schedule(np.arange(1000) / 1000)  # which refuses one that will not do
        else:
            choices["schedule"] = schedule, tuple(SCHEDULES)
        for name, (value, allowed) in choices.items():
            if value not in allowed:
                raise ValueError(f"unknown {name} {value!r}: choose from {', '.join(allowed)}")
        if min(self.epochs, self.batch_size, self.shards) < 1:
            raise ValueError("epochs, batch_size and shards must be at least 1")
        if not (0 <= self.label_smoothing < 1 and 0 <= self.optimizer.warmup < 1):
            raise ValueError("label_smoothing and warmup must be at least 0 and below 1")
        if self.optimizer.clip is not None and not self.optimizer.clip > 0:
            raise ValueError(f"clip must be above 0, not {self.optimizer.clip}")
        if self.label_smoothing and (not self.objective.target.labels or self.objective.loss.takes_signs):
            raise ValueError("label_smoothing needs classes, and any loss but the perceptron's")

    def training_targets(self, y: HostArray) -> HostArray:
        """Only these are smoothed, so that the losses on other rows can be compared for any smoothing."""
        wanted, smoothing = self.objective.wanted_outputs(y, self.dtype), self.label_smoothing
        if not smoothing:
            return wanted
        return np.asarray(wanted * (1 - smoothing) + smoothing / len(self.objective.target.labels), self.dtype)

    @property
    def is_judged_by_mistakes(self) -> bool:
        return self.counts_mistakes and self.objective.loss.takes_signs

    def for_fold(self, number: int) -> "Plan":
        """Each fold after the first has a seed of its own, which no run's neighbouring seed meets."""
        return replace(self, seed=int(randomness.bits(self.seed, "fold", 1, number)[0])) if number else self

    def updates_per_epoch(self, rows: int) -> int:
        return -(-rows // self.batch_size)

    def bytes_needed(self, rows: int, cells: int) -> int:
        """Roughly, for one worker with its data. `cells` is the numbers in each row of that."""
        network, batch = self.network, min(self.batch_size, rows)
        copies = 4 + 3 * RULES[self.optimizer.rule].moments + 2 * self.shards.bit_length()
        if self.engine == "gpu":
            copies += self.shards  # it works out all their gradients at once
        units = (network.inputs if self.engine == "numpy" else cells) + sum(block.units for block in network.blocks)
        buffers = 9 if any(isinstance(block, Extended) for block in network.blocks) else 4
        numbers = copies * network.size + buffers * batch * units + rows * (cells + network.outputs)
        return numbers * np.dtype(self.dtype).itemsize


def class_weights(plan: Plan, y: HostArray, own_weights: HostArray | None) -> HostArray:
    """They average 1 over these training rows."""
    if not (classes := len(plan.objective.target.labels)):
        raise ValueError("class weights need classes, and the target is a number")
    counts = np.bincount(y, own_weights, classes)
    is_balanced = plan.class_weight == "balanced"
    weights = 1 / np.where(counts > 0, counts, 1) if is_balanced else np.array(plan.class_weight, float)
    if weights.shape != counts.shape:
        raise ValueError(f"{weights.size} class weights were given for {classes} classes")
    return np.asarray(weights * (exact.total(counts) / exact.total(weights * counts)))


def held_out_class_weights(plan: Plan, y: HostArray, own_weights: HostArray | None) -> HostArray | None:
    """For the loss on other rows than these training rows."""
    is_weighted = plan.class_weight is not None and plan.weighs_valid_classes
    return class_weights(plan, y, own_weights) if is_weighted else None


def loss_weights(y: HostArray, own_weights: HostArray | None, of_classes: HostArray | None) -> HostArray | None:
    if of_classes is None:
        return own_weights
    return np.asarray(of_classes[y] if own_weights is None else of_classes[y] * own_weights)


def row_weights(plan: Plan, data: Dataset) -> HostArray:
    """Each training row's own weight times its class's. They average 1."""
    y, own = data.train.y, data.train.weights
    weights = np.ones(len(y)) if own is None else own / exact.mean(own)
    if plan.class_weight is not None:
        weights = weights * class_weights(plan, y, own)[y]
    return weights.astype(plan.dtype)
