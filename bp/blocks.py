"""What a network is made of. A block has named tensors, passes rows forward and passes their errors back.

A new kind of block is a subclass, and needs no other change to be trained by the `numpy` engine, summed over
workers, checkpointed, stored and hashed.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bp.arrays import Array, HostArray

Tensors = Sequence[Array]  # one block's, in the order in which it lists them
KINDS: dict[str, type["Block"]] = {}  # by the names under which they are stored


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    decays: bool = False  # whether l2 and weight decay act on it
    shrinks: bool = False  # whether l1 does
    rate: float = 1.0  # times the learning rate


@dataclass(frozen=True)
class Block(ABC):
    name: str  # its tensors' names end in this
    inputs: int
    units: int
    dropout: float = 0.0

    def __init_subclass__(cls) -> None:
        KINDS[cls.__name__] = cls

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Block":
        return cls(**fields)

    @abstractmethod
    def tensors(self) -> list[Tensor]: ...

    @abstractmethod
    def starting_values(self, init: str, seed: int) -> Sequence[HostArray | float]: ...

    @abstractmethod
    def forward(self, tensors: Tensors, x: Array, mask: Array | None) -> tuple[Array, Any]:
        """Its output, and whatever else `backward` will need. `mask` is the dropout mask, or None outside training.

        To predict with several networks at once, the tensors and `x` are given one more axis in front. A vector comes
        as (networks, 1, length), so it still lines up with each row of `x`.
        """

    @abstractmethod
    def backward(self, tensors: Tensors, x: Array, kept: Any, error: Array, out: Tensors) -> Array:
        """From the error of its output to that of `x`. It fills `out` with its gradients, summed over the rows."""

    def slopes(self, kept: Any) -> Array | None:
        """Of its units for each row, if it has an activation. They show which units are idle."""
        return None
