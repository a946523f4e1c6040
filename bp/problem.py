"""What a run is: the rows it learns from, and the plan that it follows."""

from dataclasses import dataclass, field, replace

import numpy as np

from bp import exact, randomness
from bp.arrays import HostArray
from bp.network import INITS, Network
from bp.optimizers import NAMES, RULES, SCHEDULES, Optimizer
from bp.tables import Inputs


@dataclass(frozen=True)
class Rows:
    x: Inputs  # (rows, inputs), or a table that stands for that
    y: HostArray  # class numbers (rows,), or numbers (rows, outputs)
    weights: HostArray | None = None  # how much each row counts, beside the others

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | HostArray) -> "Rows":
        return Rows(self.x[rows], self.y[rows], None if self.weights is None else self.weights[rows])


@dataclass(frozen=True)
class Dataset:
    train: Rows
    valid: Rows  # may be empty
    classes: int = 0  # 0 for regression
    target_scale: tuple[float, ...] = (1.0,)  # what one unit of each column of y is in the user's units
    folds: HostArray | None = None  # the fold of each training row; then there are no other validation rows

    def fold(self, number: int) -> "Dataset":
        """It is validated on that fold, and learns from the rest."""
        if self.folds is None:
            return self
        inside, outside = (self.train[np.flatnonzero(each)] for each in (self.folds == number, self.folds != number))
        return replace(self, train=outside, valid=inside, folds=None)


@dataclass(frozen=True)
class Plan:
    network: Network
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

    def __post_init__(self) -> None:
        choices = {
            "optimizer": (self.optimizer.name, NAMES),
            "schedule": (self.optimizer.schedule, tuple(SCHEDULES)),
            "init": (self.init, tuple(INITS)),
            "dtype": (self.dtype, ("float32", "float64")),
            "reduction": (self.reduction, ("mean", "sum")),
        }
        for name, (value, allowed) in choices.items():
            if value not in allowed:
                raise ValueError(f"unknown {name} {value!r}: choose from {', '.join(allowed)}")
        if min(self.epochs, self.batch_size, self.shards) < 1:
            raise ValueError("epochs, batch_size and shards must be at least 1")

    def for_fold(self, number: int) -> "Plan":
        """Each fold after the first has a seed of its own, which no run's neighbouring seed meets."""
        return replace(self, seed=int(randomness.bits(self.seed, "fold", 1, number)[0])) if number else self

    def updates_per_epoch(self, rows: int) -> int:
        return -(-rows // self.batch_size)

    def bytes_needed(self, rows: int, cells: int) -> int:
        """Roughly, for one worker with its data. `cells` is the numbers in each row of that."""
        widths, batch = self.network.widths, min(self.batch_size, rows)
        copies = 4 + 3 * RULES[self.optimizer.rule].moments + 2 * self.shards.bit_length()
        activations = 4 * batch * ((cells if self.engine == "cpu" else widths[0]) + sum(widths[1:]))
        return (copies * self.network.size + activations + rows * (cells + widths[-1])) * np.dtype(self.dtype).itemsize


def _class_weights(plan: Plan, data: Dataset) -> HostArray:
    """They average 1 over the training rows."""
    if not data.classes:
        raise ValueError("class weights need classes, and the target is a number")
    counts = np.bincount(data.train.y, data.train.weights, data.classes)
    is_balanced = plan.class_weight == "balanced"
    weights = 1 / np.where(counts > 0, counts, 1) if is_balanced else np.array(plan.class_weight, float)
    if weights.shape != counts.shape:
        raise ValueError(f"{weights.size} class weights were given for {data.classes} classes")
    return np.asarray(weights * (exact.total(counts) / exact.total(weights * counts)))


def row_weights(plan: Plan, data: Dataset) -> HostArray:
    """Each training row's own weight times its class's. They average 1."""
    own = data.train.weights
    weights = np.ones(len(data.train)) if own is None else own / exact.mean(own)
    if plan.class_weight is not None:
        weights = weights * _class_weights(plan, data)[data.train.y]
    return weights.astype(plan.dtype)
