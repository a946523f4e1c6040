"""The Python side of the gpu engine: it owns the rows and the state, and orders an epoch's work."""

from functools import partial
from typing import Any

import numpy as np

from bp.arrays import HostArray
from bp.engines.gpu.device import Device, blocks_for, check_memory
from bp.engines.gpu.layout import CURSOR, ROWS, SQUARES, STATE, SUMS
from bp.engines.gpu.passes import Passes
from bp.engines.interface import AllReduce, Epoch, Tally, dense_layers, own_spans, own_valid_rows
from bp.engines.packing import RUNNING_SUMS, Packing, padded
from bp.optimizers import RULES, Step
from bp.problem import Dataset, Plan, row_weights
from bp.readings import Seen
from bp.shards import Span, additions_after_each, part
from bp.tables import CompactRows, as_compact

_THREADS, _SUMS_IN_A_BLOCK = 256, 64
_VALID_BATCH = 2048  # rows that are scored together, unless a training batch has more


class GpuEngine:
    platform: str | None = None

    def __init__(self, plan: Plan, data: Dataset, all_reduce: AllReduce | None) -> None:
        network, table = plan.network, as_compact(data.train.x)
        valid = data.valid[own_valid_rows(len(data.valid), all_reduce)]
        check_memory(plan.bytes_needed(len(data.train) + len(valid), table.expansion.cells))
        self.plan, self.all_reduce = plan, all_reduce
        self._device = device = Device(plan.dtype)
        self._count, self._batch = len(data.train), min(plan.batch_size, len(data.train))
        self._spans = own_spans(plan.shards, all_reduce)
        self._shards = range(self._spans[0][0], self._spans[-1][1]) if self._spans else range(0)
        self._widest = widest = max(padded(block.units) for block in network.blocks) + padded(network.outputs)
        blocks = dense_layers(network, "gpu")
        self._packing = packing = Packing(network, blocks, table.expansion, panel=widest, band=widest)
        self._state = device.zeros(1 + RULES[plan.optimizer.rule].moments, packing.size)
        self._best = device.zeros(packing.size)
        self._gradients = device.zeros(len(self._shards), packing.lookups_start)
        capacity = max(self._batch, min(len(valid), _VALID_BATCH))
        self._passes = Passes(device, plan, blocks, table, packing, self._state[0], self._gradients, capacity)
        self._descent = STATE(
            rule=list(RULES).index(plan.optimizer.rule),
            weights=self._state,
            size=packing.size,
            scales_start=packing.scales_start,
            words_start=packing.words_start,
            decays=device.upload(self._packed(network.flags("decays"))[: packing.words_start], bool),
            shrinks=device.upload(self._packed(network.flags("shrinks"))[: packing.words_start], bool),
        )
        self._cursors = device.zeros(2, len(CURSOR.fields), dtype=np.int32)  # for training, and for validation
        self._lay_out_training(data)
        self._lay_out_validation(as_compact(valid.x), valid.y, capacity)
        self._lay_out_sums()
        self._lay_out_squares()

    def _uploaded(self, table: CompactRows) -> dict[str, Any]:
        """As fields of a Rows structure."""
        device, fields = self._device, {"x": self._device.upload(table.cells), "cells": table.cells.shape[1]}
        if bags := table.bags:
            fields |= {
                "word_starts": device.upload(bags.starts, np.int64),
                "words": device.upload(bags.words, np.int32),
            }
            fields["word_values"] = device.upload(bags.values)
        return fields

    def _lay_out_training(self, data: Dataset) -> None:
        device, plan = self._device, self.plan
        updates, hidden = plan.updates_per_epoch(self._count), len(plan.network.blocks) - 1
        self._order = device.zeros(self._count, dtype=np.int64)
        self._steps = device.zeros(updates, len(Step._fields))
        self._keys = device.zeros(updates, hidden, 2, dtype=np.uint32)
        self._shard_losses = device.zeros(updates, plan.shards, dtype=np.float64)
        self._training = ROWS(
            cursor=self._cursors[0],
            **self._uploaded(as_compact(data.train.x)),
            y=device.upload(plan.training_targets(data.train.y)),
            count=self._count,
            batch=self._batch,
            shards=plan.shards,
            first_shard=self._shards.start,
            stop_shard=self._shards.stop,
            losses=device.zeros(self._count),
            order=self._order,
            weights=device.upload(row_weights(plan, data)),
            steps=self._steps,
            keys=self._keys,
            hidden_layers=hidden,
        )

    def _lay_out_validation(self, table: CompactRows, y: HostArray, capacity: int) -> None:
        device, plan = self._device, self.plan
        self._valid_z, self._valid_losses = device.zeros(len(y), plan.network.outputs), device.zeros(len(y))
        self._valid_batches = blocks_for(len(y), capacity)
        self._validation = ROWS(
            cursor=self._cursors[1],
            **self._uploaded(table),
            y=device.upload(plan.objective.wanted_outputs(y, plan.dtype)),
            count=len(y),
            batch=min(capacity, len(y)),
            shards=1,
            stop_shard=1,
            losses=self._valid_losses,
            z=self._valid_z,
        )

    def _lay_out_sums(self) -> None:
        device, size = self._device, self._packing.lookups_start

        def sums(span: Span) -> HostArray:
            additions = device.upload(np.array(additions_after_each(span)), np.int32)
            values = self._gradients[span[0] - self._shards.start]
            return SUMS(values=values, size=size, count=span[1] - span[0], additions=additions)

        self._own_sums = [sums(span) for span in self._spans]
        if not self.all_reduce:
            self._total = self._own_sums[0]
            return
        self._exchanged = device.zeros(max(1, len(self._spans)), size)
        self._total = SUMS(values=self._exchanged, size=size, count=1, additions=device.zeros(1, dtype=np.int32))
        # Each worker works out the gradient of the weights that are looked up, from everybody's rows' deltas.
        self._shared_deltas = self._passes.first_deltas[: self._batch if self._packing.size > size else 0]
        self._outbox = self.all_reduce.open(self.plan.shards, size + self._shared_deltas.size, self.plan.dtype)

    def _lay_out_squares(self) -> None:
        pieces = np.array([(piece.start, piece.rows, piece.width, 0) for piece in self._packing.pieces()])
        pieces[1:, 3], size = np.cumsum(pieces[:-1, 2]), len(self._packing.layers_of_squares)
        self._sums_of_squares, self._watched_squares = self._device.zeros(size), self._device.zeros(size)
        self._piece_count, uploaded = len(pieces), self._device.upload(pieces, np.int64)
        of_words = pieces[pieces[:, 1] == 0, 3]
        self._squares_of_words = self._sums_of_squares[of_words[0] if len(of_words) else 0 :]
        self._squares = SQUARES(
            pieces=uploaded, sums=self._sums_of_squares, size=size, clip=self.plan.optimizer.clip or 0
        )

    def _packed(self, flat: HostArray) -> HostArray:
        packed = np.zeros(self._packing.size, flat.dtype)
        self._packing.pack(flat, packed)
        return packed

    def load(self, weights: HostArray, moments: HostArray, best: HostArray) -> None:
        for array, flat in zip((*self._state, self._best), (weights, *moments, best), strict=True):
            self._device.write(array, self._packed(flat))

    def save(self) -> tuple[HostArray, HostArray, HostArray]:
        flats = np.empty((len(self._state) + 1, self.plan.network.size), self.plan.dtype)
        for array, flat in zip((*self._state, self._best), flats, strict=True):
            self._packing.unpack(self._device.read(array), flat)
        return flats[0], flats[1:-1], flats[-1]

    def keep_as_best(self) -> None:
        self._device.copy(self._best, self._state[0])

    def run(self, epoch: Epoch) -> Tally:
        device, updates = self._device, len(epoch.steps)
        device.write(self._cursors, np.zeros(self._cursors.shape))
        device.write(self._order, epoch.order)
        device.write(self._steps, epoch.steps)
        device.write(self._keys, epoch.dropout_keys)
        self._passes.table.sort_words(epoch.order)
        self._train(range(epoch.watched.start), watches=False)
        if epoch.watched:
            self._train(epoch.watched, watches=True)
            device.copy(self._watched_squares, self._sums_of_squares)
        self._train(range(epoch.watched.stop, updates), watches=False)
        grid = (blocks_for(updates * self.plan.shards, _THREADS),)
        device.launch("add_up_losses", grid, _THREADS, self._training, self._shard_losses)
        device.replay("validation", lambda: self._passes.forward(self._validation), self._valid_batches)
        has_overflowed = device.read(self._cursors)[0, 0]
        losses, valid_losses = device.read(self._shard_losses)[:updates], device.read(self._valid_losses)
        seen = self._seen() if epoch.watched else None
        return Tally(losses, valid_losses.astype(np.float64), device.read(self._valid_z), not has_overflowed, seen)

    def _seen(self) -> Seen:
        device, largest = self._device, self._passes.largest_slopes
        slopes = {name: device.read(each) for name, each in largest.items()}
        for each in largest.values():
            device.write(each, np.zeros(each.shape))
        return Seen(self._packing.squares_by_layer(device.read(self._watched_squares)), slopes)

    def _train(self, updates: range, watches: bool) -> None:
        device, kind = self._device, "watched" if watches else "plain"
        if not self.all_reduce:
            device.replay(f"{kind} update", partial(self._update, watches), len(updates))
            return
        for number in updates:
            device.replay("sums", self._work_out_sums)
            self._exchange(self.all_reduce, number)
            device.replay(f"{kind} descent", partial(self._descend, watches))

    def _update(self, watches: bool) -> None:
        self._passes.forward(self._training)
        self._passes.backward(self._training)
        self._descend(watches)

    def _work_out_sums(self) -> None:
        self._passes.forward(self._training)
        self._passes.backward(self._training)
        grid = (blocks_for(self._packing.lookups_start, _THREADS),)
        for number, sums in enumerate(self._own_sums):
            self._device.launch("add_shards", grid, _THREADS, sums, self._exchanged[number])

    def _descend(self, watches: bool) -> None:
        device, clips = self._device, self.plan.optimizer.clip is not None
        table, first = self._passes.table, self._passes.first
        table.gradient(self._training, first, self._total, self._squares_of_words, measures=watches or clips)
        if watches:
            self._passes.watch_slopes(self._training)
        if watches or clips:
            grid = (self._piece_count, blocks_for(max(self._widest, self._packing.scale_count), _SUMS_IN_A_BLOCK))
            device.launch("sum_squares", grid, _SUMS_IN_A_BLOCK, self._squares, self._total, table.lookups)
        if clips:
            device.launch("clip", (1,), RUNNING_SUMS, self._training, self._squares)
        arguments = self._training, self._descent, self._total, table.lookups
        device.launch("descend", (blocks_for(self._packing.words_start, _THREADS),), _THREADS, *arguments)
        table.descend_words(self._training, self._descent, first)

    def _exchange(self, all_reduce: AllReduce, update: int) -> None:
        """This worker's deltas go with its first span's sums. All other rows are 0, so adding them is exact."""
        device, size, shape = self._device, self._packing.lookups_start, self._shared_deltas.shape
        if self._spans:
            self._outbox[:, :size], self._outbox[:, size:] = device.read(self._exchanged), 0
            batch, shards = min(self._batch, self._count - update * self._batch), self.plan.shards
            own = slice(part(batch, shards, self._shards[0]).start, part(batch, shards, self._shards[-1]).stop)
            self._outbox[0, size:].reshape(shape)[own] = device.read(self._shared_deltas)[own]
        total = all_reduce.total()
        device.write(self._exchanged[0], total[:size])
        device.write(self._shared_deltas, total[size:].reshape(shape))
