"""A model's members, each a network with its encoder, and the weighted mean of their answers."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from bp import prediction
from bp.arrays import HostArray
from bp.network import Network
from bp.objectives import Objective
from bp.tables import Inputs
from bp_pipelines.inference.encoder import Encoder

T = TypeVar("T")


@dataclass(frozen=True)
class Member:
    weight: float  # its share of the prediction; a model's shares add up to 1
    encoder: Encoder
    network: Network
    objective: Objective
    parameters: HostArray

    @property
    def dtype(self) -> str:
        return str(self.parameters.dtype)


class _Alike:
    """Members that differ only in their parameters."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.encoder, self.objective, self.dtype = members[0].encoder, members[0].objective, members[0].dtype
        self.weights = np.array([member.weight for member in members])[:, None, None]
        parameters = [member.parameters for member in members]
        self.forward = prediction.Forward(members[0].network, parameters, self.encoder.inputs.expansion)


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _likeness(member: Member) -> Hashable:
    network = replace(member.network, blocks=tuple(replace(block, dropout=0) for block in member.network.blocks))
    return id(member.encoder), member.dtype, member.objective.scale_of_loss, member.objective.output, network


class Mean:
    """Members go through each stage together where they can, since a call costs more than a few rows do."""

    def __init__(self, members: Sequence[Member]) -> None:
        alike = _grouped(members, _likeness)
        self._by_objective = _grouped(map(_Alike, alike), lambda each: repr(each.objective))
        self._is_of_one = len(members) == 1

    def __call__(self, parsed: Any) -> tuple[HostArray, HostArray]:
        """The mean of the members' answers for each row, and the prediction that follows from it."""
        encoded: dict[tuple[int, str], Inputs] = {}

        def last_z(group: _Alike) -> HostArray:
            if (key := (id(group.encoder), group.dtype)) not in encoded:
                encoded[key] = group.encoder.inputs.encode(parsed, group.dtype)
            return group.forward(encoded[key])

        mean = np.zeros(1)
        for groups in self._by_objective:
            objective, z = groups[0].objective, np.concatenate(list(map(last_z, groups)))
            answers = objective.answers(z.reshape(-1, z.shape[2]))
            weights = np.concatenate([group.weights for group in groups])
            mean = mean + (weights * answers.reshape(*z.shape[:2], answers.shape[1])).sum(axis=0)
        return mean, objective.predictions(mean, z[0] if self._is_of_one else None)
