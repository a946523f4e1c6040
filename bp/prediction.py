"""Prediction: equation (1) alone, in float64. Only a first layer with words, which is large, keeps its own dtype."""

from collections.abc import Sequence

import numpy as np

from bp.arrays import HostArray
from bp.backprop import Dense, forward
from bp.network import Network
from bp.tables import Bags, CompactRows, Expansion, Inputs, as_compact

_BLOCK = 512  # rows times networks
_GATHERED = 1 << 16  # numbers taken from the table of sums at a time, so that they stay in cache


def _stacked(tensors: Sequence[HostArray]) -> HostArray:
    """A vector also gets an axis for the rows. A matrix lies transposed in memory, as its products read it."""
    return np.array([np.atleast_2d(each).T for each in tensors], np.float64, order="C").swapaxes(1, 2)


def _from_the_inputs(network: Network, weights: HostArray) -> HostArray:
    """The first layer's W, with any linear path as further units, and with any scales multiplied in."""
    tensors = network.named(weights)
    w = tensors[network.tensors[0].name]
    w = np.vstack([w, tensors["linear_path"]]) if network.has_linear_path else w
    if network.scales_columns:
        return np.asarray(w * tensors["column_scale"][network.input_columns.of_inputs].astype(np.float64))
    return np.asarray(w)


class Forward:
    """The forward pass of several networks of one shape, made ready for any number of calls.

    The first layer's ramps and levels are looked up in one table. It holds the running sums of a number's weights,
    between two of which a position is interpolated, and the weights of a category's levels.
    """

    def __init__(self, network: Network, weights: Sequence[HostArray], expansion: Expansion) -> None:
        first, *later = zip(*map(network.by_block, weights), strict=True)
        # The networks' first layers lie side by side as one wide layer, and their later tensors are stacked.
        w = np.concatenate(
            [_from_the_inputs(network, each) for each in weights],
            dtype=weights[0].dtype if expansion.bags else np.float64,
        )
        self._later = [[_stacked(each) for each in zip(*block, strict=True)] for block in later]
        self._network, self._count, self._numbers = network, len(weights), len(expansion.ramps)
        self._w, zeros = w[:, expansion.plain].astype(np.float64), np.zeros((1, len(w)))
        self._vectors = [_stacked(each) for each in list(zip(*first, strict=True))[1:]]
        self._constant = -(w[:, expansion.looked_up] @ expansion.centres[expansion.looked_up])
        self._of_words = w.T[expansion.in_bags]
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

    def _of_bags(self, bags: Bags) -> HostArray:
        from scipy.sparse import csr_array  # which is slow to load

        values = bags.values.astype(self._of_words.dtype)
        return np.asarray(
            csr_array((values, bags.words, bags.starts), (len(bags), len(self._of_words))) @ self._of_words
        )

    def __call__(self, x: Inputs) -> HostArray:
        """Shaped (networks, rows, units)."""
        every_cell, plain = x.cells if isinstance(x, CompactRows) else x, self._w.shape[1]
        first, *later = self._network.blocks
        assert isinstance(first, Dense)
        last = np.empty((self._count, len(x), self._network.outputs))
        for start in range(0, len(x), step := max(64, _BLOCK // self._count)):
            cells = every_cell[start : start + step].astype(np.float64)
            product = cells[:, :plain] @ self._w.T
            if len(self._starts):
                product += self._constant
                self._add_looked_up(cells[:, plain:], product)
            if isinstance(x, CompactRows) and x.bags:
                product += self._of_bags(x.bags[start : start + step])
            products = product.reshape(len(cells), self._count, -1).swapaxes(0, 1)
            stacked, _ = first.from_product(products[:, :, : first.units], self._vectors, None)
            z, _ = forward(later, self._later, stacked)
            last[:, start : start + step] = z + products[:, :, first.units :] if self._network.has_linear_path else z
        return last


def last_z(network: Network, weights: HostArray, x: Inputs) -> HostArray:
    return np.asarray(Forward(network, [weights], as_compact(x).expansion)(x)[0])
