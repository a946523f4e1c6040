"""Prediction: equation (1) alone, in float64, and what the output units mean."""

from collections.abc import Sequence

import numpy as np

from bp import exact
from bp.activations import ACTIVATIONS, OUTPUTS
from bp.arrays import HostArray
from bp.network import Network
from bp.tables import Expansion, Inputs, Table, as_table

_BLOCK = 512  # rows times networks
_GATHERED = 1 << 16  # numbers taken from the table of sums at a time, so that they stay in cache


class Forward:
    """Equation (1) up to the last layer's z, for several networks of one shape, made ready for any number of calls.

    Ramps and levels are looked up in one table. It holds the running sums of a number's weights, between two of which
    a position is interpolated, and the weights of a category's levels.
    """

    def __init__(self, network: Network, weights: Sequence[HostArray], expansion: Expansion) -> None:
        first, *later = zip(*map(network.layers, weights), strict=True)
        # The networks' first layers lie side by side as one wide layer, and the later ones are stacked.
        w, b = (np.concatenate(each, dtype=np.float64) for each in zip(*first, strict=True))
        self._later = [
            (np.array([w.T for w, _ in layer], np.float64), np.array([[b] for _, b in layer], np.float64))
            for layer in later
        ]
        self._network, self._count, self._numbers = network, len(weights), len(expansion.ramps)
        self._w, self._b, zeros = w[:, expansion.plain], b - w @ expansion.centres, np.zeros((1, len(b)))
        tables = [np.cumsum(np.vstack([zeros, w.T[inputs], zeros]), axis=0) for inputs in expansion.ramps]
        tables += [np.vstack([w.T[inputs], zeros]) for inputs in expansion.levels]
        self._table = np.vstack([*tables, zeros])
        self._starts = np.cumsum([0, *map(len, tables)])[:-1]

    def _add_looked_up(self, cells: HostArray, z: HostArray) -> None:
        whole = cells.astype(np.int64)
        places, fractions = whole + self._starts, cells - whole
        places = np.concatenate([places, places[:, : self._numbers] + 1], axis=1)
        shares = np.concatenate([1 - fractions, fractions[:, : self._numbers]], axis=1)[:, None]
        for start in range(0, len(z), step := _GATHERED // (places.shape[1] * z.shape[1]) + 1):
            rows = slice(start, start + step)
            z[rows] += (shares[rows] @ self._table.take(places[rows], axis=0))[:, 0]

    def __call__(self, x: Inputs) -> HostArray:
        """Shaped (networks, rows, units)."""
        every_cell, plain = x.cells if isinstance(x, Table) else x, self._w.shape[1]
        last, f = np.empty((self._count, len(x), self._network.widths[-1])), ACTIVATIONS[self._network.activation]
        for start in range(0, len(x), step := max(64, _BLOCK // self._count)):
            cells = every_cell[start : start + step].astype(np.float64)
            z = cells[:, :plain] @ self._w.T + self._b
            if len(self._starts):
                self._add_looked_up(cells[:, plain:], z)
            z = z.reshape(len(cells), self._count, -1).swapaxes(0, 1)
            for w, b in self._later:
                z = f.value(np, z) @ w
                z += b
            last[:, start : start + step] = z
        return last


def last_z(network: Network, weights: HostArray, x: Inputs) -> HostArray:
    return np.asarray(Forward(network, [weights], as_table(x).expansion)(x)[0])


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
