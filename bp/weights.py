"""Weights as they are stored: safetensors named W1, b1, W2, ... with Wl shaped (units out, units in).

A model of several networks has member0.W1, member0.b1, ..., member1.W1, ...
"""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from bp.arrays import HostArray
from bp.network import Network


def joined(members: Sequence[Mapping[str, HostArray]]) -> dict[str, HostArray]:
    if len(members) == 1:
        return dict(members[0])
    return {f"member{number}.{name}": tensor for number, each in enumerate(members) for name, tensor in each.items()}


def by_member(tensors: Mapping[str, HostArray]) -> list[dict[str, HostArray]]:
    """The inverse of `joined`. Tensors that are not all named in that way count as one network's."""
    members: dict[str, dict[str, HostArray]] = {}
    for name, tensor in tensors.items():
        member, _, rest = name.partition(".")
        members.setdefault(member, {})[rest] = tensor
    in_order = [f"member{number}" for number in range(len(members))]
    return [members[each] for each in in_order] if members and members.keys() == set(in_order) else [dict(tensors)]


def flatten(network: Network, tensors: Mapping[str, HostArray]) -> HostArray:
    """The inverse of `Network.named`, for tensors that may come from anywhere."""
    flat = np.empty(network.size)
    expected = network.named(flat)
    if set(tensors) != set(expected):
        raise ValueError(f"the network needs tensors {', '.join(expected)}, not {', '.join(sorted(tensors))}")
    for name, view in expected.items():
        if np.shape(tensors[name]) != view.shape:
            raise ValueError(f"{name} has shape {np.shape(tensors[name])}, and the network needs {view.shape}")
        view[...] = tensors[name]
        if not np.isfinite(view).all():
            raise ValueError(f"{name} holds a value that is not finite")
    return flat


def sha256(*networks: HostArray) -> str:
    """Of one network's flat vector, or of several end to end."""
    flat = np.concatenate(networks)
    return hashlib.sha256(np.ascontiguousarray(flat, flat.dtype.newbyteorder("<")).data).hexdigest()
