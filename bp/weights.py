"""Weights as they are stored: safetensors named W1, b1, W2, ... with Wl shaped (units out, units in).

A model of several networks has member0.W1, member0.b1, ..., member1.W1, ...
"""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from bp.arrays import HostArray
from bp.network import Network


def named(network: Network, flat: HostArray) -> dict[str, HostArray]:
    layers = enumerate(network.layers(flat), 1)
    return {f"{kind}{number}": tensor for number, layer in layers for kind, tensor in zip("Wb", layer, strict=True)}


def joined(members: Sequence[Mapping[str, HostArray]]) -> dict[str, HostArray]:
    prefixes = [f"member{number}." for number in range(len(members))] if len(members) > 1 else [""]
    return {
        prefix + name: tensor for prefix, each in zip(prefixes, members, strict=True) for name, tensor in each.items()
    }


def by_member(tensors: Mapping[str, HostArray]) -> list[dict[str, HostArray]]:
    """The inverse of `joined`. Tensors that are not all named in that way count as one network's."""
    members: dict[str, dict[str, HostArray]] = {}
    for name, tensor in tensors.items():
        member, _, rest = name.partition(".")
        members.setdefault(member, {})[rest] = tensor
    in_order = [f"member{number}" for number in range(len(members))]
    return [members[each] for each in in_order] if members and members.keys() == set(in_order) else [dict(tensors)]


def flatten(network: Network, tensors: Mapping[str, HostArray]) -> HostArray:
    """The inverse of `named`, for tensors that may come from anywhere."""
    flat = np.empty(network.size)
    expected = named(network, flat)
    if set(tensors) != set(expected):
        raise ValueError(f"the network needs tensors {', '.join(expected)}, not {', '.join(sorted(tensors))}")
    for name, view in expected.items():
        if np.shape(tensors[name]) != view.shape:
            raise ValueError(f"{name} has shape {np.shape(tensors[name])}, and the network needs {view.shape}")
        view[...] = tensors[name]
        if not np.isfinite(view).all():
            raise ValueError(f"{name} holds a value that is not finite")
    return flat


def sha256(flat: HostArray) -> str:
    return hashlib.sha256(np.ascontiguousarray(flat, flat.dtype.newbyteorder("<")).data).hexdigest()
