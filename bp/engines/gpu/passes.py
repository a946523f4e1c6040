"""A network's memory on the device, and the kernels that take a batch through it."""

from itertools import pairwise, starmap
from typing import Any

from bp.activations import ACTIVATIONS
from bp.arrays import Array, HostArray
from bp.engines import stages
from bp.engines.gpu import library
from bp.engines.gpu.device import Device, blocks_for
from bp.engines.gpu.layout import LAYER, NO_ACTIVATION, TILES
from bp.engines.gpu.tables import TableInputs
from bp.engines.packing import Packing, padded
from bp.extended import Extended
from bp.formulas import Formula
from bp.problem import Plan
from bp.randomness import dropout_threshold
from bp.tables import CompactRows

_WARP = 32
_THREADS = 256


def _is_plain(block: Extended) -> bool:
    return not (block.norm or block.is_residual or isinstance(block.activation, Formula))


class Passes:
    """`rows` is always a Rows structure. `gradients` has a row for each of this worker's shards."""

    def __init__(
        self,
        device: Device,
        plan: Plan,
        blocks: list[Extended],
        table: CompactRows,
        packing: Packing,
        weights: Array,
        gradients: Array,
        capacity: int,
    ) -> None:
        self._device, self._matrices, self._own_shards = device, packing.matrices, len(gradients)
        # A built-in activation with nothing around it is applied within the product.
        self._finish = [
            None if _is_plain(block) else stages.Finish.of(block, drops=True, trains=True) for block in blocks
        ]
        self._pass_back = list(starmap(stages.PassBack.of, pairwise(blocks)))
        self._stages = tuple(dict.fromkeys(stage for stage in (*self._finish, *self._pass_back) if stage))
        self._own = device.load(library.own_source(plan.dtype, stages.Score.of(plan.objective), self._stages))
        fields = [
            {
                "fan_in": matrix.fan_in,
                "fan_out": matrix.fan_out,
                "units": matrix.fan_out,
                "weights": weights[matrix.start :],
                "gradient": gradients.ravel()[matrix.start :],
                "gradient_stride": gradients.shape[1],
                "stride": padded(matrix.fan_out),
            }
            for matrix in packing.matrices
        ]
        self._add_rows(fields, blocks, capacity)
        first, last = fields[0], fields[len(blocks) - 1]
        last["loss_parameters"] = device.upload(stages.padded_parameters(plan.objective))
        if not table.expansion.is_all_plain:
            first |= {"begun": first["outputs"], "begun_stride": first["stride"]}
        if plan.network.has_linear_path:
            z, deltas = (first[name].ravel()[padded(blocks[0].units) :] for name in ("outputs", "deltas"))
            last |= {"begun": z, "linear_deltas": deltas, "begun_stride": first["stride"]}
        self._layers, self.first_deltas = [LAYER(**each) for each in fields], fields[0]["deltas"]
        self.largest_slopes = {block.name: device.zeros(block.units) for block in blocks[:-1]}
        self.first = self._layers[0]
        self.table = TableInputs(
            device, packing, table, weights, min(plan.batch_size, len(table)), capacity, plan.optimizer.l1
        )

    def _add_rows(self, fields: list[dict[str, Any]], blocks: list[Extended], capacity: int) -> None:
        """Gives each matrix's fields the buffers that it works on."""
        device = self._device
        inputs = device.zeros(capacity, padded(self._matrices[0].fan_in))
        for number, (layer, block) in enumerate(zip(fields, blocks, strict=False)):
            layer |= {name: device.zeros(capacity, layer["stride"]) for name in ("outputs", *stages.own_buffers(block))}
            is_fused = block.activation and _is_plain(block)
            layer |= {
                "number": number,
                "activation": list(ACTIVATIONS).index(str(block.activation)) if is_fused else NO_ACTIVATION,
                "drop_below": dropout_threshold(block.dropout),
                "keep_scale": 1 / (1 - block.dropout),
                "units": block.units,
                "inputs": inputs,
                "bypass": inputs,
                "input_stride": inputs.shape[1],
            }
            if number:
                fields[number - 1]["passes_back"] = self._pass_back[number - 1] is not None
            if block.is_residual:
                fields[number - 1] |= {"errors_above": layer["errors"], "stride_above": layer["stride"]}
            inputs = layer["outputs"]
        for own, matrix in zip(fields, self._matrices, strict=True):
            if matrix.vector:
                fields[matrix.layer][matrix.vector] = own["weights"]
                own["deltas"] = fields[matrix.layer][f"{matrix.vector}_deltas"]
                own["stride"] = fields[matrix.layer]["stride"]  # which matters only to the deltas, as it has one row

    def forward(self, rows: HostArray) -> None:
        """Takes the next batch as far as its losses and δL."""
        device, batch, first = self._device, int(rows["batch"][0]), self._layers[0]
        self.table.prepare(first)
        device.launch("gather", (batch,), _THREADS, rows, first, self.table.lookups)
        device.join()
        self.table.forward(rows, first)
        for layer, matrix, finish in zip(self._layers, self._matrices, self._finish, strict=False):
            self._product("forward", batch, matrix.fan_out, 1, rows, layer)
            self._run_stage(finish, rows, layer)
        device.launch("losses_and_deltas", (batch,), _WARP, rows, self._layers[len(self._finish) - 1], among=self._own)

    def backward(self, rows: HostArray) -> None:
        """Goes on to each shard's gradient, but for the weights that are looked up."""
        for number in reversed(range(len(self._finish))):
            for place, (layer, matrix) in enumerate(zip(self._layers, self._matrices, strict=True)):
                if matrix.layer == number and place:
                    with self._device.aside():
                        self._product("gradient", matrix.fan_in, matrix.fan_out, self._own_shards, rows, layer)
            if number:
                layer, below, inputs = self._layers[number], self._layers[number - 1], self._matrices[number].fan_in
                self._product("backward", int(rows["batch"][0]), inputs, 1, rows, layer, below)
                self._run_stage(self._pass_back[number - 1], rows, below)
        first = self._matrices[0]
        self._product("gradient", first.fan_in, first.fan_out, self._own_shards, rows, self._layers[0])
        self._device.join()

    def watch_slopes(self, rows: HostArray) -> None:
        for layer, largest in zip(self._layers, self.largest_slopes.values(), strict=False):
            self._device.launch("watch_slopes", (blocks_for(len(largest), _WARP),), _WARP, rows, layer, largest)

    def _run_stage(self, stage: stages.Stage | None, rows: HostArray, layer: HostArray) -> None:
        if stage:
            name, threads = f"stage_{self._stages.index(stage)}", min(_THREADS, 2 * int(layer["stride"][0]))
            self._device.launch(name, (int(rows["batch"][0]),), threads, rows, layer, among=self._own)

    def _product(self, name: str, rows: int, columns: int, count: int, *arguments: Any) -> None:
        """`count` products of this shape, in the largest tiles that leave few of the GPU's processors idle."""
        for tile in TILES:
            down, across = blocks_for(rows, tile.side), blocks_for(columns, tile.side)
            if down * across * count >= 0.9 * self._device.processors and min(rows, columns) > tile.side // 2:
                break
        tiles = (down + (name == "gradient")) * across  # the bias has a row of tiles to itself
        self._device.launch(f"{name}_{tile.side}", (tiles, count), tile.threads_across**2, *arguments)
