"""A network's memory on the device, and the kernels that take a batch through it."""

from typing import Any

import numpy as np

from bp.activations import ACTIVATIONS
from bp.arrays import Array, HostArray
from bp.engines.gpu.device import Device
from bp.engines.gpu.layout import BAND, LAYER, LOOKUPS, NO_ACTIVATION, TILES
from bp.engines.interface import dense_layers
from bp.engines.packing import PAD, Packing, padded
from bp.losses import LOSSES
from bp.problem import Plan
from bp.randomness import dropout_threshold
from bp.tables import Expansion

_WARP = 32
_THREADS = 256


def blocks_for(count: int, each: int) -> int:
    return -(-count // each)


class Passes:
    """`rows` is always a Rows structure. `gradients` has a row for each of this worker's shards."""

    def __init__(
        self,
        device: Device,
        plan: Plan,
        expansion: Expansion,
        packing: Packing,
        weights: Array,
        gradients: Array,
        capacity: int,
    ) -> None:
        self._device, self._shapes, self._own_shards = device, packing.shapes, len(gradients)
        self._loss = np.int32(list(LOSSES).index((plan.objective.loss_name, plan.objective.output)))
        self._columns, self._bins = len(expansion.ramps) + len(expansion.levels), len(expansion.looked_up)
        self._numbers, self._bands = len(expansion.ramps), blocks_for(packing.shapes[0][1], BAND)
        widths = [len(expansion.plain), *(units for _, units in packing.shapes)]
        activations = [device.zeros(capacity, padded(width)) for width in widths]
        deltas = [device.zeros(*each.shape) for each in activations[1:]]
        self.first_deltas = deltas[0]
        self._layers = [
            LAYER(
                number=number,
                fan_in=widths[number],
                fan_out=block.units,
                activation=list(ACTIVATIONS).index(block.activation) if block.activation else NO_ACTIVATION,
                drop_below=dropout_threshold(block.dropout),
                keep_scale=1 / (1 - block.dropout),
                is_looked_up=block.is_first and self._columns > 0,
                weights=weights[packing.starts[number] :],
                gradient=gradients.ravel()[packing.starts[number] :],
                gradient_stride=gradients.shape[1],
                inputs=activations[number],
                input_stride=activations[number].shape[1],
                outputs=activations[number + 1],
                slopes=device.zeros(*deltas[number].shape),
                deltas=deltas[number],
                stride=padded(block.units),
            )
            for number, block in enumerate(dense_layers(plan.network, "gpu"))
        ]
        self.lookups = self._lay_out_lookups(expansion, weights[packing.lookups_start :], capacity)

    def _lay_out_lookups(self, expansion: Expansion, weights: Array, capacity: int) -> HostArray:
        device, stride = self._device, self.first_deltas.shape[1]
        counts = np.array([len(inputs) for inputs in (*expansion.ramps, *expansion.levels)], np.int64)
        return LOOKUPS(
            columns=self._columns,
            numbers=self._numbers,
            starts=device.upload(np.cumsum([0, *counts]), np.int32),
            column_of=device.upload(np.repeat(np.arange(self._columns), counts), np.int32),
            negated_centres=device.upload(np.pad(-expansion.centres[expansion.looked_up], (0, PAD))),
            weights=weights,
            gradient=device.zeros(self._bins, stride),
            sums=device.zeros(int(counts[: self._numbers].sum()) + self._numbers, stride),
            constant=device.zeros(stride),
            cells=device.zeros(self._columns, capacity),
            sorted_rows=device.zeros(self._columns, capacity, dtype=np.int32),
            members=device.zeros(self._columns, dtype=np.int32),
            capacity=capacity,
        )

    def forward(self, rows: HostArray) -> None:
        """Takes the next batch as far as its losses and δL."""
        device, batch, first = self._device, int(rows["batch"][0]), self._layers[0]
        if self._numbers:
            with device.aside():
                device.launch("centre", (self._bands,), BAND * BAND, first, self.lookups)
            with device.aside():
                device.launch("running_sums", (self._numbers, self._bands), BAND * BAND, first, self.lookups)
        device.launch("gather", (batch,), _THREADS, rows, first, self.lookups)
        device.join()
        if self._columns:
            if rows["order"]:  # these are training rows, so `lookup_gradient` will follow
                with device.aside():
                    device.launch("sort_rows", (blocks_for(self._bins, _WARP),), _WARP, rows, self.lookups)
            device.launch("look_up", (batch, blocks_for(self._shapes[0][1], _WARP)), _WARP, rows, first, self.lookups)
        for layer, (_, units) in zip(self._layers, self._shapes, strict=True):
            self._product("forward", batch, units, 1, rows, layer)
        device.launch("losses_and_deltas", (batch,), _WARP, rows, self._layers[-1], self._loss)

    def backward(self, rows: HostArray) -> None:
        """Goes on to each shard's gradient, but for the weights that are looked up."""
        for number in reversed(range(1, len(self._layers))):
            layer, below, (inputs, units) = self._layers[number], self._layers[number - 1], self._shapes[number]
            with self._device.aside():
                self._product("gradient", inputs, units, self._own_shards, rows, layer)
            self._product("backward", int(rows["batch"][0]), inputs, 1, rows, layer, below)
        self._product("gradient", *self._shapes[0], self._own_shards, rows, self._layers[0])
        self._device.join()

    def lookup_gradient(self, rows: HostArray) -> None:
        """From the first layer's deltas of the whole batch."""
        grid = (self._columns, self._bands)
        self._device.launch("lookup_gradient", grid, BAND * BAND, rows, self._layers[0], self.lookups)

    def _product(self, name: str, rows: int, columns: int, count: int, *arguments: Any) -> None:
        """`count` products of this shape, in the largest tiles that leave few of the GPU's processors idle."""
        for tile in TILES:
            down, across = blocks_for(rows, tile.side), blocks_for(columns, tile.side)
            if down * across * count >= 0.9 * self._device.processors and min(rows, columns) > tile.side // 2:
                break
        tiles = (down + (name == "gradient")) * across  # the bias has a row of tiles to itself
        self._device.launch(f"{name}_{tile.side}", (tiles, count), tile.threads_across**2, *arguments)
