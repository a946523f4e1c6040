"""What a run is: the rows it learns from, and the plan that it follows."""

from dataclasses import dataclass, field

import numpy as np

from bp.arrays import HostArray
from bp.network import INITS, Network
from bp.optimizers import NAMES, SCHEDULES, Optimizer


@dataclass(frozen=True)
class Rows:
    x: HostArray  # (rows, inputs)
    y: HostArray  # class numbers (rows,), or numbers (rows, outputs)

    def __len__(self) -> int:
        return len(self.x)


@dataclass(frozen=True)
class Dataset:
    train: Rows
    valid: Rows  # may be empty
    classes: int = 0  # 0 for regression
    target_scale: tuple[float, ...] = (1.0,)  # what one unit of each column of y is in the user's units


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

    def updates_per_epoch(self, rows: int) -> int:
        return -(-rows // self.batch_size)


def row_weights(plan: Plan, data: Dataset) -> HostArray:
    """Each training row's class weight. They average 1."""
    y = data.train.y
    if plan.class_weight is None:
        return np.ones(len(y), plan.dtype)
    if not data.classes:
        raise ValueError("class weights need classes, and the target is a number")
    counts = np.bincount(y, minlength=data.classes)
    weights = 1 / np.maximum(counts, 1) if plan.class_weight == "balanced" else np.array(plan.class_weight, float)
    if weights.shape != counts.shape:
        raise ValueError(f"{weights.size} class weights were given for {data.classes} classes")
    scaled: HostArray = (weights * (len(y) / np.cumsum(weights * counts)[-1])).astype(plan.dtype)[y]
    return scaled
