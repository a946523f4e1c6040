"""What the training loop asks of an engine, and what an engine asks of the workers beside it."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

from bp.arrays import HostArray
from bp.extended import Extended
from bp.network import Network
from bp.readings import Seen
from bp.shards import Span, cover, part

T = TypeVar("T")

# Validation rows go through in blocks of this size whoever takes them, since BLAS rounds by a matrix's shape.
VALID_BLOCK = 512


@dataclass(frozen=True)
class Epoch:
    """Every choice that an epoch involves, made ahead of it."""

    order: HostArray  # the training rows
    steps: HostArray  # an optimizers.Step for each update
    dropout_keys: HostArray  # (updates, hidden layers, 2)
    watched: range = range(0)  # the updates that a reading is taken from


@dataclass(frozen=True)
class Tally:
    """One worker's share of an epoch's results."""

    train_losses: HostArray  # (updates, shards) sums in float64; zero for other workers' shards
    valid_losses: HostArray  # for each of this worker's validation rows
    valid_z: HostArray  # the last layer's z for the same rows
    finite: bool  # whether every weight is
    seen: Seen | None  # if any updates were watched


class AllReduce(Protocol):
    """Sums gradients over the workers that share each minibatch of one run."""

    rank: int
    size: int

    def open(self, shards: int, length: int, dtype: str) -> HostArray:
        """Begins a run. Returns where this worker writes each update's sums: a row for each of its spans."""

    def total(self) -> HostArray:
        """Waits for everybody's sums and adds them in the tree. The result holds until the next call."""

    def share(self, value: T) -> list[T]:
        """Everybody's value, by rank."""


class Engine(Protocol):
    """Holds weights and moments between epochs. They go in and out as flat vectors in the network's order."""

    platform: str | None  # what its bits depend on beside the plan and the data, if anything

    def load(self, weights: HostArray, moments: HostArray, best: HostArray) -> None: ...

    def run(self, epoch: Epoch) -> Tally: ...

    def keep_as_best(self) -> None: ...

    def save(self) -> tuple[HostArray, HostArray, HostArray]:
        """(weights, moments, best weights)"""


def dense_layers(network: Network, engine: str) -> list[Extended]:
    """A plain one is given as an extended one with nothing added."""
    if not network.is_dense:
        raise ValueError(f"the {engine} engine has code only for dense layers: use engine=numpy")
    return [Extended(**vars(block)) for block in network.blocks]


def own_spans(shards: int, all_reduce: AllReduce | None) -> list[Span]:
    return cover(part(shards, all_reduce.size, all_reduce.rank) if all_reduce else range(shards), (0, shards))


def own_valid_rows(rows: int, all_reduce: AllReduce | None) -> slice:
    blocks = part(-(-rows // VALID_BLOCK), all_reduce.size, all_reduce.rank) if all_reduce else range(rows)
    return slice(min(rows, blocks.start * VALID_BLOCK), min(rows, blocks.stop * VALID_BLOCK))
