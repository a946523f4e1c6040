"""Weights as they are stored: safetensors named W1, b1, W2, ... with Wl shaped (units out, units in)."""

import hashlib
from collections.abc import Mapping

import numpy as np

from bp.arrays import HostArray
from bp.network import Network


def named(network: Network, flat: HostArray) -> dict[str, HostArray]:
    layers = enumerate(network.layers(flat), 1)
    return {f"{kind}{number}": tensor for number, layer in layers for kind, tensor in zip("Wb", layer, strict=True)}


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
