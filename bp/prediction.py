"""Prediction: equation (1) alone, in float64 unless a caller gives the first layer's product in float32.

A first layer with words, which is large, keeps its own dtype.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from bp.arrays import HostArray
from bp.backprop import Dense, forward
from bp.network import Network
from bp.tables import Bags, CompactRows, Expansion, Inputs, as_compact

_BLOCK = 512  # rows times networks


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


def _weighted_sums(table: HostArray, places: HostArray, shares: HostArray, starts: HostArray) -> HostArray:
    """Of rows of the table. `starts` says where each sum's terms begin, and where the last one's end."""
    from scipy.sparse import csr_array  # which is slow to load

    terms = csr_array((shares.astype(table.dtype, copy=False), places, starts), (len(starts) - 1, len(table)))
    return np.asarray(terms @ table)


class Forward:
    """The forward pass of several networks of one shape, made ready for any number of calls.

    The networks' first layers lie side by side as one wide layer, and their later tensors are stacked. The first
    layer's ramps and levels are looked up in one table. It holds the running sums of a number's weights, between two
    of which a position is interpolated, and the weights of a category's levels.
    """

    def __init__(self, network: Network, weights: Sequence[HostArray], expansion: Expansion) -> None:
        first, *later = zip(*map(network.by_block, weights), strict=True)
        w = np.concatenate(
            [_from_the_inputs(network, each) for each in weights],
            dtype=weights[0].dtype if expansion.bags else np.float64,
        )
        self.network, self.count, self.width, self._expansion = network, len(weights), len(w), expansion
        self.later = [[_stacked(each) for each in zip(*block, strict=True)] for block in later]
        self.vectors = [_stacked(each) for each in list(zip(*first, strict=True))[1:]]  # the first layer's
        self.of_plain_cells, self.of_words = w[:, expansion.plain].astype(np.float64).T, w.T[expansion.in_bags]
        self.has_weights = np.asarray(w.any(axis=1))
        # A number's running sums begin at 0 and end with the whole twice. A category's last row is for unseen levels.
        sizes = [len(inputs) + 2 for inputs in expansion.ramps] + [len(inputs) + 1 for inputs in expansion.levels]
        self.starts, self.table = np.cumsum([0, *sizes])[:-1], np.zeros((sum(sizes) + 1, len(w)))
        self.constant = np.zeros(len(w))
        for inputs, start in zip(expansion.ramps, self.starts, strict=False):
            sums = self.table[start : start + len(inputs) + 2]
            sums[1:-1] = w.T[inputs.start : inputs.stop]
            self.constant -= (sums[1:-1] * expansion.centres[inputs, None]).sum(axis=0)
            sums.cumsum(axis=0, out=sums)
        for inputs, start in zip(expansion.levels, self.starts[len(expansion.ramps) :], strict=True):
            self.table[start : start + len(inputs)] = w.T[inputs.start : inputs.stop]

    def places_and_shares(self, cells: HostArray) -> tuple[HostArray, HostArray]:
        """In the table: one for each cell that is looked up, and then a second for each number."""
        whole, numbers = cells.astype(np.int64), len(self._expansion.ramps)
        places, fractions = whole + self.starts, cells - whole
        places = np.concatenate([places, places[:, :numbers] + 1], axis=1)
        places.clip(0, len(self.table) - 1, out=places)  # a damaged encoder must not lead outside it
        return places, np.concatenate([1 - fractions, fractions[:, :numbers]], axis=1)

    def of_bags(self, bags: Bags, values: HostArray) -> HostArray:
        return _weighted_sums(self.of_words, bags.words, values, bags.starts)

    def product(self, x: Inputs) -> HostArray:
        """The wide layer's, without its biases."""
        cells, plain = (x.cells if isinstance(x, CompactRows) else x).astype(np.float64), len(self.of_plain_cells)
        product: HostArray = cells[:, :plain] @ self.of_plain_cells
        if len(self.starts):
            product += self.constant
            places, shares = self.places_and_shares(cells[:, plain:])
            product += _weighted_sums(
                self.table, places.ravel(), shares.ravel(), np.arange(len(x) + 1) * places.shape[1]
            )
        if isinstance(x, CompactRows) and x.bags:
            product += self.of_bags(x.bags, x.bags.values)
        return product

    def by_column(self, x: Inputs, columns: HostArray) -> Callable[[int], HostArray]:
        """From a column's number to its part of the product, less a constant. `columns` has that of each input."""
        rows, expansion = as_compact(x), self._expansion
        cells, plain = rows.cells.astype(np.float64), len(self.of_plain_cells)
        places, shares = self.places_and_shares(cells[:, plain:])
        looked_up = [inputs.start for inputs in (*expansion.ramps, *expansion.levels, *expansion.ramps)]
        of_plain, of_looked_up, of_bags = (
            columns[each] for each in (expansion.plain, looked_up, [b.start for b in expansion.bags])
        )

        def part(column: int) -> HostArray:
            own = np.flatnonzero(of_plain == column)
            found: HostArray = cells[:, own] @ self.of_plain_cells[own]
            for at in np.flatnonzero(of_looked_up == column):
                found += shares[:, at, None] * self.table.take(places[:, at], axis=0)
            if rows.bags and (is_own := of_bags == column).any():
                found += self.of_bags(rows.bags, rows.bags.values * is_own[expansion.bag_of_word[rows.bags.words]])
            return found

        return part

    @cached_property
    def _in_float32(self) -> list[list[HostArray]]:
        return [[each.astype(np.float32) for each in block] for block in (self.vectors, *self.later)]

    def from_product(self, product: HostArray) -> HostArray:
        """The last layer's z, shaped (networks, rows, units). It is worked out in the product's dtype."""
        first, *later = self.network.blocks
        vectors, *tensors = self._in_float32 if product.dtype == np.float32 else [self.vectors, *self.later]
        assert isinstance(first, Dense)
        products = product.reshape(len(product), self.count, self.width // self.count).swapaxes(0, 1)
        stacked, _ = first.from_product(products[:, :, : first.units], vectors, None)
        z, _ = forward(later, tensors, stacked)
        return np.asarray(z + products[:, :, first.units :] if self.network.has_linear_path else z)

    def from_mixtures(self, start: HostArray, parts: HostArray, shares: HostArray) -> HostArray:
        """The last z of the products `start + shares @ parts` of each row, shaped (networks, rows, mixtures, units).

        `start` is shaped (rows, width), `parts` (rows, columns, width) and `shares` (mixtures, columns).
        """
        return np.stack([self.from_product(own + shares @ of_it) for own, of_it in zip(start, parts, strict=True)], 1)

    def __call__(self, x: Inputs) -> HostArray:
        last = np.empty((self.count, len(x), self.network.outputs))
        for start in range(0, len(x), step := max(64, _BLOCK // self.count)):
            last[:, start : start + step] = self.from_product(self.product(x[start : start + step]))
        return last


def last_z(network: Network, weights: HostArray, x: Inputs) -> HostArray:
    return np.asarray(Forward(network, [weights], as_compact(x).expansion)(x)[0])
