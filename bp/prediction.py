"""Prediction: equation (1) alone, in float64, and what the output units mean."""

import numpy as np

from bp import exact
from bp.activations import OUTPUTS
from bp.arrays import HostArray
from bp.backprop import forward
from bp.network import Network

_BLOCK = 2048


def last_z(network: Network, weights: HostArray, x: HostArray) -> HostArray:
    layers = network.layers(weights.astype(np.float64, copy=False))
    z = np.empty((len(x), network.widths[-1]))
    for start in range(0, len(x), _BLOCK):
        block = slice(start, start + _BLOCK)
        z[block] = forward(np, network.activation, layers, x[block].astype(np.float64))[0]
    return z


def outputs(network: Network, z: HostArray) -> HostArray:
    """The output units' values. The same z gives the same bits on every processor."""
    if network.output != "softmax":
        return np.asarray(OUTPUTS[network.output].value(exact.PORTABLE, z))
    powers = exact.exp(np, z - z.max(axis=1, keepdims=True))
    return np.asarray(powers / exact.row_sums(powers))


def classes(network: Network, z: HostArray) -> HostArray:
    """Class numbers. Every output activation rises with z, so z decides without any rounding."""
    if z.shape[1] > 1:
        return np.asarray(z.argmax(axis=1))
    if network.loss == "perceptron" or network.output == "sigmoid":
        return np.asarray(z[:, 0] > 0, np.int64)
    return np.asarray(outputs(network, z)[:, 0] > 0.5, np.int64)


def probabilities(network: Network, z: HostArray) -> HostArray:
    """A column for each class; rows sum to 1. Outputs that are not probabilities are clipped and rescaled."""
    if network.loss == "perceptron":
        return np.asarray(classes(network, z)[:, None] == np.arange(max(2, z.shape[1])), np.float64)
    a = outputs(network, z)
    if network.output == "softmax":
        return a
    a = np.clip(a, 1e-300, 1)
    return np.hstack([1 - a, a]) if a.shape[1] == 1 else a / exact.row_sums(a)
