"""What the first layer does with a table beside its product: its lookups, its words, and its columns' scales."""

import numpy as np

from bp.arrays import Array, HostArray
from bp.engines.gpu.device import Device, blocks_for
from bp.engines.gpu.layout import BAND, LOOKUPS, WORDS
from bp.engines.packing import PAD, Packing, padded
from bp.tables import Bags, CompactRows

_WARP, _UNITS = 32, 64


class TableInputs:
    """`rows` is always a Rows structure, and `layer` the first Layer."""

    def __init__(
        self, device: Device, packing: Packing, table: CompactRows, weights: Array, batch: int, capacity: int, l1: float
    ) -> None:
        expansion = table.expansion
        self._device, self._bags, self._batch, self._expansion = device, table.bags, batch, expansion
        self._width, self._scale_count = padded(packing.matrices[0].fan_out), packing.scale_count
        counts = np.array([len(inputs) for inputs in (*expansion.ramps, *expansion.levels)], np.int64)
        self._columns, self._numbers, self._bins = len(counts), len(expansion.ramps), len(expansion.looked_up)
        gradient = device.zeros(packing.words_start - packing.lookups_start)  # that of the scales follows the lookups'
        self._scale_gradient, members = gradient[packing.scales_start - packing.lookups_start :], packing.members
        centres = device.upload(np.pad(-expansion.centres[expansion.looked_up], (0, PAD)))
        self.lookups = LOOKUPS(
            columns=self._columns,
            numbers=self._numbers,
            starts=device.upload(np.cumsum([0, *counts]), np.int32),
            column_of=device.upload(np.repeat(np.arange(self._columns), counts), np.int32),
            negated_centres=centres,
            scaled_centres=device.zeros(len(centres)) if self._scale_count else centres,
            weights=weights[packing.lookups_start :],
            gradient=gradient,
            sums=device.zeros(int(counts[: self._numbers].sum()) + self._numbers, self._width),
            constant=device.zeros(self._width),
            cells=device.zeros(self._columns, capacity),
            sorted_rows=device.zeros(self._columns, capacity, dtype=np.int32),
            members=device.zeros(self._columns, dtype=np.int32),
            capacity=capacity,
            scale_count=self._scale_count,
            scales=weights[packing.scales_start :],
            owners=device.upload(packing.owners, np.int32),
            members_of_scales=device.upload(members[0], np.int32),
            member_starts=device.upload(members[1], np.int32),
            products=device.zeros(self._columns + len(expansion.bags), self._width),
        )
        self._most_found = 0
        if self._bags:
            self._lay_out_words(self._bags, weights[packing.words_start :], l1)

    def _lay_out_words(self, bags: Bags, weights: Array, l1: float) -> None:
        device, expansion, entries = self._device, self._expansion, len(bags.words)
        self._most_found = min(len(expansion.in_bags), bags.most_in(self._batch))
        self._sorted = {
            "first_of_bag": device.zeros(blocks_for(len(bags), self._batch) * len(expansion.bags) + 1, dtype=np.int64),
            "found": device.zeros(entries, dtype=np.int32),
            "row_starts": device.zeros(entries + 1, dtype=np.int64),
            "rows": device.zeros(entries, dtype=np.int32),
            "values": device.zeros(entries),
        }
        self._words = WORDS(
            **self._sorted,
            bags=len(expansion.bags),
            bag_of_word=device.upload(expansion.bag_of_word, np.int32),
            waits=device.upload(bags.waits(len(expansion.in_bags), self._batch, l1)),
            weights=weights,
            gradient=device.zeros(self._most_found, self._width),
        )

    def sort_words(self, order: HostArray) -> None:
        """For each batch of an epoch, it lists the different words, and the rows of each. The host does this."""
        if not self._bags or not len(order):
            return
        bags, vocabulary, count = self._bags[order], len(self._expansion.in_bags), len(self._expansion.bags)
        batches, rows = np.divmod(bags.rows(), self._batch)
        keys = batches * vocabulary + bags.words
        by_key = np.argsort(keys, kind="stable")
        found, row_starts = np.unique(keys[by_key], return_index=True)
        places = found // vocabulary * count + self._expansion.bag_of_word[found % vocabulary]
        lists = {
            "first_of_bag": places.searchsorted(np.arange(len(self._sorted["first_of_bag"]))),
            "found": found % vocabulary,
            "row_starts": np.append(row_starts, len(keys)),
            "rows": rows[by_key],
            "values": bags.values[by_key],
        }
        for name, values in lists.items():
            self._device.write(self._sorted[name], values)

    def prepare(self, layer: HostArray) -> None:
        """What depends on the weights alone. It runs aside, until the device is joined."""
        device, bands = self._device, self._width // BAND
        if self._numbers:
            with device.aside():
                grid = (blocks_for(self._bins, _UNITS) if self._scale_count else 0,)
                device.launch("scale_centres", grid, _UNITS, layer, self.lookups)
                device.launch("centre", (bands,), BAND * BAND, layer, self.lookups)
            with device.aside():
                device.launch("running_sums", (self._numbers, bands), BAND * BAND, layer, self.lookups)

    def forward(self, rows: HostArray, layer: HostArray) -> None:
        """Leaves the share of the ramps, the levels and the words in the layer's outputs."""
        device, grid = self._device, (int(rows["batch"][0]), blocks_for(self._width, _WARP))
        if self._columns:
            if rows["order"]:  # these are training rows, so `gradient` will follow
                with device.aside():
                    device.launch("sort_rows", (blocks_for(self._bins, _WARP),), _WARP, rows, self.lookups)
            device.launch("look_up", grid, _WARP, rows, layer, self.lookups)
        if self._bags:
            device.launch("add_words", grid, _WARP, rows, layer, self.lookups, self._words)

    def gradient(self, rows: HostArray, layer: HostArray, sums: HostArray, squares: Array, measures: bool) -> None:
        """From the first layer's deltas of the whole batch. `squares` is where those of the words are summed."""
        device, lookups, across = self._device, self.lookups, blocks_for(self._width, _UNITS)
        device.launch("lookup_gradient", (self._columns, self._width // BAND), BAND * BAND, rows, layer, lookups)
        if self._bags:
            device.launch("word_gradient", (self._most_found, across), _UNITS, rows, layer, lookups, self._words)
        if self._bags and (measures or self._scale_count):
            grid = (len(self._expansion.bags), across)
            device.launch("sum_words", grid, _UNITS, rows, layer, lookups, self._words, squares)
        if self._scale_count:
            device.launch("scale_lookups", (self._columns, across), _UNITS, layer, lookups)
            device.launch("gradient_of_scales", (self._scale_count,), PAD, layer, lookups, sums, self._scale_gradient)

    def descend_words(self, rows: HostArray, state: HostArray, layer: HostArray) -> None:
        if self._bags:
            grid = (self._most_found, blocks_for(self._width, _UNITS))
            self._device.launch("descend_words", grid, _UNITS, rows, state, layer, self._words)
