"""A model's members, each a network with its encoder, and the weighted mean of their answers."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from bp import prediction
from bp.arrays import HostArray
from bp.network import Network
from bp.objectives import Objective
from bp.tables import Expansion, Inputs
from bp_pipelines.inference.blocks_of_rows import for_each_block
from bp_pipelines.inference.encoder import Encoder
from bp_pipelines.inference.isolation import is_carried

T = TypeVar("T")
_BLOCK = 2048


@dataclass(frozen=True)
class Member:
    weight: float  # its share of the prediction; a model's shares add up to 1
    encoder: Encoder
    network: Network
    objective: Objective
    parameters: HostArray
    file: str = "weights.safetensors"  # which holds them, after those of any earlier members that name it

    @property
    def dtype(self) -> str:
        return str(self.parameters.dtype)


def _forward(network: Network, weights: Sequence[HostArray], expansion: Expansion) -> prediction.Forward:
    """A saved model carries no compiler, and a new kind of block has no compiled code. Both are left to NumPy."""
    if is_carried() or not network.is_dense:
        return prediction.Forward(network, weights, expansion)
    from bp.engines.compiled.forward import CompiledForward

    return CompiledForward(network, weights, expansion)


class Alike:
    """Members that differ only in their parameters."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.encoder, self.objective, self.dtype = members[0].encoder, members[0].objective, members[0].dtype
        self.weights = np.array([member.weight for member in members])[:, None, None]
        self.parameters = [member.parameters for member in members]
        self.forward = _forward(members[0].network, self.parameters, self.encoder.inputs.expansion)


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
        self._members, self.groups = members, list(map(Alike, _grouped(members, _likeness)))
        self._by_objective = _grouped(range(len(self.groups)), lambda place: repr(self.groups[place].objective))
        self._is_of_one, self._inputs = len(members) == 1, members[0].encoder.inputs
        self._ends = np.cumsum([group.forward.width for group in self.groups])

    def __reduce__(self) -> tuple[Any, ...]:
        return Mean, (self._members,)  # without any compiled code

    def _encoded(self, parsed: Any) -> list[Inputs]:
        """For each group. Those with one encoder share it."""
        keys = {(id(group.encoder), group.dtype): group for group in self.groups}
        encoded = {key: group.encoder.inputs.encode(parsed, group.dtype) for key, group in keys.items()}
        return [encoded[id(group.encoder), group.dtype] for group in self.groups]

    def _of_z(self, each_z: Sequence[HostArray], exposure: HostArray | None) -> tuple[HostArray, HostArray]:
        mean = np.zeros(1)
        for places in self._by_objective:
            objective, z = self.groups[places[0]].objective, np.concatenate([each_z[place] for place in places])
            answers = objective.answers(z.reshape(-1, z.shape[2]))
            weights = np.concatenate([self.groups[place].weights for place in places])
            # One after another, since NumPy's own sum takes another order for a lone row.
            mean = sum(weights * answers.reshape(*z.shape[:2], answers.shape[1]), mean)
        mean = mean if exposure is None else mean * exposure[:, None]
        return mean, objective.predictions(mean, z[0] if self._is_of_one else None)

    def __call__(self, parsed: Any) -> tuple[HostArray, HostArray]:
        """The mean of the members' answers for each row, and the prediction that follows from it."""

        def of_block(block: slice) -> tuple[HostArray, HostArray]:
            rows = parsed[block]
            each_z = [group.forward(x) for group, x in zip(self.groups, self._encoded(rows), strict=True)]
            return self._of_z(each_z, self._inputs.exposure_of(rows))

        blocks = for_each_block(of_block, len(parsed), _BLOCK)
        mean, predicted = map(np.concatenate, zip(*blocks, strict=True))
        return mean, predicted

    # The rest take the same way in stages, between which the columns of different rows can be mixed.

    def product(self, parsed: Any) -> HostArray:
        """Those of the groups' first layers, side by side, and last the exposure. It is a sum over the columns."""
        products = [group.forward.product(x) for group, x in zip(self.groups, self._encoded(parsed), strict=True)]
        exposure = self._inputs.exposure_of(parsed)
        return np.column_stack([*products, np.zeros(len(parsed)) if exposure is None else exposure])

    def by_column(self, parsed: Any, names: Sequence[str]) -> list[Callable[[int], HostArray]]:
        """For each group and then for the exposure: from the place of a column's name to its part, less a constant."""
        places, each_group = {name: place for place, name in enumerate(names)}, []
        for group, x in zip(self.groups, self._encoded(parsed), strict=True):
            inputs = group.encoder.inputs
            columns = np.array([places[name] for name in inputs.input_names])[inputs.input_columns.of_inputs]
            each_group.append(group.forward.by_column(x, columns))

        def exposure(place: int) -> HostArray:
            is_it = names[place] == self._inputs.exposure
            return np.asarray(parsed.by_name[names[place]] if is_it else np.zeros(len(parsed)))[:, None]

        return [*each_group, exposure]

    def parts(self, parsed: Any, names: Sequence[str]) -> Iterator[HostArray]:
        """What each of these columns gives the product, less a constant."""
        each_group = self.by_column(parsed, names)
        return (np.hstack([part(place) for part in each_group]) for place in range(len(names)))

    def by_group(self, product: HostArray) -> list[HostArray]:
        """And last the exposure."""
        return np.split(product, self._ends, axis=1)

    def outputs(self, product: HostArray) -> list[HostArray]:
        """From a product, each group's z and then the exposure, all shaped (networks, rows, units)."""
        *products, exposure = self.by_group(product)
        each_z = [group.forward.from_product(own) for group, own in zip(self.groups, products, strict=True)]
        return [*each_z, exposure[None].copy()]

    def of_outputs(self, outputs: Sequence[list[HostArray]]) -> tuple[HostArray, HostArray]:
        """For the rows of them all, end to end."""
        *each_z, exposure = (np.concatenate(each, axis=1, dtype=np.float64) for each in zip(*outputs, strict=True))
        return self._of_z(each_z, exposure[0, :, 0] if self._inputs.exposure else None)
