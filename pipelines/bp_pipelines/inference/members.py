"""A model's members, each a network with its encoder, and the weighted mean of their answers."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from bp import prediction
from bp.arrays import HostArray
from bp.network import Network
from bp.tables import Inputs
from bp_pipelines.inference.encoder import Encoder

T = TypeVar("T")


@dataclass(frozen=True)
class Member:
    weight: float  # its share of the prediction; a model's shares add up to 1
    encoder: Encoder
    network: Network
    parameters: HostArray
    dtype: str


class _Alike:
    """Members that differ only in their parameters."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.encoder, self.network, self.dtype = members[0].encoder, members[0].network, members[0].dtype
        self.weights = np.array([member.weight for member in members])[:, None, None]
        parameters = [member.parameters for member in members]
        self.forward = prediction.Forward(self.network, parameters, self.encoder.inputs.expansion)


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


class Mean:
    """Members go through each stage together where they can, since a call costs more than a few rows do."""

    def __init__(self, members: Sequence[Member]) -> None:
        alike = _grouped(members, lambda each: (id(each.encoder), each.dtype, replace(each.network, dropout=0)))
        self._by_output = _grouped(
            map(_Alike, alike),
            lambda each: (each.network.loss, each.network.output, each.network.widths[-1], repr(each.encoder.target)),
        )
        self._is_of_one = len(members) == 1

    def __call__(self, parsed: Any) -> tuple[HostArray, HostArray]:
        """Each row's class probabilities or numbers in the target's units, and its class if there are classes."""
        encoded: dict[tuple[int, str], Inputs] = {}

        def last_z(group: _Alike) -> HostArray:
            if (key := (id(group.encoder), group.dtype)) not in encoded:
                encoded[key] = group.encoder.inputs.encode(parsed, group.dtype)
            return group.forward(encoded[key])

        mean = np.zeros(1)
        for groups in self._by_output:
            network, target, z = groups[0].network, groups[0].encoder.target, np.concatenate(list(map(last_z, groups)))
            rows = z.reshape(-1, z.shape[2])
            answers = (
                prediction.probabilities(network, rows)
                if target.labels
                else target.decode(prediction.outputs(network, rows))
            )
            weights = np.concatenate([group.weights for group in groups])
            mean = mean + (weights * answers.reshape(*z.shape[:2], answers.shape[1])).sum(axis=0)
        # A lone member's z also tells apart classes whose probabilities were clipped to the same value.
        return mean, prediction.classes(network, z[0]) if self._is_of_one else mean.argmax(axis=1)
